"""A question's schema as the blanks of a form, and whether an answer fills them."""

import math
from typing import Any

from attrs import frozen

from aether_orchestra._core.messages import Json

_TYPES: dict[str, tuple[tuple[type, ...], str]] = {
    "string": ((str,), "text"),
    "integer": ((int,), "a whole number"),
    "number": ((int, float), "a number"),
    "boolean": ((bool,), "yes or no"),
    "array": ((list,), "a list"),
}
_BOUNDS = {
    "string": ("minLength", "maxLength", " characters"),
    "array": ("minItems", "maxItems", " choices"),
}


@frozen
class FormField:
    """One property. `choices` maps each allowed value to its label; empty allows any."""

    name: str
    kind: str
    required: bool
    choices: dict[str, str]
    schema: Json

    def error(self, value: Any) -> str | None:
        """Why this value will not do, as the end of a sentence. None stands for no value."""
        if value is None:
            return "is required" if self.required else None
        types, wording = _TYPES[self.kind]
        if type(value) not in types or (type(value) is float and not math.isfinite(value)):
            return f"must be {wording}"
        picked = value if self.kind == "array" else [value]
        if self.choices and not all(isinstance(v, str) and v in self.choices for v in picked):
            return f"must be among {', '.join(self.choices)}"
        least, most, unit = _bounds(self.kind)
        size = len(value) if unit else value
        if size < self.schema.get(least, size):
            return f"must be at least {self.schema[least]}{unit}"
        if size > self.schema.get(most, size):
            return f"must be at most {self.schema[most]}{unit}"
        return None


def form_fields(schema: Json) -> list[FormField]:
    """Raises `ValueError` for a schema that is not a flat form, as MCP's elicitation defines it."""
    properties, required = schema.get("properties"), schema.get("required", [])
    if schema.get("type", "object") != "object" or not isinstance(properties, dict):
        raise ValueError('it must be {"type": "object", "properties": {...}}')
    if not isinstance(required, list) or any(name not in list(properties) for name in required):
        raise ValueError('"required" must be a list of its properties\' names')
    return [_field(name, each, name in required) for name, each in properties.items()]


def _bounds(kind: str) -> tuple[str, str, str]:
    return _BOUNDS.get(kind, ("minimum", "maximum", ""))


def _field(name: str, schema: Any, required: bool) -> FormField:
    kind = schema.get("type") if isinstance(schema, dict) else None
    if not isinstance(kind, str) or kind not in _TYPES:
        raise ValueError(f'{name} needs a "type" among {", ".join(_TYPES)}')
    for bound in _bounds(kind)[:2]:
        if type(schema.get(bound, 0)) not in (int, float):
            raise ValueError(f'{name} needs a number for "{bound}"')
    choices = _choices(name, schema.get("items") if kind == "array" else schema)
    if kind == "array" and not choices:
        raise ValueError(f'{name} is an array, so its "items" need an "enum" of strings')
    if choices and kind not in ("string", "array"):
        raise ValueError(f'{name} has choices, so its "type" must be string')
    return FormField(name, kind, required, choices, schema)


def _choices(name: str, schema: Any) -> dict[str, str]:
    match schema:
        case {"enum": [*values]}:
            labels = values
        case {"oneOf": [*options]} | {"anyOf": [*options]}:
            values = [each.get("const") if isinstance(each, dict) else None for each in options]
            labels = [each.get("title") if isinstance(each, dict) else None for each in options]
        case _:
            return {}
    if not values or not all(isinstance(value, str) for value in values):
        raise ValueError(f"the choices of {name} must be strings")
    return {value: str(label or value) for value, label in zip(values, labels, strict=True)}
