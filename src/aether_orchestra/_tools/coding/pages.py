"""Numbered pages of a text file, in bounded time and memory."""

import codecs
import os
import sys
from typing import BinaryIO

from aether_orchestra._core.errors import ToolError
from aether_orchestra._core.messages import Json
from aether_orchestra._tools.render import Verbatim

MAX_LINE_BYTES = 2000
MAX_PAGE_BYTES = 32_000
MAX_SCAN_BYTES = 256 * 2**20
_CHUNK_BYTES = 64 * 1024
_TOO_FAR = f"Only the first {MAX_SCAN_BYTES // 2**20} MB of a file can be read; grep sees it all."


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


def _next_line(file: BinaryIO) -> str | None:
    raw = file.readline(MAX_LINE_BYTES + len(b"\r\n"))
    if not raw:
        return None
    line = raw.removesuffix(b"\n").removesuffix(b"\r")
    if len(line) <= MAX_LINE_BYTES:
        return line.decode(errors="replace")
    if not raw.endswith(b"\n"):
        _pass_lines(file, 1)
    # Not final, so a character that the cut splits is dropped.
    text, _ = codecs.utf_8_decode(line[:MAX_LINE_BYTES], "replace", False)
    return f"{text} [line cut at {MAX_LINE_BYTES} bytes]"


def read_page(file: BinaryIO, size: int, offset: int, limit: int | None) -> Json:
    """The result fields for the page that starts at line `offset`."""
    if file.read(len(codecs.BOM_UTF8)) != codecs.BOM_UTF8:
        file.seek(0)
    whole = size <= MAX_SCAN_BYTES
    total = _pass_lines(file, offset - 1)
    lines: list[str] = []
    room = MAX_PAGE_BYTES
    while len(lines) != limit and (whole or file.tell() < MAX_SCAN_BYTES):
        if (line := _next_line(file)) is None:
            break
        total += 1
        numbered = f"{total:5}\t{line}"
        if (room := room - len(numbered.encode()) - 1) < 0:
            break
        lines.append(numbered)
    if not lines and offset > 1:
        past = f"offset {offset} is past the end: the file has {total} lines."
        raise ToolError(past if whole else _TOO_FAR)
    if whole:
        total += _pass_lines(file, sys.maxsize)
    content = "\n".join(lines)
    notes = [] if whole else [_TOO_FAR]
    if "\ufffd" in content:
        notes.append("\ufffd stands for bytes that are not UTF-8; keep it out of edits.")
    following = offset + len(lines)
    return {
        "totalLines": total if whole else None,
        "linesShown": len(lines),
        "nextOffset": following if following <= total or not whole else None,
        "size": size,
        "note": " ".join(notes) or None,
        "content": Verbatim(content),
    }
