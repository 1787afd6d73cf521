"""One server for each language and directory, shared by children who take turns.

A server belongs to a task in its directory's scope. Children only queue messages for it and
wait, so cancelling one disturbs neither a start-up nor a sibling.
"""

from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import TypeVar

import trio

from aether_orchestra._core.errors import ToolError
from aether_orchestra._core.messages import Json
from aether_orchestra._tools.coding.lsp import tree
from aether_orchestra._tools.coding.lsp.connection import (
    MALFORMED,
    EndedError,
    LspConnection,
    RefusedError,
)
from aether_orchestra._tools.coding.lsp.languages import Language
from aether_orchestra._tools.coding.lsp.lease import MAX_OPEN_FILES, ServerLease
from aether_orchestra._tools.coding.workspace import Workspace
from aether_orchestra._tools.toolset import ToolEnvironment

T = TypeVar("T")

TURN_SECONDS = 60.0
QUEUE_SECONDS = 180.0
MAX_FAILURES = 4
FAILURES_WINDOW_SECONDS = 60

_CAPABILITIES = {
    "general": {"positionEncodings": ["utf-16"]},
    "window": {"workDoneProgress": True},
    "workspace": {
        "didChangeWatchedFiles": {"dynamicRegistration": True},
        # Asking for moves of files makes a server tell of them, not leave them out.
        "workspaceEdit": {"documentChanges": True, "resourceOperations": ["rename"]},
    },
    "textDocument": {
        **{name: {} for name in ("references", "callHierarchy", "documentSymbol")},
        "rename": {"prepareSupport": True},
        "definition": {"linkSupport": True},
        "implementation": {"linkSupport": True},
        "hover": {"contentFormat": ["markdown", "plaintext"]},
        "publishDiagnostics": {"versionSupport": True},
        "diagnostic": {"dynamicRegistration": True},
    },
    "experimental": {"serverStatusNotification": True},
}


class _LanguageServer:
    """A running server, and the state of the files when it last heard of them."""

    def __init__(self, connection: LspConnection) -> None:
        self.connection = connection
        self.ready = False
        self.versions = count(1)
        self.stamps: dict[Path, tuple[object, ...]] = {}
        self.opened: set[Path] = set()


class _Slot:
    """What outlasts a restart: the queue, and the record of failures."""

    def __init__(self) -> None:
        self.lock = trio.Lock()
        self.server: _LanguageServer | None = None
        self.failures: deque[tuple[float, str]] = deque(maxlen=MAX_FAILURES)


def _slots(_: ToolEnvironment) -> dict[tuple[Path, Language], _Slot]:
    return {}


async def with_server(
    workspace: Workspace, language: Language, work: Callable[[ServerLease], Awaitable[T]]
) -> T:
    """Do `work`, which must change nothing, with a server that knows the files as they are."""
    slots = workspace.environment.shared_in(workspace.directory, _slots)
    slot = slots.setdefault((workspace.root, language), _Slot())
    with trio.move_on_after(QUEUE_SECONDS) as queue:
        await slot.lock.acquire()
    if queue.cancelled_caught:
        raise ToolError(f"The {language.name} language server is busy with other calls; try again.")
    try:
        with suppress(EndedError):
            return await _take_turn(slot, workspace, language, work)
        return await _take_turn(slot, workspace, language, work)
    finally:
        slot.lock.release()


async def _take_turn(
    slot: _Slot,
    workspace: Workspace,
    language: Language,
    work: Callable[[ServerLease], Awaitable[T]],
) -> T:
    if len(slot.failures) == MAX_FAILURES:
        (first, _), (_, why) = slot.failures[0], slot.failures[-1]
        if trio.current_time() - first < FAILURES_WINDOW_SECONDS:
            raise ToolError(f"{why}\nIt keeps failing, so it is left stopped for a minute.")
    server, changed, whole = await _refresh(slot, workspace, language)
    connection = server.connection
    lease = ServerLease(workspace, language, connection, server.versions)
    if not whole:
        lease.notes.append("Not every file could be listed, so changes to some may be unseen.")
    try:
        with trio.move_on_after(TURN_SECONDS):
            await connection.until(lambda: server.ready)
            # Some servers ignore the notice of a change, and watch the disk with a delay.
            lease.open_readable(changed)
            return await work(lease)
    except EndedError as error:
        why = str(error) if server.ready else f"{error}\nTo install it: {language.install}"
        slot.failures.append((trio.current_time(), why))
        raise EndedError(why) from None
    except MALFORMED as error:
        raise ToolError(f"{connection.name} gave a malformed answer: {error!r}") from None
    finally:
        server.opened.update(lease.documents)
        lease.close_all()
    late = f"The language server {connection.name} did not answer within {TURN_SECONDS:g} s."
    if server.ready and lease.loading:
        raise ToolError(f"{late} It is still loading the project; try again.")
    connection.stop("did not answer")
    raise ToolError(f"{late} The next call restarts it.")


async def _refresh(
    slot: _Slot, workspace: Workspace, language: Language
) -> tuple[_LanguageServer, list[Path], bool]:
    """A live server, the sources that changed since its last lease, and whether all were seen."""
    globs = [*tree.globs_of(language.suffixes), *language.project_files]
    paths, whole = await tree.sources(workspace, globs)
    server = slot.server
    stamps = await tree.stamps({*paths, *(server.opened if server else ())})
    changes = tree.changes(server.stamps, stamps) if server else {}
    if server and changes:
        if (
            not server.ready
            or len(changes) > MAX_OPEN_FILES
            or any(path.suffix not in language.suffixes for path in changes)
        ):
            server.connection.stop("was restarted")
        else:
            events = [{"uri": path.as_uri(), "type": kind} for path, kind in changes.items()]
            server.connection.notify("workspace/didChangeWatchedFiles", {"changes": events})
    if server is None or server.connection.ended:
        server, changes = _LanguageServer(LspConnection(language.command(workspace.environ))), {}
        scope = workspace.environment.scope(workspace.directory)
        scope.start_soon(_own, slot, server, workspace, language)
        slot.server = server
    server.stamps = stamps
    return server, [path for path, kind in changes.items() if kind != tree.DELETED], whole


async def _own(
    slot: _Slot, server: _LanguageServer, workspace: Workspace, language: Language
) -> None:
    environment = workspace.environment
    try:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(_introduce, server, workspace.root, language)
            await server.connection.run(workspace.root, workspace.environ, environment.secrets)
    finally:
        if slot.server is server:
            slot.server = None


async def _introduce(server: _LanguageServer, root: Path, language: Language) -> None:
    connection = server.connection
    if language.reports_status:
        connection.working.add("experimental/serverStatus")
    hello: Json = {
        "processId": None,
        "rootUri": root.as_uri(),
        "workspaceFolders": [{"uri": root.as_uri(), "name": root.name}],
        "capabilities": _CAPABILITIES,
        "initializationOptions": language.options,
    }
    try:
        connection.capabilities |= (await connection.request("initialize", hello))["capabilities"]
    except (EndedError, RefusedError, *MALFORMED) as error:
        connection.stop(f"could not start. {error}")
    else:
        connection.notify("initialized", {})
        server.ready = True
        connection.wake()
