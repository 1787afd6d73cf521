"""The stdio transport, made so that it can always be stopped.

The SDK's own reads and writes cannot be cancelled: a silent client, or one that has stopped
reading, would keep the process alive through a signal. These run in threads that can be abandoned.
"""

import os
from typing import Any, Self

import trio
from mcp.server.stdio import stdio_server

from aether_orchestra_mcp.tasks.dialects import TaskServer
from aether_orchestra_mcp.tasks.store import TaskStore
from aether_orchestra_mcp.transports.stdio_lines import RefusedLine, read_line

# After the end of input, how long the last answers may take to be read.
_DRAIN_SECONDS = 2


class _StdioFile:
    """The process's stdin and stdout, in the shape of file that `stdio_server` uses.

    It takes them for itself. Afterwards, stray code reads nothing and prints to stderr.
    """

    def __init__(self, connection: trio.CancelScope, store: TaskStore) -> None:
        self._store = store
        self._connection = connection
        # Not the shared limiter: children's busy tools must not delay a cancellation.
        self._threads = trio.CapacityLimiter(2)
        self._writing = trio.Lock()  # refusals go out beside the SDK's messages
        # Never closed, since an abandoned thread may still be using them.
        self._input = os.fdopen(os.dup(0), "rb", closefd=False)
        self._output = os.dup(1)
        with open(os.devnull) as nothing:  # noqa: PTH123
            os.dup2(nothing.fileno(), 0)
        os.dup2(2, 1)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> str:
        while isinstance(line := await self._read(), RefusedLine):
            await self.write(line.reply)
        if not line:
            self._store.closing = True
            self._connection.relative_deadline = _DRAIN_SECONDS
            raise StopAsyncIteration
        return line

    async def _read(self) -> str | RefusedLine:
        try:
            return await trio.to_thread.run_sync(
                read_line, self._input, abandon_on_cancel=True, limiter=self._threads
            )
        except OSError:  # some hosts use a socket, which ends with a reset
            return ""

    async def write(self, text: str) -> None:
        rest = memoryview(text.encode())
        try:
            async with self._writing:
                while rest:
                    written = await trio.to_thread.run_sync(
                        os.write, self._output, rest, abandon_on_cancel=True, limiter=self._threads
                    )
                    rest = rest[written:]
        except OSError:  # nobody is left to answer
            self._store.closing = True
            self._connection.cancel()

    async def flush(self) -> None:
        """Writes are not buffered."""


async def serve_stdio(server: TaskServer) -> None:
    """Serve one client until it closes either pipe."""
    with trio.CancelScope() as connection:
        wire: Any = _StdioFile(connection, server.store)
        async with stdio_server(wire, wire) as (read, write):
            await server.run(read, write, server.create_initialization_options())
