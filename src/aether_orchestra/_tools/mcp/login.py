"""Signing in to a server, and seeing that it then lets us in."""

import trio
from mcp.client.oauth import OAuthError

from aether_orchestra._settings.definitions import HttpServer
from aether_orchestra._tools.mcp.connection import McpConnection
from aether_orchestra._tools.mcp.errors import ServerError, SignInError
from aether_orchestra._tools.mcp.http import HttpTransport
from aether_orchestra._tools.mcp.oauth import Account
from aether_orchestra._util.secrets import Secrets


async def sign_in(server: HttpServer, account: Account, secrets: Secrets) -> None:
    """Raises `ServerError`."""
    # A server may name more scopes, or another issuer, only once it has seen a token.
    for is_last in (False, True):
        transport = HttpTransport(server, account)
        try:
            await account.sign_in()
        except OAuthError as error:
            raise ServerError(account.explain(error)) from None
        try:
            await _connect(McpConnection(server.name, transport, "auto", secrets))
            return
        except SignInError:
            challenge = await account.challenge()
            scopes = challenge.scopes if challenge and challenge.insufficient_scope else ()
            if is_last or not (scopes or await account.issuer_has_changed()):
                wanted = f"; it wants the scopes: {' '.join(scopes)}" if scopes else ""
                raise ServerError(f"refuses the token that its issuer gave{wanted}") from None


async def _connect(connection: McpConnection) -> None:
    with trio.CancelScope() as scope:
        await connection.hold(lambda _: scope.cancel())
