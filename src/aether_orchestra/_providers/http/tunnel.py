"""A way to an endpoint through an http:// proxy, which sees only TLS."""

from base64 import b64encode

import httpx2

from aether_orchestra._providers.http.response import ResponseParser
from aether_orchestra._providers.http.transport import Transport, open_transport


async def open_tunnel(proxy: httpx2.Proxy, host: str, port: int) -> Transport:
    target = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    lines = [f"CONNECT {target} HTTP/1.1", f"Host: {target}"]
    if proxy.raw_auth:
        lines.append(f"Proxy-Authorization: Basic {b64encode(b':'.join(proxy.raw_auth)).decode()}")
    transport = await open_transport(proxy.url.raw_host.decode(), proxy.url.port or 80)
    try:
        await transport.send("\r\n".join([*lines, "", ""]).encode())
        answer = ResponseParser()
        try:
            await answer.await_head(transport)
        except httpx2.RemoteProtocolError as error:
            raise httpx2.ProxyError(str(error)) from None
        if (status := answer.status) >= 300:
            raise httpx2.ProxyError(f"{status} {httpx2.codes.get_reason_phrase(status)}")
    except BaseException:
        transport.close()
        raise
    return transport
