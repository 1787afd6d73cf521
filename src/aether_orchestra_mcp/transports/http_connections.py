"""HTTP connections, made so that each fails alone and can always be stopped.

hypercorn speaks the protocol, but the accepting is ours. Under its own `serve`, a write cannot be
cancelled, so a client that stops reading outlasts a signal, and one connection's error ends all.
"""

import logging
import socket
from typing import Any, NoReturn

import trio
from hypercorn.app_wrappers import ASGIWrapper
from hypercorn.config import Config
from hypercorn.trio.tcp_server import TCPServer
from hypercorn.trio.worker_context import WorkerContext
from hypercorn.typing import ConnectionState

# Longer than clients keep a spare connection, so that they never reuse one as it closes.
_KEEP_ALIVE_SECONDS = 120
# A client that takes none of what we send for this long has left.
_STALL_SECONDS = 60
_CHUNK_BYTES = 2**16

_log = logging.getLogger(__name__)


class _BoundedStream:
    """A connection in the shape that hypercorn uses, with a bound on every write."""

    def __init__(self, stream: trio.SocketStream, context: WorkerContext) -> None:
        self._stream = stream
        self._context = context
        self.socket, self.send_eof, self.aclose = stream.socket, stream.send_eof, stream.aclose

    async def receive_some(self, max_bytes: int) -> bytes:
        data = b""
        try:
            return (data := await self._stream.receive_some(max_bytes))
        finally:
            if not data:  # or hypercorn holds the socket for the whole keep-alive time
                await self._context.terminated.set()

    async def send_all(self, data: bytes) -> None:
        for start in range(0, len(data), _CHUNK_BYTES):
            with trio.move_on_after(_STALL_SECONDS) as timeout:
                await self._stream.send_all(data[start : start + _CHUNK_BYTES])
            if timeout.cancelled_caught:
                self.socket.close()
                raise trio.BrokenResourceError

    async def close_when_cancelled(self) -> None:
        try:
            await trio.sleep_forever()
        finally:
            self.socket.close()


async def serve_connections(app: Any, listener: socket.socket) -> NoReturn:
    """Serve an ASGI app, which gets no lifespan events, until cancelled."""
    config = Config()
    config.errorlog = _log
    config.include_server_header = False
    config.keep_alive_timeout = _KEEP_ALIVE_SECONDS

    async def serve_one(connection: trio.SocketStream) -> None:
        context = WorkerContext(None)
        stream: Any = _BoundedStream(connection, context)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(stream.close_when_cancelled)
            try:
                await TCPServer(ASGIWrapper(app), config, context, ConnectionState({}), stream)
            except* Exception as errors:
                # Types alone: a message might quote the request's headers.
                kinds = ", ".join(type(error).__name__ for error in errors.exceptions)
                _log.warning("An HTTP connection ended with %s.", kinds)
            nursery.cancel_scope.cancel()

    listeners = [trio.SocketListener(trio.socket.from_stdlib_socket(listener))]
    await trio.serve_listeners(serve_one, listeners)
