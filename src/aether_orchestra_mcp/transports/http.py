"""The Streamable HTTP transport: who may call, and what a dropped connection means."""

import sys
from hmac import compare_digest
from typing import Any, NoReturn

import trio
from mcp import MCPError, types
from mcp.server import Server
from mcp.server.context import CallNext, HandlerResult, ServerRequestContext
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.server.transport_security import TransportSecurityMiddleware, TransportSecuritySettings
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from aether_orchestra_mcp.transports.http_address import PATH, HttpAddress, HttpEndpoint
from aether_orchestra_mcp.transports.http_connections import serve_connections
from aether_orchestra_mcp.transports.http_exchange import HttpExchange
from aether_orchestra_mcp.transports.stdio_lines import MAX_LINE_BYTES

_MAX_BODY_BYTES = MAX_LINE_BYTES  # one limit on a message, whatever carries it
_BODY_SECONDS = 60
_IDLE_SESSION_SECONDS = 1800
_MAX_SESSIONS = 1000

_EXCHANGE = "aether_orchestra.exchange"
_REQUEST_CANCELLED = -32800


def header_rules(address: HttpAddress) -> TransportSecuritySettings:
    """The `Host` and `Origin` values that keep web pages elsewhere from calling."""
    names = {"localhost", "127.0.0.1", "[::1]"}
    if address.is_loopback:
        names.add(address.url_host)
    hosts = [name + port for name in sorted(names) for port in ("", ":*")]
    return TransportSecuritySettings(
        allowed_hosts=hosts,
        allowed_origins=[f"{scheme}://{host}" for scheme in ("http", "https") for host in hosts],
        # Elsewhere we cannot know our own names, and the token does this check's work.
        validate_host=address.is_loopback,
    )


def _error(status: int, message: str, headers: dict[str, str] | None = None) -> Response:
    error = {"code": types.INVALID_REQUEST, "message": message}
    return JSONResponse({"jsonrpc": "2.0", "id": None, "error": error}, status, headers)


def _too_large() -> Response:
    limit = _MAX_BODY_BYTES >> 20
    return _error(413, f"The message is larger than the limit of {limit} MiB; nothing was run.")


class _RequestGuard:
    """An ASGI app that passes on only whole, bounded requests from those who may call."""

    def __init__(self, app: ASGIApp, endpoint: HttpEndpoint) -> None:
        self._app = app
        self._token = endpoint.token.value
        self._headers = TransportSecurityMiddleware(header_rules(endpoint.address))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            await send({"type": "websocket.close"})
            return
        exchange = HttpExchange(send, _MAX_BODY_BYTES)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(exchange.listen, receive)
            refusal = await self._check_head(Request(scope)) or await self._check_body(exchange)
            if refusal:
                await exchange.refuse(refusal)
            elif not exchange.over:
                await self._app({**scope, _EXCHANGE: exchange}, exchange.receive, exchange.send)
            nursery.cancel_scope.cancel()

    async def _check_head(self, request: Request) -> Response | None:
        if refusal := await self._headers.validate_request(request):
            return refusal
        if not self._has_token(request):
            message = "Send the server's token as 'Authorization: Bearer TOKEN'."
            return _error(401, message, {"WWW-Authenticate": "Bearer"})
        if request.scope["path"].removesuffix("/") != PATH:
            return _error(404, f"MCP is served at {PATH}.")
        length = request.headers.get("content-length", "")
        return _too_large() if length.isdecimal() and int(length) > _MAX_BODY_BYTES else None

    async def _check_body(self, exchange: HttpExchange) -> Response | None:
        with trio.move_on_after(_BODY_SECONDS):
            await exchange.wait_for_body()
            return _too_large() if exchange.too_large else None
        return _error(408, f"The message did not arrive within {_BODY_SECONDS} s; nothing was run.")

    def _has_token(self, request: Request) -> bool:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        matches = compare_digest(given.strip(" ").encode(), self._token.encode())
        return matches and scheme.lower() == "bearer"


async def _cancel_if_dropped(ctx: ServerRequestContext[Any], call_next: CallNext) -> HandlerResult:
    """The SDK lets a legacy call outlive its connection. We replay nothing, so none could hear."""
    if ctx.request_id is None or not isinstance(ctx.request, Request):
        return await call_next(ctx)
    with ctx.request.scope[_EXCHANGE].until_over():
        return await call_next(ctx)
    raise MCPError(code=_REQUEST_CANCELLED, message="The connection closed.")


async def serve_http(server: Server[Any], endpoint: HttpEndpoint) -> NoReturn:
    """Serve any number of clients, of either era, until cancelled."""
    server.middleware.append(_cancel_if_dropped)
    sessions = StreamableHTTPSessionManager(
        server,
        session_idle_timeout=_IDLE_SESSION_SECONDS,
        max_sessions=_MAX_SESSIONS,
        max_request_body_size=_MAX_BODY_BYTES,
    )
    async with sessions.run():
        url = f"http://{endpoint.address}{PATH}"
        print(f"Listening on {url}\n{endpoint.token.instructions(url)}", file=sys.stderr)
        await serve_connections(_RequestGuard(sessions.handle_request, endpoint), endpoint.listener)
