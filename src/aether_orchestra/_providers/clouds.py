"""Where a cloud serves a model, on which of our APIs, and with whose credentials."""

import re
from collections.abc import Callable, Mapping
from typing import TypeAlias
from urllib.parse import quote, urlsplit

from attrs import evolve, frozen

from aether_orchestra._cloud_auth.aws import aws, profile_region
from aether_orchestra._cloud_auth.azure import ENTRA
from aether_orchestra._cloud_auth.credentials import Cloud, Grant
from aether_orchestra._cloud_auth.google import GOOGLE
from aether_orchestra._core.errors import SetupError
from aether_orchestra._providers.apis.chat import CHAT
from aether_orchestra._providers.apis.messages import MESSAGES, VERTEX_MESSAGES
from aether_orchestra._providers.apis.responses import RESPONSES
from aether_orchestra._providers.apis.wire import Api
from aether_orchestra._providers.families import family_of

# Stands in a URL for the Google Cloud project that the credentials name.
PROJECT = "{project}"
# Inference profiles, ARNs and versioned ids. Bedrock serves plain ids at its Mantle host.
_RUNTIME_ID = re.compile(r"^(?:arn:|(?:global|us-gov|apac|[a-z]{2})\.[\w-]+\.)|:\d+$")
_CHAT_ONLY = re.compile(r"cohere|deepseek|glm|gpt-oss|grok|kimi|llama|mai-|stral|phi-|qwen|router")
_FAMILY_PATH = re.compile(
    r"(/(?:openai|anthropic))?(/v1)?(/messages|/responses|/chat/completions)?$"
)


@frozen(kw_only=True)
class Placement:
    """`url` lacks only the API's path. `model` is the id on the wire."""

    url: str
    api: Api
    cloud: Cloud
    model: str
    bearer: bool = False  # A key is sent as a bearer token, whatever the API's own way.


# From the model's id, the id to send, the address that the user gave, and the environment.
Place: TypeAlias = Callable[[str, str, str | None, Mapping[str, str]], Placement]


def bedrock(model_id: str, model: str, url: str | None, environ: Mapping[str, str]) -> Placement:
    host = (urlsplit(url or "").hostname or "").lower()
    named = re.search(r"bedrock-(mantle|runtime)(?:-fips)?\.([a-z0-9-]+)\.", host)
    mantle = named[1] == "mantle" if named else not _RUNTIME_ID.search(model)
    in_arn = re.match(r"arn:[\w-]+:bedrock:([a-z0-9-]+):", model)
    region = named[2] if named else in_arn[1] if in_arn else None
    region = region or _setting(environ, "AWS_REGION", "AWS_DEFAULT_REGION") or profile_region()
    if not region and not url:
        raise SetupError("Bedrock needs a region. Set the environment variable AWS_REGION.")
    region = region or "us-east-1"  # A gateway that checks signatures must be told another.
    default = (
        f"bedrock-mantle.{region}.api.aws" if mantle else f"bedrock-runtime.{region}.amazonaws.com"
    )
    maker = family_of(f"{model_id} {model}").maker
    api = {"anthropic": MESSAGES, "openai": RESPONSES}.get(maker, CHAT)
    path = "/anthropic/v1" if api is MESSAGES else "/v1" if mantle and api is CHAT else "/openai/v1"
    return Placement(
        url=_with_path(url or f"https://{default}", path),
        api=api,
        cloud=aws("bedrock-mantle" if mantle else "bedrock", region),
        model=model,
        bearer="bedrock-runtime" not in (host or default),
    )


def vertex(model_id: str, model: str, url: str | None, environ: Mapping[str, str]) -> Placement:
    location = _setting(environ, "CLOUD_ML_REGION", "GOOGLE_CLOUD_LOCATION") or "global"
    if location in ("us", "eu"):
        host = f"aiplatform.{location}.rep.googleapis.com"
    else:
        host = f"{location}-aiplatform.googleapis.com".removeprefix("global-")
    parts = urlsplit(url or f"https://{host}")
    path = re.split(r"/publishers/|/endpoints/", parts.path)[0].rstrip("/")
    if "/projects/" not in path:
        project = _setting(environ, "ANTHROPIC_VERTEX_PROJECT_ID", "GOOGLE_CLOUD_PROJECT")
        path = path if re.search(r"/v1\w*$", path) else f"{path}/v1"
        path += f"/projects/{project or PROJECT}/locations/{location}"
    if family_of(f"{model_id} {model}").maker == "anthropic":
        api = VERTEX_MESSAGES
        path += f"/publishers/anthropic/models/{quote(model, safe='@')}:streamRawPredict"
    else:
        api, model = CHAT, model if "/" in model else f"google/{model}"
        path += "/endpoints/openapi"
    return Placement(url=parts._replace(path=path).geturl(), api=api, cloud=GOOGLE, model=model)


def azure(model_id: str, model: str, url: str | None, environ: Mapping[str, str]) -> Placement:
    if url is None:
        raise SetupError(
            "Azure has no default address. Set AZURE_OPENAI_ENDPOINT, or "
            "providers.azure-foundry.url in settings.json, "
            "as in https://RESOURCE.openai.azure.com/openai/v1"
        )
    path, names = urlsplit(url).path.rstrip("/"), f"{model_id} {model}".lower()
    # An address of Chat's own, or of one deployment, has no other API beside it.
    if re.search(r"/deployments/|/models$|/chat/completions$", path):
        api = CHAT
    elif family_of(names).maker == "anthropic":
        api, url = MESSAGES, _with_path(url, "/anthropic/v1")
    else:
        api = CHAT if _CHAT_ONLY.search(names) else RESPONSES
        # A gateway's path is its own.
        url = _with_path(url, "/openai/v1") if path in ("", "/openai") else url
    return Placement(url=url, api=api, cloud=ENTRA, model=model)


def on_api(place: Place, api: Api) -> Place:
    """For a user who has chosen the API. Their address is then taken as it is written."""

    def placed(model_id: str, model: str, url: str | None, environ: Mapping[str, str]) -> Placement:
        usual = place(model_id, model, url, environ)
        if usual.api.turn is api.turn:
            return usual
        url = url or usual.url
        return evolve(
            usual, api=api, url=_with_path(url, "/anthropic/v1") if api is MESSAGES else url
        )

    return placed


def in_project(url: str, grant: Grant) -> str:
    """`url`, with the credentials' project if it waits for one."""
    if PROJECT in url and not grant.project:
        raise SetupError("the credentials name no project. Set GOOGLE_CLOUD_PROJECT.")
    return url.replace(PROJECT, grant.project or "")


def _with_path(url: str, path: str) -> str:
    """One address serves all of a cloud's models, whichever API's path it was written with."""
    parts = urlsplit(url)
    stem = _FAMILY_PATH.sub("", parts.path.rstrip("/"), count=1)
    return parts._replace(path=stem + path).geturl()


def _setting(environ: Mapping[str, str], *names: str) -> str | None:
    """The first of these variables that is set. It becomes part of an address."""
    for name in names:
        if value := environ.get(name, "").strip():
            if not re.fullmatch(r"[\w-]+(?:\.[a-z]+:[\w-]+)?", value, re.ASCII):
                raise SetupError(f"{name} must be a plain name, such as letters and hyphens")
            return value
    return None
