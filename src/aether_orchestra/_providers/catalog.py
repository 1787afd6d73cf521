"""The providers that we know, and the endpoint that a model's name leads to."""

from collections.abc import Iterator, Mapping
from urllib.parse import urlsplit

from attrs import evolve, field, frozen

from aether_orchestra._cloud_auth.credentials import Cloud
from aether_orchestra._core.errors import SetupError
from aether_orchestra._providers import clouds
from aether_orchestra._providers.apis.chat import CHAT
from aether_orchestra._providers.apis.messages import MESSAGES
from aether_orchestra._providers.apis.responses import RESPONSES
from aether_orchestra._providers.apis.wire import Api, Dialect, Endpoint
from aether_orchestra._providers.families import family_of
from aether_orchestra._providers.variables import ANTHROPIC_TOKEN, prefers_token, read_key, url_from
from aether_orchestra._settings.catalog import Broken, Catalog, CustomProvider
from aether_orchestra._settings.catalog_reading import header_secrets
from aether_orchestra._settings.definitions import AgentDefinition, ProviderSettings, Settings
from aether_orchestra._settings.spelling import did_you_mean, near_miss

_IDLE_SECONDS = 300
# A request to the embedded model is silent while it queues for a slot and reads its prompt.
_EMBEDDED_IDLE_SECONDS = 1800


@frozen
class Provider:
    """`prefix` ends the base URL; it is added to an override that lacks it.

    A cloud has `place` to find the URL and API of each model.
    """

    url: str | None
    key_variable: str | None = None
    api: Api = CHAT
    prefix: str = ""
    dialect: Dialect = field(factory=Dialect)
    headers: Mapping[str, str] = field(factory=dict, repr=False)
    place: clouds.Place | None = None


_APIS = {"chat": CHAT, "messages": MESSAGES, "responses": RESPONSES}
_BUILT_IN_ONLY = Catalog()
_NO_SCHEMAS = Dialect(omit=frozenset({"response_format"}))

PROVIDERS = {
    "anthropic": Provider("https://api.anthropic.com", "ANTHROPIC_API_KEY", MESSAGES, "/v1"),
    "azure-foundry": Provider(
        None,
        "AZURE_OPENAI_API_KEY",
        dialect=Dialect(cap_field="max_completion_tokens"),
        place=clouds.azure,
    ),
    "bedrock": Provider(None, "AWS_BEARER_TOKEN_BEDROCK", place=clouds.bedrock),
    "deepseek": Provider("https://api.deepseek.com", "DEEPSEEK_API_KEY", dialect=_NO_SCHEMAS),
    "fireworks": Provider("https://api.fireworks.ai/inference/v1", "FIREWORKS_API_KEY"),
    "gemini": Provider("https://generativelanguage.googleapis.com/v1beta/openai", "GEMINI_API_KEY"),
    "llamacpp": Provider("http://localhost:8080", prefix="/v1"),
    "moonshot": Provider(
        "https://api.moonshot.ai/v1", "MOONSHOT_API_KEY", dialect=Dialect(moonshot_schemas=True)
    ),
    "ollama": Provider("http://localhost:11434", prefix="/v1"),
    "openai": Provider("https://api.openai.com/v1", "OPENAI_API_KEY", RESPONSES),
    "openrouter": Provider("https://openrouter.ai/api/v1", "OPENROUTER_API_KEY"),
    "vertex": Provider(None, place=clouds.vertex),
    "xiaomi": Provider(
        "https://api.xiaomimimo.com/v1",
        "XIAOMI_API_KEY",
        RESPONSES,
        dialect=Dialect(omit=frozenset({"include", "prompt_cache_key"})),
    ),
    "zai": Provider("https://api.z.ai/api/coding/paas/v4", "ZAI_API_KEY", dialect=_NO_SCHEMAS),
}

# Aether has this, so a project may name it.
_UNSUPPORTED = ("codex",)


def key_variables(catalog: Catalog = _BUILT_IN_ONLY) -> set[str]:
    """The environment variables that hold providers' keys."""
    supported = {provider.key_variable for provider in PROVIDERS.values() if provider.key_variable}
    return {*supported, ANTHROPIC_TOKEN, *catalog.key_variables}


def resolve(
    agent: AgentDefinition, name: str, environ: Mapping[str, str], catalog: Catalog = _BUILT_IN_ONLY
) -> Endpoint:
    """Where `name` leads for this agent. Raises `SetupError` with the fix if it leads nowhere."""
    provider_name, _, model_id = name.partition(":")
    provider = _provider(name, catalog)
    overrides = overrides_for(agent, name)
    custom = catalog.providers.get(provider_name)
    moved = isinstance(custom, CustomProvider) and custom.url is not None
    if overrides.url:
        base, source = overrides.url, f"providers.{provider_name}.url in {agent.source}"
    elif isinstance(custom, CustomProvider) and (moved or provider_name not in PROVIDERS):
        base, source = custom.url or "", f"providers.{provider_name}.url in {custom.source}"
    else:
        base, source = url_from(environ, provider_name) or (provider.url or "", "")
    api, model = provider.api, overrides.request_model or model_id
    cloud, bearer, variable = None, False, provider.key_variable
    try:
        if provider.place:
            placed = provider.place(model_id, model, base.strip() or None, environ)
            base, api, model, bearer = placed.url, placed.api, placed.model, placed.bearer
            # Like a key, the user's identity does not follow a name that was given to another host.
            cloud = None if moved else placed.cloud
        elif not base:
            raise SetupError(f"it has no default address. Set {source}, as in https://HOST/v1")
        url = _join(base, provider.prefix, api.path)
    except ValueError:
        raise SetupError(f"{name}: {source} must be an http:// or https:// address") from None
    except SetupError as error:
        raise SetupError(f"{name}: {error}") from None
    if variable == "ANTHROPIC_API_KEY" and prefers_token(environ, source):
        variable, bearer = ANTHROPIC_TOKEN, True
    key = None
    if overrides.auth == "none":
        cloud = None
    elif cloud and not environ.get(variable or "", "").strip():
        _require_library(name, cloud, variable)
    elif variable:
        key, cloud = read_key(name, variable, environ), None
    if clouds.PROJECT in url and not cloud:
        raise SetupError(f"{name} needs a project. Set GOOGLE_CLOUD_PROJECT.")
    return Endpoint(
        name=name,
        api=api,
        url=url,
        model=model,
        key=key,
        key_variable=variable,
        bearer=bearer,
        cloud=cloud,
        headers=tuple(provider.headers.items()),
        secrets=_secrets(provider.headers),
        idle_seconds=overrides.idle_timeout_seconds or _IDLE_SECONDS,
        dialect=_with_cache_mark(provider.dialect, api, provider_name, f"{model} {model_id}"),
        effort=agent.reasoning_effort,
    )


def _require_library(name: str, cloud: Cloud, variable: str | None) -> None:
    try:
        cloud.require_library()
    except SetupError as error:
        instead = f" needs a key in {variable}, or else" if variable else ":"
        raise SetupError(f"{name}{instead} {error}") from None


def _with_cache_mark(dialect: Dialect, api: Api, provider: str, names: str) -> Dialect:
    family = family_of(names)
    if provider in ("ollama", "llamacpp"):
        return dialect
    if family.maker == "anthropic" and api is CHAT:
        return evolve(dialect, cache_mark="cache_control")
    # A deployment on Azure may have any name, and an older model will refuse the mark.
    unknown = provider == "azure-foundry" and api is RESPONSES and not family.maker
    if unknown or (family.maker == "openai" and (family.version or ()) >= (5, 6)):
        return evolve(dialect, cache_mark="prompt_cache_breakpoint")
    return dialect


def embedded(agent: AgentDefinition, name: str, url: str, key: str) -> Endpoint:
    """The endpoint of a `local:` model whose server is at `url`."""
    overrides = overrides_for(agent, name)
    return Endpoint(
        name=name,
        api=CHAT,
        url=_join(url, "/v1", CHAT.path),
        model="local",
        key=key,
        idle_seconds=overrides.idle_timeout_seconds or _EMBEDDED_IDLE_SECONDS,
        effort=agent.reasoning_effort,
    )


def overrides_for(agent: AgentDefinition, name: str) -> ProviderSettings:
    """What settings.json says of this model's provider. Raises `SetupError` if that is broken."""
    overrides = agent.providers.get(name.partition(":")[0], ProviderSettings())
    if overrides.error:
        raise SetupError(f"{name}: {overrides.error}")
    return overrides


def unknown_names(settings: Settings) -> Iterator[str]:
    """A warning for each setting that seems to be filed under a misspelt provider."""
    catalog = settings.catalog
    known = {*_known(catalog), *_UNSUPPORTED}
    agents = settings.agents.values()
    for agent in agents:
        for name, overrides in agent.providers.items():
            if name not in known and not overrides.error:
                fix = did_you_mean(name, known) or '; define it under "providers" in orchestra.json'
                yield f"{overrides.place}no provider has this name, so this is ignored{fix}"
    models = [name for agent in agents for name in (agent.model, *agent.fallback_models)]
    models += catalog.usable_aliases().values()
    used = {part.partition(":")[0] for part in ",".join(models).split(",")}
    for name, custom in catalog.providers.items():
        if isinstance(custom, Broken) or name in used or name in PROVIDERS:
            continue
        if meant := near_miss(name, used):
            place = f"{custom.source}: $.providers.{name}"
            yield f'{place}: no model uses this provider; did you mean "{meant}"?'


def _provider(name: str, catalog: Catalog) -> Provider:
    provider_name = name.partition(":")[0]
    provider, custom = PROVIDERS.get(provider_name), catalog.providers.get(provider_name)
    if isinstance(custom, Broken):
        raise SetupError(f"{name}: {custom.why}")
    if custom is None:
        if provider is None:
            raise SetupError(f"{name}: {_explain_unknown(name, catalog)}")
        return provider
    provider = provider or Provider(None)
    if custom.api and (api := _APIS[custom.api]) is not provider.api and not provider.place:
        prefix = "/v1" if api is MESSAGES else provider.prefix
        provider = evolve(provider, api=api, prefix=prefix, dialect=Dialect())
    elif custom.api and provider.place:
        provider = evolve(provider, place=clouds.on_api(provider.place, _APIS[custom.api]))
    if custom.url:
        # A built-in provider's key goes to another address only if `keyEnv` asks for that.
        provider = evolve(provider, url=custom.url, key_variable=None)
    headers = {}
    for header, value in custom.headers.items():
        if isinstance(value, Broken):
            raise SetupError(f"{name}: {value.why}")
        headers[header] = value
    return evolve(provider, key_variable=custom.key_env or provider.key_variable, headers=headers)


def _secrets(headers: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(secret for header in headers.items() for secret in header_secrets(*header))


def _known(catalog: Catalog) -> list[str]:
    return sorted({*PROVIDERS, *catalog.providers, "local"})


def _explain_unknown(name: str, catalog: Catalog) -> str:
    provider, _, model_id = name.partition(":")
    if provider in _UNSUPPORTED:
        return (
            f'the provider "{provider}" is not supported. To run this agent on another, add '
            f'"modelAliases": {{"{name}": "openai:{model_id}"}} to .aether/orchestra.json'
        )
    known = _known(catalog)
    if meant := near_miss(provider, known, cutoff=0.6):
        return f'unknown provider "{provider}". Did you mean "{meant}"?'
    return (
        f'unknown provider "{provider}". Use one of: {", ".join(known)}; '
        'or define it under "providers" in .aether/orchestra.json'
    )


def _join(base: str, prefix: str, path: str) -> str:
    parts = urlsplit(base.strip())
    # Reading `port` raises if it is malformed.
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError
    stem = parts.path.rstrip("/").removesuffix(path).removesuffix(prefix)
    return parts._replace(path=stem + prefix + path, fragment="").geturl()
