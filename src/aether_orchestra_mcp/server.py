"""The server's wiring, and its life from reading the settings to the exit code."""

import signal
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import trio
from mcp import types

from aether_orchestra import OrchestraError, __version__
from aether_orchestra_mcp.hosts import HostOptions
from aether_orchestra_mcp.listing import ToolListing, list_tools
from aether_orchestra_mcp.projects import Projects
from aether_orchestra_mcp.tasks.dialects import TaskServer
from aether_orchestra_mcp.tasks.store import open_task_store
from aether_orchestra_mcp.tools import ToolCalls
from aether_orchestra_mcp.transports.http_address import HttpEndpoint
from aether_orchestra_mcp.transports.stdio import serve_stdio


@asynccontextmanager
async def open_server(projects: Projects, host: HostOptions) -> AsyncIterator[TaskServer]:
    """A server for any transport. Its batches are their orchestra's, and stop when that closes."""
    calls = ToolCalls(projects, host)
    async with open_task_store(calls.recall) as store:
        server = TaskServer(
            "aether-orchestra",
            version=__version__,
            instructions=projects.instructions,
            tools=list_tools(projects.current),
            call_tool=calls,
            store=store,
        )
        server.add_notification_handler(
            "notifications/roots/list_changed", types.NotificationParams, projects.roots_changed
        )
        store.nursery.start_soon(ToolListing(projects, server).watch)
        yield server


async def serve(
    root: Path | None, model: str | None, host: HostOptions, endpoint: HttpEndpoint | None
) -> int:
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
            projects = Projects(nursery, root, model, local=host.local)
            try:
                await projects.open(projects.root)
                async with open_server(projects, host) as server:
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
