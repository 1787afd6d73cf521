"""Where `--http` listens. Quick to import."""

import os
import re
import socket
from collections.abc import Mapping
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import NamedTuple

from aether_orchestra_mcp.transports.http_token import Token, required_token

PATH = "/mcp"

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
    """A listening socket, its real address, and the token that callers need."""

    listener: socket.socket
    address: HttpAddress
    token: Token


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


def open_endpoint(text: str, environ: Mapping[str, str]) -> HttpEndpoint:
    """Listen at `text`. Raises `ValueError` with the cause."""
    address = parse_address(text)
    token = required_token(environ)
    try:
        family, *_, target = socket.getaddrinfo(*address, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(target, family=family, backlog=socket.SOMAXCONN)
    except (socket.gaierror, UnicodeError) as error:
        raise ValueError(f"Cannot resolve {address.host!r}: {error}.") from None
    except OSError as error:
        raise ValueError(f"Cannot listen on {address}: {os.strerror(error.errno or 0)}.") from None
    return HttpEndpoint(listener, address._replace(port=listener.getsockname()[1]), token)
