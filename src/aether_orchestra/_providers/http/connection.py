"""One HTTP/1.1 connection to an endpoint, straight or tunnelled, for one request at a time.

A general client costs more for each request than the whole rest of a turn. This one only posts
and streams, with llhttp as its parser. It raises httpx2's errors, as `proxied` does.
"""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Literal, Protocol, TypeAlias

import httpx2
import trio
from attrs import field, frozen

from aether_orchestra._providers.http.read_timer import ReadTimer
from aether_orchestra._providers.http.response import MAX_HEAD_BYTES, ResponseParser
from aether_orchestra._providers.http.transport import Tls, Transport, open_transport
from aether_orchestra._providers.http.tunnel import open_tunnel

# Takes a piece of a body. It may say that the end is near, and worth waking for, or far.
End: TypeAlias = Literal["near", "far"] | None
Take: TypeAlias = Callable[[bytes], End]

KEEP_ALIVE_SECONDS = 60
_BUFFERED_BYTES = 128 * 2**10  # What can be sent to a server that does not read.
_EAGER_SECONDS = 0.1  # A body that is over this soon is never polled.
# The interval between polls. On average, the end of a turn is seen half of it late.
_SHARE_OF_TURN = 0.056
_FAR_SECONDS = 0.12  # Added while a whole answer is still to come, which takes at least this.
_GATHERED_BYTES = 32 * 2**10  # More might fill the socket's buffer, and hold up the server.
_QUIET_SECONDS = 0.5  # After this, waiting for a stream is cheaper than polling it.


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


class DirectConnection:
    """Connects on first use, and again whenever the last connection cannot be used."""

    _response: ResponseParser

    def __init__(
        self, tls: Tls | None, timer: ReadTimer, tunnel: httpx2.Proxy | None = None
    ) -> None:
        self.status = 0
        self.headers: dict[str, str] = {}
        self._tls = tls
        self._timer = timer
        self._tunnel = tunnel
        self._transport: Transport | None = None
        self._idle_seconds = self._expires = self._posted = self._heard = 0.0
        self._end: End = None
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
                await self._response.await_head(transport)
        if silence.cancelled_caught:
            raise httpx2.ReadTimeout("")
        self.status, self.headers = response.status, response.headers

    async def read(self, take: Take) -> None:
        if coding := self.headers.get("content-encoding"):  # It was asked not to, but some do.
            return await self._inflate(coding, take)
        began, poll = trio.current_time(), partial(self._poll, take)
        while chunk := await self._next_chunk():
            if self._pass_on(chunk, take) and self._heard - began >= _EAGER_SECONDS:
                await self._timer.keep_polling(poll, 0)
        return None

    async def release(self) -> None:
        if self._transport and self._response.keep_alive and not self._cut_short:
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
        self._response, self._cut_short = ResponseParser(), False
        try:
            with trio.fail_after(route.connect_seconds):
                connect = partial(open_tunnel, self._tunnel) if self._tunnel else open_transport
                self._transport = await connect(host, port)
            if self._tls:
                async with self._tls.handshakes:
                    with trio.fail_after(route.connect_seconds):
                        self._transport = await self._transport.start_tls(self._tls.context, host)
        except OSError as error:
            raise httpx2.ConnectError(str(error)) from error
        except trio.TooSlowError:
            raise httpx2.ConnectTimeout("") from None
        return self._transport

    async def _send_listening(self, transport: Transport, body: bytearray) -> None:
        """Stop sending once it is answered, since the server may neither read on nor hang up."""
        response, failure, stopped = self._response, None, False
        self._cut_short = True  # Stays so if this is cancelled.
        async with trio.open_nursery() as nursery:
            nursery.start_soon(_send, transport, body)
            try:
                await self._response.await_head(transport)
            except Exception as error:  # Raised outside, where no group wraps it.
                failure = error
                nursery.cancel_scope.cancel()
            if body and (response.status >= 300 or response.whole):
                stopped = True
                transport.stop_sending()
        if failure is not None:
            raise failure
        self._cut_short = stopped

    async def _next_chunk(self) -> bytes:
        """All of the body that has come, or nothing at its end."""
        response, transport, received = self._response, self._transport, 0
        assert transport is not None
        while not (response.pieces or response.whole):
            if received > MAX_HEAD_BYTES:
                raise httpx2.RemoteProtocolError("the response's trailers are too long")
            response.require_http()
            with trio.move_on_after(self._idle_seconds) as silence:
                received += response.feed(await transport.receive())
            if silence.cancelled_caught:
                raise httpx2.ReadTimeout("")
        self._heard = trio.current_time()
        return response.take_body()

    def _poll(self, take: Take, now: float) -> float | None:
        if self._transport is None:
            return None
        waited = now - self._heard
        if (data := self._transport.receive_nowait()) is None:
            return self._interval(now) if waited < _QUIET_SECONDS else None
        self._heard = now
        self._response.feed(data)
        if not ((chunk := self._response.take_body()) and self._pass_on(chunk, take)):
            return None
        return min(self._interval(now), waited * _GATHERED_BYTES / len(data))

    def _interval(self, now: float) -> float:
        return (now - self._posted) * _SHARE_OF_TURN + _FAR_SECONDS * (self._end == "far")

    def _pass_on(self, chunk: bytes, take: Take) -> bool:
        """Returns whether the rest can wait."""
        self._end = take(chunk)
        ending = self._end == "near" or self._response.whole or self._response.fault
        return not ending and len(chunk) < 1.5 * _GATHERED_BYTES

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
