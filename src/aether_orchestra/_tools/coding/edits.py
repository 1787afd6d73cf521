"""Applying edits to a file's bytes.

Matching ignores the difference between CRLF and LF, which a model cannot see. Only the bytes
that an edit really changes are rewritten, so a BOM, mixed endings and other encodings survive.
An edit matches the text as the child sees it, with secrets masked, and cannot change a secret.
"""

import codecs
import re
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, islice, pairwise
from typing import Annotated, NamedTuple

from pydantic import Field

from aether_orchestra._core.errors import ToolError
from aether_orchestra._tools.coding.nearest import nearest_text
from aether_orchestra._tools.coding.rewriting import is_utf8
from aether_orchestra._tools.masks import refuse_mask
from aether_orchestra._tools.typed import Arguments
from aether_orchestra._util.secrets import HIDDEN, Secrets
from aether_orchestra._util.text import well_formed

MAX_FILE_BYTES = 16 * 2**20
MAX_REPLACEMENTS = 100_000
_LINES_NAMED = 5
_LOOK_AHEAD_BYTES = 4096
_MASK = HIDDEN.encode()
_NUMBERED = re.compile(rb"(?m)^ *\d+\t")
# In Shift-JIS, GBK and Big5, a character's second byte may be one that ASCII has too.
_INSIDE_CHARACTER = re.compile(rb"[\x81-\xfe][0-9\x40-\x7e]")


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


def _way_on(text: bytes, old: bytes, new: bytes) -> str:
    if (bare := _NUMBERED.sub(b"", old)) != old and bare.strip() and bare in text:
        return "Leave out the line numbers, and the tab after each; they are not in the file."
    near = nearest_text(text.decode("utf-8-sig", "replace"), old.decode())
    if len(new.strip()) > 10 and text.count(new) == 1:
        line = text.count(b"\n", 0, text.find(new)) + 1
        return f"newString is at line {line}, so the edit may have been made. {near or ''}".strip()
    return near or "Read the file again, and copy the text exactly, without line numbers."


def _matches(text: bytes, edit: Edit, index: int) -> list[_Match]:
    old, new = _with_lf(edit.old_string), _with_lf(edit.new_string)
    if edit.replace_all:
        starts = list(islice(_occurrences(text, old, len(old)), MAX_REPLACEMENTS + 1))
    else:
        starts = list(islice(_occurrences(text, old, 1), _LINES_NAMED))
    if not starts:
        raise ToolError(f"edits[{index}]: oldString is not in the file. {_way_on(text, old, new)}")
    if len(starts) > 1 and not edit.replace_all:
        lines = ", ".join(dict.fromkeys(str(text.count(b"\n", 0, at) + 1) for at in starts))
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


def apply_edits(data: bytes, edits: Sequence[Edit], secrets: Secrets) -> tuple[bytes, list[int]]:
    """The edited bytes, and the line of each replacement. Every edit matches against `data`."""
    mark = codecs.BOM_UTF8 if data.startswith(codecs.BOM_UTF8) else b""
    data = data.removeprefix(mark)
    hidden = secrets.spans(data)
    seen = secrets.excerpt(data, 0, len(data))
    # How much longer `data` is than `seen` before each mask, and where in `seen` each mask starts.
    shifts = [0, *accumulate(end - start - len(_MASK) for start, end in hidden)]
    masks = [start - shift for (start, _), shift in zip(hidden, shifts, strict=False)]
    text = seen.replace(b"\r\n", b"\n")
    matches = _plan(text, edits)
    # Where in `text` each newline is that lost a CR.
    crlfs = array("q", (found.start() - n for n, found in enumerate(re.finditer(b"\r\n", seen))))
    mostly_crlf = 2 * len(crlfs) > text.count(b"\n")
    utf8, has_literal_mask = is_utf8(data), _MASK in data
    pieces, done, lines, counted = [mark], 0, [1], 0
    for match in matches:
        start, end = (at + bisect_left(crlfs, at) for at in match.changed)
        before = bisect_right(masks, start - len(_MASK))
        if before < len(masks) and masks[before] < end:
            raise ToolError(
                f"edits[{match.edit}] would change or move a secret, which you see as {HIDDEN}. "
                "Change the text before it and the text after it in separate edits. If the "
                "secret itself must go, say so in your report."
            )
        edit = edits[match.edit]
        if not has_literal_mask and edit.new_string.count(HIDDEN) > edit.old_string.count(HIDDEN):
            refuse_mask(edit.new_string)
        start, end = start + shifts[before], end + shifts[before]
        if not utf8:
            _refuse_mixing(data, start, end, match)
        # New lines end as the line that they are put into does.
        newline = data.find(b"\n", start, start + _LOOK_AHEAD_BYTES)
        crlf = mostly_crlf if newline < 0 else data.endswith(b"\r", 0, newline)
        pieces += [data[done:start], match.new.replace(b"\n", b"\r\n") if crlf else match.new]
        lines.append(lines[-1] + text.count(b"\n", counted, match.changed[0]))
        done, counted = end, match.changed[0]
    return b"".join([*pieces, data[done:]]), lines[1:]


def _refuse_mixing(data: bytes, start: int, end: int, match: _Match) -> None:
    """A file in another encoding has only ASCII in common with an edit."""
    if not (match.new.isascii() and data[start:end].isascii()):
        why = "an edit can change and add only ASCII, as other text would mix two encodings"
    elif start and _INSIDE_CHARACTER.match(data, start - 1):
        why = "this change may start inside a character"
    else:
        return
    raise ToolError(
        f"edits[{match.edit}]: the file is not in UTF-8, so {why}. Nothing was changed."
    )
