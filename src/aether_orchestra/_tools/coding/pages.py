"""Numbered pages of a text file, in bounded time and memory."""

import codecs
import os
import sys
from typing import BinaryIO, NamedTuple

from aether_orchestra._core.errors import ToolError
from aether_orchestra._util.secrets import Secrets

MAX_LINE_BYTES = 2000
MAX_PAGE_BYTES = 32_000
MAX_SCAN_BYTES = 256 * 2**20
_CHUNK_BYTES = 64 * 1024
_NAME_BYTES = 200  # a weak secret is known by the name before it
_TOO_FAR = f"Only the first {MAX_SCAN_BYTES // 2**20} MB of a file can be read; grep sees it all."


class Page(NamedTuple):
    """`shown` are the spans of the file's bytes that `text` gives."""

    text: str
    shown: list[tuple[int, int]]


def _pass_lines(file: BinaryIO, count: int) -> int:
    """Move past as many as `count` lines, and say how many there were."""
    passed, unfinished = 0, False
    while passed < count and file.tell() < MAX_SCAN_BYTES and (chunk := file.read(_CHUNK_BYTES)):
        found = chunk.count(b"\n")
        if passed + found >= count:
            file.seek(-len(chunk.split(b"\n", count - passed)[-1]), os.SEEK_CUR)
            return count
        passed, unfinished = passed + found, not chunk.endswith(b"\n")
    return passed + unfinished


def part_of_line(file: BinaryIO, start: int, size: int, secrets: Secrets) -> tuple[str, int | None]:
    """The text of about `size` bytes from `start`, and where its line goes on, if it does.

    The cuts halve no character and no secret.
    """
    margin = secrets.longest + _NAME_BYTES
    base = max(start - margin, 0)
    data = os.pread(file.fileno(), size + 2 * margin, base)

    def boundary(at: int) -> int:
        starts = (
            n for n in range(at, max(at - 4, -1), -1) if not b"\x80" <= data[n : n + 1] < b"\xc0"
        )
        return next(starts, at)

    first = boundary(start - base)
    newline = data.find(b"\n", first)
    end = len(data) if newline < 0 else newline - data.endswith(b"\r", first, newline)
    last = end if end <= first + size else boundary(first + size)
    text = secrets.excerpt(data, first, last).decode(errors="replace")
    return text, None if last == end else base + last


def _next_line(
    file: BinaryIO, number: int, column: int, most: int, secrets: Secrets
) -> tuple[str, tuple[int, int]] | None:
    """A line as a page gives it, and which of the file's bytes that is."""
    start = file.tell()
    if not (raw := file.readline(MAX_LINE_BYTES)):
        return None
    if raw.endswith(b"\n") and column == 1:
        text = raw[:-1].removesuffix(b"\r").decode(errors="replace")
        return f"{number}\t{text}", (start, start + len(raw))
    if not raw.endswith(b"\n"):
        _pass_lines(file, 1)
    if column > (size := file.tell() - start):
        raise ToolError(f"column {column} is past the end: line {number} has {size} bytes.")
    text, rest = part_of_line(file, start + column - 1, most, secrets)
    if rest is not None:
        text += f" [cut, of {size} bytes; go on with offset={number}, column={rest - start + 1}]"
    return f"{number}\t{text}", (start + column - 1, rest or file.tell())


def read_page(
    file: BinaryIO, size: int, offset: int, limit: int | None, column: int | None, secrets: Secrets
) -> Page:
    """The page that starts at line `offset`. With a `column`, it has that line alone."""
    if file.read(len(codecs.BOM_UTF8)) != codecs.BOM_UTF8:
        file.seek(0)
    shown = [(0, file.tell())]
    whole = size <= MAX_SCAN_BYTES
    limit, most = (1, MAX_PAGE_BYTES - 200) if column else (limit, MAX_LINE_BYTES)
    total = _pass_lines(file, offset - 1)
    lines: list[str] = []
    room = MAX_PAGE_BYTES
    while len(lines) != limit and (whole or file.tell() < MAX_SCAN_BYTES):
        if (line := _next_line(file, total + 1, column or 1, most, secrets)) is None:
            break
        total += 1
        if (room := room - len(line[0].encode()) - 1) < 0 and lines:
            break
        lines.append(line[0])
        shown.append(line[1])
    if not lines and offset > 1:
        past = f"offset {offset} is past the end: the file has {total} lines."
        raise ToolError(past if whole else _TOO_FAR)
    if whole:
        total += _pass_lines(file, sys.maxsize)
    last = offset + len(lines) - 1
    notes = [] if lines else ["The file is empty."]
    if not whole:
        notes += [f"For more, use offset={last + 1}.", _TOO_FAR]
    elif len(lines) < total:
        more = f" For more, use offset={last + 1}." if last < total else ""
        notes.append(f"Lines {offset}-{last} of {total}.{more}")
    if any("\ufffd" in line for line in lines):
        notes.append("\ufffd stands for bytes that are not UTF-8; keep it out of edits.")
    return Page("\n".join([*lines, *(f"[{note}]" for note in notes)]), shown)
