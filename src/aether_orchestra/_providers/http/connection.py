"""One HTTP/1.1 connection straight to an endpoint, for one request at a time.

A general client costs more for each request than the whole rest of a turn. This one only posts
and streams, with llhttp as its parser. It raises httpx2's errors, as `proxied` does.
"""

import socket
import ssl
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import suppress
from typing import Protocol

import httptools
import httpx2
import trio
from attrs import field, frozen

KEEP_ALIVE_SECONDS = 60
_MAX_HEAD_BYTES = 100 * 2**10
_BUFFERED_BYTES = 128 * 2**10  # What can be sent to a server that does not read.
_READ_BYTES = 16 * 2**10  # a TLS record


@frozen(eq=False)
class Route:
    """What all requests to one model have in common."""

    url: httpx2.URL = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    connect_seconds: float
    idle_seconds: float
    origin: tuple[str, bytes] = field(init=False)
    head: bytes = field(init=False, repr=False)  # up to the value of content-length

    @origin.default
    def _origin(self) -> tuple[str, bytes]:
        return self.url.scheme, self.url.netloc

    @head.default
    def _head(self) -> bytes:
        headers = {"host": self.url.netloc.decode(), **self.headers, "content-length": ""}
        lines = "\r\n".join(f"{name}: {value}" for name, value in headers.items())
        return b"POST %b HTTP/1.1\r\n%b" % (self.url.raw_path, lines.encode())


class Connection(Protocol):
    """`status` and `headers`, whose names are in lower case, are the latest response's."""

    status: int
    headers: dict[str, str]

    async def post(self, route: Route, body: bytearray) -> None:
        """Send a request, and wait for the head of its response. `body` is used up."""

    async def read(self, take: Callable[[bytes], None]) -> None:
        """Pass on the response's body as it comes, until it ends or `take` raises."""

    async def release(self) -> None:
        """End the exchange, hanging up if it is unfinished. Works when cancelled."""

    async def aclose(self) -> None: ...


class _Response:
    """What the parser has found so far. It calls the `on_` methods."""

    def __init__(self) -> None:
        self.status = 0  # until the head is whole
        self.headers: dict[str, str] = {}
        self.pieces: list[bytes] = []
        self.whole = self.keep_alive = False
        self.on_body = self.pieces.append
        self.parser = httptools.HttpResponseParser(self)
        # Small servers are often careless in these ways.
        self.parser.set_dangerous_leniencies(
            lenient_headers=True,
            lenient_chunked_length=True,
            lenient_optional_cr_before_lf=True,
            lenient_spaces_after_chunk_size=True,
        )

    def on_message_begin(self) -> None:
        if self.whole:
            raise httpx2.RemoteProtocolError("two responses to one request")
        self.headers = {}

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:  # Otherwise it is a trailer.
            self.headers[name.decode("latin-1").lower()] = value.decode("latin-1").strip()

    def on_headers_complete(self) -> None:
        if (status := self.parser.get_status_code()) >= 200:
            self.status = status

    def on_message_complete(self) -> None:
        self.whole = bool(self.status)
        self.keep_alive = self.whole and self.parser.should_keep_alive()

    def on_hang_up(self) -> None:
        if not self.status:
            raise httpx2.RemoteProtocolError("the server hung up without answering")
        if "content-length" in self.headers or "transfer-encoding" in self.headers:
            raise httpx2.RemoteProtocolError("the server hung up in the middle of its answer")
        self.whole = True


class _BeneathTls(trio.abc.Stream):
    """Hides a failure to send, after which TLS would not read the answer that explains it."""

    def __init__(self, stream: trio.SocketStream) -> None:
        self._stream = stream

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        with suppress(trio.BrokenResourceError):
            await self._stream.send_all(data)

    async def wait_send_all_might_not_block(self) -> None:
        await self._stream.wait_send_all_might_not_block()

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        return await self._stream.receive_some(max_bytes)

    async def aclose(self) -> None:
        await self._stream.aclose()


class DirectConnection:
    """Connects on first use, and again whenever the last connection cannot be used."""

    _stream: trio.abc.Stream
    _response: _Response

    def __init__(self, tls: ssl.SSLContext | None) -> None:
        self.status = 0
        self.headers: dict[str, str] = {}
        self._tls = tls
        self._socket: trio.socket.SocketType | None = None
        self._idle_seconds = self._expires = 0.0
        self._fault: str | None = None
        self._cut_short = False  # The request was not sent whole, so no other can follow it.

    async def post(self, route: Route, body: bytearray) -> None:
        # An idle connection that can be read from has been closed by the server.
        if not self._socket or trio.current_time() > self._expires or self._socket.is_readable():
            self._hang_up()
            await self._connect(route)
        response = self._response
        response.status, response.whole, response.keep_alive = 0, False, False
        self._idle_seconds = route.idle_seconds
        body[:0] = b"%b%d\r\n\r\n" % (route.head, len(body))
        with trio.CancelScope(relative_deadline=route.idle_seconds) as silence:
            if len(body) > _BUFFERED_BYTES:
                await self._send_listening(body)
            else:
                await self._send(body)
                await self._await_head()
        if silence.cancelled_caught:
            raise httpx2.ReadTimeout("")
        self.status, self.headers = response.status, response.headers

    async def read(self, take: Callable[[bytes], None]) -> None:
        if coding := self.headers.get("content-encoding"):  # It was asked not to, but some do.
            return await self._inflate(coding, take)
        while chunk := await self._next_chunk():
            take(chunk)
        return None

    async def release(self) -> None:
        if self._socket and self._response.keep_alive and not (self._fault or self._cut_short):
            self._response.pieces.clear()
            self._expires = trio.current_time() + KEEP_ALIVE_SECONDS
        else:
            self._hang_up()

    async def aclose(self) -> None:
        self._hang_up()

    def _hang_up(self) -> None:
        if self._socket:
            self._socket.close()
        self._socket = None

    async def _connect(self, route: Route) -> None:
        host, port = route.url.raw_host.decode(), route.url.port or (443 if self._tls else 80)
        self._response, self._fault, self._cut_short = _Response(), None, False
        try:
            with trio.move_on_after(route.connect_seconds) as patience:
                self._stream = stream = await trio.open_tcp_stream(host, port)
                self._socket = stream.socket
                if self._tls:
                    self._stream = secure = trio.SSLStream(
                        _BeneathTls(stream), self._tls, server_hostname=host, https_compatible=True
                    )
                    await secure.do_handshake()
        except (OSError, trio.BrokenResourceError) as error:
            raise httpx2.ConnectError(str(error)) from error
        if patience.cancelled_caught:
            raise httpx2.ConnectTimeout("")

    async def _send(self, body: bytearray) -> None:
        # A server may refuse a request before it has read it all. Its answer says why.
        with suppress(trio.BrokenResourceError):
            await self._stream.send_all(body)
            body.clear()  # A copy of the whole history, which the wait need not hold.

    async def _await_head(self) -> None:
        received = 0
        while not self._response.status:
            if received > _MAX_HEAD_BYTES:
                raise httpx2.RemoteProtocolError("the response's headers are too long")
            received += await self._receive()

    async def _send_listening(self, body: bytearray) -> None:
        """Stop sending once it is answered, since the server may neither read on nor hang up."""
        response, failure, stopped = self._response, None, False
        self._cut_short = True  # Stays so if this is cancelled.
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._send, body)
            try:
                await self._await_head()
            except Exception as error:  # Raised outside, where no group wraps it.
                failure = error
                nursery.cancel_scope.cancel()
            if body and self._socket and (response.status >= 300 or response.whole):
                stopped = True
                with suppress(OSError):  # A cancelled send would leave TLS unable to read.
                    self._socket.shutdown(socket.SHUT_WR)
        if failure is not None:
            raise failure
        self._cut_short = stopped

    async def _next_chunk(self) -> bytes:
        """All of the body that has come, or nothing at its end."""
        response, received = self._response, 0
        while not (response.pieces or response.whole):
            if received > _MAX_HEAD_BYTES:
                raise httpx2.RemoteProtocolError("the response's trailers are too long")
            with trio.CancelScope(relative_deadline=self._idle_seconds) as silence:
                received += await self._receive()
            if silence.cancelled_caught:
                raise httpx2.ReadTimeout("")
        chunk = b"".join(response.pieces)
        response.pieces.clear()
        return chunk

    async def _receive(self) -> int:
        if self._fault:
            raise httpx2.RemoteProtocolError(f"its answer is not valid HTTP: {self._fault}")
        if not (data := await self._stream.receive_some(_READ_BYTES)):
            self._response.on_hang_up()
        try:
            self._response.parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self._fault = str(error)  # Raised next time: what came before it still counts.
        return len(data)

    async def _inflate(self, coding: str, take: Callable[[bytes], None]) -> None:
        async def chunks() -> AsyncIterator[bytes]:
            while chunk := await self._next_chunk():
                yield chunk

        headers = {"content-encoding": coding}
        await read_body(httpx2.Response(200, headers=headers, content=chunks()), take)


async def read_body(response: httpx2.Response, take: Callable[[bytes], None]) -> None:
    """`Connection.read`, for a response of httpx2's.

    Leaving the loop early would abandon a generator inside httpx2, even under `aclosing`. A
    cancellation unwinds them all, at the next read from the socket.
    """
    if "," in response.headers.get("content-encoding", ""):
        # Each layer multiplies what one read can unpack to, and nothing interrupts that.
        raise httpx2.DecodingError("its answer is compressed more than once")
    failure = None
    with trio.CancelScope() as scope:
        try:
            async for chunk in response.aiter_bytes():
                try:
                    if failure is None:
                        take(chunk)
                except Exception as error:
                    failure = error
                    scope.cancel()
        except Exception:
            if failure is None:
                raise
    if failure is not None:
        raise failure
