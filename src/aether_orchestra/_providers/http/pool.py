"""Connections to model endpoints.

Each request borrows one. There are never more of them for an origin than it has had requests in
flight at once, and idle ones give way when the limit on open files is near.
"""

import ssl
from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]  # Untyped.

import httpx2

from aether_orchestra._core.errors import ModelError
from aether_orchestra._providers.http.connection import Connection, DirectConnection, Route
from aether_orchestra._providers.http.proxied import ProxiedConnection
from aether_orchestra._providers.http.read_timer import ReadTimer
from aether_orchestra._providers.http.transport import Tls
from aether_orchestra._util.hosts import is_local
from aether_orchestra._util.open_files import most_connections


def proxy_for(url: httpx2.URL, environ: Mapping[str, str]) -> str | None:
    """The proxy that the usual variables name for `url`. This machine never needs one."""

    def variable(prefix: str) -> str:
        return environ.get(f"{prefix}_proxy", environ.get(f"{prefix.upper()}_PROXY", "")).strip()

    proxy = variable(url.scheme) or variable("all")
    names = url.netloc.decode(), url.host  # The second has no brackets round an IPv6 address.
    exempt = any(proxy_bypass_environment(name, {"no": variable("no")}) for name in names)
    if not proxy or exempt or is_local(url.host):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


class Pool:
    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ
        self._timer = ReadTimer()
        self._most = most_connections()
        self._all: set[Connection] = set()
        self._idle: dict[tuple[str, bytes], list[Connection]] = defaultdict(list)
        self._secure: dict[tuple[str, bytes], Tls] = {}
        self._proxies: dict[tuple[str, bytes], str | None] = {}

    async def borrow(self, route: Route) -> Connection:
        """A connection to `give_back`. None follows redirects: they would leak keys."""
        if idle := self._idle[route.origin]:
            return idle.pop()
        if len(self._all) >= self._most and (others := max(self._idle.values(), key=len)):
            self._all.remove(spare := others.pop(0))
            await spare.aclose()
        self._all.add(connection := self._make(route))
        return connection

    async def give_back(self, route: Route, connection: Connection) -> None:
        try:
            await connection.release()
        finally:
            self._idle[route.origin].append(connection)

    def is_proxied(self, route: Route) -> bool:
        return self._proxies.get(route.origin) is not None

    async def aclose(self) -> None:
        while self._all:
            await self._all.pop().aclose()

    def _make(self, route: Route) -> Connection:
        url = route.url
        try:
            tls = self._tls if url.scheme == "https" else None
        except OSError as error:
            why = f"the certificates in SSL_CERT_FILE or SSL_CERT_DIR cannot be loaded: {error}"
            raise ModelError(why) from None
        if route.origin not in self._proxies:
            self._proxies[route.origin] = proxy_for(url, self._environ)
            if tls:
                self._secure[route.origin] = Tls(tls)
        secure = self._secure.get(route.origin)
        if (proxy := self._proxies[route.origin]) is None:
            return DirectConnection(secure, self._timer)
        try:
            if tls and proxy.startswith("http://"):
                return DirectConnection(secure, self._timer, httpx2.Proxy(proxy))
            return ProxiedConnection(tls or self._unused_tls, proxy)
        except (ValueError, ImportError, httpx2.InvalidURL):
            # The cause is left out because it can quote the proxy's password.
            raise ModelError(
                f"the proxy in {url.scheme.upper()}_PROXY or ALL_PROXY cannot be used; it must be "
                "an http:// or https:// address, or socks5:// with the socksio package installed"
            ) from None

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        """Shared, since loading the trusted certificates takes far longer than a request."""
        return httpx2.create_ssl_context()

    @cached_property
    def _unused_tls(self) -> ssl.SSLContext:
        """Keeps plain HTTP from loading them at all. It trusts no one."""
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
