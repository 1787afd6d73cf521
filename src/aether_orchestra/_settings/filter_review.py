"""Filters that are well formed, but probably do not do what their author meant."""

import json
from collections.abc import Iterator, Sequence

from aether_orchestra._settings.definitions import (
    AgentDefinition,
    BuiltinServer,
    Matcher,
    Problem,
    Server,
    Settings,
    ToolFilter,
)
from aether_orchestra._settings.filters import flaw

_READS = {"readOnly": True, "openWorld": False}
_CHANGES = {"readOnly": False, "destructive": True, "idempotent": False, "openWorld": False}
# Only a running server lists its tools, and `check` starts none. A test keeps this true.
CODING_TOOLS = {
    f"coding__{name}": hints
    for names, hints in (
        ("read_file grep find list_files git lsp_symbol lsp_check_errors", _READS),
        ("write_file edit_file lsp_rename", _CHANGES),
        ("bash read_background_bash", _CHANGES | {"openWorld": True}),
        ("web_fetch web_search", _READS | {"openWorld": True}),
    )
    for name in names.split()
}
_WRITE, _EDIT = "coding__write_file", "coding__edit_file"


def review_filters(settings: Settings) -> Iterator[Problem]:
    agents = [agent for agent in settings.agents.values() if agent.invocable and not agent.error]
    for agent in agents:
        found = list(_gaps(agent, settings.tools))
        if agent.name not in settings.imported:  # Its own report tells of these.
            found += _idle(agent.tools, agent.servers)
        yield from (Problem("warning", f"agent '{agent.name}': {each}") for each in found)
    servers = [server for agent in agents for server in agent.servers]
    for ceiling in settings.tools if agents else ():
        yield from (Problem("warning", f"orchestra.json: {e}") for e in _idle(ceiling, servers))


def _is_coding(server: Server) -> bool:
    return isinstance(server, BuiltinServer) and server.name == "coding"


def _idle(tools: ToolFilter, servers: Sequence[Server]) -> Iterator[str]:
    for key, matchers in (("allow", tools.allow), ("deny", tools.deny)):
        for matcher in matchers:
            # The reader has already spoken of one with a flaw.
            if not flaw(matcher, servers) and not _may_match(matcher, servers):
                shown = json.dumps(matcher, ensure_ascii=False)
                yield f"tools.{key} has {shown}, which matches no tool; correct or remove it"


def _may_match(matcher: Matcher, servers: Sequence[Server]) -> bool:
    alone = ToolFilter(allow=(matcher,))
    if matcher == "*":
        return True
    if any(map(_is_coding, servers)) and any(alone.passes(*t) for t in CODING_TOOLS.items()):
        return True
    others = [f"{server.name}__" for server in servers if not _is_coding(server)]
    others += ["proxy__" for server in servers if server.deferred]
    return any(
        not isinstance(matcher, str) or matcher.startswith(prefix) or alone.passes(prefix, {})
        for prefix in others
    )


def _gaps(agent: AgentDefinition, ceilings: Sequence[ToolFilter]) -> Iterator[str]:
    if not any(map(_is_coding, agent.servers)):
        return
    filters = (*ceilings, agent.tools)
    left = [tool for tool in CODING_TOOLS.items() if all(f.passes(*tool) for f in filters)]
    denials = ToolFilter(deny=tuple(matcher for each in filters for matcher in each.deny))
    if _EDIT in dict(left) and not denials.passes(_WRITE, CODING_TOOLS[_WRITE]):
        yield (
            f"is denied {_WRITE} but keeps {_EDIT}, so it can still change files; "
            'deny that too, or allow only {"readOnly": true}'
        )
    meant_none = any("*" in each.deny for each in filters)
    allows = any(_may_match(m, agent.servers) for m in agent.tools.allow)
    if allows and not left and len(agent.servers) == 1 and not meant_none:
        yield "has no tools, as all that tools.allow matches is denied or above the ceiling"
