"""From a class of arguments to its reader, and to its JSON Schema.

A key that the class lacks is refused, since it may be a restriction that was misspelt or misplaced.
"""

import json
import re
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from types import GenericAlias, NoneType
from typing import Any, Literal, TypeVar, get_args, get_origin

import attrs
from cattrs import BaseValidationError, Converter
from cattrs.gen import make_dict_structure_fn

from aether_orchestra._core.errors import UsageError
from aether_orchestra._core.limits import Limits
from aether_orchestra._core.messages import Json
from aether_orchestra._settings.spelling import near_miss, squash
from aether_orchestra._util.json_values import whole
from aether_orchestra._util.text import camel, one_line, well_formed

T = TypeVar("T")

_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number"}
# Keys that can only describe, so ignoring them lifts nothing.
_LABEL = re.compile(r"//.*|[$_]?(id|title|label|description|comment|notes?)|\$schema")

converter = Converter()


def argument(
    default: Any = attrs.NOTHING,
    about: str | Callable[[Any], str | None] = "",
    *,
    schema: Json | None = None,
) -> Any:
    """A field. `about` describes it: as text, or from the project's choices, where None hides it.

    A type of its own needs a `schema`, and a hook on `converter` that raises `Mismatch`.
    """
    return attrs.field(default=default, metadata={"about": about, "schema": schema})


class Mismatch(Exception):
    """A value does not fit its field. The reader adds where it is."""


def expected(what: str, value: object) -> Mismatch:
    containers: dict[type, str] = {list: "an array", dict: "an object"}
    got = containers.get(type(value)) or one_line(json.dumps(value, default=repr), 60)
    return Mismatch(f"expected {what}, got {got}")


class _UnknownKey(Mismatch):
    def __init__(self, key: object, cls: type) -> None:
        self.key, self.cls = str(key), cls


def read(cls: type[T], arguments: object) -> T:
    """Raises `UsageError`. Keys may also be in snake_case, and null is the same as leaving out."""
    path = "$"
    try:
        return converter.structure(arguments, cls)
    except (BaseValidationError, Mismatch) as caught:
        error: BaseException = caught
    while isinstance(error, BaseValidationError):
        error = error.exceptions[0]
        note = getattr(error, "__notes__", [""])[-1]
        path += f".{camel(note.name)}" if hasattr(note, "name") else f"[{note.index}]"
    raise UsageError(f"{path}: {_advice(error, cls) if isinstance(error, _UnknownKey) else error}")


def _advice(error: _UnknownKey, top: type) -> str:
    """What was probably meant: a key of the same object, or of another in the call."""
    unknown = f"unknown key {json.dumps(one_line(error.key, 60), ensure_ascii=False)}"
    own = _keys(error.cls)
    places = {key: place for cls, place in _objects(top) for key in _keys(cls)}
    start = squash(error.key)
    longer = (key for key in places if len(start) > 3 and squash(key).startswith(start))
    meant = near_miss(error.key, places) or next(longer, None)
    if meant in own:
        return f'{unknown}; did you mean "{meant}"?'
    if meant:
        return f'{unknown}; "{meant}" goes in {places[meant]}'
    return f"{unknown}; use {', '.join(own)}"


def _keys(cls: type) -> list[str]:
    return [camel(field.name) for field in attrs.fields(cls)]


def _objects(cls: type, path: str = "$") -> Iterator[tuple[type, str]]:
    for field in attrs.fields(cls):
        kind, inner = _required(field.type), f"{path}.{camel(field.name)}"
        if get_origin(kind) is tuple:
            kind, inner = get_args(kind)[0], f"{inner}[…]"
        if attrs.has(kind):
            yield from _objects(kind, inner)
    yield cls, "the call itself" if path == "$" else path


def _by_field(value: object, cls: type) -> Json:
    if not isinstance(value, dict):
        raise expected("an object", value)
    fields, given = attrs.fields_dict(cls), Json()
    names = {spelling: name for name in fields for spelling in (name, camel(name))}
    for key, member in value.items():
        if member is None or (key not in names and _LABEL.fullmatch(str(key))):
            continue
        if key not in names:
            raise _UnknownKey(key, cls)
        if given.setdefault(names[key], member) != member:
            raise Mismatch(f'"{camel(key)}" is given twice, with different values')
    for name, field in fields.items():
        if field.default is attrs.NOTHING and name not in given:
            raise Mismatch(f'"{camel(name)}" is missing')
    return given


@converter.register_structure_hook_factory(attrs.has)
def _object(cls: type) -> Callable[[object, type], object]:
    structure: Callable[[Json, type], object] = make_dict_structure_fn(cls, converter)
    return lambda value, _: structure(_by_field(value, cls), cls)


def _is(origin: object) -> Callable[[Any], bool]:
    return lambda kind: get_origin(kind) is origin


@converter.register_structure_hook_factory(_is(tuple))
def _array(kind: Any) -> Callable[[object, Any], object]:
    as_list: Any = GenericAlias(list, get_args(kind)[0])

    def structure(value: object, _: Any) -> object:
        if not isinstance(value, list):
            raise expected("an array", value)
        return tuple(converter.structure(value, as_list))

    return structure


@converter.register_structure_hook
def _limits(value: object, _: Any) -> Limits:
    try:
        return Limits(**{name: whole(each) for name, each in _by_field(value, Limits).items()})
    except UsageError as error:
        name, _, rest = str(error).partition(" ")
        raise Mismatch(one_line(f"{camel(name)} {rest}")) from None


@converter.register_structure_hook
def _text(value: object, _: Any) -> str:
    if not isinstance(value, str):
        raise expected("a string", value)
    return well_formed(value)


@converter.register_structure_hook
def _flag(value: object, _: Any) -> bool:
    if not isinstance(value, bool):
        raise expected("true or false", value)
    return value


@converter.register_structure_hook
def _count(value: object, _: Any) -> int:
    if type(count := whole(value)) is not int or count < 0:
        raise expected("a whole number, 0 or more", value)
    return count


@converter.register_structure_hook
def _amount(value: Any, _: Any) -> float:
    if type(value) not in (int, float) or not 0 <= value <= sys.float_info.max:
        raise expected("a number, 0 or more", value)
    return float(value)


def _choice(value: object, kind: Any) -> object:
    if value not in get_args(kind):
        raise expected(" or ".join(map(json.dumps, get_args(kind))), value)
    return value


def _json_object(value: object, _: Any) -> Json:
    if not isinstance(value, dict):
        raise expected("an object", value)
    return value


converter.register_structure_hook_func(_is(Literal), _choice)
converter.register_structure_hook_func(lambda kind: kind == Json, _json_object)


def schema_of(kind: Any, choices: object, without: Collection[str] = ()) -> Json:
    """`without` has keys to leave out."""
    kind = _required(kind)
    if kind in _TYPES:
        return {"type": _TYPES[kind]}
    if get_origin(kind) is Literal:
        return {"type": "string", "enum": list(get_args(kind))}
    if get_origin(kind) is tuple:
        return {"type": "array", "items": schema_of(get_args(kind)[0], choices)}
    if kind == Json:
        return {"type": "object", "additionalProperties": True}
    properties, required = {}, []
    for field in attrs.fields(kind):
        key, about = camel(field.name), _about(field.metadata, choices)
        if about is not None and key not in without and field.metadata.get("per_call", True):
            own = field.metadata.get("schema") or schema_of(field.type, choices)
            properties[key] = own | ({"description": about} if about else {})
            required += [key] * (field.default is attrs.NOTHING)
    return {"type": "object", "properties": properties} | (
        {"required": required} if required else {}
    )


def _about(metadata: Mapping[str, Any], choices: object) -> str | None:
    about: str | Callable[[Any], str | None] = metadata.get("about", "")
    return about(choices) if callable(about) else about


def _required(kind: Any) -> Any:
    """`X`, of `X | None`."""
    return get_args(kind)[0] if NoneType in get_args(kind) else kind
