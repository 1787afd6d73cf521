"""What the environment says of providers: their keys, and the addresses of gateways."""

import re
from collections.abc import Mapping

from aether_orchestra._core.errors import SetupError

# Where providers' own clients look for another address, besides NAME_BASE_URL.
_URL_VARIABLES = {
    "azure-foundry": ("AZURE_OPENAI_ENDPOINT",),
    "bedrock": (
        "ANTHROPIC_BEDROCK_MANTLE_BASE_URL",
        "AWS_BEDROCK_BASE_URL",
        "AWS_ENDPOINT_URL_BEDROCK_RUNTIME",
    ),
    "gemini": ("GOOGLE_GEMINI_BASE_URL",),
    "ollama": ("OLLAMA_HOST",),
    "vertex": ("ANTHROPIC_VERTEX_BASE_URL", "GOOGLE_VERTEX_BASE_URL"),
}
# Anthropic's clients send this as a bearer token, which gateways ask for.
ANTHROPIC_TOKEN = "ANTHROPIC_AUTH_TOKEN"


def url_from(environ: Mapping[str, str], provider: str) -> tuple[str, str] | None:
    """The address that the environment gives for a built-in provider, and the variable's name."""
    stem = provider.upper().replace("-", "_")
    for variable in (f"{stem}_BASE_URL", f"{stem}_API_BASE", *_URL_VARIABLES.get(provider, ())):
        if not (url := environ.get(variable, "").strip()):
            continue
        if variable == "OLLAMA_HOST" and "://" not in url:
            url = (
                f"http://{url}"
                if re.search(r":\d+", url.rpartition("]")[2])
                else f"http://{url}:11434"
            )
        elif variable == "GOOGLE_GEMINI_BASE_URL" and not url.rstrip("/").endswith("/openai"):
            url = f"{url.rstrip('/').removesuffix('/v1beta')}/v1beta/openai"
        return url, variable
    return None


def prefers_token(environ: Mapping[str, str], source: str) -> bool:
    """With both set, the token is the gateway's and the key is Anthropic's."""
    if not environ.get(ANTHROPIC_TOKEN, "").strip():
        return False
    return source == "ANTHROPIC_BASE_URL" or not environ.get("ANTHROPIC_API_KEY", "").strip()


def read_key(name: str, variable: str, environ: Mapping[str, str]) -> str:
    key = environ.get(variable, "").strip()
    if not key:
        raise SetupError(f"{name} needs an API key. Set the environment variable {variable}.")
    if not (key.isascii() and key.isprintable()):
        raise SetupError(
            f"{name}: {variable} holds a line break or another character that no key has. "
            "Set it to the key alone."
        )
    return key
