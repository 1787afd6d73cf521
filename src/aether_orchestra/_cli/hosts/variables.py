"""The names of the environment variables that a project's server needs from its host."""

import re
from collections.abc import Mapping
from contextlib import suppress

from aether_orchestra._providers.catalog import PROVIDERS, key_variables
from aether_orchestra._settings.definitions import Settings

_REFERENCE = re.compile(r"(?<!\$)\$\{?([A-Z_][A-Z0-9_]*)")
_OURS = re.compile(
    r"AETHER_(HOME|ORCHESTRA_(STATE|TRUST))|XDG_(STATE|CACHE)_HOME|BRAVE_SEARCH_API_KEY|OTEL_\w+"
    r"|(?i:(HTTPS?|ALL|NO)_PROXY)|SSL_CERT_(FILE|DIR)"
)
# By provider, the starts of the variables that its credentials or downloads depend on.
_FAMILIES = {
    "bedrock": ("AWS_",),
    "vertex": ("GOOGLE_", "CLOUD_ML_", "ANTHROPIC_VERTEX_"),
    "azure-foundry": ("AZURE_",),
    "local": ("HF_",),
}
# A gateway's key must never arrive without the gateway's address.
GATEWAYS = ("ANTHROPIC_BASE_URL", "OPENAI_BASE_URL")


def needed_variables(settings: Settings, environ: Mapping[str, str]) -> list[str]:
    """The keys of the agents' providers, and whatever else is set now that the server reads."""
    models = [m for agent in settings.invocable for m in (agent.model, *agent.fallback_models)]
    models += settings.catalog.usable_aliases().values()
    used = {model.partition(":")[0] for model in ",".join(models).split(",")}
    keys = {_key_of(provider, settings) for provider in used}
    named = key_variables(settings.catalog)
    if settings.temporal and settings.temporal.api_key_env:
        named.add(settings.temporal.api_key_env)
    for path in settings.files:
        with suppress(OSError):
            named.update(_REFERENCE.findall(path.read_text("utf-8", "replace")))
    starts = tuple(start for provider in used for start in _FAMILIES.get(provider, ()))
    read = (n for n in environ if n in named or n.startswith(starts) or _OURS.fullmatch(n))
    return sorted({*filter(None, keys), *read})


def _key_of(provider: str, settings: Settings) -> str | None:
    own: str | None = getattr(settings.catalog.providers.get(provider), "key_env", None)
    return own or (PROVIDERS[provider].key_variable if provider in PROVIDERS else None)
