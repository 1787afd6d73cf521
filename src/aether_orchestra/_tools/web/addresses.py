"""Which addresses `web_fetch` may connect to."""

from collections.abc import Sequence
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

import trio

from aether_orchestra._core.errors import ToolError
from aether_orchestra._settings.web import Network

_UNICAST = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
# What `is_global` lets by: protocol assignments in older Pythons, and Azure's host agent.
_INTERNAL = (ip_network("192.0.0.0/24"), ip_network("168.63.129.16/32"))


def is_permitted(text: str, allowed: Sequence[Network]) -> bool:
    """Whether an address is public, or in a network that the operator allows."""
    address = ip_address(text)
    if isinstance(address, IPv6Address):
        # These forms are delivered to the IPv4 address inside them.
        translated = IPv4Address(address.packed[-4:]) if address in _NAT64 else None
        address = address.ipv4_mapped or address.sixtofour or translated or address
    if any(address in network for network in allowed):
        return True
    if isinstance(address, IPv6Address):
        return address in _UNICAST and address.is_global
    internal = any(address in network for network in _INTERNAL)
    return address.is_global and not address.is_multicast and not internal


async def resolve(host: str, allowed: Sequence[Network]) -> list[str]:
    """The permitted addresses of `host`. Connect to these: a second look-up could differ."""
    try:
        found = await trio.socket.getaddrinfo(host, None, type=trio.socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise ToolError(f"The host {host} was not found: {error}") from None
    addresses = list(dict.fromkeys(str(entry[4][0]) for entry in found))
    if permitted := [address for address in addresses if is_permitted(address, allowed)]:
        return permitted
    raise ToolError(
        f"{host} was not fetched: {', '.join(addresses)} is not a public address. Only the "
        "operator can allow it, with web.allowNetworks in orchestra.json."
    )
