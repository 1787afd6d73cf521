"""The server's wiring, and its life from reading the settings to the exit code."""

import signal
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

import trio

from aether_orchestra import Orchestra, OrchestraError, __version__, open_orchestra
from aether_orchestra_mcp.listing import ToolListing, list_tools
from aether_orchestra_mcp.tasks.dialects import TaskServer
from aether_orchestra_mcp.tasks.store import open_task_store
from aether_orchestra_mcp.tools import ToolCalls
from aether_orchestra_mcp.transports.http_address import HttpEndpoint
from aether_orchestra_mcp.transports.stdio import serve_stdio
from aether_orchestra_mcp.waiting import recall


@asynccontextmanager
async def open_server(orchestra: Orchestra) -> AsyncIterator[TaskServer]:
    """A server for any transport. Its batches are the orchestra's, and stop when that closes."""
    async with open_task_store(partial(recall, orchestra)) as store:
        server = TaskServer(
            "aether-orchestra",
            version=__version__,
            instructions=orchestra.spawn_instructions,
            tools=list_tools(orchestra),
            call_tool=ToolCalls(orchestra),
            store=store,
        )
        store.nursery.start_soon(ToolListing(orchestra, server).watch)
        yield server


async def serve(root: Path, model: str | None, endpoint: HttpEndpoint | None) -> int:
    """Serve until a signal comes, or a stdio client leaves. Return the exit code."""
    code = 0
    # The receiver outlives the clean-up, so that a second signal cannot cut it short.
    with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
        async with trio.open_nursery() as nursery:

            async def stop_on_signal() -> None:
                nonlocal code
                code = 128 + await anext(signals)
                nursery.cancel_scope.cancel()

            nursery.start_soon(stop_on_signal)
            try:
                async with open_orchestra(root, model=model, journal=True) as orchestra:
                    for problem in orchestra.problems:
                        print(problem, file=sys.stderr)
                    async with open_server(orchestra) as server:
                        if endpoint is None:
                            await serve_stdio(server)
                        else:
                            from aether_orchestra_mcp.transports.http import serve_http  # slow

                            await serve_http(server, endpoint)
            except OrchestraError as error:
                print(error, file=sys.stderr)
                code = 2
            nursery.cancel_scope.cancel()
    return code
