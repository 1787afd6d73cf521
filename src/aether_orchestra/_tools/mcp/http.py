"""MCP over Streamable HTTP. URLs and headers can hold secrets, so messages name only the host."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from typing import Any

import httpx2
from mcp.client.oauth import OAuthError
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError

from aether_orchestra._settings.definitions import HttpServer
from aether_orchestra._tools.mcp.errors import ServerError
from aether_orchestra._tools.mcp.oauth import Account
from aether_orchestra._tools.mcp.sigv4 import SigV4Auth
from aether_orchestra._tools.mcp.transport import MAX_MESSAGE_BYTES, Transport
from aether_orchestra._util.hosts import is_local

_CONNECT_SECONDS = 15
_GOODBYE_SECONDS = 0.5
# What the SDK reports in place of an HTTP status.
_STAND_INS = ("Server returned an error response", "Not Found")


class HttpTransport(Transport):
    def __init__(self, server: HttpServer, auth: Account | SigV4Auth | None) -> None:
        super().__init__()
        self._auth = auth
        self._url = server.url
        self._host = _host_of(server.url)
        self._headers = {name: value.strip() for name, value in server.headers}
        for name, value in self._headers.items():
            if not ((name + value).isascii() and (name + value).isprintable()):
                raise ServerError(f"has a header, {name!r}, that is not one line of ASCII")
        self._refusal: httpx2.Response | None = None

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Any]:
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=20)
        local = is_local(httpx2.URL(self._url).host)
        async with (
            httpx2.AsyncClient(
                # A client with a transport of its own ignores the proxy variables.
                transport=httpx2.AsyncHTTPTransport(limits=limits) if local else None,
                headers=self._headers,
                auth=self._auth.auth if isinstance(self._auth, Account) else self._auth,
                # Each request has its caller's bound, and `max_concurrency` bounds their number.
                timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),
                limits=limits,
                event_hooks={"request": [_hurry_goodbye], "response": [self._note, _bound_body]},
            ) as http,
            streamable_http_client(
                self._url,
                http_client=http,
                max_sse_event_size=MAX_MESSAGE_BYTES,
                keep_open_on_network_error=True,
            ) as streams,
        ):
            yield streams

    def explain(self, error: BaseException) -> str | None:
        if isinstance(error, OAuthError):
            if isinstance(self._auth, Account):
                return self._auth.explain(error)
            return f"needs signed requests: {error}"
        if isinstance(error, ConnectionClosedError):
            cause = error.__cause__ or error
            unsent = isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout)
            what = "could not be reached" if unsent else "dropped the connection"
            return f"{what} at {self._host}: {str(cause) or type(cause).__name__}"
        if not (isinstance(error, MCPError) and error.message in _STAND_INS and self._refusal):
            return None
        status = self._refusal.status_code
        said = f"answered HTTP {status} {httpx2.codes.get_reason_phrase(status)} at {self._host}"
        if status in (401, 403):
            return f"{said}: {self._advice(self._refusal)}"
        if status in (404, 405):
            return f'{said}: check that its "url" is a Streamable HTTP endpoint, often /mcp'
        return said

    def _advice(self, refusal: httpx2.Response) -> str:
        if isinstance(self._auth, SigV4Auth):
            return 'check its "sigv4" service and region, and what your AWS identity may do'
        if self._auth is None:
            return 'check its "Authorization" header'
        if "authorization" in refusal.request.headers:
            return "the account that is signed in may not do this"
        if "x-amzn-errortype" in refusal.headers:
            return 'add "sigv4": {"service": "...", "region": "..."} to its entry'
        return 'sign in with `aether-orchestra login`, or put a token in its "headers"'

    async def _note(self, response: httpx2.Response) -> None:
        if response.request.method == "POST" and response.is_error:
            self._refusal = response
            # The specification says 404 for a forgotten session, but many servers say 400.
            if response.status_code in (400, 404) and "mcp-session-id" in response.request.headers:
                self.end("no longer knew our session")


async def _bound_body(response: httpx2.Response) -> None:
    """The SDK bounds events, but reads any other body whole. This counts it, decompressed."""
    kind = response.headers.get("content-type", "").lower()
    if response.is_success and kind.startswith("text/event-stream"):
        return
    unbounded = response.aiter_bytes

    async def bounded(chunk_size: int | None = None) -> AsyncGenerator[bytes, None]:
        size = 0
        async with aclosing(unbounded(chunk_size)) as chunks:
            async for chunk in chunks:
                if (size := size + len(chunk)) > MAX_MESSAGE_BYTES:
                    raise httpx2.StreamError(f"it is more than {MAX_MESSAGE_BYTES >> 20} MiB")
                yield chunk

    response.aiter_bytes = bounded  # type: ignore[method-assign]


async def _hurry_goodbye(request: httpx2.Request) -> None:
    if request.method == "DELETE":
        request.extensions["timeout"] = httpx2.Timeout(_GOODBYE_SECONDS).as_dict()


def _host_of(url: str) -> str:
    try:
        parsed = httpx2.URL(url)
    except httpx2.InvalidURL:
        parsed = httpx2.URL()
    if parsed.scheme not in ("http", "https") or not parsed.host:
        raise ServerError('has a "url" that is not a valid http:// or https:// address')
    return parsed.netloc.decode()
