"""orchestra.json: the settings that Aether's own file has no place for.

The classes are the file's format. To add a key, add a field: its name is the key in snake_case,
and its type and validator say what the value may be. A type needs a hook below, once.
A `Node` is read later, when both files are known, and so are the keys of `access` and `catalog`.
`schema` finds new keys by itself, and the manual's reference is made from it.
"""

import functools
import math
import re
from collections.abc import Collection, Iterable, Mapping
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Any, get_args, get_origin

import attrs
from attrs import field, frozen

from aether_orchestra._core.limits import IN_DOLLARS, Limits
from aether_orchestra._settings import access, catalog_reading
from aether_orchestra._settings.keys import check_repeats, is_comment, unknown_keys
from aether_orchestra._settings.nodes import Node, noting
from aether_orchestra._settings.spelling import near_miss, squash
from aether_orchestra._settings.temporal import TemporalSettings
from aether_orchestra._settings.web import Network, WebSettings, read_networks
from aether_orchestra._util.json_values import whole
from aether_orchestra._util.text import camel, composed

if TYPE_CHECKING:
    from cattrs import BaseConverter


def _not_negative(_instance: object, _attribute: object, value: int | None) -> None:
    if value is not None and value < 0:
        raise ValueError("must be 0, for no cap, or more")


def _not_daily(_instance: object, _attribute: object, limits: Limits) -> None:
    if limits.max_daily_cost_usd:
        raise ValueError('maxDailyCostUsd covers all agents; put it under the top-level "limits"')


@frozen(kw_only=True)
class AgentOptions:
    """What orchestra.json adds to one agent."""

    limits: Limits = field(factory=Limits, validator=_not_daily)
    fallback_models: Node | None = None
    check: Node | None = None
    isolation: Node | None = None
    setup: Node | None = None
    sandbox: bool | None = None


@frozen(kw_only=True)
class OrchestraFile:
    """The top level."""

    limits: Limits = field(factory=Limits)
    agents: Mapping[str, AgentOptions] = field(factory=dict)
    web: WebSettings = field(factory=WebSettings)
    max_result_chars: int | None = field(default=None, validator=_not_negative)
    import_: Node | None = None
    default_model: Node | None = None
    temporal: TemporalSettings | None = None


def top_level_keys() -> tuple[str, ...]:
    return (*_fields(OrchestraFile), *access.KEYS, *catalog_reading.KEYS, "checks")


def read_orchestra_file(
    file: Node, errors: Mapping[str, list[str]], everyone: list[str], renamed: Collection[str]
) -> OrchestraFile:
    """Raises for a fault in the project-wide limits.

    `errors` has a list for each agent, and other faults go there or to `everyone`.
    `renamed` are the agents that an entry under an unknown name could have been written for.
    """
    for unknown in unknown_keys(file, top_level_keys()):
        if unknown.meant == "limits" or unknown.is_limit:
            raise unknown.refusal('put it under "limits"')
        if unknown.key != "$schema":
            with noting(everyone):
                unknown.judge(["agents", "tools", "providers", "modelAliases", "temporal"])
    values = _values(file, OrchestraFile, skip=["agents", "web", "temporal"])
    with noting(everyone):  # a fault here must not make children run on this machine
        if file.once("temporal").given:
            values["temporal"] = _converter().structure(file["temporal"], TemporalSettings)
    with noting(everyone):
        if file.once("web").given:
            values["web"] = _converter().structure(file["web"], WebSettings)
    with noting(everyone):
        if file.once("agents").given:
            values["agents"] = _agents(file["agents"], errors, renamed)
    return OrchestraFile(**values)


def _agents(
    node: Node, errors: Mapping[str, list[str]], renamed: Collection[str]
) -> dict[str, AgentOptions]:
    options = {}
    listed = set(map(composed, node.object()))
    unlisted = [name for name in renamed if name not in listed]
    for name in node.object():
        if (agent := composed(name)) in errors:
            with noting(errors[agent]):
                if agent in options:
                    raise node[name].error("written twice, in two spellings; join them into one")
                options[agent] = _converter().structure(node.once(name), AgentOptions)
        elif meant := near_miss(name, (other for other in errors if other not in node.value)):
            errors[meant].append(node[name].say(f'no agent has this name; did you mean "{meant}"?'))
        elif _is_option(name):
            raise node[name].error("expected an agent's name here; put this under agents.NAME")
        elif _is_pattern(name) and not is_comment(name):
            raise node[name].error("this is not read as a pattern; name each agent by itself")
        elif unlisted and not is_comment(name) and _restricts(node[name].value):
            fault = node[name].say(
                "no agent has this name, and its restrictions cannot safely be ignored; correct "
                f'or remove it, or give each other agent an entry, such as "{unlisted[0]}": {{}}'
            )
            for agent in unlisted:
                errors[agent].append(fault)
        else:
            node[name].warn("no agent has this name, so this is ignored; correct or remove it")
    return options


def agents_named(files: Iterable[Node]) -> list[str]:
    """The keys of `agents` that could be a name of the program's own."""
    sections = (file["agents"].value for file in files)
    names = (name for each in sections if isinstance(each, dict) for name in each)
    return [composed(n) for n in names if not (_is_option(n) or _is_pattern(n) or is_comment(n))]


def _restricts(entry: object) -> bool:
    given = entry.items() if isinstance(entry, dict) else ()
    keys = (key for key, value in given if value and value != "none" and not is_comment(key))
    return any(key not in ("fallbackModels", "setup") for key in keys)


def _is_option(name: str) -> bool:
    return bool(near_miss(name, _fields(AgentOptions)))


def _is_pattern(name: str) -> bool:
    return bool(re.search(r"[*?,|]", name)) or squash(name) in ("all", "default", "defaults")


def _fields(cls: type) -> dict[str, "attrs.Attribute[Any]"]:
    return {camel(attribute.name): attribute for attribute in attrs.fields(cls)}


def _values(node: Node, cls: type, skip: Collection[str] = ()) -> dict[str, Any]:
    """The arguments for `cls`. Each is validated alone, so that an error has its exact place."""
    values = {}
    for key, attribute in _fields(cls).items():
        if key in skip:
            continue
        if not node.once(key).given:
            if node[key].written and attribute.name in IN_DOLLARS:
                values[attribute.name] = math.inf  # Null lifts the cap.
            continue
        kind: Any = attribute.type
        values[attribute.name] = value = _converter().structure(node[key], kind)
        try:
            if attribute.validator:
                attribute.validator(None, attribute, value)
        except ValueError as error:
            raise node[key].error(str(error).removeprefix(f"{attribute.name} ")) from None
    return values


def _structure_class(node: Node, cls: type) -> Any:
    known = _fields(cls)
    for unknown in unknown_keys(node, known):
        if cls is Limits and unknown.node.given and not unknown.is_comment:
            raise unknown.refusal("the limits are " + ", ".join(known))
        if cls is TemporalSettings and not unknown.is_comment:
            raise unknown.refusal("the keys here are " + ", ".join(known))
        unknown.judge(["limits", "check", "isolation", "sandbox"])
    check_repeats(node, known)
    return cls(**_values(node, cls))


def _structure_optional(node: Node, kind: Any) -> Any:
    [inner] = (option for option in get_args(kind) if option is not NoneType)
    return _converter().structure(node, inner) if node.given else None


def _is_mapping(kind: Any) -> bool:
    return get_origin(kind) is Mapping


def _structure_mapping(node: Node, kind: Any) -> Any:
    check_repeats(node, node.object())
    return {key: _converter().structure(item, get_args(kind)[1]) for key, item in node.entries()}


def _structure_number(node: Node, kind: type) -> Any:
    value = whole(node.value) if kind is int else node.value
    if type(value) not in (int, kind) or abs(value) >= 2**63:
        raise node.expected("a whole number" if kind is int else "a number")
    return value


@functools.cache
def _converter() -> "BaseConverter":
    """It structures nodes, not bare values: nothing is coerced, and errors know their place."""
    from cattrs import BaseConverter

    converter = BaseConverter()
    converter.register_structure_hook(Node, lambda node, _: node)
    converter.register_structure_hook(bool, lambda node, _: node.flag())
    converter.register_structure_hook(str, lambda node, _: node.text())
    converter.register_structure_hook(int, _structure_number)
    converter.register_structure_hook(float, _structure_number)
    converter.register_structure_hook_func(attrs.has, _structure_class)
    converter.register_structure_hook_func(_is_mapping, _structure_mapping)
    converter.register_structure_hook_func(lambda t: isinstance(t, UnionType), _structure_optional)
    converter.register_structure_hook_func(
        lambda kind: kind == tuple[Network, ...], lambda node, _: read_networks(node)
    )
    return converter
