"""One connection by httpx2, through a SOCKS or https:// proxy, or any proxy for plain HTTP."""

import ssl

import httpx2

from aether_orchestra._providers.http.connection import KEEP_ALIVE_SECONDS, Route, Take, read_body

# httpx2's pool scans all its connections at every request, which is quadratic over a batch.
_ONE_CONNECTION = httpx2.Limits(max_connections=1, keepalive_expiry=KEEP_ALIVE_SECONDS)


class ProxiedConnection:
    def __init__(self, tls: ssl.SSLContext, proxy: str) -> None:
        self.status = 0
        self.headers: dict[str, str] = {}
        self._transport = httpx2.AsyncHTTPTransport(tls, limits=_ONE_CONNECTION, proxy=proxy)
        self._response: httpx2.Response | None = None

    async def post(self, route: Route, body: bytearray) -> None:
        timeout = httpx2.Timeout(route.idle_seconds, connect=route.connect_seconds).as_dict()
        request = httpx2.Request("POST", route.url, headers=route.headers, content=bytes(body))
        request.extensions["timeout"] = timeout
        self._response = response = await self._transport.handle_async_request(request)
        self.status, self.headers = response.status_code, dict(response.headers)

    async def read(self, take: Take) -> None:
        assert self._response is not None
        await read_body(self._response, take)

    async def release(self) -> None:
        response, self._response = self._response, None
        if response is not None:
            await response.aclose()

    async def aclose(self) -> None:
        await self._transport.aclose()
