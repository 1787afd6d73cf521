"""Bytes to and from a socket, in the clear or over TLS.

trio's streams go through the scheduler for each TLS record, and a provider sends a record for each
token. These give all that has arrived in one call.
"""

import socket
import ssl
from contextlib import suppress

import trio
from attrs import field, frozen

_RECEIVE_BYTES = 64 * 2**10
_RECORD_BYTES = 16 * 2**10
_BIO_BYTES = 4 * 2**10  # A BIO keeps the most memory that it ever needed, so it gets little.
_MOST_HANDSHAKES = 128  # Each holds 50 KB, and in a crowd all would end late.
# Probes keep a NAT from forgetting the connection while a model thinks in silence.
_PROBE_SECONDS = 60
_PROBE_OPTIONS = "TCP_KEEPIDLE", "TCP_KEEPALIVE", "TCP_KEEPINTVL"  # The second is macOS's first.


@frozen
class Tls:
    """What the secure connections to one origin share."""

    context: ssl.SSLContext
    handshakes: trio.Semaphore = field(factory=lambda: trio.Semaphore(_MOST_HANDSHAKES))


class Transport:
    """One task may send while another receives."""

    def __init__(self, connected: socket.socket) -> None:
        self._socket = connected

    async def send(self, data: bytes | bytearray) -> None:
        """Raises `OSError`. Not a cancel point unless it has to wait."""
        sent = 0
        while sent < len(data):
            try:
                sent += self._socket.send(memoryview(data)[sent:])
            except BlockingIOError:
                await trio.lowlevel.wait_writable(self._socket)

    def receive_nowait(self) -> bytes | None:
        """What has arrived: empty at the end of the stream, and None if nothing has yet."""
        try:
            return self._socket.recv(_RECEIVE_BYTES)
        except BlockingIOError:
            return None

    async def receive(self) -> bytes:
        while True:
            await self._wait_readable()
            if (data := self.receive_nowait()) is not None:
                return data

    def stop_sending(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        trio.lowlevel.notify_closing(self._socket)
        self._socket.close()

    async def start_tls(self, context: ssl.SSLContext, host: str) -> "Transport":
        """The transport to use from now on. If this fails, the caller still closes this one."""
        secure = _TlsTransport(self._socket, context, host)
        await secure.handshake()
        return secure

    async def _wait_readable(self) -> None:
        await trio.lowlevel.wait_readable(self._socket)


class _TlsTransport(Transport):
    """A hang-up without TLS's own goodbye is a plain end, since HTTP knows if it was early."""

    def __init__(self, connected: socket.socket, context: ssl.SSLContext, host: str) -> None:
        super().__init__(connected)
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_hostname=host)
        self._unsent = bytearray()
        self._flushing = self._answered = self._ended = False
        self._failure: ssl.SSLError | None = None

    async def handshake(self) -> None:
        while True:
            with suppress(ssl.SSLWantReadError):
                self._tls.do_handshake()
                return  # Its last message leaves with the request.
            await self._flush()
            await super()._wait_readable()
            if (data := super().receive_nowait()) == b"":
                self._incoming.write_eof()
            elif data:
                self._incoming.write(data)

    async def send(self, data: bytes | bytearray) -> None:
        for start in range(0, len(data), _BIO_BYTES):
            self._tls.write(data[start : start + _BIO_BYTES])
            self._unsent += self._outgoing.read()
            if len(self._unsent) >= _RECEIVE_BYTES:
                await self._flush()
        await self._flush()

    def receive_nowait(self) -> bytes | None:
        records: list[bytes] = []
        if not self._ended:
            data = super().receive_nowait()
            try:
                self._decrypt(data or b"", records)
            except ssl.SSLError as error:  # Raised once what came before it has been given.
                self._failure = error
            self._ended = data == b"" or bool(self._failure) or b"" in records[-1:]
        if plain := b"".join(records):
            return plain
        if self._failure:
            raise self._failure
        return b"" if self._ended else None

    def _decrypt(self, data: bytes, records: list[bytes]) -> None:
        """An empty record is TLS's goodbye."""
        read, incoming = self._tls.read, self._incoming
        for start in range(0, len(data) or 1, _BIO_BYTES):
            incoming.write(data[start : start + _BIO_BYTES])
            try:
                # OpenSSL takes no more from a BIO than the record that it returns.
                while incoming.pending:
                    records.append(record := read(_RECORD_BYTES))
                    if not record:
                        return
            except ssl.SSLWantReadError:
                pass
        if not self._answered:
            self._answered = bool(records)
            # Session tickets make OpenSSL take a write buffer of 16 KB, which only a write frees.
            with suppress(ssl.SSLError):
                self._tls.write(b"")

    async def _wait_readable(self) -> None:
        if self._outgoing.pending:  # TLS has something of its own to answer.
            with suppress(OSError):
                await self._flush()
        if self._ended or self._incoming.pending:
            await trio.lowlevel.checkpoint()
        else:
            await super()._wait_readable()

    async def _flush(self) -> None:
        if self._flushing:  # The task that is at it will send this too, in order.
            return
        self._flushing = True
        try:
            while data := self._unsent + self._outgoing.read():
                self._unsent.clear()
                await super().send(data)
        finally:
            self._flushing = False


async def open_transport(host: str, port: int) -> Transport:
    stream = await trio.open_tcp_stream(host, port)
    connected = socket.socket(fileno=stream.socket.detach())
    connected.setblocking(False)
    with suppress(OSError):  # macOS refuses options once the server has hung up.
        connected.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
        for name in _PROBE_OPTIONS:
            if option := getattr(socket, name, None):
                connected.setsockopt(socket.IPPROTO_TCP, option, _PROBE_SECONDS)
    return Transport(connected)
