"""Keeping the two ends of an output of any size."""

import codecs
from contextlib import suppress
from pathlib import Path

import trio
from attrs import define, field

from aether_orchestra._util.secrets import NO_SECRETS, Secrets

MAX_SPILL_BYTES = 64 * 1024 * 1024


@define
class Capture:
    """The first `head` and last `tail` bytes of a stream; `omitted` counts those between.

    If any are omitted and `spill` names a file, the stream's first `MAX_SPILL_BYTES` go there.
    `spilled` counts the bytes that did. `drain` hides `secrets` before any of this.
    """

    head: int
    tail: int
    spill: Path | None = None
    secrets: Secrets = NO_SECRETS
    omitted: int = field(default=0, init=False)
    spilled: int = field(default=0, init=False)
    _kept: bytearray = field(factory=bytearray, init=False, repr=False)

    @property
    def data(self) -> bytes:
        return bytes(self._kept)

    def text(self) -> str:
        """What was kept, with a line in place of what was not."""
        if not self.omitted:
            return self._kept.decode(errors="replace")
        note = f"{self.omitted:,} bytes omitted"
        if self.spilled:
            whole = self.spilled == self.omitted + len(self._kept)
            part = "the full output is" if whole else f"the first {self.spilled:,} bytes are"
            note += f"; {part} in {self.spill}"
        head = self._kept[: self.head].decode(errors="replace")
        tail = self._kept[self.head :].decode(errors="replace")
        return "\n".join(filter(None, [head, f"[… {note} …]", tail]))

    def take(self, spill: Path | None, *, final: bool) -> str:
        """`text`, after which the capture starts afresh with a new `spill`.

        Unless `final`, a character that has only partly arrived waits for the next time.
        """
        whole = codecs.utf_8_decode(self._kept, "replace", final)[1]
        rest = self._kept[whole:]
        del self._kept[whole:]
        self.spilled = min(self.spilled, self.omitted + whole)
        text = self.text()
        self._kept, self.spill, self.omitted, self.spilled = rest, spill, 0, 0
        return text

    def add(self, chunk: bytes | bytearray) -> None:
        before = self.omitted + len(self._kept)
        self._kept += chunk
        if (excess := len(self._kept) - self.head - self.tail) <= 0:
            return
        if not self.omitted:
            self._save(self._kept)
        elif self.spilled == before:  # never append after a gap
            self._save(chunk)
        del self._kept[self.head : self.head + excess]
        self.omitted += excess

    async def drain(self, stream: trio.abc.ReceiveStream | None) -> None:
        """Add everything that `stream` gives, until it ends."""
        if stream is None:
            return
        held = b""
        try:
            async for chunk in stream:
                ready, held = self.secrets.split(held + chunk)
                self.add(ready)
        finally:
            self.add(held)

    def _save(self, data: bytes | bytearray) -> None:
        if self.spill is None or self.spilled >= MAX_SPILL_BYTES:
            return
        # A full or read-only disk costs the copy, not the command; `spilled` tells the truth.
        with suppress(OSError):
            self.spill.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with self.spill.open("ab" if self.spilled else "wb") as file:
                written = file.write(data[: MAX_SPILL_BYTES - self.spilled])
            self.spilled += written
