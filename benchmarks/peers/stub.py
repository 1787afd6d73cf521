"""The model: a server on loopback, which counts what it is asked.

It holds the first turns until every child has sent one, so that all contenders have the same
number of requests in flight, however fast they start.
"""

import asyncio
import json
import random
import ssl
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import msgspec

from benchmarks.peers.replies import HEAD, call_turn, delta, report_turn, writes
from benchmarks.peers.workload import LINE, TOKENS_PER_SECOND, WARM_UP, WARM_UP_TURNS, Workload

GAP = 1  # between the events of a stream that is to be cancelled
SPREAD = 0.5  # of paced streams' starts, so that their tokens and ends do not coincide


@dataclass
class Counts:
    """The warm-up is left out. Times are by the monotonic clock, which all processes share."""

    requests: int = 0
    unread: int = 0  # requests whose latest tool result did not hold the whole file
    in_flight: int = 0
    peak_in_flight: int = 0
    last_hang_up: float = 0
    # From the end of each turn to the request after it. Whose it is does not matter to the sum.
    pause_seconds: float = 0


class Stub:
    def __init__(self, workload: Workload, file: Path) -> None:
        self.workload, self.file, self.counts = workload, file, Counts()
        # With too few open files, not every child can have a connection.
        self._crowd = 1 if workload.open_files else workload.children
        self._held: list[Callable[[], None]] = []
        self._random = random.Random(0)

    def answer(self, body: bytes, turns: int, tokens: int) -> tuple[int, Sequence[bytes]]:
        """The turn's number, and its writes."""
        request = msgspec.json.decode(body)
        number = 1 + sum(message["role"] == "assistant" for message in request["messages"])
        if number > 1:
            lines = str(request["messages"][-1]["content"]).count(LINE.strip())
            self.counts.unread += lines * len(LINE) != self.workload.file_bytes
        if number < turns:
            tools = (tool.get("function", tool) for tool in request["tools"])
            tool = next(tool for tool in tools if tool["name"].endswith("read_file"))
            argument = (tool.get("parameters") or tool["input_schema"])["required"][0]
            turn = call_turn(tokens, number, tool["name"], argument, self.file)
        else:
            turn = report_turn(tokens, turns, self.file)
        return number, writes(self.workload.api, turn)

    def admit(self, send: Callable[[], None]) -> None:
        counts, workload = self.counts, self.workload
        counts.requests += 1
        counts.in_flight += 1
        counts.peak_in_flight = max(counts.peak_in_flight, counts.in_flight)
        self._held.append(send)
        if counts.requests >= self._crowd:
            spread = SPREAD if workload.tokens and counts.requests == self._crowd else 0
            for held in self._held:
                delay = workload.latency + self._random.uniform(0, spread)
                asyncio.get_running_loop().call_later(delay, held)
            self._held.clear()


class Connection(asyncio.Protocol):
    """Does its own TLS: asyncio's could not keep up with a thousand paced streams."""

    def __init__(self, stub: Stub, tls: ssl.SSLContext | None) -> None:
        self._stub = stub
        self._buffer = bytearray()
        self._busy = False
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = tls and tls.wrap_bio(self._incoming, self._outgoing, server_side=True)

    def connection_made(self, transport: asyncio.Transport) -> None:
        self._transport = transport

    def connection_lost(self, exc: Exception | None) -> None:
        if self._busy:
            self._busy = False
            self._stub.counts.in_flight -= 1
            self._stub.counts.last_hang_up = time.monotonic()

    def data_received(self, data: bytes) -> None:
        if self._tls:
            self._incoming.write(data)
            with suppress(ssl.SSLWantReadError):
                while record := self._tls.read(2**14):
                    self._buffer += record
                self._transport.close()
            self._write()
        else:
            self._buffer += data
        if (end := self._buffer.find(b"\r\n\r\n")) < 0:
            return
        _, *lines = self._buffer[:end].decode().lower().split("\r\n")
        length = int(dict(line.split(":", 1) for line in lines)["content-length"])
        if len(self._buffer) >= end + 4 + length:
            body = bytes(self._buffer[end + 4 :])
            self._buffer.clear()
            self._answer(body)

    def _write(self, *records: bytes) -> None:
        if self._tls:
            for record in records:
                self._tls.write(record)
        self._transport.write(self._outgoing.read() if self._tls else b"".join(records))

    def _answer(self, body: bytes) -> None:
        stub, workload = self._stub, self._stub.workload
        if WARM_UP.encode() in body:  # It has every kind of delta that the workload has.
            return self._write(*stub.answer(body, WARM_UP_TURNS, min(workload.tokens, 8))[1])
        self._busy = True
        if workload.cancel:
            return stub.admit(partial(self._drip, HEAD + delta(role="assistant", content="So")))
        number, records = stub.answer(body, workload.turns, workload.tokens)
        if number > 1:
            stub.counts.pause_seconds += time.monotonic()
        records = records if workload.tokens else [b"".join(records)]
        return stub.admit(lambda: self._stream(records, number, time.monotonic(), 0))

    def _stream(self, records: Sequence[bytes], number: int, began: float, sent: int) -> None:
        """Send what is due. Only a stub that has fallen behind sends several records together."""
        if not self._busy:
            return
        stub, now = self._stub, time.monotonic()
        gap = stub.workload.tokens / TOKENS_PER_SECOND / max(len(records) - 1, 1)
        due = max(sent + 1, int((now - began) / gap) + 1 if gap else 0)
        self._write(*records[sent:due])
        if due < len(records):
            again = partial(self._stream, records, number, began, due)
            asyncio.get_running_loop().call_at(began + due * gap, again)
        else:
            self._busy = False
            stub.counts.in_flight -= 1
            if number < stub.workload.turns:
                stub.counts.pause_seconds -= now

    def _drip(self, data: bytes) -> None:
        if self._busy:
            self._write(data)
            asyncio.get_running_loop().call_later(GAP, self._drip, delta(content=" and"))


class Status(asyncio.Protocol):
    """Tells the counts to whoever connects."""

    def __init__(self, stub: Stub) -> None:
        self._stub = stub

    def connection_made(self, transport: asyncio.Transport) -> None:
        transport.write(json.dumps(asdict(self._stub.counts)).encode())
        transport.close()
