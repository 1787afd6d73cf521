"""Parting our keys from the environment that children's processes get."""

from collections.abc import Collection, Mapping

from aether_orchestra._settings.definitions import Settings
from aether_orchestra._settings.web import SEARCH_KEY
from aether_orchestra._util.secrets import Secrets

# A child that had it could call the MCP server, and so use any agent.
_HTTP_TOKEN = "AETHER_ORCHESTRA_TOKEN"


def search_key(environ: Mapping[str, str]) -> str:
    """The key for `web_search`, or nothing."""
    return environ.get(SEARCH_KEY, "").strip()


def split_keys(
    settings: Settings, environ: Mapping[str, str], variables: Collection[str]
) -> tuple[dict[str, str], Secrets]:
    """`environ` without `variables` or any copy of a key, and the keys themselves."""
    variables = {*variables, SEARCH_KEY, _HTTP_TOKEN}
    if settings.temporal and settings.temporal.api_key_env:
        variables.add(settings.temporal.api_key_env)
    named = (environ[name] for name in variables if name in environ)
    secrets = Secrets([*named, *settings.catalog.secrets, *settings.telemetry.secrets])
    public = {
        name: value
        for name, value in environ.items()
        if name not in variables and not secrets.is_key(value)
    }
    return public, secrets
