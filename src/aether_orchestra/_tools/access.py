"""A child's rules, and putting to a person the calls that they allow only with approval."""

import json
from pathlib import Path

from attrs import evolve, frozen

from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.errors import REFUSED
from aether_orchestra._core.messages import Json, ToolResult, ToolSpec
from aether_orchestra._core.protocols import ChildTool
from aether_orchestra._rules import ChildRules, Refused
from aether_orchestra._settings.variables import expand_tilde
from aether_orchestra._tools.asking import approve, quoted, visible
from aether_orchestra._tools.toolset import ToolEnvironment, Toolset

_NO_RULES = ChildRules()


def child_rules(context: ChildContext, environment: ToolEnvironment) -> ChildRules:
    """The rules of the child's agent, for the directory that it works in."""
    settings = environment.settings
    agent = settings.agents.get(context.agent_name)
    if not (agent and agent.rules.lists):
        return _NO_RULES
    home = expand_tilde(Path("~"), environment.environ)
    return ChildRules(agent.rules, settings.root, context.directory, home, context.child_id)


def with_rules(toolset: Toolset, server: str, rules: ChildRules) -> Toolset:
    if not rules.rules.lists:
        return toolset
    offered = (t for t in toolset.tools if rules.may_offer("call", f"{server}__{t.spec.name}"))
    return evolve(toolset, tools=[_Ruled(t.spec, t, server, rules) for t in offered])


@frozen
class _Ruled:
    """A tool asks its rules before it acts, so a refused call can be made again."""

    spec: ToolSpec
    _tool: ChildTool
    _server: str
    _rules: ChildRules

    async def __call__(self, arguments: Json, context: ChildContext, /) -> ToolResult:
        name = f"{self._server}__{self.spec.name}"
        try:
            try:
                self._rules.check_tool(name)
                return await self._tool(arguments, context)
            except Refused as refusal:
                if refusal.rule.effect == "deny":
                    raise
                await _approve(refusal, name, arguments, context)
            with self._rules.approved():
                return await self._tool(arguments, context)
        except Refused as denial:
            context.warn(f"{REFUSED} {denial.what}, by the rule {denial.rule.origin}")
            raise


async def _approve(refusal: Refused, name: str, arguments: Json, context: ChildContext) -> None:
    call = "\n".join(
        f"{key}: {value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"
        for key, value in arguments.items()
    )
    message = f"Allow it to {visible(refusal.what)}? It calls {name} with:\n\n{quoted(call)}"
    need = f"By the rule {refusal.rule.origin}, you need a person's approval to {refusal.what}"
    await approve(context, message, action=refusal.what, need=need)
