"""Where `--http` listens, and what it asks of callers there. Quick to import."""

import os
import re
import socket
from collections.abc import Mapping
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import NamedTuple

PATH = "/mcp"
TOKEN_VARIABLE = "AETHER_ORCHESTRA_TOKEN"
_LEAST_TOKEN_CHARS = 16

_ADDRESS = re.compile(r"(?:(?:\[(?P<v6>[^\]]+)\]|(?P<host>[\w.-]*)):)?(?P<port>\d{1,5})", re.ASCII)


class HttpAddress(NamedTuple):
    host: str
    port: int

    @property
    def is_loopback(self) -> bool:
        """A name never is: what it resolves to is not ours to vouch for."""
        try:
            return ip_address(self.host).is_loopback
        except ValueError:
            return False

    @property
    def url_host(self) -> str:
        return f"[{self.host}]" if ":" in self.host else self.host

    def __str__(self) -> str:
        return f"{self.url_host}:{self.port}"


class HttpEndpoint(NamedTuple):
    """A listening socket, its real address, and the token that callers need, if any."""

    listener: socket.socket
    address: HttpAddress
    token: str | None


def parse_address(text: str) -> HttpAddress:
    """Read `PORT`, `HOST:PORT` or `[IPV6]:PORT`. Raises `ValueError`."""
    if not (found := _ADDRESS.fullmatch(text.strip())):
        raise ValueError(
            f"{text!r} is not an address. Write PORT, HOST:PORT or [IPV6]:PORT, "
            "such as 8000, 127.0.0.1:8000 or [::1]:8000."
        )
    if (port := int(found["port"])) > 65535:
        raise ValueError(f"Port {port} is not between 0 and 65535.")
    host = (found["host"] or "localhost").lower()
    try:
        if found["v6"]:
            host = str(IPv6Address(found["v6"]))
        elif host.replace(".", "").isdigit():
            host = str(IPv4Address(host))
    except ValueError as error:
        raise ValueError(f"{text!r} has a malformed IP address: {error}.") from None
    return HttpAddress("127.0.0.1" if host == "localhost" else host, port)


def required_token(address: HttpAddress, environ: Mapping[str, str]) -> str | None:
    """The token that callers must send. Raises `ValueError` if it is unsafe to listen."""
    if TOKEN_VARIABLE not in environ:
        if address.is_loopback:
            return None
        raise ValueError(
            f"{address.url_host} is not a loopback address, and whoever reaches this server can "
            f"run its agents. Set {TOKEN_VARIABLE} to a long random secret, or listen on 127.0.0.1."
        )
    # An empty value is refused too: whoever set it believes that the server is protected.
    token = environ[TOKEN_VARIABLE].strip()
    if not re.fullmatch(f"[!-~]{{{_LEAST_TOKEN_CHARS},}}", token):
        raise ValueError(
            f"{TOKEN_VARIABLE} must be at least {_LEAST_TOKEN_CHARS} ASCII characters, with no "
            "spaces. `openssl rand -hex 32` makes a good one."
        )
    return token


def open_endpoint(text: str, environ: Mapping[str, str]) -> HttpEndpoint:
    """Listen at `text`, if that is allowed. Raises `ValueError` with the cause."""
    address = parse_address(text)
    token = required_token(address, environ)
    try:
        family, *_, target = socket.getaddrinfo(*address, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(target, family=family, backlog=socket.SOMAXCONN)
    except (socket.gaierror, UnicodeError) as error:
        raise ValueError(f"Cannot resolve {address.host!r}: {error}.") from None
    except OSError as error:
        raise ValueError(f"Cannot listen on {address}: {os.strerror(error.errno or 0)}.") from None
    return HttpEndpoint(listener, address._replace(port=listener.getsockname()[1]), token)
