"""Which variables children's processes inherit, and which values are hidden from children."""

from collections.abc import Collection, Mapping

from aether_orchestra._settings.definitions import Settings
from aether_orchestra._settings.web import SEARCH_KEY
from aether_orchestra._util.credentials import add_variable
from aether_orchestra._util.secrets import Secrets

# A child that had it could call the MCP server, and so use any agent.
_HTTP_TOKEN = "AETHER_ORCHESTRA_TOKEN"


def search_key(environ: Mapping[str, str]) -> str:
    """The key for `web_search`, or nothing."""
    return environ.get(SEARCH_KEY, "").strip()


def public_environ(
    settings: Settings, environ: Mapping[str, str], variables: Collection[str], secrets: Secrets
) -> dict[str, str]:
    """`environ` without `variables` or any copy of our own keys, all of which join `secrets`.

    So do the user's other credentials. Those stay in the environment, for programs such as `gh`.
    """
    variables = {*variables, SEARCH_KEY, _HTTP_TOKEN}
    if settings.temporal and settings.temporal.api_key_env:
        variables.add(settings.temporal.api_key_env)
    named = (environ[name] for name in variables if name in environ)
    keys = [*named, *settings.catalog.secrets, *settings.telemetry.secrets]
    secrets.add(*keys)
    ours = Secrets(keys)
    public = {n: v for n, v in environ.items() if n not in variables and not ours.is_key(v)}
    for name, value in public.items():
        add_variable(secrets, name, value)
    return public
