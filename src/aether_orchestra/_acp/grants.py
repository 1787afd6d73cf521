"""An agent's filters, rules and permission mode, in terms of the protocol's kinds of call.

Each kind stands for one of the `coding` server's tools, so a definition means the same whichever
model it runs on.
"""

from collections.abc import Iterator

from attrs import frozen

from aether_orchestra._acp.calls import Kind
from aether_orchestra._rules import Action, ChildRules, matches_name
from aether_orchestra._settings.definitions import (
    AgentDefinition,
    BuiltinServer,
    HttpServer,
    Server,
    Settings,
    StdioServer,
    ToolFilter,
)
from aether_orchestra._settings.filter_review import CODING_TOOLS
from aether_orchestra._settings.powers.agents import permission_mode

TOOLS: dict[Kind, str] = {
    "read": "coding__read_file",
    "search": "coding__grep",
    "edit": "coding__edit_file",
    "execute": "coding__bash",
    "fetch": "coding__web_fetch",
    "web_search": "coding__web_search",
}
DOING: dict[Kind, str] = {
    "read": "read files",
    "search": "search files",
    "edit": "change files",
    "execute": "run commands",
    "fetch": "fetch web pages",
    "web_search": "search the web",
    "other": "use other tools, such as those of your own MCP servers",
    "switch_mode": "change your mode",
}
_RULED: dict[Kind, tuple[Action, ...]] = {
    "read": ("read",),
    "search": ("read",),
    "edit": ("read", "edit"),
    "execute": ("run", "read", "edit"),
    "fetch": ("fetch",),
}
_ASKED: tuple[tuple[Kind, ...], ...] = ((), ("execute",), ("execute", "edit"))  # by permission mode
_WRITE = "coding__write_file"
_BUILT_IN = ("coding", "skills", "subagents", "review", "survey", "plan", "tasks", "python")


@frozen(kw_only=True)
class Grants:
    """Calls of a `denied` kind are all refused, and those of a `judged` kind are judged one by one.

    `servers` are the agent's own MCP servers that it may use whole.
    """

    denied: frozenset[Kind]
    judged: frozenset[Kind]
    always_asks: bool
    may_create: bool
    may_spawn: bool
    servers: tuple[StdioServer | HttpServer, ...]

    @property
    def guarded(self) -> frozenset[Kind]:
        """The kinds that the agent must ask about. With no free shell, that includes edits."""
        return self.denied | self.judged | (set() if self.has_shell else {"edit"})

    @property
    def has_shell(self) -> bool:
        return "execute" not in self.denied | self.judged

    @property
    def summary(self) -> str:
        """For the child, whose own list of tools knows nothing of this."""
        if not (refused := [doing for kind, doing in DOING.items() if kind in self.denied]):
            return ""
        return f"Whatever tools you see, in this task you may not: {'; '.join(refused)}."


def grants_of(agent: AgentDefinition, settings: Settings, rules: ChildRules) -> Grants:
    callers = (settings.callers_tools or {}).get(agent.name, ())
    filters = (*settings.tools, *callers, agent.tools)
    built_in = {each.name: each for each in agent.servers if isinstance(each, BuiltinServer)}

    def has(tool: str) -> bool:
        name, _, short = tool.partition("__")
        hints = CODING_TOOLS.get(tool, CODING_TOOLS["coding__bash"])
        return (
            name in built_in
            and built_in[name].tools.passes(short, hints)
            and all(each.passes(tool, hints) for each in filters)
            and rules.may_offer("call", tool)
        )

    denied = {kind for kind, tool in TOOLS.items() if not has(tool)}
    if has(_WRITE):
        denied.discard("edit")
    mode = permission_mode(agent.servers) or 0
    judged = {kind for kind, actions in _RULED.items() if rules.rules.limit(*actions)}
    judged |= {*_ASKED[mode], *(kind for kind, tool in TOOLS.items() if _asks(rules, tool))}
    if not has(_WRITE):
        judged.add("edit")
    # A tool that we do not know may do anything, under a name that no filter here can match.
    if "execute" in denied | judged or rules.rules.limit("call") or any(map(_is_strict, filters)):
        denied.add("other")
    return Grants(
        denied=frozenset(denied),
        judged=frozenset(judged - denied),
        always_asks=mode == 2 or rules.rules.limit("run") or _asks(rules, TOOLS["execute"]),
        may_create=has(_WRITE),
        may_spawn=has("subagents__spawn_subagent") and not rules.rules.limit("spawn"),
        servers=() if rules.rules.limit("call") else tuple(_whole(agent.servers, filters)),
    )


def _asks(rules: ChildRules, tool: str) -> bool:
    return rules.rules.objection("call", lambda rule: matches_name(rule, tool)) is not None


def _is_strict(tools: ToolFilter) -> bool:
    known = (isinstance(each, str) and each.partition("__")[0] in _BUILT_IN for each in tools.deny)
    return not all(known) or (bool(tools.allow) and "*" not in tools.allow)


def _whole(
    servers: tuple[Server, ...], filters: tuple[ToolFilter, ...]
) -> Iterator[StdioServer | HttpServer]:
    """The agent connects to a server itself, so we can offer only all of its tools or none."""
    for server in servers:
        if not isinstance(server, StdioServer | HttpServer) or server.tools != ToolFilter():
            continue
        prefix = f"{server.name}__"
        denials = (each for tools in filters for each in tools.deny)
        if (
            all(tools.passes(prefix, {}) for tools in filters)
            and all(isinstance(each, str) and not each.startswith(prefix) for each in denials)
            and not (isinstance(server, HttpServer) and server.auth)
        ):
            yield server
