"""Reading, writing and editing files.

No change is lost silently. A change holds its path's lock, which all children share, from its
check to its rename. An edit applies to the file as it is then. A whole-file write needs the file
to be just as this child last knew it.
"""

from collections.abc import Hashable
from pathlib import Path
from typing import Annotated
from weakref import WeakValueDictionary

import trio
from attrs import field, frozen
from pydantic import Field

from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.errors import ToolError
from aether_orchestra._core.messages import Json
from aether_orchestra._tools.coding import disk
from aether_orchestra._tools.coding.edits import MAX_FILE_BYTES, Edit, apply_edits
from aether_orchestra._tools.coding.pages import read_page
from aether_orchestra._tools.coding.permissions import Permissions
from aether_orchestra._tools.coding.rules import Rules
from aether_orchestra._tools.coding.workspace import Workspace, explained
from aether_orchestra._tools.render import Verbatim
from aether_orchestra._tools.toolset import ToolEnvironment
from aether_orchestra._tools.typed import CHANGES, READS, tool
from aether_orchestra._util.secrets import HIDDEN
from aether_orchestra._util.text import well_formed

FilePath = Annotated[str, Field(min_length=1), "Relative to the project root, or absolute."]

_EDIT_FIELDS = {"oldString", "newString", "replaceAll", "old_string", "new_string", "replace_all"}


def file_locks(_: ToolEnvironment) -> WeakValueDictionary[str, trio.Lock]:
    return WeakValueDictionary()


def nest_edit(arguments: Json) -> Json:
    """Accept the older form, in which one edit's fields are at the top level."""
    edit = {name: value for name, value in arguments.items() if name in _EDIT_FIELDS}
    if not edit or arguments.get("edits") is not None:
        return arguments
    return {name: arguments[name] for name in arguments.keys() - edit} | {"edits": [edit]}


@frozen
class FileTools:
    """One child's file tools, and the version of each file that it has seen."""

    _workspace: Workspace
    _permissions: Permissions
    _rules: Rules
    _known: dict[Path, Hashable] = field(factory=dict, init=False)

    @tool(READS)
    async def read_file(
        self,
        file_path: FilePath,
        offset: Annotated[int, Field(ge=1), "The first line to show."] = 1,
        limit: Annotated[int | None, Field(ge=1), "The most lines to show."] = None,
    ) -> Json:
        """Read a text file. Each line comes after its number and a tab. A long file comes in
        pages: go on from nextOffset.
        """
        path = self._workspace.resolve(file_path)

        def read() -> tuple[Hashable, Json]:
            with disk.open_file(path) as file:
                version = disk.version_of(file)
                disk.refuse_binary(file, file_path)
                return version, read_page(file, size, offset, limit)

        with explained(file_path):
            size = disk.file_size(path, file_path)
            self._known[path], page = await disk.run_sized(size, read)
        self._workspace.note("read", path)
        if reminders := await self._rules.reminders(path):
            self._workspace.actions.note("may_read")  # they are other files' text
        page["content"] = Verbatim(page["content"] + reminders)
        return {"filePath": self._workspace.show(path), **page}

    @tool(CHANGES)
    async def write_file(self, file_path: FilePath, content: str, context: ChildContext) -> Json:
        """Create a file, with its folders, or replace one whole. Read an existing file first;
        to change a part of it, use edit_file.
        """
        path = self._workspace.resolve(file_path, write=True)
        if file_path.endswith("/"):
            raise ToolError(f"{file_path} names a directory; give the file's name too.")
        await self._permissions.approve_write(context, path, content)
        data = well_formed(content).encode()

        def write() -> str:
            if existed := path.exists():
                disk.file_size(path, file_path)
                known = self._known_version(path, file_path)
                with disk.open_file(path) as file:
                    if disk.version_of(file) != known:
                        raise ToolError(
                            f"{file_path} has changed since you read it. Read it again, so that "
                            "you do not undo that change."
                        )
                    if HIDDEN in content and HIDDEN.encode() not in file.read(MAX_FILE_BYTES):
                        raise ToolError(
                            f"{HIDDEN} stands for a key that you are not shown, and writing it "
                            "would destroy that key. Change the other lines with edit_file."
                        )
            self._known[path] = disk.replace(path, data)
            return "File replaced" if existed else "File created"

        async with self._lock(path):
            with explained(file_path):
                message = await disk.run_sized(len(data), write)
        self._workspace.note("changed", path)
        shown = self._workspace.show(path)
        return {"message": message, "bytesWritten": len(data), "filePath": shown}

    @tool(CHANGES, adapt=nest_edit)
    async def edit_file(
        self,
        file_path: FilePath,
        edits: Annotated[list[Edit], Field(min_length=1, max_length=500)],
        context: ChildContext,
    ) -> Json:
        """Replace exact text in a file that you have read. Each oldString must match once, unless
        replaceAll is set, in the file as it was before this call. All edits apply, or none.
        """
        path = self._workspace.resolve(file_path, write=True)
        await self._permissions.approve_edits(context, path, edits)

        def edit() -> Json:
            known = self._known_version(path, file_path)
            with disk.open_file(path) as file:
                before = disk.version_of(file)
                disk.refuse_binary(file, file_path)
                data, replacements = apply_edits(file.read(), edits)
            after = disk.replace(path, data)
            # An edit does not show the child what others changed, so a stale view stays stale.
            if before == known:
                self._known[path] = after
            return {
                "filePath": self._workspace.show(path),
                "totalLines": data.count(b"\n") + (data[-1:] not in (b"", b"\n")),
                "replacementsMade": replacements,
                "note": None if before == known else "Other changes were made since you read it.",
            }

        async with self._lock(path):
            with explained(file_path):
                if (size := disk.file_size(path, file_path)) > MAX_FILE_BYTES:
                    limit = MAX_FILE_BYTES // 2**20
                    raise ToolError(f"{file_path} is over {limit} MB, too large for edit_file.")
                result = await disk.run_sized(size, edit)
        self._workspace.note("changed", path)
        return result

    def _known_version(self, path: Path, given: str) -> Hashable:
        if path not in self._known:
            raise ToolError(f"{given} exists and you have not read it. Call read_file first.")
        return self._known[path]

    def _lock(self, path: Path) -> trio.Lock:
        # Folded, because two spellings are one file on macOS.
        return self._workspace.environment.shared(file_locks).setdefault(
            str(path).casefold(), trio.Lock()
        )
