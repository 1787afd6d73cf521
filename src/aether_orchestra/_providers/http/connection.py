"""One HTTP/1.1 connection straight to an endpoint, for one request at a time.

A general client costs more for each request than the whole rest of a turn. This one only posts
and streams, with llhttp as its parser. It raises httpx2's errors, as `proxied` does.
"""

import ssl
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import suppress
from typing import Protocol, TypeAlias

import httptools
import httpx2
import trio
from attrs import field, frozen

from aether_orchestra._providers.http.read_timer import ReadTimer
from aether_orchestra._providers.http.transport import Transport, open_transport

# Takes a piece of a body. It returns true once the end is near, and worth waking for.
Take: TypeAlias = Callable[[bytes], bool | None]

KEEP_ALIVE_SECONDS = 60
_MAX_HEAD_BYTES = 100 * 2**10
_BUFFERED_BYTES = 128 * 2**10  # What can be sent to a server that does not read.
_EAGER_SECONDS = 0.1  # A body that is over this soon never waits for the `ReadTimer`.
# Nor does one so fast that it might fill the socket's buffer meanwhile, and hold up the server.
_EAGER_BYTES_PER_SECOND = 160 * 2**10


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

    async def read(self, take: Take) -> None:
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


class DirectConnection:
    """Connects on first use, and again whenever the last connection cannot be used."""

    _response: _Response

    def __init__(self, tls: ssl.SSLContext | None, timer: ReadTimer) -> None:
        self.status = 0
        self.headers: dict[str, str] = {}
        self._tls = tls
        self._timer = timer
        self._transport: Transport | None = None
        self._idle_seconds = self._expires = self._posted = 0.0
        self._fault: str | None = None
        self._cut_short = False  # The request was not sent whole, so no other can follow it.

    async def post(self, route: Route, body: bytearray) -> None:
        await trio.lowlevel.checkpoint_if_cancelled()
        transport = self._reusable() or await self._connect(route)
        response = self._response
        response.status, response.whole, response.keep_alive = 0, False, False
        self._idle_seconds, self._posted = route.idle_seconds, trio.current_time()
        body[:0] = b"%b%d\r\n\r\n" % (route.head, len(body))
        with trio.CancelScope(relative_deadline=route.idle_seconds) as silence:
            if len(body) > _BUFFERED_BYTES:
                await self._send_listening(transport, body)
            else:
                await _send(transport, body)
                await self._await_head(transport)
        if silence.cancelled_caught:
            raise httpx2.ReadTimeout("")
        self.status, self.headers = response.status, response.headers

    async def read(self, take: Take) -> None:
        if coding := self.headers.get("content-encoding"):  # It was asked not to, but some do.
            return await self._inflate(coding, take)
        began = last = trio.current_time()
        eager = True
        while chunk := await self._next_chunk(None if eager else last - self._posted):
            ending, now = take(chunk), trio.current_time()
            fast = len(chunk) > min(now - last, 0.2) * _EAGER_BYTES_PER_SECOND
            eager, last = ending or fast or now - began < _EAGER_SECONDS, now
        return None

    async def release(self) -> None:
        if self._transport and self._response.keep_alive and not (self._fault or self._cut_short):
            self._response.pieces.clear()
            self._expires = trio.current_time() + KEEP_ALIVE_SECONDS
        else:
            self._hang_up()

    async def aclose(self) -> None:
        self._hang_up()

    def _hang_up(self) -> None:
        if self._transport:
            self._transport.close()
        self._transport = None

    def _reusable(self) -> Transport | None:
        if self._transport and trio.current_time() <= self._expires:
            with suppress(OSError):
                # An idle connection that can be read from has been closed by the server.
                if self._transport.receive_nowait() is None:
                    return self._transport
        self._hang_up()
        return None

    async def _connect(self, route: Route) -> Transport:
        host, port = route.url.raw_host.decode(), route.url.port or (443 if self._tls else 80)
        self._response, self._fault, self._cut_short = _Response(), None, False
        try:
            with trio.move_on_after(route.connect_seconds):
                self._transport = await open_transport(host, port)
                if self._tls:
                    self._transport = await self._transport.start_tls(self._tls, host)
                return self._transport
        except OSError as error:
            raise httpx2.ConnectError(str(error)) from error
        raise httpx2.ConnectTimeout("")

    async def _await_head(self, transport: Transport) -> None:
        received = 0
        while not self._response.status:
            if received > _MAX_HEAD_BYTES:
                raise httpx2.RemoteProtocolError("the response's headers are too long")
            self._require_http()
            received += self._parse(await transport.receive())

    async def _send_listening(self, transport: Transport, body: bytearray) -> None:
        """Stop sending once it is answered, since the server may neither read on nor hang up."""
        response, failure, stopped = self._response, None, False
        self._cut_short = True  # Stays so if this is cancelled.
        async with trio.open_nursery() as nursery:
            nursery.start_soon(_send, transport, body)
            try:
                await self._await_head(transport)
            except Exception as error:  # Raised outside, where no group wraps it.
                failure = error
                nursery.cancel_scope.cancel()
            if body and (response.status >= 300 or response.whole):
                stopped = True
                transport.stop_sending()
        if failure is not None:
            raise failure
        self._cut_short = stopped

    async def _next_chunk(self, turn_seconds: float | None = None) -> bytes:
        """All of the body that has come, or nothing at its end.

        Given the turn's age, it first lets the body gather.
        """
        response, transport, received = self._response, self._transport, 0
        assert transport is not None
        while not (response.pieces or response.whole):
            if received > _MAX_HEAD_BYTES:
                raise httpx2.RemoteProtocolError("the response's trailers are too long")
            self._require_http()
            data = None
            if turn_seconds is not None and not received:
                await self._timer.wait(turn_seconds)
                data = transport.receive_nowait()
            if data is None:
                with trio.move_on_after(self._idle_seconds):
                    data = await transport.receive()
            if data is None:
                raise httpx2.ReadTimeout("")
            received += self._parse(data)
        chunk = b"".join(response.pieces)
        response.pieces.clear()
        return chunk

    def _require_http(self) -> None:
        if self._fault:
            raise httpx2.RemoteProtocolError(f"its answer is not valid HTTP: {self._fault}")

    def _parse(self, data: bytes) -> int:
        if not data:
            self._response.on_hang_up()
        try:
            self._response.parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self._fault = str(error)  # Raised next time: what came before it still counts.
        return len(data)

    async def _inflate(self, coding: str, take: Take) -> None:
        async def chunks() -> AsyncIterator[bytes]:
            while chunk := await self._next_chunk():
                yield chunk

        headers = {"content-encoding": coding}
        await read_body(httpx2.Response(200, headers=headers, content=chunks()), take)


async def _send(transport: Transport, body: bytearray) -> None:
    # A server may refuse a request before it has read it all. Its answer says why.
    with suppress(OSError):
        await transport.send(body)
        body.clear()  # A copy of the whole history, which the wait need not hold.


async def read_body(response: httpx2.Response, take: Take) -> None:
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
