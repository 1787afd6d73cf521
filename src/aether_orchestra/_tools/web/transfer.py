"""What both web tools need of HTTP."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager

import httpx2
import trio

from aether_orchestra._core.errors import ToolError
from aether_orchestra._tools.toolset import ToolEnvironment
from aether_orchestra._util.text import one_line

MAX_BODY_BYTES = 5 * 1024 * 1024
HEADERS = {"User-Agent": "aether-orchestra", "Accept-Encoding": "gzip, deflate"}


class Trust:
    """The trusted certificates, which are slow to load and so are loaded once."""

    def __init__(self, _: ToolEnvironment) -> None:
        self._loaded: ssl.SSLContext | None = None

    async def context(self, url: httpx2.URL) -> ssl.SSLContext:
        if url.scheme != "https":
            return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # unused, and trusts no one
        if self._loaded is None:
            self._loaded = await trio.to_thread.run_sync(httpx2.create_ssl_context)
        return self._loaded


@contextmanager
def attempt(action: str, seconds: float) -> Iterator[None]:
    """Bound the whole of an exchange, and turn its failures into errors for the model."""
    try:
        with trio.move_on_after(seconds) as patience:
            yield
    except (httpx2.HTTPError, httpx2.InvalidURL, OSError, UnicodeError) as error:
        raise ToolError(f"Could not {action}: {_cause(error)}") from None
    if patience.cancelled_caught:
        raise ToolError(f"Could not {action} within {seconds * 1000:.0f} ms.")


async def read_body(response: httpx2.Response) -> tuple[bytes, bool]:
    """The first `MAX_BODY_BYTES` after decompression, and whether there were more."""
    coding = response.headers.get("content-encoding", "").strip().lower()
    # Stacked codings can inflate without end and give no output, which no count would notice.
    if coding not in ("", "identity", "gzip", "deflate"):
        raise httpx2.DecodingError(f"the reply has the unsupported encoding {coding}")
    sent = bytearray()
    # Leaving the loop early would abandon a generator inside httpx2; a cancellation unwinds it.
    with trio.CancelScope() as enough:
        async for chunk in response.aiter_raw():
            sent += chunk
            if len(sent) > MAX_BODY_BYTES:
                enough.cancel()
    return await trio.to_thread.run_sync(_inflate, bytes(sent), coding, abandon_on_cancel=True)


def _inflate(sent: bytes, coding: str) -> tuple[bytes, bool]:
    packed = httpx2.Response(200, headers={"Content-Encoding": coding}, content=iter([sent]))
    body = bytearray()
    for chunk in packed.iter_bytes():  # httpx2 inflates at most 1 MiB at a time
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            return bytes(body[:MAX_BODY_BYTES]), True
    return bytes(body), False


def _cause(error: BaseException) -> str:
    """The first message in the chain: a failed handshake has it only at the far end."""
    while not str(error) and (inner := error.__cause__ or error.__context__):
        error = inner
    return one_line(str(error) or type(error).__name__, 300)
