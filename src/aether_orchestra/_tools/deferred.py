"""Tools that stay out of the prompt. A child finds them with one tool, and calls them with another.

The second keeps the name that older settings give it in their filters.
"""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Annotated

from attrs import evolve, frozen

from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.errors import ToolError
from aether_orchestra._core.messages import Json, ToolResult, ToolSpec
from aether_orchestra._core.protocols import ChildTool
from aether_orchestra._settings.definitions import Server, ToolFilter
from aether_orchestra._settings.spelling import did_you_mean
from aether_orchestra._tools.typed import READS, tool
from aether_orchestra._util.json_values import too_deep
from aether_orchestra._util.text import one_line

PROXY = "proxy"
FIND, CALL = f"{PROXY}__find_tools", f"{PROXY}__call_tool"

_IN_FULL = 5
_CALL_SPEC = ToolSpec(
    CALL,
    f"Call a tool that is not listed here. First get its name and parameters from {FIND}.",
    {
        "type": "object",
        "properties": {
            "tool": {"type": "string", "description": "Its full name, as SERVER__TOOL."},
            "arguments": {
                "type": "object",
                "additionalProperties": True,
                "description": "Its arguments.",
            },
        },
        "required": ["tool"],
    },
)


def names(matchers: Sequence[object], name: str) -> bool:
    """Whether one of a filter's lists picks out the proxy's tool of this name."""
    own = tuple(m for m in matchers if isinstance(m, str) and m.startswith(PROXY))
    return not ToolFilter(deny=own).passes(name, {})


def for_deferred(tools: ToolFilter, servers: Sequence[Server]) -> ToolFilter:
    """The filter as it applies to deferred tools, for all of which `CALL` stands."""
    if names(tools.deny, CALL):
        return ToolFilter(deny=("*",))
    # Where a server of the project has this name, an allowance is meant for that server.
    if names(tools.allow, CALL) and all(server.name != PROXY for server in servers):
        return evolve(tools, allow=())
    return tools


@frozen
class Finder:
    """Searches `tools`, which have their full names. `servers` has the server of each."""

    tools: Mapping[str, ChildTool]
    servers: Mapping[str, str]

    @property
    def spec(self) -> ToolSpec:
        counts = ", ".join(f"{name} ({n})" for name, n in Counter(self.servers.values()).items())
        plain = self.find_tools.spec
        description = f"You have more tools, on these servers: {counts}. {plain.description}"
        return evolve(plain, name=FIND, description=description)

    async def __call__(self, arguments: Json, context: ChildContext, /) -> ToolResult:
        return await self.find_tools(arguments, context, self)

    @tool(READS)
    async def find_tools(
        self,
        query: Annotated[str | None, "A tool's name, or keywords."] = None,
        server: Annotated[str | None, "Search only this server."] = None,
    ) -> str:
        """Without a query, this lists them. With one, it gives the best matches with their
        parameters."""
        specs = [t.spec for name, t in self.tools.items() if server in (None, self.servers[name])]
        if not specs:
            known = ", ".join(dict.fromkeys(self.servers.values()))
            raise ToolError(f"No server {server!r} has tools to find. The servers: {known}.")
        if not (query := (query or "").strip()):
            return _listing("Search for a name to get that tool's parameters.", specs)
        exact = [s for s in specs if query in (s.name, s.name.partition("__")[2])]
        if not (best := exact or _ranked(specs, query)):
            return _listing("Nothing matches. These are all the tools:", specs)
        parts = [
            f"{spec.name}\n{spec.description}\n"
            f"parameters: {json.dumps(spec.parameters, ensure_ascii=False)}"
            for spec in best[:_IN_FULL]
        ]
        if others := best[_IN_FULL:]:
            parts.append(_listing("Other matches:", others))
        return "\n\n".join([*parts, f"Call one through {CALL}."])


def _ranked(specs: Sequence[ToolSpec], query: str) -> list[ToolSpec]:
    words = set(re.findall(r"[^\W_]+", query.casefold()))

    def score(spec: ToolSpec) -> int:
        name, description = spec.name.casefold(), spec.description.casefold()
        return sum(3 * (word in name) + (word in description) for word in words)

    return sorted(filter(score, specs), key=score, reverse=True)


def _listing(heading: str, specs: Sequence[ToolSpec]) -> str:
    lines = (f"- {s.name}: {one_line(s.description, 100)}".removesuffix(": ") for s in specs)
    return "\n".join([heading, *lines])


@frozen
class Caller:
    """Passes a call on to one of `tools`, which takes its own step."""

    tools: Mapping[str, ChildTool]
    spec: ToolSpec = _CALL_SPEC

    async def __call__(self, arguments: Json, context: ChildContext, /) -> ToolResult:
        name, inner = self.target(arguments)
        return await self.tools[name](inner, context)

    def target(self, arguments: Json) -> tuple[str, Json]:
        """The tool that is meant, and its arguments."""
        name, server = arguments.get("tool"), arguments.get("server")
        if not isinstance(name, str) or set(arguments) - {"tool", "server", "arguments"}:
            raise ToolError('Nothing was done. Send {"tool": "SERVER__TOOL", "arguments": {...}}.')
        # Prompts that were written for the older proxy give the server apart.
        if server and not name.startswith(f"{server}__"):
            name = f"{server}__{name}"
        if name not in self.tools:
            hint = did_you_mean(name[:200], list(self.tools)) or "."
            raise ToolError(
                f"{one_line(name)!r} is not among the tools that {FIND} offers you{hint} "
                "Tools that are listed to you are called directly."
            )
        return name, _object(arguments.get("arguments"))


def _object(given: object) -> Json:
    """Models often write an object whose keys the schema leaves open as JSON text."""
    try:
        value = json.loads(given) if isinstance(given, str) else {} if given is None else given
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, dict) or too_deep(value):
        raise ToolError('Nothing was done: "arguments" must be a JSON object.')
    return value
