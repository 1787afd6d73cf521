"""Bending JSON Schemas into the subset that providers take."""

import json
from collections.abc import Callable
from typing import Any

from aether_orchestra._core.messages import Json

_COMBINERS = ("allOf", "anyOf", "oneOf")
_BANNED_AT_TOP = (*_COMBINERS, "not", "enum", "const", "if", "then", "else", "$ref")
_HOLDS_SCHEMAS = (*_COMBINERS, "items", "prefixItems", "additionalProperties")
_NAMES_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")


class Unportable(Exception):
    """No object schema can stand in for this one."""


def portable(schema: Json) -> tuple[Json, str]:
    """A plain object schema for a tool's arguments, and as JSON the rules that it had to drop."""
    try:
        flat = _flatten(schema, schema, ())
        lost = {key: schema[key] for key in _BANNED_AT_TOP if key in schema and key != "$ref"}
        return _rewrite(flat, _with_items), json.dumps(lost, ensure_ascii=False) if lost else ""
    except (TypeError, ValueError, AttributeError, LookupError, RecursionError):
        raise Unportable("its input schema is malformed") from None


def closed(schema: Json) -> Json:
    """The schema with its objects shut to unlisted properties, as Anthropic's grammar needs."""
    shut = {"additionalProperties": False}
    return _rewrite(schema, lambda node: shut | node if "properties" in node else node)


def for_moonshot(schema: Json) -> Json:
    """The schema with each `$ref` alone, no `type` beside an `anyOf`, and no tuple `items`."""

    def change(node: Json) -> Json:
        if "$ref" in node:
            return {"$ref": node["$ref"]}
        node = dict(node)
        if isinstance(node.get("items"), list):
            node["prefixItems"] = node.pop("items")
        if "anyOf" in node and "type" in node:
            kind = {"type": node.pop("type")}
            options = (option for option in node["anyOf"] if isinstance(option, dict))
            node["anyOf"] = [change(kind | option) for option in options]
        return node

    return _rewrite(schema, change)


def _is(node: Json, kind: str) -> bool:
    stated = node.get("type")
    return kind in stated if isinstance(stated, list) else stated == kind


def _with_items(node: Json) -> Json:
    return node | {"items": {}} if _is(node, "array") and "items" not in node else node


def _rewrite(schema: Json, change: Callable[[Json], Json]) -> Json:
    """Apply `change` to every subschema, but not to data, such as a `default`."""

    def visit(node: Any) -> Any:
        if isinstance(node, list):
            return [visit(item) for item in node]
        return _rewrite(node, change) if isinstance(node, dict) else node

    held = {key: visit(schema[key]) for key in _HOLDS_SCHEMAS if key in schema}
    named = {
        key: {name: visit(node) for name, node in schema[key].items()}
        for key in _NAMES_SCHEMAS
        if key in schema
    }
    return change(schema | held | named)


def _flatten(schema: Json, root: Json, followed: tuple[str, ...]) -> Json:
    """One object schema that accepts whatever `schema` does."""
    if "type" in schema and not _is(schema, "object"):
        raise Unportable("its arguments are not an object")
    properties = dict(schema.get("properties") or {})
    required = list(schema.get("required") or ())
    parts = [_flatten(part, root, followed) for part in schema.get("allOf", ())]
    if (reference := schema.get("$ref")) and reference not in followed:
        parts.append(_flatten(_follow(reference, root), root, (*followed, reference)))
    for key in ("anyOf", "oneOf"):
        if key in schema:
            options = [o for o in schema[key] if "type" not in o or _is(o, "object")]
            parts.append(_either([_flatten(option, root, followed) for option in options]))
    for part in parts:
        properties = part["properties"] | properties
        required += part.get("required", ())
    flat = {k: v for k, v in schema.items() if k not in (*_BANNED_AT_TOP, "$schema", "required")}
    flat |= {"type": "object", "properties": properties}
    return flat | {"required": list(dict.fromkeys(required))} if required else flat


def _either(options: list[Json]) -> Json:
    if not options:
        raise Unportable("its arguments are not an object")
    shapes: dict[str, list[Any]] = {}
    for option in options:
        for name, shape in option["properties"].items():
            if shape not in shapes.setdefault(name, []):
                shapes[name].append(shape)
    first, *others = (option.get("required", ()) for option in options)
    return {
        "properties": {name: s[0] if len(s) == 1 else {"anyOf": s} for name, s in shapes.items()},
        "required": [name for name in first if all(name in other for other in others)],
    }


def _follow(reference: str, root: Json) -> Json:
    anchor, *steps = reference.split("/")
    if anchor != "#":
        raise Unportable("its input schema refers to another document")
    for step in steps:
        root = root[step.replace("~1", "/").replace("~0", "~")]
    return root
