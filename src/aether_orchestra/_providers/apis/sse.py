"""Server-sent events, from bytes that may be cut anywhere.

Lines are split as bytes, so U+2028 and its kin stay inside their JSON strings.
"""

import re
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from functools import lru_cache

from aether_orchestra._core.errors import ModelError

MAX_EVENT_BYTES = 16 * 2**20


@lru_cache(64)
def _name_in(head: str) -> bytes | None:
    named = re.fullmatch(r"event: ([\w.]{1,80})\n", head)
    return named[1].encode() if named else None


class EventReader:
    """Yields each event's name, which may be empty, and its data."""

    def __init__(self) -> None:
        self._partial = bytearray()
        self._after_cr = False
        self._name = b""
        self._data = bytearray()

    def feed(self, chunk: bytes) -> Iterable[tuple[bytes, str]]:
        """Take more bytes. An empty chunk is the end, which completes the last event."""
        begun = self._partial or self._data or self._name or self._after_cr
        if begun or not chunk.endswith(b"\n\n") or b"\r" in chunk:
            return self._feed_lines(chunk)
        # Nearly every chunk is whole events of one data line each, which need no state.
        events = []
        for event in chunk[:-2].decode(errors="replace").split("\n\n"):
            head, _, data = event.partition("data: ")
            name = _name_in(head[:100]) if head else b""
            if name is None or "\n" in data or (data[:1] != "{" and data != "[DONE]"):
                return self._feed_lines(chunk)
            events.append((name, data))
        return events

    def _feed_lines(self, chunk: bytes) -> Iterator[tuple[bytes, str]]:
        last = not chunk
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        lines = [b"", b""] if last else chunk.splitlines()
        rest = lines.pop() if chunk and not chunk.endswith((b"\n", b"\r")) else b""
        if lines and self._partial:
            lines[0] = bytes(self._partial) + lines[0]
            self._partial.clear()
        self._partial += rest
        for line in lines:
            name, _, value = line.removeprefix(BOM_UTF8).partition(b":")
            if name == b"data":
                self._data += value.removeprefix(b" ") + b"\n"
            elif name == b"event":
                self._name = value.strip()
            elif not line:
                if data := self._data.strip():
                    yield self._name, data.decode(errors="replace")
                self._name = b""
                self._data.clear()
        if len(self._partial) + len(self._data) > MAX_EVENT_BYTES:
            raise ModelError(f"one event is larger than the limit of {MAX_EVENT_BYTES >> 20} MiB")
