"""Reading, writing and editing files.

No change is lost silently. A change holds its path's lock, which all children share, from its
check to its rename. An edit applies to the file as it is then. A whole-file write needs the file
to be just as this child last knew it, and the child to have seen all of it.
"""

import os
from pathlib import Path
from typing import Annotated, BinaryIO
from weakref import WeakValueDictionary

import trio
from attrs import field, frozen
from pydantic import Field

from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.errors import ToolError
from aether_orchestra._core.messages import Image, Json, ToolResult
from aether_orchestra._tools.coding import disk
from aether_orchestra._tools.coding.edits import MAX_FILE_BYTES, Edit, apply_edits
from aether_orchestra._tools.coding.pages import Page, read_page
from aether_orchestra._tools.coding.permissions import Permissions
from aether_orchestra._tools.coding.rewriting import Seen, refuse_mixing, rewritten, unseen
from aether_orchestra._tools.coding.rules import Rules
from aether_orchestra._tools.coding.workspace import Workspace, explained
from aether_orchestra._tools.env_files import EnvFiles
from aether_orchestra._tools.images import MAX_IMAGE_CHARS, image_or_note, media_type
from aether_orchestra._tools.masks import refuse_mask
from aether_orchestra._tools.near_arguments import as_meant, squashed
from aether_orchestra._tools.toolset import ToolEnvironment
from aether_orchestra._tools.typed import CHANGES, READS, tool
from aether_orchestra._util.text import well_formed

FilePath = Annotated[str, Field(min_length=1), "Relative to the project root, or absolute."]

_LINES_NAMED = 10
_IMAGE_ENDS = {"image/png": b"IEND", "image/jpeg": b"\xff\xd9"}


def file_locks(_: ToolEnvironment) -> WeakValueDictionary[str, trio.Lock]:
    return WeakValueDictionary()


def nest_edit(arguments: Json) -> Json:
    """Accept the older form, in which one edit's fields are at the top level."""
    meant = as_meant(arguments, Edit.model_fields)
    edit = {f.alias: meant.pop(f.alias) for f in Edit.model_fields.values() if f.alias in meant}
    return meant | {"edits": [edit]} if edit and "edits" not in meant else arguments


def _as_page(arguments: Json) -> Json:
    """Accept a last line in place of a count, and 0 for the first line."""
    given = {squashed(name): name for name, value in arguments.items() if type(value) is int}
    page = dict(arguments)
    if first := given.get("offset") or given.get("startline"):
        page[first] = page[first] or 1
    if "endline" in given and "limit" not in given:
        page["limit"] = page.pop(given["endline"]) - (page[first] if first else 1) + 1
    return page


def _image(file: BinaryIO, kind: str, size: int, given: str) -> ToolResult:
    if size > (most := MAX_IMAGE_CHARS * 3 // 4):
        raise ToolError(f"{given} is an image of {size:,} bytes; at most {most:,} can be shown.")
    if _IMAGE_ENDS.get(kind, b"") not in (raw := file.read(most)):
        raise ToolError(f"{given} is a damaged or unfinished image, and cannot be shown.")
    if not isinstance(image := image_or_note(given, raw), Image):
        raise ToolError(image)
    return ToolResult(f"{given} is an image of {size:,} bytes.", images=(image,))


@frozen
class FileTools:
    """One child's file tools, and what it has seen of each file."""

    _workspace: Workspace
    _permissions: Permissions
    _rules: Rules
    _seen: dict[Path, Seen] = field(factory=dict, init=False)

    @tool(READS, adapt=_as_page)
    async def read_file(
        self,
        context: ChildContext,
        file_path: FilePath,
        offset: Annotated[int, Field(ge=1), "The first line to show."] = 1,
        limit: Annotated[int | None, Field(ge=1), "The most lines to show."] = None,
        column: Annotated[int | None, Field(ge=1), "To read on in a line that was cut."] = None,
    ) -> str | ToolResult:
        """Read a text file, or see an image. Each line comes after its number and a tab. A long
        file comes in pages.
        """
        path, environment = await self._workspace.existing(file_path), self._workspace.environment
        await environment.shared(EnvFiles).refresh([path, self._workspace.root / file_path])

        def read() -> tuple[Seen, Page] | ToolResult:
            with disk.open_file(path) as file:
                if kind := media_type(os.pread(file.fileno(), 16, 0)):
                    return _image(file, kind, size, file_path)
                seen = Seen(disk.version_of(file), len(context.transcript.messages))
                disk.refuse_binary(file, file_path)
                return seen, read_page(file, size, offset, limit, column, environment.secrets)

        with explained(file_path):
            size = disk.file_size(path, file_path)
            found = await disk.run_sized(size, read)
        self._workspace.note("read", path)
        if isinstance(found, ToolResult):
            return found
        seen, page = found
        earlier = self._seen.setdefault(path, seen)
        if earlier.version != seen.version or earlier.since < context.transcript.whole_from:
            self._seen[path] = seen
        self._seen[path].add(page.shown)
        if reminders := await self._rules.reminders(path):
            self._workspace.actions.note("may_read")  # they are other files' text
        return page.text + reminders

    @tool(CHANGES)
    async def write_file(self, file_path: FilePath, content: str, context: ChildContext) -> str:
        """Create a file, with its folders, or replace one that you have read whole. To change a
        part of a file, use edit_file.
        """
        path = self._workspace.resolve(file_path, write=True)
        if file_path.endswith("/"):
            raise ToolError(f"{file_path} names a directory; give the file's name too.")
        await self._permissions.approve_write(context, path, content)
        new, shown = well_formed(content).encode(), self._workspace.show(path)

        def write() -> str:
            existed = path.exists()
            if existed and disk.file_size(path, file_path):
                secrets = self._workspace.environment.secrets
                data = rewritten(
                    file_path, self._seen_whole(path, file_path, context), new, secrets
                )
            else:
                refuse_mask(content)
                data = new
            self._seen[path] = Seen(
                disk.replace(path, data), len(context.transcript.messages), [(0, len(data))]
            )
            kept = "" if data == new else ", with its line endings and BOM as before"
            return f"File {'replaced' if existed else 'created'}: {shown}, {len(data)} bytes{kept}."

        async with self._lock(path):
            known = self._seen[path].up_to if path in self._seen else 0
            with explained(file_path), self._workspace.changing(path):
                return await disk.run_sized(len(new) + known, write)

    @tool(CHANGES, adapt=nest_edit)
    async def edit_file(
        self,
        file_path: FilePath,
        edits: Annotated[list[Edit], Field(min_length=1, max_length=500)],
        context: ChildContext,
    ) -> str:
        """Replace exact text in a file that you have read. Each oldString must match once, unless
        replaceAll is set, in the file as it was before this call. All edits apply, or none.
        """
        path = await self._workspace.existing(file_path, write=True)
        await self._permissions.approve_edits(context, path, edits)

        def edit() -> str:
            with disk.open_file(path) as file:
                disk.refuse_binary(file, file_path)
                seen, before, old = (
                    self._seen_of(path, file_path),
                    disk.version_of(file),
                    file.read(),
                )
            data, lines = apply_edits(old, edits, self._workspace.environment.secrets)
            if data == old:
                raise ToolError("These edits change nothing: newString is the same as oldString.")
            refuse_mixing(file_path, old, data)
            after = disk.replace(path, data)
            places = [*map(str, dict.fromkeys(lines))]
            where = ", ".join(places[:_LINES_NAMED]) + ("…" if places[_LINES_NAMED:] else "")
            count = (
                "1 replacement, at line"
                if len(lines) == 1
                else f"{len(lines)} replacements, at lines"
            )
            message = f"File edited: {self._workspace.show(path)}, {count} {where}."
            # An edit does not show the child what others changed, so a stale view stays stale.
            if before != seen.version:
                return f"{message} Other changes were made since you read it."
            self._seen[path] = Seen(
                after, seen.since, [(0, len(data))] if seen.up_to >= len(old) else []
            )
            return message

        async with self._lock(path):
            with explained(file_path), self._workspace.changing(path):
                if (size := disk.file_size(path, file_path)) > MAX_FILE_BYTES:
                    limit = MAX_FILE_BYTES // 2**20
                    raise ToolError(f"{file_path} is over {limit} MB, too large for edit_file.")
                return await disk.run_sized(size, edit)

    def _seen_of(self, path: Path, given: str) -> Seen:
        if path not in self._seen:
            raise ToolError(f"{given} exists and you have not read it. Call read_file first.")
        return self._seen[path]

    def _seen_whole(self, path: Path, given: str, context: ChildContext) -> bytes:
        """The file's bytes, if the child has seen all of them as they are now."""
        with disk.open_file(path) as file:
            disk.refuse_binary(file, given)
            seen = self._seen_of(path, given)
            if disk.version_of(file) != seen.version:
                raise ToolError(
                    f"{given} has changed since you read it. Read it again, so that you do not "
                    "undo that change."
                )
            if seen.since < context.transcript.whole_from:
                raise ToolError(
                    f"Your history was shortened, and no longer has all of {given}. Use edit_file, "
                    "or read it again."
                )
            old = file.read(seen.up_to)
            if file.read(1):
                raise unseen(given, old)
        return old

    def _lock(self, path: Path) -> trio.Lock:
        # Folded, because two spellings are one file on macOS.
        return self._workspace.environment.shared(file_locks).setdefault(
            str(path).casefold(), trio.Lock()
        )
