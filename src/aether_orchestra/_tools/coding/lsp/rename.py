"""Renaming a symbol: plan with the server, get approval, then change every file or none."""

import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

import trio
from attrs import frozen

from aether_orchestra._core.errors import ToolError
from aether_orchestra._core.messages import Json
from aether_orchestra._tools.coding import disk
from aether_orchestra._tools.coding.files import file_locks
from aether_orchestra._tools.coding.lsp.documents import Document, path_of
from aether_orchestra._tools.coding.lsp.languages import language_of
from aether_orchestra._tools.coding.lsp.lease import ServerLease
from aether_orchestra._tools.coding.lsp.pool import with_server
from aether_orchestra._tools.coding.lsp.symbols import (
    MAX_PROBES,
    bare,
    definitions,
    first_in_code,
    fitting,
    mentions,
    occurrences,
    readable,
)
from aether_orchestra._tools.coding.lsp.tree import DEPENDENCIES
from aether_orchestra._tools.coding.workspace import Workspace, explained
from aether_orchestra._util.text import one_line

_SIGIL = re.compile(r"^(?:r#|[#'])")  # Rust's raw names and lifetimes; JavaScript's private names


@frozen
class _Change:
    shown: str
    before: Document
    after: bytes
    lines: list[int]  # one for each edit


async def rename(
    workspace: Workspace,
    approve: Callable[[str, str], Awaitable[None]],
    given: str,
    symbol: str,
    new: str,
    line: int | None,
) -> Json:
    path, old = await workspace.existing(given, write=True), bare(symbol)
    language = language_of(path, given)
    if not _SIGIL.sub("", new).replace("$", "_").isidentifier() or new in language.keywords:
        raise ToolError(f'"{one_line(new)}" is not a valid name. Nothing was changed.')
    if new == old:
        raise ToolError(f'The symbol is already called "{old}". Nothing was changed.')
    occurrences(Document.read(path, given), given, symbol, line)  # refuse before any start

    async def plan(lease: ServerLease) -> tuple[list[_Change], list[str]]:
        lease.require("rename")
        document = lease.open(path)
        await lease.open_users(old)
        offsets = occurrences(document, given, symbol, line)
        offset = await first_in_code(lease, document, offsets)
        params = {**await _at_definition(lease, document, offset, old), "newName": new}
        edits = _edits_by_file(workspace, await _ask_for_rename(lease, params))
        # Only in an open file do we know which text the server's positions refer to.
        while unopened := edits.keys() - lease.documents.keys():
            for other in unopened:
                lease.open(other)
            edits = _edits_by_file(workspace, await lease.ask("rename", params))
        if not edits:
            at = f"line {document.line_of(offset)} of {given}"
            raise ToolError(f'The language server cannot rename "{old}" on {at}.')
        if line is None:
            await _refuse_namesakes(lease, document, offsets, edits.get(path, []), offset)
        await _refuse_partial(lease, edits, old)
        changes = [_change(lease, other, edits[other]) for other in sorted(edits)]
        return changes, lease.remarks()

    changes, notes = await with_server(workspace, language, plan)
    places = [f"{change.shown}: {', '.join(map(str, change.lines))}" for change in changes]
    await approve(f"rename {old} to {new} on these lines", "\n".join(places))
    async with AsyncExitStack() as held:
        # In one order, so that two renames cannot each wait for the other.
        for name in sorted({str(change.before.path).casefold() for change in changes}):
            lock = workspace.environment.shared(file_locks).setdefault(name, trio.Lock())
            await held.enter_async_context(lock)
        for change in changes:  # approval may have taken long
            if workspace.resolve(str(change.before.path), write=True) != change.before.path:
                raise ToolError(f"{change.shown} has moved. Nothing was changed; try again.")
        await trio.to_thread.run_sync(_apply, changes)
        workspace.note("changed", *(change.before.path for change in changes))
    return {
        "success": True,
        "oldName": old,
        "newName": new,
        "totalEdits": sum(len(change.lines) for change in changes),
        "filesAffected": len(changes),
        "note": " ".join(notes) or None,
        "changes": fitting(places),
    }


async def _at_definition(lease: ServerLease, document: Document, offset: int, name: str) -> Json:
    """Where to rename. At a use, some servers would only give the import an alias."""
    locations = await definitions(lease, document, offset)
    if len(locations) == 1 and (home := readable(lease, locations[0])):
        start = home.offset(locations[0].position)
        if re.compile(rf"{re.escape(name)}(?![\w$])").match(home.text, start):
            return lease.open(home.path).at(start)
    return document.at(offset)


async def _ask_for_rename(lease: ServerLease, params: Json) -> Any:
    """Some servers say only in the first step that a name is not the project's to change."""
    spawn_choices = lease.connection.capabilities["renameProvider"]
    if isinstance(spawn_choices, dict) and spawn_choices.get("prepareProvider"):
        place = {key: params[key] for key in ("textDocument", "position")}
        if not await lease.ask("prepareRename", place):
            return None
    return await lease.ask("rename", params)


def _edits_by_file(workspace: Workspace, answer: Any) -> dict[Path, list[Json]]:
    """A server's edits, each of which is to a file that the child may write."""
    answer = answer or {}
    pairs = list((answer.get("changes") or {}).items())
    if steps := answer.get("documentChanges"):
        if any("kind" in step for step in steps):
            raise ToolError("That rename would move files, which this tool does not do.")
        pairs = [(step["textDocument"]["uri"], step["edits"]) for step in steps]
    edits: dict[Path, list[Json]] = {}
    for uri, listed in pairs:
        if (path := path_of(uri)) is None:
            raise ToolError(f"The rename reaches {one_line(uri)}, no file. Nothing was changed.")
        shown = workspace.show(path)
        if not set(DEPENDENCIES).isdisjoint(Path(shown).parts):
            raise ToolError(f"Nothing was renamed. {shown} is part of an installed dependency.")
        try:
            workspace.resolve(shown, write=True)
        except ToolError as error:
            raise ToolError(f"Nothing was renamed. {error}") from None
        if listed:
            # A file that has two names, by a symlink, gets its edits twice.
            known = edits.get(path, [])
            edits[path] = known + [edit for edit in listed if edit not in known]
    return edits


async def _refuse_namesakes(
    lease: ServerLease,
    document: Document,
    offsets: Sequence[int],
    edits: Sequence[Json],
    chosen: int,
) -> None:
    for offset in _untouched(document, offsets, edits)[:MAX_PROBES]:
        if offset != chosen and await definitions(lease, document, offset):
            lines = f"{document.line_of(chosen)} and {document.line_of(offset)}"
            raise ToolError(
                f"Different things have that name, as on lines {lines}. Say which with `line`. "
                "Nothing was changed."
            )


async def _refuse_partial(lease: ServerLease, edits: dict[Path, list[Json]], old: str) -> None:
    """Catch a use that the server resolves to the renamed definition, yet leaves as it is."""
    if any(mentions(edit["newText"], old) for listed in edits.values() for edit in listed):
        return  # the old name lives on, as in `export { new as old }`
    left = [
        (document, offset)
        for path, document in lease.documents.items()
        for offset in _untouched(document, mentions(document.text, old), edits.get(path, []))
    ]
    for document, offset in left[:MAX_PROBES]:
        locations = await definitions(lease, document, offset)
        if len(locations) == 1 and (path := path_of(locations[0].uri)) in edits:
            home = lease.documents[path]
            if not _untouched(home, [home.offset(locations[0].position)], edits[path]):
                at = f"line {document.line_of(offset)} of {lease.workspace.show(document.path)}"
                raise ToolError(
                    f"The language server would leave the old name on {at}. Nothing was "
                    "renamed; use edit_file."
                )


def _untouched(document: Document, offsets: Sequence[int], edits: Sequence[Json]) -> list[int]:
    spans = [[document.offset(edit["range"][side]) for side in ("start", "end")] for edit in edits]
    return [at for at in offsets if not any(start <= at <= end for start, end in spans)]


def _change(lease: ServerLease, path: Path, edits: Sequence[Json]) -> _Change:
    document = lease.documents[path]
    lines = [document.place(edit["range"]["start"])["line"] for edit in edits]
    return _Change(lease.workspace.show(path), document, document.edited(edits), sorted(lines))


def _apply(changes: Sequence[_Change]) -> None:
    """Runs in a thread, which a cancellation waits for."""
    for change in changes:
        if Document.read(change.before.path, change.shown).data != change.before.data:
            raise ToolError(f"{change.shown} changed meanwhile. Nothing was renamed; try again.")
    for done, change in enumerate(changes):
        try:
            with explained(change.shown):
                disk.replace(change.before.path, change.after)
        except ToolError as error:
            raise ToolError(f"{error} {_undo(changes[:done])}") from None


def _undo(changes: Sequence[_Change]) -> str:
    stuck = []
    for change in changes:
        try:
            disk.replace(change.before.path, change.before.data)
        except OSError:
            stuck.append(change.shown)
    if stuck:
        return f"These could not be put back, and have the new name: {', '.join(stuck)}"
    return "Nothing was renamed."
