"""Messages in both directions between a caller and a worker, for one attempt.

Each side pings, and takes the other's silence for its death. Keys are hidden in all that is sent.
"""

import math
from collections import defaultdict, deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, TypeVar

import trio

from aether_orchestra._journal.codec import DamagedRecord, decode, dump, load
from aether_orchestra._runners.temporal.messages import KINDS, Lost, Unavailable
from aether_orchestra._util.groups import first, unwrapped
from aether_orchestra._util.secrets import Secrets

if TYPE_CHECKING:
    from aether_orchestra._runners.temporal.service import Service
    from aether_orchestra._runners.temporal.stream import Stream

T = TypeVar("T")

SILENCE_SECONDS = 12
_PING_SECONDS = 3
_GATHER_SECONDS = 0.25  # how long progress events wait for company
_CLOSE_SECONDS = 3
_MAX_MESSAGE_BYTES = 256 << 20


class Channel:
    """`gone` is set, and `why` says why, once the other side will say no more."""

    def __init__(self, side: str, secrets: Secrets) -> None:
        self.gone = trio.Event()
        self.why = ""
        self.outage: Unavailable | None = None
        self._addresses = (f"{side}{n}" for n in count())
        self._secrets = secrets
        self._inboxes: dict[bytes, deque[bytes]] = defaultdict(deque)
        self._arrival = trio.Event()
        self._partial = bytearray()
        self._silence = trio.CancelScope()
        self._outbox: list[bytes] = []
        self._due = trio.CancelScope(deadline=math.inf)
        self._sent = self._queued = 0
        self._departure = trio.Event()
        self._writable = True

    def address(self) -> str:
        """One that neither side has used."""
        return next(self._addresses)

    def send(self, address: str, message: object, *, urgent: bool = True) -> None:
        text = dump(message, None, self._secrets)
        self._outbox.append(f"{address} {type(message).__name__} {text}\n".encode())
        self._queued += 1
        self._write_in(0 if urgent else _GATHER_SECONDS)

    async def flush(self) -> None:
        """Wait until Temporal has all that was sent so far. Raises `Lost`."""
        queued = self._queued
        while self._sent < queued:
            if self.gone.is_set():
                raise Lost(self.why)
            await self._departure.wait()

    async def drain(self) -> None:
        """Send the rest even if the other side has gone: whoever resumes its work reads it."""
        with trio.move_on_after(SILENCE_SECONDS, shield=True):
            while self._sent < self._queued and self._writable:
                await self._departure.wait()

    async def receive(self, address: str) -> object:
        """The next message there. Raises `Lost`, or `DamagedRecord` for one that is not valid."""
        await trio.lowlevel.checkpoint()
        inbox = self._inboxes[address.encode()]
        while not inbox:
            if self.gone.is_set():
                raise Lost(self.why)
            await self._arrival.wait()
        name, _, text = decode(inbox.popleft()).partition(" ")
        if name not in KINDS:
            raise DamagedRecord(f"there is no message {name[:40]!r}")
        try:
            return load(text, KINDS[name])
        except DamagedRecord as error:
            raise DamagedRecord(f"{name}: {first(error.__context__ or error)!r}") from None

    async def expect(self, address: str, kind: type[T]) -> T:
        if not isinstance(message := await self.receive(address), kind):
            raise DamagedRecord(f"{type(message).__name__} came in place of {kind.__name__}")
        return message

    def begin(self) -> None:
        """From now on, the other side must keep speaking, and so must this one."""
        self._silence.deadline = trio.current_time() + SILENCE_SECONDS
        self._write_in(_PING_SECONDS)

    def _write_in(self, seconds: float) -> None:
        self._due.deadline = min(self._due.deadline, trio.current_time() + seconds)

    def _take(self, chunk: bytes) -> None:
        self.begin()
        *lines, rest = chunk.split(b"\n")
        for line in lines:
            address, _, message = bytes(self._partial + line).partition(b" ")
            self._partial.clear()
            if message:
                self._inboxes[address].append(message)
        self._partial += rest
        if len(self._partial) > _MAX_MESSAGE_BYTES:
            self._end(f"it sent a message of over {_MAX_MESSAGE_BYTES >> 20} MiB")
            self._silence.cancel()
        self._arrival.set()
        self._arrival = trio.Event()

    def _end(self, why: str) -> None:
        self.why = self.why or why
        self.gone.set()
        self._arrival.set()
        self._note_departure()

    def _note_departure(self) -> None:
        self._departure.set()
        self._departure = trio.Event()

    async def read_from(self, service: "Service", stream: "Stream") -> None:
        token = trio.lowlevel.current_trio_token()

        def take(chunk: bytes) -> None:
            token.run_sync_soon(self._take, chunk)

        try:
            with self._silence:
                await service.call(lambda: stream.read(take))
                self._end("it hung up")
        except Unavailable as error:
            self.outage = error
            self._end(str(error))
        self._end(f"it was silent for {SILENCE_SECONDS} s")

    async def write_to(self, service: "Service", stream: "Stream") -> None:
        # After a failure, the reader has the last word: there may be more for it to read.
        with suppress(Unavailable):
            while True:
                with self._due:
                    await trio.sleep_forever()
                self._due = trio.CancelScope(deadline=trio.current_time() + _PING_SECONDS)
                data, self._outbox, queued = b"".join(self._outbox), [], self._queued
                await service.call(partial(stream.write, data or b"\n"))
                self._sent = queued
                self._note_departure()
        self._writable = False
        self._note_departure()


@asynccontextmanager
async def open_channel(
    service: "Service", outgoing: "Stream", incoming: "Stream", side: str, secrets: Secrets
) -> AsyncIterator[Channel]:
    """It works to the end of the block, even if that is cancelled, so that goodbyes get through."""
    channel, carrying = Channel(side, secrets), trio.CancelScope(shield=True)

    async def carry() -> None:
        with carrying:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(channel.read_from, service, incoming)
                nursery.start_soon(channel.write_to, service, outgoing)
        with trio.move_on_after(_CLOSE_SECONDS, shield=True):
            async with trio.open_nursery() as nursery:
                for stream in (outgoing, incoming):
                    nursery.start_soon(service.call, stream.close)

    with unwrapped():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(carry)
            try:
                yield channel
            finally:
                carrying.cancel()
