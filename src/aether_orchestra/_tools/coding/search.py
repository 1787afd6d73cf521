"""Finding files and text, for agents with or without a shell."""

import heapq
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import accumulate, islice
from pathlib import Path
from typing import Annotated, Literal

import trio
from attrs import frozen
from pydantic import BeforeValidator, Field
from pydantic.alias_generators import to_camel

from aether_orchestra._core.errors import ToolError
from aether_orchestra._tools.coding import disk, matches, ripgrep
from aether_orchestra._tools.coding.pages import MAX_PAGE_BYTES
from aether_orchestra._tools.coding.scope import Scope
from aether_orchestra._tools.coding.workspace import Workspace, explained
from aether_orchestra._tools.env_files import EnvFiles
from aether_orchestra._tools.typed import READS, tool

_MAX_ENTRIES = 1000

Place = Annotated[str, "Where to look; the project root by default."]
ContextLines = Annotated[int | None, Field(ge=0, le=50)]
OutputMode = Annotated[
    Literal["content", "filesWithMatches", "count"],
    BeforeValidator(lambda mode: to_camel(mode) if isinstance(mode, str) else mode),
]


def _fit(rows: Iterable[str], limit: int | None = None) -> list[str]:
    """The leading rows that fit on a page, and always the first."""
    kept: list[str] = []
    room = MAX_PAGE_BYTES
    for row in islice(rows, limit or None):
        if (room := room - len(row.encode(errors="replace")) - 1) < 0 and kept:
            break
        kept.append(row)
    return kept


def _result(rows: Sequence[str], shown: int, total: int, what: str, notes: Sequence[str]) -> str:
    cut = [f"These are the first {shown} of {total} {what}; narrow the search."] * (shown < total)
    return "\n".join([*(rows or [f"No {what}."]), *(f"[{note}]" for note in (*cut, *notes))])


async def _meant_as_text(scope: Scope, pattern: str, flags: Sequence[str]) -> bool:
    """Whether a pattern such as `f(x)` is in the files, and as an expression finds nothing."""
    if "\\" in pattern or not re.search(r"(?:^|\w)[(\[]", pattern) or "|" in pattern:
        return False
    flags = [*flags, "--files-with-matches"]
    if not (await scope.as_name_or_glob([*flags, "--fixed-strings"])).text:
        return False
    try:
        return not (await scope.as_name_or_glob(flags)).text
    except ToolError:
        return True


def _describe(path: Path) -> str:
    with suppress(FileNotFoundError):  # removed since it was listed
        match disk.kind_of(status := path.lstat()):
            case "directory":
                return f"{path.name}/"
            case "symlink":
                return f"{path.name} -> {path.readlink()}"
            case "file":
                return f"{path.name} ({status.st_size} bytes)"
            case kind:
                return f"{path.name} ({kind})"
    return path.name


@frozen
class SearchTools:
    _workspace: Workspace

    @tool(READS)
    async def grep(
        self,
        pattern: Annotated[str, "A regular expression, in ripgrep's syntax."],
        path: Place = "",
        glob: Annotated[str | None, "Only these files, such as *.py."] = None,
        type: Annotated[str | None, "Only this file type, such as py or rust."] = None,
        output_mode: OutputMode = "content",
        case_insensitive: bool = False,
        line_numbers: bool = True,
        context_before: ContextLines = None,
        context_after: ContextLines = None,
        context_around: ContextLines = None,
        head_limit: Annotated[int | None, Field(ge=0, le=10**9), "The most results."] = None,
        multiline: Annotated[bool, "Let a match span lines."] = False,
    ) -> str:
        """Search the text of a file, or of the files under a directory that git does not ignore."""
        scope = await Scope.of(self._workspace, path, glob, type)
        flags = ripgrep.pattern_flags(pattern, multiline=multiline)
        flags += ["--ignore-case"] if case_insensitive else []
        as_text = await _meant_as_text(scope, pattern, flags)
        flags += ["--fixed-strings"] if as_text else []
        if output_mode == "content":
            before, after = (
                (context_around or 0) if side is None else side
                for side in (context_before, context_after)
            )
            result = await self._lines(scope, flags, (before, after), head_limit, line_numbers)
        else:
            counted = output_mode == "count"
            flags += ["--count", "--with-filename"] if counted else ["--files-with-matches"]
            output, notes = await scope.search(flags)
            found = [f"{file}:{n}" for file, n in output.counts()] if counted else output.files()
            rows = _fit(map(scope.show, found), head_limit)
            result = _result(rows, len(rows), len(found), "matching files", notes)
        self._workspace.note("shown", scope.folder / scope.target)
        return f"{result}\n[The pattern matches only as plain text.]" if as_text else result

    @tool(READS)
    async def find(
        self,
        pattern: Annotated[str, "A glob: *.py at any depth, or src/**/test_*.py from path."],
        path: Place = "",
    ) -> str:
        """Find files by name, passing over those that git ignores."""
        scope = await Scope.of(self._workspace, path, pattern)
        output, notes = await scope.search(["--files"])
        rows = _fit(map(scope.show, found := output.files()), _MAX_ENTRIES)
        return _result(rows, len(rows), len(found), "files", notes)

    @tool(READS)
    async def list_files(self, path: Place = "", include_hidden: bool = False) -> str:
        """List one directory."""
        directory = await self._workspace.existing(path)
        total = hidden = 0

        def names() -> Iterator[str]:
            nonlocal total, hidden
            with os.scandir(directory) as entries:
                for entry in entries:
                    if not self._workspace.rules.may_read(directory / entry.name):
                        continue
                    if include_hidden or not entry.name.startswith("."):
                        total += 1
                        yield entry.name
                    else:
                        hidden += 1

        def listing() -> list[str]:
            return _fit(_describe(directory / n) for n in heapq.nsmallest(_MAX_ENTRIES, names()))

        with explained(path or "."):
            # Abandoned on cancellation: it changes nothing, and a directory can be of any size.
            rows = await trio.to_thread.run_sync(listing, abandon_on_cancel=True)
        notes = [f"And {hidden} hidden; set includeHidden to see them."] * bool(hidden)
        return _result(rows, len(rows), total, "files", notes)

    async def _lines(
        self,
        scope: Scope,
        flags: Sequence[str],
        around: tuple[int, int],
        limit: int | None,
        numbered: bool,
    ) -> str:
        before, after = around
        output, notes = await scope.search(
            [*flags, *ripgrep.LINE_FLAGS, f"-B{before}", f"-A{after}"]
        )
        lines = await disk.run_sized(len(output.text), lambda: list(output.lines()))
        if output.text and not lines:
            return "A binary file matches."
        counts = list(accumulate(int(line.matched) for line in lines))
        if limit and limit in counts:
            last = counts.index(limit)
            lines = [
                line
                for line, n in zip(lines[: last + 1 + after], counts, strict=False)
                if n <= limit
            ]
        lines = lines[: MAX_PAGE_BYTES // 4]  # no page has room for more
        files = {scope.folder / name for name in {line.file for line in lines}}
        await self._workspace.environment.shared(EnvFiles).refresh(files)
        offsets = await matches.offsets_in_long_lines(scope, flags, lines)
        rows = _fit(matches.rows(scope, lines, offsets, numbered=numbered, separated=any(around)))
        quoted = [line for line in lines[: len(rows)] if line.matched]
        self._workspace.note("read", *(scope.folder / line.file for line in quoted))
        return _result(rows, len(quoted), counts[-1] if counts else 0, "matches", notes)
