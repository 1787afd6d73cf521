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
    # A server may name the scopes that its tools need only once it has seen a token.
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
            if is_last or not (challenge and challenge.insufficient_scope):
                wanted = " ".join(challenge.scopes) if challenge else ""
                raise ServerError(
                    "refuses the token that its issuer gave"
                    + (f"; it wants the scopes: {wanted}" if wanted else "")
                ) from None


async def _connect(connection: McpConnection) -> None:
    with trio.CancelScope() as scope:
        await connection.hold(lambda _: scope.cancel())
