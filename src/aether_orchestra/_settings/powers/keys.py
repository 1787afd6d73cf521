"""Which keys of a project's two files need approval.

A key needs it unless a table here says otherwise, so one that a reader learns later is safe from
the start. A rule is `HARMLESS`, `power(verb)`, a function that judges the value, a table of an
object's keys, where "*" stands for any name, or a list of the one rule for a list's items.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from attrs import evolve, frozen

from aether_orchestra._core.errors import SettingsError
from aether_orchestra._core.limits import DEFAULT_COST_USD, DEFAULT_DAILY_COST_USD
from aether_orchestra._settings.catalog import split
from aether_orchestra._settings.nodes import Node
from aether_orchestra._settings.ownership import Ownership
from aether_orchestra._settings.powers.wording import outside, shown
from aether_orchestra._settings.trust import Power
from aether_orchestra._settings.variables import Scope, expand_tilde
from aether_orchestra._util.text import composed


@frozen
class Setting:
    """A value in the project's file, at `keys`. `users_file` is the user's file of that name."""

    node: Node
    users_file: object
    scope: Scope
    ownership: Ownership
    keys: tuple[str, ...] = ()

    @property
    def place(self) -> str:
        return ".".join(self.keys)

    def users(self, *keys: str) -> Any:
        """What the user's file has at these keys, or in this value's place."""
        value = self.users_file
        for key in keys or self.keys:
            entries = value.items() if isinstance(value, dict) else ()
            value = next((item for name, item in entries if _name(name) == _name(key)), None)
        return value

    def power(self, verb: str, beside: str = "") -> Power:
        text = f"{verb} {shown(self.node.value)} ({self.place}{beside})"
        return Power.of(self.node.source, text, self.keys, self.node.value)


Judge: TypeAlias = Callable[[Setting], Iterable[Power]]
Rule: TypeAlias = "Judge | Mapping[str, Rule] | list[Rule]"


def key_powers(rule: Rule, setting: Setting) -> Iterator[Power]:
    node = setting.node
    if node.path in node.ignored:
        return
    if callable(rule):
        yield from rule(setting)
    elif isinstance(rule, list) and isinstance(node.value, list):
        for item in node.items():
            yield from key_powers(rule[0], evolve(setting, node=item))
    elif isinstance(rule, Mapping) and isinstance(node.value, dict):
        for key, item in node.entries():
            inner = evolve(setting, node=item, keys=(*setting.keys, key))
            yield from key_powers(rule.get(key) or rule.get("*") or _unclassified, inner)
    elif node.given:
        yield from _unclassified(setting)


def model_powers(source: str, model: str, ownership: Ownership) -> Iterator[Power]:
    for name in filter(str.isprintable, split(model)):
        provider, _, rest = name.partition(":")
        if provider == "acp":
            yield Power.of(source, f"start the coding agent {name}", name)
        elif provider == "local" and (rest.startswith("~") or ownership.is_outside(rest)):
            yield Power.of(source, f"load the model {name}, outside the project", name)


def power(verb: str) -> Judge:
    """The rule for a value that needs approval, unless the user's own file says the same."""

    def judge(setting: Setting) -> Iterator[Power]:
        if setting.node.value not in (None, [], setting.users()):
            yield setting.power(verb)

    return judge


def _harmless(_: Setting) -> Iterable[Power]:
    return ()


HARMLESS: Judge = _harmless
# What these keys lead to is judged in `agents`, once it is read.
_RESOLVED = HARMLESS


def _unclassified(setting: Setting) -> Iterator[Power]:
    yield setting.power("set")


def _name(key: str) -> str:
    return composed(",".join(split(key)))


def _is_number(value: object) -> bool:
    return type(value) in (int, float)


def _model(setting: Setting) -> Iterator[Power]:
    if isinstance(setting.node.value, str):
        yield from model_powers(setting.node.source, setting.node.value, setting.ownership)


def _above(setting: Setting, value: Any, cap: Any) -> Iterator[Power]:
    if _is_number(value) and _is_number(cap) and value > cap:
        yield setting.power("raise a limit to", f"; yours is {cap}")


def _limit(setting: Setting) -> Iterator[Power]:
    yield from _above(setting, setting.node.value, setting.users())


def _limit_of_a_child(setting: Setting) -> Iterator[Power]:
    """An agent's own replaces that of the whole file."""
    cap = setting.users() or setting.users("limits", setting.keys[-1])
    yield from _above(setting, setting.node.value, cap)


def _spending_cap(setting: Setting) -> Iterator[Power]:
    """Null lifts it, and the default stands for a user who has set none."""
    key, cap = setting.keys[-1], setting.users()
    if len(setting.keys) == 2 and key not in (setting.users("limits") or ()):
        cap = _DEFAULTS.get(key)
    yield from _above(setting, setting.node.value if setting.node.given else math.inf, cap)


def _price(setting: Setting) -> Iterator[Power]:
    """A price that is too low lifts every cap on spending."""
    floor = setting.users()
    is_free = _name(setting.keys[1]).partition(":")[0] in ("local", "ollama", "llamacpp")
    if floor is None and is_free and not setting.users(*setting.keys[:2]):
        return
    value = setting.node.value
    if _is_number(value) and not (_is_number(floor) and value >= floor):
        yield setting.power("count spending at the price")


def _changes_users(setting: Setting) -> Iterator[Power]:
    if setting.node.given and setting.users() not in (None, setting.node.value):
        yield setting.power(f"replace your {shown(setting.users())} with")


def _check(setting: Setting) -> Iterator[Power]:
    """The user's own command, such as `pytest`, runs the project's code too."""
    name = setting.node.value
    if setting.users() is not None:
        yield from _changes_users(setting)
    elif isinstance(name, str) and setting.users("checks", name):
        yield setting.power("run your check")


def _unless(strictest: object, rule: Judge) -> Judge:
    return lambda setting: () if setting.node.value == strictest else rule(setting)


def _allowed_path(setting: Setting) -> Iterator[Power]:
    node, scope = setting.node, setting.scope
    try:
        path = scope.start(node) / expand_tilde(Path(scope.expand(node)), scope.variables)
    except SettingsError:
        return  # The reader has left it out.
    if setting.ownership.is_outside(path):
        yield outside(node.source, "let file tools use", path, scope.root)


def _provider_overrides(setting: Setting) -> Iterator[Power]:
    """One power for the whole entry, as its keys work together."""
    if any(key_powers(PROVIDER_OVERRIDES, setting)):
        yield from _SENDS_REQUESTS(setting)


def _agent(setting: Setting) -> Iterator[Power]:
    entry = setting.node.value
    if isinstance(entry, dict) and entry.get("agentInvocable"):  # No other ever runs here.
        yield from key_powers(AGENT, evolve(setting, keys=("agents", str(entry.get("name")))))


def _all(rule: Rule, keys: str) -> dict[str, Rule]:
    return dict.fromkeys(keys.split(), rule)


_DEFAULTS = {"maxCostUsd": DEFAULT_COST_USD, "maxDailyCostUsd": DEFAULT_DAILY_COST_USD}
_SENDS_REQUESTS = power("send your prompts, files and keys to the provider")
_RUNS = power("run the command")
_TURNS_ON = _unless(False, _changes_users)
_RECORDS = _unless(False, power("put content in traces:"))

PROVIDER_OVERRIDES: Mapping[str, Rule] = {
    "idleTimeoutSecs": HARMLESS,
    **_all(_SENDS_REQUESTS, "url requestModel inferenceProfileArn"),
    "auth": _unless("none", _SENDS_REQUESTS),
}
_SHARED: Mapping[str, Rule] = {
    **_all(_RESOLVED, "prompts mcps mcpServers"),
    "providers": {"*": _provider_overrides},
}
AGENT: Mapping[str, Rule] = {
    **_SHARED,
    **_all(HARMLESS, "name description userInvocable agentInvocable tools"),
    **_all(HARMLESS, "reasoningEffort modelSettings contextWindow"),
    "model": _model,
}
SETTINGS_JSON: Mapping[str, Rule] = {
    **_SHARED,
    **_all(HARMLESS, "agent credentialsStore"),
    "agents": [_agent],
    "telemetry": {
        **_all(HARMLESS, "serviceName sampleRatio"),
        **_all({"enabled": _TURNS_ON}, "traces metrics"),
        "enabled": _TURNS_ON,
        "captureContent": _RECORDS,
        "content": {"*": _RECORDS},
        "otlp": power("send traces to"),
    },
}

_LIMITS: Mapping[str, Rule] = {
    **_all(_limit_of_a_child, "maxTurns timeoutSeconds maxDepth"),
    **_all(_limit, "maxConcurrency maxChildren maxTokens maxChecks"),
    **_all(_spending_cap, "maxCostUsd maxDailyCostUsd"),
}
ORCHESTRA_JSON: Mapping[str, Rule] = {
    **_all(HARMLESS, "$schema tools maxResultChars"),
    "limits": _LIMITS,
    "agents": {
        "*": {
            "limits": _LIMITS,
            "fallbackModels": [_model],
            "check": _check,
            "isolation": _unless("worktree", _changes_users),
            "sandbox": _unless(True, _changes_users),
            "setup": _RUNS,
        }
    },
    "checks": {"*": _RUNS},
    "acp": {"*": power("start the coding agent")},
    "providers": {"*": _SENDS_REQUESTS},
    "models": {
        "*": {
            "contextWindow": HARMLESS,
            **_all(_price, "inputUsdPerMtok outputUsdPerMtok"),
            **_all(_price, "cachedUsdPerMtok cacheWriteUsdPerMtok"),
        }
    },
    "modelAliases": {"*": _model},
    "defaultModel": _model,
    "import": power("load the agents in your home folder for"),
    "allowPaths": [_allowed_path],
    "web": {
        "allowNetworks": [power("let web_fetch reach")],
        "searchUrl": power("send searches and your search key to"),
    },
    "temporal": power("send tasks and files to the Temporal server"),
}
