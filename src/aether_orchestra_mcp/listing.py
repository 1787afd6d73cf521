"""`tools/list`, kept true to the settings as they are edited."""

import sys
from contextlib import suppress
from typing import Any

import anyio
import trio
from mcp import types
from mcp.server.context import ServerRequestContext
from mcp.server.session import ServerSession
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from aether_orchestra import Orchestra, OrchestraError, SpawnTool, ToolSpec
from aether_orchestra_mcp.projects import Projects
from aether_orchestra_mcp.tasks.dialects import TaskServer

_POLL_SECONDS = 2
_SEND_SECONDS = 5
# Nothing tells us of a legacy client that has left, so only the latest are remembered.
_MAX_LISTENERS = 1024
# Claude Code cuts a description at 2 KB.
_ERROR_CHARS = 600
# Claude Code's own cap, at its highest: `maxResultChars` is what decides.
_META = {"anthropic/maxResultSizeChars": 500_000}
# Without it, Claude Code hides a tool behind its tool search.
_AT_ONCE = {"anthropic/alwaysLoad": True}


def _tool(spec: ToolSpec | SpawnTool) -> types.Tool:
    hints = {f"{hint}Hint": value for hint, value in spec.hints.items()}
    return types.Tool(
        name=spec.name,
        description=spec.description,
        input_schema=spec.parameters,
        annotations=types.ToolAnnotations.model_validate(hints),
        _meta=_META,
    )


def list_tools(orchestra: Orchestra) -> list[types.Tool]:
    spawn = _tool(orchestra.spawn_spec)
    spawn.meta = _META | _AT_ONCE
    spawn.execution = types.ToolExecution(task_support="optional")
    if errors := [each.message for each in orchestra.problems if each.severity == "error"]:
        spawn.description = f"{spawn.description}\nSettings error: {errors[0][:_ERROR_CHARS]}"
    others = (tool for tool in orchestra.parent_tools if tool.name != spawn.name)
    return [spawn, *map(_tool, others)]


class ToolListing:
    """Answers a server's `tools/list`, and tells its clients when the answer changes."""

    def __init__(self, projects: Projects, server: TaskServer) -> None:
        self._projects = projects
        self._server = server
        self._tools = list_tools(projects.current)
        self._problems = projects.current.problems
        self._modern = InMemorySubscriptionBus()
        self._legacy: dict[int, ServerSession] = {}
        server.tools_change = True
        server.add_request_handler("tools/list", types.PaginatedRequestParams, self._list)
        server.add_request_handler(
            "subscriptions/listen",
            types.SubscriptionsListenRequestParams,
            ListenHandler(self._modern),
        )

    async def watch(self) -> None:
        while True:
            await trio.sleep(_POLL_SECONDS)
            await self._update()

    async def _list(self, context: ServerRequestContext[Any], _: object) -> types.ListToolsResult:
        with suppress(OrchestraError):  # A call says what is wrong with the host's project.
            await self._projects.follow(context)
        await self._update()
        if context.protocol_version not in MODERN_PROTOCOL_VERSIONS:
            # A session lasts one request, but its `client_params` are its connection's.
            key = id(context.session.client_params)
            self._legacy.pop(key, None)
            self._legacy[key] = context.session
            if len(self._legacy) > _MAX_LISTENERS:
                del self._legacy[next(iter(self._legacy))]
        return types.ListToolsResult(tools=self._tools)

    async def _update(self) -> None:
        await self._projects.current.refresh()
        orchestra = self._projects.current
        known, self._problems = self._problems, orchestra.problems
        for problem in self._problems:
            if problem not in known:
                print(problem, file=sys.stderr)
        if (tools := list_tools(orchestra)) != self._tools:
            self._tools = tools
            self._server.instructions = self._projects.instructions
            for session in self._legacy.values():
                self._server.store.nursery.start_soon(_notify, session)
            await self._modern.publish(ToolsListChanged())


async def _notify(session: ServerSession) -> None:
    gone = suppress(anyio.BrokenResourceError, anyio.ClosedResourceError)
    with gone, trio.move_on_after(_SEND_SECONDS):
        await session.send_tool_list_changed()
