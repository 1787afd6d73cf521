"""Applying edits to a file's bytes.

Matching ignores the difference between CRLF and LF, which a model cannot see. Only the bytes
that an edit really changes are rewritten, so a BOM, mixed endings and other encodings survive.
"""

import re
from array import array
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise
from typing import Annotated, NamedTuple

from pydantic import Field

from aether_orchestra._core.errors import ToolError
from aether_orchestra._tools.typed import Arguments
from aether_orchestra._util.text import well_formed

MAX_FILE_BYTES = 16 * 2**20
MAX_REPLACEMENTS = 100_000
_LINES_NAMED = 5
_LOOK_AHEAD_BYTES = 4096


class Edit(Arguments):
    old_string: Annotated[str, Field(min_length=1)]
    new_string: str
    replace_all: bool = False


class _Match(NamedTuple):
    """Offsets are into the text with LF endings. `new` replaces `changed`, a part of the match."""

    start: int
    end: int
    edit: int
    changed: tuple[int, int]
    new: bytes


def _with_lf(text: str) -> bytes:
    return well_formed(text).encode().replace(b"\r\n", b"\n")


def _shared_start(one: bytes, other: bytes) -> int:
    differences = (at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differences, min(len(one), len(other)))


def _occurrences(text: bytes, old: bytes, step: int) -> Iterator[int]:
    at = text.find(old)
    while at >= 0:
        yield at
        at = text.find(old, at + step)


def _matches(text: bytes, edit: Edit, index: int) -> list[_Match]:
    old, new = _with_lf(edit.old_string), _with_lf(edit.new_string)
    if edit.replace_all:
        starts = list(islice(_occurrences(text, old, len(old)), MAX_REPLACEMENTS + 1))
    else:
        starts = list(islice(_occurrences(text, old, 1), _LINES_NAMED))
    if not starts:
        raise ToolError(
            f"edits[{index}]: oldString is not in the file. Read the file again and copy the text "
            "exactly, with its indentation and without line numbers."
        )
    if len(starts) > 1 and not edit.replace_all:
        lines = ", ".join(str(text.count(b"\n", 0, start) + 1) for start in starts)
        raise ToolError(
            f"edits[{index}]: oldString matches more than once (lines {lines}). Add the text "
            "around it until it is unique, or set replaceAll."
        )
    head = _shared_start(old, new)
    tail = _shared_start(old[head:][::-1], new[head:][::-1])
    middle = new[head : len(new) - tail]
    return [
        _Match(at, at + len(old), index, (at + head, at + len(old) - tail), middle) for at in starts
    ]


def _plan(text: bytes, edits: Sequence[Edit]) -> list[_Match]:
    matches: list[_Match] = []
    for index, edit in enumerate(edits):
        matches += _matches(text, edit, index)
        if len(matches) > MAX_REPLACEMENTS:
            raise ToolError(f"One call can make at most {MAX_REPLACEMENTS} replacements.")
    matches.sort()
    for first, second in pairwise(matches):
        if second.start < first.end:
            raise ToolError(f"edits[{first.edit}] and edits[{second.edit}] overlap; merge them.")
    growth = sum(len(match.new) - (match.changed[1] - match.changed[0]) for match in matches)
    if len(text) + growth > MAX_FILE_BYTES:
        raise ToolError(f"The file would grow past {MAX_FILE_BYTES // 2**20} MB.")
    return matches


def apply_edits(data: bytes, edits: Sequence[Edit]) -> tuple[bytes, int]:
    """The edited bytes and the number of replacements. Every edit matches against `data`."""
    text = data.replace(b"\r\n", b"\n")
    matches = _plan(text, edits)
    # Where in `text` each newline is that lost a CR.
    crlfs = array("q", (found.start() - n for n, found in enumerate(re.finditer(b"\r\n", data))))
    mostly_crlf = 2 * len(crlfs) > text.count(b"\n")
    pieces, done = [], 0
    for match in matches:
        start, end = (at + bisect_left(crlfs, at) for at in match.changed)
        # New lines end as the line that they are put into does.
        newline = data.find(b"\n", start, start + _LOOK_AHEAD_BYTES)
        crlf = mostly_crlf if newline < 0 else data.endswith(b"\r", 0, newline)
        pieces += [data[done:start], match.new.replace(b"\n", b"\r\n") if crlf else match.new]
        done = end
    return b"".join([*pieces, data[done:]]), len(matches)
