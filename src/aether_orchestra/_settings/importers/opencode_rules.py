"""opencode's `tools` and `permission`, in each of their forms."""

import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import TypeAlias

from attrs import evolve

from aether_orchestra._rules import AccessRules, Action, Effect, Rule
from aether_orchestra._settings.front_matter import BadMarkdown, Markdown
from aether_orchestra._settings.importers import grants as our
from aether_orchestra._settings.importers.draft import Draft
from aether_orchestra._settings.spelling import near_miss
from aether_orchestra._util.text import one_line

KEYS = ("tools", "permission", "permissions")
# Each with the action that its patterns are about. Only a wildcard names `git`.
_PERMISSIONS: dict[str, tuple[tuple[str, ...], Action]] = {
    "read": (our.READ, "read"),
    "edit": (our.CHANGE, "edit"),
    "bash": (our.SHELL, "run"),
    "grep": (our.GREP, "call"),
    "glob": (our.FIND, "call"),
    "list": (our.LIST, "call"),
    "lsp": (our.LSP, "call"),
    "git": (our.GIT, "call"),
    "webfetch": (our.FETCH, "fetch"),
    "websearch": (our.SEARCH_WEB, "call"),
    "task": (our.SPAWN, "spawn"),
}
_SAME = {"shell": "bash", "subagent": "task"} | dict.fromkeys(
    ("write", "patch", "apply_patch", "multiedit"), "edit"
)
_ABSENT = ("todowrite", "todoread", "codesearch", "skill", "question")
_EFFECTS: dict[str, Effect] = {"true": "allow", "allow": "allow", "ask": "ask"}
_EVERYTHING = ("*", "**", "**/*")

# Lists of rules that must all agree. Within one, the last that matches decides.
_Lists: TypeAlias = list[tuple[Rule, ...]]


def restrict(draft: Draft, layers: Sequence[tuple[str, Markdown]]) -> None:
    """A later layer's rules follow an earlier one's. Each layer comes with its file's name."""
    found: dict[str, _Lists] = {}
    for source, layer in layers:
        for permission in _PERMISSIONS:
            own = [each for key in KEYS for each in _lists(layer, key, permission, source)]
            if own:
                joined = (old + new for old in found.get(permission, [()]) for new in own)
                found[permission] = list(dict.fromkeys(map(_from_last_default, joined)))
    if not found:
        return
    # Spawning can reach wider agents, so it must be asked for.
    wanted = [name for name in _PERMISSIONS if name != "task" or name in found]
    left = [name for name in wanted if _apply(draft, name, found.get(name, []))]
    left = [name for name in left if name != "git" or "read" in left]
    draft.grants.keep(tool for name in left for tool in _PERMISSIONS[name][0])


def _apply(draft: Draft, permission: str, lists: _Lists) -> bool:
    """Whether anything is left of the permission."""
    tools, action = _PERMISSIONS[permission]
    if any(rules[0].is_default and all(r.effect == "deny" for r in rules) for rules in lists):
        return False
    lists = [rules for rules in lists if any(rule.effect != "allow" for rule in rules)]
    if action != "call":
        draft.rules |= AccessRules(tuple(lists))
    elif all(rule.is_default for rules in lists for rule in rules):
        draft.add_rules(*([evolve(rules[0], pattern=tool) for tool in tools] for rules in lists))
    else:
        draft.dropped.append(f"{permission}, as its patterns cannot be checked")
        return False
    return True


def _from_last_default(rules: tuple[Rule, ...]) -> tuple[Rule, ...]:
    return rules[max((at for at, rule in enumerate(rules) if rule.is_default), default=0) :]


def _lists(page: Markdown, key: str, permission: str, source: str) -> _Lists:
    """One for each name by which the key calls it: `write: false` stands, whatever `edit` says."""
    action = _PERMISSIONS[permission][1]
    said = []
    for name, resource, word in _rules(page.get(key), key) if page.get(key) else ():
        effect = _EFFECTS.get(word, "deny")
        if permission in _named(name, effect == "allow"):
            pattern = "*" if resource in _EVERYTHING else re.sub(r"^\$HOME/", "~/", resource)
            origin = f'{name} "{one_line(resource, 120)}": {effect} in {source}'
            said.append((name, Rule(action, effect, pattern, origin)))
    names = dict.fromkeys(name for name, _ in said if "*" not in name) or {"*": None}
    lists = [tuple(rule for name, rule in said if name == each or "*" in name) for each in names]
    return list(filter(None, lists))


def _named(name: str, allows: bool) -> list[str]:
    if name == "*":
        return list(_PERMISSIONS)
    names = {each: each for each in _PERMISSIONS if each != "git"} | _SAME
    found = [meant for each, meant in names.items() if fnmatchcase(each, name.lower())]
    if not found and not allows and name.lower() not in _ABSENT and "*" not in name:
        return [names[meant]] if (meant := near_miss(name, names)) else []
    return found


def _rules(value: object, key: str) -> Iterator[tuple[str, str, str]]:
    """Each is a tool's name, the arguments that it covers, and its effect."""
    if isinstance(value, str) and value.lower() in ("allow", "ask", "deny"):
        yield "*", "*", value.lower()
    elif isinstance(value, dict):
        for name, rule in value.items():
            for resource, effect in rule.items() if isinstance(rule, dict) else [("*", rule)]:
                yield name, resource, str(effect).lower()
    elif isinstance(value, list) and all(isinstance(rule, dict) for rule in value):
        for rule in (Markdown(rule, "") for rule in value):
            yield rule.text("action") or "*", rule.text("resource") or "*", rule.text("effect")
    elif key == "tools":  # A list of names, as other products have.
        yield "*", "*", "deny"
        yield from ((name, "*", "allow") for name in Markdown({key: value}, "").items(key))
    else:
        raise BadMarkdown(f'"{key}" must map tools to allow, ask or deny')
