"""Server-sent events, from bytes that may be cut anywhere.

Lines are split as bytes, so U+2028 and its kin stay inside their JSON strings.
"""

from codecs import BOM_UTF8
from collections.abc import Iterator

from aether_orchestra._core.errors import ModelError

MAX_EVENT_BYTES = 16 * 2**20


class EventReader:
    """Yields each event's name, which may be empty, and its data."""

    def __init__(self) -> None:
        self._partial = bytearray()
        self._after_cr = False
        self._name = b""
        self._data = bytearray()

    def feed(self, chunk: bytes) -> Iterator[tuple[bytes, str]]:
        """Take more bytes. An empty chunk is the end, which completes the last event."""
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
