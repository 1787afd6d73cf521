"""What an agent has beyond the bounds that the user's files for another product set for it."""

import re
from collections.abc import Iterator, Sequence

from aether_orchestra._rules import Rule
from aether_orchestra._settings.definitions import AgentDefinition
from aether_orchestra._settings.filter_review import CODING_TOOLS
from aether_orchestra._settings.importers import grants as our
from aether_orchestra._util.text import camel

_STRICTNESS = ("allow", "ask", "deny")
_SANDBOXES = (False, True, "read-only")
_TOOLS = {
    "read": our.LOOK,
    "edit": our.CHANGE,
    "run": our.SHELL,
    "fetch": our.FETCH,
    "spawn": our.SPAWN,
}


def beyond(bounds: AgentDefinition, agent: AgentDefinition) -> Iterator[str]:
    servers = {server.name for server in agent.servers}
    held = [
        name
        for name in dict.fromkeys((*CODING_TOOLS, *our.SPAWN, *map(str, bounds.tools.deny)))
        if name.partition("__")[0] in servers
        and agent.tools.passes(name, CODING_TOOLS.get(name, {}))
    ]
    if gained := [name for name in held if not bounds.tools.passes(name, {})]:
        yield ", ".join(gained)
    is_looser = _SANDBOXES.index(agent.sandbox) < _SANDBOXES.index(bounds.sandbox)
    if is_looser and {*our.SHELL} & {*held}:
        yield "a sandbox that is not read-only" if agent.sandbox else "a shell with no sandbox"
    if bounds.isolation and not agent.isolation:
        yield "your checkout in place of a worktree"
    for name in ("max_turns", "timeout_seconds"):
        cap, own = getattr(bounds.limits, name), getattr(agent.limits, name)
        if cap and not (own and own <= cap):
            yield f"more than your {camel(name)} of {cap}"
    for rules in bounds.rules.lists:
        for at, rule in enumerate(rules):
            matters = rule.action == "call" or {*_TOOLS[rule.action]} & {*held}
            kept = (_keeps(each, rule, rules[at + 1 :]) for each in agent.rules.lists)
            if rule.effect != "allow" and matters and not any(kept):
                yield f"what your rule restricts: {rule.origin}"


def _keeps(rules: Sequence[Rule], rule: Rule, exceptions: Sequence[Rule]) -> bool:
    """Whether this list restricts all that `rule` does, but for the user's own exceptions."""
    excepted = {(each.action, each.pattern, each.effect) for each in exceptions}
    for each in (each for each in reversed(rules) if each.action == rule.action):
        if _STRICTNESS.index(each.effect) >= _STRICTNESS.index(rule.effect):
            if each.is_default or each.pattern == rule.pattern:
                return True
        elif (each.action, each.pattern, each.effect) not in excepted and _overlap(each, rule):
            return False
    return False


def _overlap(a: Rule, b: Rule) -> bool:
    """False only if the two certainly match nothing in common, as they begin differently."""
    first, second = (re.split(r" ?[*?\[{]", each.pattern)[0] for each in (a, b))
    if a.action in ("read", "edit") and {first[:1], second[:1]} & {"/", "~", "."}:
        return True  # One path has several spellings.
    return first.startswith(second) or second.startswith(first)
