"""Which project the server works in: the one that it was given, or else the host's."""

import logging
import sys
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote, urlsplit

import trio
from mcp import types
from mcp.shared.message import ServerMessageMetadata
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from aether_orchestra import Orchestra, find_project, open_orchestra
from aether_orchestra_mcp.hosts import workspaces
from aether_orchestra_mcp.tasks.dialects import McpCall
from aether_orchestra_mcp.tasks.foreground import RequestContext
from aether_orchestra_mcp.tasks.store import Json

_KEY = "roots"
_ANSWER_SECONDS = 5

_log = logging.getLogger(__name__)


class Projects:
    """Opens orchestras in `nursery`. One that the host has left stays open, for its batches.

    Only a `local` server, on stdio, has a host of its own whose roots it can follow.
    """

    def __init__(
        self, nursery: trio.Nursery, given: Path | None, model: str | None, *, local: bool
    ) -> None:
        self.root = given.resolve() if given else find_project()
        self._nursery = nursery
        self._model = model
        self._local = local
        self._pinned = given is not None or not local
        self._started_in = Path.cwd() if local else None
        self._open: dict[Path, Orchestra] = {}
        self._roots: Sequence[Path] | None = None  # until the host has been asked
        self._turn = trio.Lock()

    @property
    def current(self) -> Orchestra:
        return self._open[self.root]

    @property
    def instructions(self) -> str:
        at_home = self._started_in and self._is_ours(self._started_in)
        where = "" if at_home else f"\n\nSub-agents work in {self.root}."
        return self.current.spawn_instructions + where

    async def open(self, root: Path) -> None:
        """Make this the current project. Raises `OrchestraError`."""
        if root not in self._open:
            self._open[root] = await self._nursery.start(self._hold, root)
            for problem in self._open[root].problems:
                print(problem, file=sys.stderr)
        self.root = root

    async def _hold(self, root: Path, task_status: trio.TaskStatus[Orchestra]) -> None:
        async with open_orchestra(root, model=self._model, journal=True) as orchestra:
            task_status.started(orchestra)
            await trio.sleep_forever()

    def question(self, request: McpCall) -> Json | None:
        """The result that asks a modern host for its roots, if they are still to be learnt."""
        if request.request_state == _KEY:
            self._roots = _folders(request.input_responses.get(_KEY))
            request.clear_answers()
        if not (request.modern and self._must_ask(request.context)) or request.request_state:
            return None
        asked = {_KEY: {"method": "roots/list"}}
        return {"resultType": "input_required", "inputRequests": asked, "requestState": _KEY}

    async def roots_changed(self, _context: object, _params: object) -> None:
        self._roots = None

    async def follow(self, context: RequestContext) -> None:
        """Move to the host's project, unless one was given. Raises `OrchestraError`."""
        async with self._turn:
            if context.protocol_version not in MODERN_PROTOCOL_VERSIONS and self._must_ask(context):
                self._roots = _folders(await _ask(context))
            folders = self._roots or workspaces(context)
            if folders and not self._pinned and not self._is_open_in(folders):
                projects = list(map(find_project, folders))
                configured = (each for each in projects if (each / ".aether").is_dir())
                await self.open(next(configured, projects[0]))

    def mismatch(self, context: RequestContext, *, guess: bool) -> tuple[str, ...]:
        """A warning, if the host is open elsewhere. `guess` goes by where it started us."""
        folders = self._roots or workspaces(context)
        if not folders and guess and self._started_in:
            folders = [self._started_in]
        if not folders or self._is_open_in(folders):
            return ()
        return (
            f"Sub-agents work in {self.root}, but you are open in {folders[0]}. If that is wrong, "
            "stop, and ask the user to run `aether-orchestra install` there.",
        )

    def _is_open_in(self, folders: Sequence[Path]) -> bool:
        """Some hosts name the whole repository, though they were opened in a project within it."""
        start = self._started_in
        if start and self._is_ours(start) and self.current.agents:
            return any(map(start.is_relative_to, folders)) or any(map(self._is_ours, folders))
        return any(map(self._is_ours, folders))

    def _is_ours(self, folder: Path) -> bool:
        return self.root in (folder, find_project(folder))

    def _must_ask(self, context: RequestContext) -> bool:
        capabilities = context.session.client_capabilities
        has_roots = capabilities is not None and capabilities.roots is not None
        return self._local and has_roots and self._roots is None


async def _ask(context: RequestContext) -> types.ListRootsResult | None:
    try:
        with trio.move_on_after(_ANSWER_SECONDS):
            metadata = ServerMessageMetadata(related_request_id=context.request_id)
            return await context.session.send_request(
                types.ListRootsRequest(), types.ListRootsResult, metadata=metadata
            )
    except Exception as failure:  # an error reply, a malformed one or a lost connection
        _log.warning("The client did not list its roots: %r", failure)
    return None


def _folders(answer: object) -> list[Path]:
    roots = answer.roots if isinstance(answer, types.ListRootsResult) else ()
    paths = (Path(unquote(urlsplit(str(root.uri)).path)) for root in roots)
    return [path.resolve() for path in paths if path.is_dir()]
