"""Result fields as plain text for a model: laid out like YAML, with nothing quoted or escaped."""

import json
from collections.abc import Iterator, Mapping


class Verbatim(str):
    """Text to show unindented. Make it the last field: nothing marks its end."""


def render(fields: Mapping[str, object]) -> str:
    """One field a line, with what it holds indented. Fields that are None are left out."""
    return "\n".join(_lines(fields))


def _lines(fields: Mapping[str, object]) -> Iterator[str]:
    for name, value in fields.items():
        if isinstance(value, Verbatim) and value:
            yield f"{name}:\n{value}"
        elif isinstance(value, list | tuple) and value:
            yield "\n".join([f"{name}:", *(f"- {_nested(item)}" for item in value)])
        elif isinstance(value, Mapping) and value:
            yield f"{name}:\n  {_nested(value)}"
        elif value is not None:
            yield f"{name}: {_nested(value)}"


def _nested(value: object) -> str:
    if isinstance(value, Mapping) and value:
        value = render(value)
    text = value if isinstance(value, str) and value else json.dumps(value, ensure_ascii=False)
    return text.replace("\n", "\n  ")
