"""The server's stderr, which hosts show in terminals."""

import io
import sys

from aether_orchestra import printable


class _Printable(io.TextIOWrapper):
    def write(self, text: str, /) -> int:
        super().write(printable(text))
        return len(text)


def guard_stderr() -> None:
    """Keep control sequences out of all that is printed or logged, by us or by a library."""
    raw = io.FileIO(2, "w", closefd=False)
    sys.stderr = _Printable(io.BufferedWriter(raw), "utf-8", line_buffering=True)
