"""`aether-orchestra login`."""

import os

import click
import trio

from aether_orchestra._cli.options import command, say
from aether_orchestra._cli.trust import ask_for_trust
from aether_orchestra._core.errors import UsageError
from aether_orchestra._orchestra import project
from aether_orchestra._settings.definitions import HttpServer, Settings, UnusableServer
from aether_orchestra._settings.powers import require_trust
from aether_orchestra._settings.spelling import did_you_mean
from aether_orchestra._util.groups import unwrapped
from aether_orchestra._util.secrets import Secrets


@command
@click.argument("server")
@click.option("--revoke", is_flag=True, help="Sign out, and delete the tokens.")
def login(root: str, server: str, revoke: bool) -> None:
    """Sign in to an MCP server that uses OAuth, in your browser."""
    with unwrapped():
        trio.run(_login, root, server, revoke)


async def _login(root: str, name: str, revoke: bool) -> None:
    # These load `mcp`, which takes over a second.
    from aether_orchestra._tools.mcp.errors import ServerError
    from aether_orchestra._tools.mcp.login import sign_in
    from aether_orchestra._tools.mcp.oauth import Account

    servers = _servers(project.load_project(root), name)
    await ask_for_trust(root)
    require_trust(settings := project.load_project(root))
    secrets = Secrets()
    for server in servers:
        try:
            account = Account(server, settings.root, os.environ, secrets)
            if revoke:
                also = ", and their issuer has revoked them" if await account.sign_out() else ""
                say(f'No tokens for "{name}" are kept now{also}.')
                continue
            if account.redirect_uri:
                say(f"The client's redirect URI must be {account.redirect_uri}", err=True)
            say("With a browser on another machine, give its last address to curl here.", err=True)
            await sign_in(server, account, secrets)
        except (ServerError, OSError) as error:
            why = error if isinstance(error, ServerError) else f"has tokens out of reach: {error}"
            say(secrets.hide(f'error: MCP server "{name}" {why}'), err=True)
            raise click.exceptions.Exit(1) from None
        say(f'Signed in to "{name}".')


def _servers(settings: Settings, name: str) -> list[HttpServer]:
    """Agents may each give the name to another server."""
    from aether_orchestra._tools.mcp.oauth import uses_oauth

    known = dict.fromkeys(each for agent in settings.agents.values() for each in agent.servers)
    usable = [each for each in known if isinstance(each, HttpServer) and uses_oauth(each)]
    if found := {(each.url, each.auth): each for each in usable if each.name == name}:
        return list(found.values())
    for each in known:
        if each.name == name and isinstance(each, UnusableServer):
            raise UsageError(each.why)
        if each.name == name:
            why = "has other credentials" if isinstance(each, HttpServer) else 'has no "url"'
            raise UsageError(f'the MCP server "{name}" {why}, so there is nothing to sign in to')
    names = sorted({each.name for each in usable})
    fix = did_you_mean(name, names) or (f"; use {', '.join(names)}" if names else "")
    raise UsageError(f'no agent has an MCP server named "{name}"{fix}')
