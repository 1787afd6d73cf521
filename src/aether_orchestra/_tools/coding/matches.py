"""The lines that a search found, as grep prints them. Of a long line, what is around a match."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from aether_orchestra._tools.coding import disk, ripgrep
from aether_orchestra._tools.coding.pages import part_of_line
from aether_orchestra._tools.coding.scope import Scope

_BEFORE_BYTES, _PART_BYTES = 120, 400
_PARTS_A_LINE = 5
_MAX_FILES = 100
_OMITTED = re.compile(r"\[Omitted long (?:matching line|context line|line with \d+ matches)\]")


def is_long(line: ripgrep.Line) -> bool:
    return bool(_OMITTED.fullmatch(line.text))


async def offsets_in_long_lines(
    scope: Scope, pattern_flags: Sequence[str], lines: Sequence[ripgrep.Line]
) -> dict[tuple[str, int], list[int]]:
    """Where each match starts, by file and line. The first search gave only a line's first."""
    files = [*dict.fromkeys(line.file for line in lines if line.matched and is_long(line))]
    offsets: dict[tuple[str, int], list[int]] = {}
    if files := [name for name in files[:_MAX_FILES] if (scope.folder / name).is_file()]:
        output = await scope.run([*pattern_flags, *ripgrep.LINE_FLAGS, "--only-matching"], *files)
        for match in output.lines():
            offsets.setdefault((match.file, match.number), []).append(match.offset)
    return offsets


def rows(
    scope: Scope,
    lines: Sequence[ripgrep.Line],
    offsets: dict[tuple[str, int], list[int]],
    *,
    numbered: bool,
    separated: bool,
) -> Iterator[str]:
    """One text for each line."""
    hide, previous = scope.workspace.environment.secrets.hide, None
    for line in lines:
        mark = ":" if line.matched else "-"
        head = f"{scope.show(line.file)}{mark}" + (f"{line.number}{mark}" if numbered else "")
        texts = [hide(line.text)]
        if is_long(line):
            first = line.offset + line.column - 1
            with suppress(OSError):
                texts = _parts(scope, line, offsets.get((line.file, line.number), [first])) or texts
        gap = separated and previous not in (None, (line.file, line.number - 1))
        yield "--\n" * gap + "\n".join(head + text for text in texts)
        previous = line.file, line.number


def _parts(scope: Scope, line: ripgrep.Line, matches: list[int]) -> list[str]:
    parts: list[str] = []
    with disk.open_file(scope.folder / line.file) as file:
        # rg counts from after a BOM, and in UTF-16 its offsets are not the file's.
        if (first := os.pread(file.fileno(), 3, 0))[:2] in (b"\xff\xfe", b"\xfe\xff"):
            return []
        mark, done = 3 * (first == b"\xef\xbb\xbf"), 0
        for count, at in enumerate(matches):
            if at < done:
                continue
            if len(parts) == _PARTS_A_LINE:
                return [*parts, f"[{len(matches) - count} more matches in this line]"]
            start = max(at - _BEFORE_BYTES, line.offset)
            secrets = scope.workspace.environment.secrets
            text, rest = part_of_line(file, mark + start, _PART_BYTES, secrets)
            lead = f"[from column {start - line.offset + 1}] " if start > line.offset else ""
            parts.append(f"{lead}{text}{'' if rest is None else ' […]'}")
            done = start + _PART_BYTES - _BEFORE_BYTES
    return parts
