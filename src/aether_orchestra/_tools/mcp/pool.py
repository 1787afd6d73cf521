"""One connection for each server and directory, shared by all children, or one for each child.

A shared connection belongs to an owner task in its directory's scope. Children only wait for it
and call it, so cancelling a child never disturbs a start-up or a sibling's call.
"""

import importlib
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import trio
from attrs import define, field, frozen

from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.errors import SetupError, ToolError
from aether_orchestra._core.events import Notice
from aether_orchestra._core.messages import Json, ToolResult, ToolSpec
from aether_orchestra._settings.definitions import HttpServer, StdioServer
from aether_orchestra._tools.mcp.errors import ServerError, SessionLostError, SignInError
from aether_orchestra._tools.toolset import ToolEnvironment, Toolset
from aether_orchestra._util.groups import lone, unwrapped

if TYPE_CHECKING:
    from aether_orchestra._tools.mcp.connection import McpConnection

RETRY_SECONDS = 60  # for which a failed start answers for everyone who needs that server
SIGN_IN_RETRY_SECONDS = 1
MAX_STARTS = 5
STARTS_WINDOW_SECONDS = 300


@asynccontextmanager
async def own_servers_scope() -> AsyncIterator[trio.Nursery]:
    """The owner of one child's `per_child` servers, which stop when it is left."""
    with unwrapped():
        async with trio.open_nursery() as nursery:
            yield nursery
            nursery.cancel_scope.cancel()


async def external_toolset(
    server: StdioServer | HttpServer,
    context: ChildContext,
    environment: ToolEnvironment,
    owner: trio.Nursery | None = None,
) -> Toolset:
    """The server's tools and instructions, starting it if need be, or a `SetupError`.

    With an `owner`, the connection is the child's alone.
    """
    # A server on HTTP has no directory, so children share it wherever they work.
    directory = context.directory if isinstance(server, StdioServer) else environment.settings.root
    if owner:
        shared = _SharedServer(server, directory, environment, owner)
    else:
        shared = environment.shared_in(directory, _Pool).get(server, directory)
    try:
        connection = await shared.connect(context)
    except ServerError as error:
        raise SetupError(f"it {error}") from None
    with context.waiting():
        specs = await connection.tools(context)
    return Toolset([_ExternalTool(spec, shared) for spec in specs], connection.instructions)


@define
class _Start:
    """One attempt at starting a server. Once it is `settled`, it has a connection or a failure."""

    settled: trio.Event = field(factory=trio.Event)
    connection: "McpConnection | None" = None
    failure: str = "was stopped before it had started"
    retry_at: float = 0

    @property
    def spent(self) -> bool:
        if self.connection is not None:
            return not self.connection.usable
        return self.settled.is_set() and trio.current_time() >= self.retry_at


@define
class _SharedServer:
    server: StdioServer | HttpServer
    directory: Path
    environment: ToolEnvironment
    owner: trio.Nursery
    _start: _Start | None = None
    _started_at: deque[float] = field(factory=lambda: deque(maxlen=MAX_STARTS))

    def blame(self, error: ServerError) -> str:
        return f'MCP server "{self.server.name}" {error}'

    async def connect(self, context: ChildContext) -> "McpConnection":
        if self._start is None or self._start.spent:
            self._count_start()
            self._start = _Start()
            self.owner.start_soon(self._own, self._start)
        start = self._start
        if not start.settled.is_set():
            context.emit(Notice(f'starting MCP server "{self.server.name}"'))
            with context.waiting():
                await start.settled.wait()
        if start.connection is None:
            raise ServerError(start.failure)
        return start.connection

    def _count_start(self) -> None:
        now = trio.current_time()
        if self._start is not None and len(self._started_at) == MAX_STARTS:
            wait = self._started_at[0] + STARTS_WINDOW_SECONDS - now
            if wait > 0:
                last = self._start.connection
                raise ServerError(
                    f"failed {MAX_STARTS} times, and will not be restarted for {wait:.0f} s. "
                    f"The last time, it {last.ending if last else self._start.failure}"
                )
        self._started_at.append(now)

    async def _own(self, start: _Start) -> None:
        def ready(connection: "McpConnection") -> None:
            start.connection = connection
            start.settled.set()

        pause = RETRY_SECONDS
        try:
            # `mcp` takes over a second to import, for which no other child should stand still.
            await trio.to_thread.run_sync(
                importlib.import_module, f"{__package__}.connection", abandon_on_cancel=True
            )
            from aether_orchestra._tools.mcp.connection import hold_connection

            await hold_connection(self.server, self.directory, self.environment, ready)
        except Exception as error:  # whatever a server provokes, the orchestra goes on
            cause = lone(error)
            start.failure = str(cause) if isinstance(cause, ServerError) else f"failed: {cause!r}"
            if isinstance(cause, SignInError):  # the next job after `login` must get the tools
                pause = SIGN_IN_RETRY_SECONDS
                self._started_at.pop()
        finally:
            start.retry_at = trio.current_time() + pause
            start.settled.set()


@define
class _Pool:
    environment: ToolEnvironment
    _servers: dict[tuple[StdioServer | HttpServer, Path], _SharedServer] = field(factory=dict)

    def get(self, server: StdioServer | HttpServer, directory: Path) -> _SharedServer:
        fresh = _SharedServer(
            server, directory, self.environment, self.environment.scope(directory)
        )
        return self._servers.setdefault((server, directory), fresh)


@frozen
class _ExternalTool:
    spec: ToolSpec
    _shared: _SharedServer

    async def __call__(self, arguments: Json, context: ChildContext, /) -> ToolResult:
        try:
            try:
                return await self._send(arguments, context)
            except SessionLostError:  # the call did not run, so this is not a repeat
                return await self._send(arguments, context)
        except ServerError as error:
            raise ToolError(self._shared.blame(error)) from None

    async def _send(self, arguments: Json, context: ChildContext) -> ToolResult:
        connection = await self._shared.connect(context)
        return await connection.call(self.spec, arguments, context)
