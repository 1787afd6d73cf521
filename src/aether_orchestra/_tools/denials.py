"""Denials of external tools. Only the running server can show that one is misspelt."""

from collections.abc import Iterator, Mapping, Sequence

from aether_orchestra._core.errors import SetupError
from aether_orchestra._core.messages import ToolSpec
from aether_orchestra._settings.definitions import Server, ToolFilter
from aether_orchestra._settings.spelling import near_miss, squash
from aether_orchestra._tools.toolset import Toolset


def idle_denials(
    found: Mapping[str, Toolset], filters: Sequence[ToolFilter], servers: Sequence[Server]
) -> Iterator[str]:
    """A warning for each that matches nothing, as another version of the server may have the tool.

    Raises `SetupError` for one that was surely meant for a tool which the child would have.
    """
    names = [f"{s}__{tool.spec.name}" for s in found for tool in found[s].tools]
    own = (f"{server.name}__{name}" for server in servers for name in server.tools.deny)
    for denial in (*own, *(m for each in filters for m in each.deny if isinstance(m, str))):
        owners = [server for server in servers if denial.startswith(f"{server.name}__")]
        alone = ToolFilter(deny=(denial,))
        if not owners or any(server.name not in found for server in owners):
            continue
        if not all(alone.passes(name, {}) for name in names):
            continue
        server, prefix = owners[0], f"{owners[0].name}__"
        fault = f'The denial "{denial}" matches no tool of MCP server {server.name!r}'
        tools = (tool.spec for tool in found[server.name].tools)
        left = [spec.name for spec in tools if _is_open(spec, server, filters)]
        if meant := _meant(denial.removeprefix(prefix).removeprefix(prefix), left):
            raise SetupError(f'{fault}; did you mean its tool "{meant}"?')
        yield f"{fault}; correct or remove it"


def _is_open(spec: ToolSpec, server: Server, filters: Sequence[ToolFilter]) -> bool:
    name = f"{server.name}__{spec.name}"
    denied = (ToolFilter(deny=each.deny) if server.deferred else each for each in filters)
    return server.tools.passes(spec.name, spec.hints) and all(
        each.passes(name, spec.hints) for each in denied
    )


def _meant(denial: str, tools: Sequence[str]) -> str | None:
    # One wrong letter passes, except in "get" and "set"; create_ and update_pull_request do not.
    cutoff = min(0.85, 0.99 - 1 / max(len(squash(denial)), 4))
    if not denial.endswith("*"):
        return near_miss(denial, tools, cutoff)
    starts = {tool[: len(denial) + more - 1]: tool for tool in tools for more in (1, 0)}
    start = near_miss(denial, starts, cutoff)
    return start and starts[start]
