"""Rules as values, and which of them decides."""

from collections.abc import Callable
from typing import Literal, TypeAlias

from attrs import frozen

# What a pattern is matched with: a path, a path, a command, a URL, an agent's name, a tool's name.
Action: TypeAlias = Literal["read", "edit", "run", "fetch", "spawn", "call"]
Effect: TypeAlias = Literal["allow", "ask", "deny"]


@frozen
class Rule:
    """`origin` is the rule as its author wrote it, and where.

    In a `wildcard` pattern, `*` is any text. A `glob` is for paths: it has `**`, and covers all
    that is in a folder that it matches. A `domain` is for a URL's host. A path starts at the
    project, unless it begins with `/` or `~/`.
    """

    action: Action
    effect: Effect
    pattern: str
    origin: str
    syntax: Literal["wildcard", "glob", "domain"] = "wildcard"

    @property
    def is_default(self) -> bool:
        return self.pattern == "*" and self.syntax == "wildcard"


@frozen
class AccessRules:
    """Within a list, the last rule that matches decides. Among lists, the strictest does.

    So adding a list can only take access away.
    """

    lists: tuple[tuple[Rule, ...], ...] = ()

    def __or__(self, other: "AccessRules") -> "AccessRules":
        return AccessRules(tuple(dict.fromkeys(filter(None, (*self.lists, *other.lists)))))

    def about(self, action: Action) -> list[Rule]:
        return [rule for rules in self.lists for rule in rules if rule.action == action]

    def limit(self, *actions: Action) -> bool:
        return any(rule.effect != "allow" for each in actions for rule in self.about(each))

    def default(self, action: Action) -> Rule | None:
        """The rule, if any, that stands in the way of what no pattern names."""
        return self.objection(action, lambda rule: rule.is_default)

    def objection(self, action: Action, matches: Callable[[Rule], bool]) -> Rule | None:
        """The rule that denies this, or else one that asks a person about it."""
        asks = None
        for rules in self.lists:
            last = next((r for r in reversed(rules) if r.action == action and matches(r)), None)
            if last and last.effect == "deny":
                return last
            if last and last.effect == "ask":
                asks = asks or last
        return asks
