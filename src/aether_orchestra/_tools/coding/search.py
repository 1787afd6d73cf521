"""Finding files and text, for agents with or without a shell."""

import heapq
import os
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Annotated, Literal, TypeVar

import trio
from attrs import frozen
from pydantic import BeforeValidator, Field
from pydantic.alias_generators import to_camel

from aether_orchestra._core.errors import ToolError
from aether_orchestra._core.messages import Json
from aether_orchestra._tools.coding import disk, ripgrep
from aether_orchestra._tools.coding.pages import MAX_PAGE_BYTES
from aether_orchestra._tools.coding.workspace import Workspace, explained
from aether_orchestra._tools.render import flow
from aether_orchestra._tools.typed import READS, tool

T = TypeVar("T")

_MAX_ENTRIES = 1000

Place = Annotated[str, "Where to look; the project root by default."]
ContextLines = Annotated[int | None, Field(ge=0, le=50)]
OutputMode = Annotated[
    Literal["content", "filesWithMatches", "count"],
    BeforeValidator(lambda mode: to_camel(mode) if isinstance(mode, str) else mode),
]


def _fit(items: Iterable[T], limit: int | None = None) -> list[T]:
    """The leading items that fit on a page, and always the first."""
    kept: list[T] = []
    room = MAX_PAGE_BYTES
    for item in islice(items, limit or None):
        if (room := room - len(flow(item).encode(errors="replace")) - len("- \n")) < 0 and kept:
            break
        kept.append(item)
    return kept


def _note(shown: int, total: int, shortfall: str | None = None) -> str | None:
    cut = f"Only the first {shown} are shown; narrow the search." if shown < total else None
    return " ".join(filter(None, [cut, shortfall])) or None


def _matches(
    lines: Sequence[ripgrep.Line],
    before: int,
    after: int,
    numbered: bool,
    show: Callable[[str], str],
) -> Iterator[Json]:
    for at, line in enumerate(lines):
        if line.matched:
            earlier, later = (
                [near.text for near in side if near.file == line.file] or None
                for side in (lines[max(at - before, 0) : at], lines[at + 1 : at + 1 + after])
            )
            yield {
                "file": show(line.file),
                "lineNumber": line.number if numbered else None,
                "line": line.text,
                "beforeContext": earlier,
                "afterContext": later,
            }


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
    ) -> Json:
        """Search the text of a file, or of the files under a directory that git does not ignore."""
        before, after = (
            (context_around or 0) if side is None else side
            for side in (context_before, context_after)
        )
        flags = ripgrep.pattern_flags(pattern, multiline=multiline) + ripgrep.name_flags(glob, type)
        flags += ["--ignore-case"] if case_insensitive else []
        flags += {
            "content": [*ripgrep.LINE_FLAGS, f"-B{before}", f"-A{after}"],
            "filesWithMatches": ["--files-with-matches"],
            "count": ["--count", "--with-filename"],
        }[output_mode]
        output, show = await self._ripgrep(flags, path)

        def content() -> Json:
            lines = list(output.lines())
            total = sum(line.matched for line in lines)
            matches = _fit(_matches(lines, before, after, line_numbers, show), head_limit)
            binary = "A binary file matches." if output.text and not lines else None
            note = _note(len(matches), total, output.shortfall or binary)
            return {"totalMatches": total, "note": note, "matches": matches}

        def files() -> Json:
            found = output.files()
            shown = _fit(map(show, found), head_limit)
            note = _note(len(shown), len(found), output.shortfall)
            return {"count": len(found), "note": note, "files": shown}

        def counts() -> Json:
            found = output.counts()
            shown = _fit(({"file": show(file), "count": n} for file, n in found), head_limit)
            note = _note(len(shown), len(found), output.shortfall)
            return {"total": sum(n for _, n in found), "note": note, "counts": shown}

        fields = {"content": content, "filesWithMatches": files, "count": counts}[output_mode]
        found = await disk.run_sized(len(output.text), fields)
        self._workspace.note("shown", self._workspace.resolve(path))
        quoted = {match["file"] for match in found.get("matches", ())}
        self._workspace.note("read", *(self._workspace.root / name for name in quoted))
        return {"type": output_mode} | found

    @tool(READS)
    async def find(
        self,
        pattern: Annotated[str, "A glob: *.py at any depth, or src/**/test_*.py from path."],
        path: Place = "",
    ) -> Json:
        """Find files by name, passing over those that git ignores."""
        output, show = await self._ripgrep(["--files", *ripgrep.name_flags(pattern)], path)
        found = output.files()
        matches = _fit(map(show, found), _MAX_ENTRIES)
        return {
            "searchPath": self._workspace.show(self._workspace.resolve(path)),
            "count": len(found),
            "note": _note(len(matches), len(found), output.shortfall),
            "matches": matches,
        }

    @tool(READS)
    async def list_files(self, path: Place = "", include_hidden: bool = False) -> Json:
        """List one directory."""
        directory = self._workspace.resolve(path)
        total = 0

        def names() -> Iterator[str]:
            nonlocal total
            with os.scandir(directory) as entries:
                for entry in entries:
                    wanted = include_hidden or not entry.name.startswith(".")
                    if wanted and self._workspace.rules.may_read(directory / entry.name):
                        total += 1
                        yield entry.name

        def listing() -> list[Json]:
            first = heapq.nsmallest(_MAX_ENTRIES, names())
            return _fit(self._describe(directory / name) for name in first)

        with explained(path or "."):
            # Abandoned on cancellation: it changes nothing, and a directory can be of any size.
            files = await trio.to_thread.run_sync(listing, abandon_on_cancel=True)
        return {
            "status": "success",
            "directory": self._workspace.show(directory),
            "totalCount": total,
            "note": _note(len(files), total),
            "files": files,
        }

    def _describe(self, path: Path) -> Json:
        entry: Json = {"name": path.name, "path": self._workspace.show(path)}
        try:
            status = path.lstat()
        except FileNotFoundError:  # removed since it was listed
            return entry
        return entry | {
            "fileType": disk.kind_of(status),
            "size": status.st_size,
            "permissions": f"{stat.S_IMODE(status.st_mode):03o}",
            "modified": f"{datetime.fromtimestamp(status.st_mtime, UTC):%Y-%m-%dT%H:%M:%SZ}",
        }

    async def _ripgrep(
        self, flags: Sequence[str], given: str
    ) -> tuple[ripgrep.Output, Callable[[str], str]]:
        """What rg printed, and a function from its file names to those that results give."""
        place = self._workspace.resolve(given)
        with explained(given or "."):
            kind = disk.kind_of(place.stat())
        if kind not in ("file", "directory"):
            raise ToolError(f"{given} is a {kind}, not a file or a directory.")
        # A glob with a slash starts at rg's working directory.
        cwd, target = (place, ".") if kind == "directory" else (place.parent, f"./{place.name}")
        output = await ripgrep.run(flags, target, cwd, self._workspace.environment.environ)
        if (rules := self._workspace.rules).rules.limit("read") and kind == "directory":
            names = not {"--files", "--files-with-matches"}.isdisjoint(flags)
            shown = partial(output.only, lambda name: rules.may_read(cwd / name), names=names)
            output = await trio.to_thread.run_sync(shown, abandon_on_cancel=True)
        return output, lambda name: self._workspace.show(cwd / name)
