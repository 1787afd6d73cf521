"""A source file as a server sees it. The protocol counts columns in UTF-16 units."""

import os
import re
from bisect import bisect_right
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote_to_bytes, urlsplit

from attrs import frozen

from aether_orchestra._core.errors import ToolError
from aether_orchestra._core.messages import Json
from aether_orchestra._tools.coding import disk
from aether_orchestra._tools.coding.rewriting import is_utf8
from aether_orchestra._tools.coding.workspace import explained
from aether_orchestra._util.paths import real
from aether_orchestra._util.text import well_formed

MAX_SOURCE_BYTES = 2 * 1024 * 1024
BOM = "\ufeff".encode()
_ENDING = re.compile(r"\r\n|\r|\n")


def path_of(uri: str) -> Path | None:
    """The real file behind a server's URI. Each server escapes URIs in its own way."""
    parts = urlsplit(uri)
    return real(os.fsdecode(unquote_to_bytes(parts.path))) if parts.scheme == "file" else None


@frozen
class Document:
    """Offsets index `text`, which has no BOM and one character for each byte that is not UTF-8."""

    path: Path
    data: bytes

    @classmethod
    def read(cls, path: Path, given: str) -> "Document":
        with explained(given):
            if disk.file_size(path, given) > MAX_SOURCE_BYTES:
                limit = MAX_SOURCE_BYTES // 2**20
                raise ToolError(f"{given} is over {limit} MB, too large for a language server.")
            with disk.open_file(path) as file:
                disk.refuse_binary(file, given)
                return cls(path, file.read())

    @cached_property
    def text(self) -> str:
        return self.data.removeprefix(BOM).decode(errors="surrogateescape")

    @cached_property
    def lines(self) -> list[str]:
        return _ENDING.split(well_formed(self.text))

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *(ending.end() for ending in _ENDING.finditer(self.text))]

    @property
    def id(self) -> Json:
        return {"textDocument": {"uri": self.path.as_uri()}}

    def line_of(self, offset: int) -> int:
        """Counted from 1."""
        return bisect_right(self._starts, offset)

    def at(self, offset: int) -> Json:
        """The parameters of a request about this place."""
        row = self.line_of(offset) - 1
        units = len(self.lines[row][: offset - self._starts[row]].encode("utf-16-le")) // 2
        return {**self.id, "position": {"line": row, "character": units}}

    def offset(self, position: Json) -> int:
        if (row := position["line"]) >= len(self.lines):
            return len(self.text)
        before = self.lines[row].encode("utf-16-le")[: 2 * position["character"]]
        return int(self._starts[row] + len(before.decode("utf-16-le", "ignore")))

    def place(self, position: Json) -> Json:
        """A server's position as results give it: in characters, from 1."""
        offset = self.offset(position)
        line = self.line_of(offset)
        return {"line": line, "column": offset - self._starts[line - 1] + 1}

    def edited(self, edits: Sequence[Json]) -> bytes:
        """The file's bytes after a server's edits."""
        ending = found[0] if (found := _ENDING.search(self.text)) else "\n"
        spans = [
            (
                self.offset(edit["range"]["start"]),
                self.offset(edit["range"]["end"]),
                edit["newText"],
            )
            for edit in edits
        ]
        if not is_utf8(self.data) and not all(new.isascii() for *_, new in spans):
            raise ToolError(f"{self.path.name} is not in UTF-8, so a new name must be in ASCII.")
        pieces, done = [], 0
        for start, end, new in sorted(spans, key=lambda span: span[:2]):
            if not done <= start <= end:
                raise ToolError("The language server's edits overlap. Nothing was changed.")
            pieces += [self.text[done:start], _ENDING.sub(ending, well_formed(new))]
            done = end
        body = "".join([*pieces, self.text[done:]]).encode(errors="surrogateescape")
        return BOM + body if self.data.startswith(BOM) else body
