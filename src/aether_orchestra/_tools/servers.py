"""From an agent's servers to the tools that one child may call."""

from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from html import escape
from importlib import import_module

import trio
from attrs import evolve, frozen

from aether_orchestra._cloud_auth.aws import aws
from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.errors import SetupError
from aether_orchestra._core.messages import Json, ToolResult, ToolSpec
from aether_orchestra._core.protocols import ChildTool
from aether_orchestra._settings.definitions import (
    AgentDefinition,
    BuiltinServer,
    HttpServer,
    Problem,
    Server,
    Settings,
    SigV4,
    ToolFilter,
    UnusableServer,
)
from aether_orchestra._settings.powers import may_use_language_servers
from aether_orchestra._settings.spelling import did_you_mean
from aether_orchestra._tools.access import child_rules, with_rules
from aether_orchestra._tools.deferred import FIND, Caller, Finder, for_deferred, names
from aether_orchestra._tools.denials import idle_denials
from aether_orchestra._tools.env_files import EnvFiles
from aether_orchestra._tools.inputs import has_cut_inputs, read_results
from aether_orchestra._tools.masks import refuse_mask
from aether_orchestra._tools.mcp import external_toolset, own_servers_scope
from aether_orchestra._tools.saved_output import BatchOutput
from aether_orchestra._tools.toolset import ToolEnvironment, Toolset
from aether_orchestra._util.caching import by_identity
from aether_orchestra._util.open_files import most_tool_calls

# Each is a module of this package with an `open_server(args, context, host)`, and a
# `check_args(args, settings)` that starts nothing. Both raise `SetupError` for bad arguments.
BUILTIN_SERVERS = ("coding", "skills", "subagents", "review", "survey", "plan", "tasks")
_READ_FILE = "coding__read_file"
_READ_BACKGROUND = "coding__read_background_bash"


@frozen
class _Mounted:
    """A server's tool under its full name. Each call is a step, and its result is bounded."""

    spec: ToolSpec
    tool: ChildTool
    environment: ToolEnvironment
    logs_actions: bool = True

    async def __call__(self, arguments: Json, context: ChildContext) -> ToolResult:
        if not (self.logs_actions or self.spec.hints.get("readOnly")):
            refuse_mask(str(arguments))  # it may write them to a file
        async with context.step(self.environment.shared(_open_files)) as inside:
            context.state.actions.note("used" if self.logs_actions else "may_change")
            result = await self.tool(arguments, inside)
            await self.environment.shared(EnvFiles).refresh()
        text = await BatchOutput(self.environment, context.batch_id).shorten(result.text)
        return result if text is result.text else evolve(result, text=text)


def _open_files(_: ToolEnvironment) -> trio.Semaphore:
    return trio.Semaphore(most_tool_calls())


@by_identity
def _named(spec: ToolSpec, name: str) -> ToolSpec:
    """One object for all siblings, so that what is worked out from it is shared too."""
    return evolve(spec, name=name)


@asynccontextmanager
async def open_tools(
    agent: AgentDefinition, context: ChildContext, environment: ToolEnvironment
) -> AsyncIterator[Toolset]:
    """Every tool that passes the ceiling and the agent's filter, with servers' instructions."""
    settings = environment.settings
    callers = (settings.callers_tools or {}).get(agent.name, ())
    filters = (*settings.tools, *callers, agent.tools)
    relaxed = [for_deferred(each, agent.servers) for each in filters]
    servers = [
        server
        for server in agent.servers
        if all(_may_offer(each, server.name) for each in filters)
        or (server.deferred and all(_may_offer(each, server.name) for each in relaxed))
    ]
    async with AsyncExitStack() as stack:
        external = [server for server in servers if not _is_builtin(server)]
        has_own = any(server.per_child for server in external)
        owner = await stack.enter_async_context(own_servers_scope()) if has_own else None
        found = await _connect(external, context, environment, owner)
        for warning in (*agent.warnings, *idle_denials(found, filters, agent.servers)):
            context.warn(warning)
        for server in filter(_is_builtin, servers):
            assert isinstance(server, BuiltinServer)
            module = import_module(f"{__package__}.{server.name}")
            args = server.args
            if server.name == "coding" and not may_use_language_servers(settings, agent, filters):
                args += ("--disable-lsp",)
            opened = module.open_server(args, context, environment)
            found[server.name] = await stack.enter_async_context(opened)
        rules = child_rules(context, environment)
        found = {name: with_rules(each, name, rules) for name, each in found.items()}
        merged = _merge(found, servers, filters, relaxed, environment)
        python = [
            _Mounted(tool.spec, tool, environment, logs_actions=False)
            for tool in environment.python_tools(agent.name)
            if all(each.passes_python(tool.spec.name, tool.spec.hints) for each in filters)
        ]
        tools = [*merged.tools, *python]
        if all(each.spec.name != _READ_FILE for each in tools) and has_cut_inputs(context):
            tools.append(_Mounted(read_results.spec, read_results, environment))
        yield evolve(merged, tools=tools)


def server_problems(agent: AgentDefinition, settings: Settings) -> Iterator[Problem]:
    """What would go wrong in opening the agent's servers, as far as starting none shows."""
    for server in agent.servers:
        if isinstance(server, HttpServer) and isinstance(signed := server.auth, SigV4):
            try:
                aws(signed.service, signed.region, signed.profile).require_library()
            except SetupError as error:
                yield Problem("warning", f"MCP server {server.name!r}: {error}")
        if not isinstance(server, BuiltinServer):
            continue
        if not _is_builtin(server):
            fix = (
                did_you_mean(server.name, BUILTIN_SERVERS) or f"; use {', '.join(BUILTIN_SERVERS)}"
            )
            why = f"there is no built-in server {server.name!r}{fix}"
            yield Problem("warning", f"agent '{agent.name}': {why}")
            continue
        try:
            import_module(f"{__package__}.{server.name}").check_args(server.args, settings)
        except SetupError as error:
            yield Problem("error", f"agent '{agent.name}': {error}")


def _is_builtin(server: Server) -> bool:
    return isinstance(server, BuiltinServer) and server.name in BUILTIN_SERVERS


def _may_offer(tools: ToolFilter, server: str) -> bool:
    """False if names alone rule out all of a server's tools, so that it need not start."""
    prefix = f"{server}__"

    def covers(matcher: object) -> bool:
        return isinstance(matcher, str) and matcher[-1:] == "*" and prefix.startswith(matcher[:-1])

    allowed = (not isinstance(m, str) or m.startswith(prefix) or covers(m) for m in tools.allow)
    return (not tools.allow or any(allowed)) and not any(map(covers, tools.deny))


async def _connect(
    servers: list[Server],
    context: ChildContext,
    environment: ToolEnvironment,
    owner: trio.Nursery | None,
) -> dict[str, Toolset]:
    """Reach external servers together. One that fails costs its tools, not the child."""
    found: dict[str, Toolset] = {}

    async def connect(server: Server) -> None:
        try:
            if isinstance(server, UnusableServer):
                raise SetupError(server.why)
            if isinstance(server, BuiltinServer):
                raise SetupError(f"the built-in servers are {', '.join(BUILTIN_SERVERS)}")
            found[server.name] = await external_toolset(
                server, context, environment, owner if server.per_child else None
            )
        except SetupError as error:
            context.warn(f"MCP server {server.name!r} is unavailable: {error}")

    if servers:
        async with trio.open_nursery() as nursery:
            for server in servers:
                nursery.start_soon(connect, server)
    return found


def _merge(
    found: dict[str, Toolset],
    servers: Sequence[Server],
    filters: Sequence[ToolFilter],
    relaxed: Sequence[ToolFilter],
    environment: ToolEnvironment,
) -> Toolset:
    """In name order, so that siblings send the same bytes and the longer name wins a clash.

    `relaxed` are the `filters` as they apply to deferred tools.
    """
    deferrals = {server.name: server.deferred for server in servers}
    offered = {server.name: server.tools for server in servers}
    tools: dict[str, ChildTool] = {}
    homes: dict[str, str | None] = {}  # the server of each tool that is deferred
    notes = []
    for server, toolset in sorted(found.items()):
        visible = False
        for tool in toolset.tools:
            spec, name = tool.spec, f"{server}__{tool.spec.name}"
            if not offered[server].passes(spec.name, spec.hints):
                continue
            deferred = (picks := deferrals.get(server)) and picks.passes(spec.name, spec.hints)
            if all(each.passes(name, spec.hints) for each in (relaxed if deferred else filters)):
                tools[name] = _Mounted(_named(spec, name), tool, environment, toolset.logs_actions)
                homes[name] = server if deferred else None
                visible = True
        if visible and (text := environment.secrets.hide(toolset.instructions).strip()):
            text = text.replace("</mcp-server", "&lt;/mcp-server")
            notes.append(f'<mcp-server name="{escape(server)}">\n{text}\n</mcp-server>')
    if "coding__bash" not in tools:  # then nothing can be in the background
        tools.pop(_READ_BACKGROUND, None)
        homes.pop(_READ_BACKGROUND, None)
    if hidden := {name: server for name, server in homes.items() if server}:
        tools = _defer(tools, hidden, filters, environment)
    heading = ["# MCP server instructions"] if notes else []
    return Toolset(list(tools.values()), "\n\n".join(heading + notes))


def _defer(
    tools: dict[str, ChildTool],
    hidden: dict[str, str],
    filters: Sequence[ToolFilter],
    environment: ToolEnvironment,
) -> dict[str, ChildTool]:
    """Put the proxy's tools in place of the hidden ones. They need no allowance of their own."""
    behind = {name: tools[name] for name in hidden}
    finder, caller = Finder(behind, hidden), Caller(behind)
    proxy: dict[str, ChildTool] = {caller.spec.name: caller}
    if not any(names(each.deny, FIND) for each in filters):
        proxy[FIND] = _Mounted(finder.spec, finder, environment)
    listed = {name: tool for name, tool in tools.items() if name not in hidden}
    # A server's own tool keeps a name that the proxy wants, and then nothing can be deferred.
    return tools if proxy.keys() & listed.keys() else listed | proxy
