"""Result fields as text for a model: like YAML, but compact, and with bulk text left as it is."""

import json
import re
from collections.abc import Mapping

_PLAIN = re.compile(r"[\w./][\w./+@:-]*(?: [\w./+@()-]+)*")


class Verbatim(str):
    """Text to show unquoted and unindented. Make it the last field: nothing marks its end."""


def flow(value: object) -> str:
    """A value on one line, quoted only where it could be misread."""
    if isinstance(value, str) and _PLAIN.fullmatch(value):
        return value
    if type(value) is int:
        return str(value)
    if isinstance(value, Mapping):
        pairs = (f"{key}: {flow(item)}" for key, item in value.items() if item is not None)
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(flow, value))}]"
    return json.dumps(value, ensure_ascii=False)


def render(fields: Mapping[str, object]) -> str:
    """One field a line, and one line for each item of a list. Fields that are None are left out."""
    lines = []
    for name, value in fields.items():
        if isinstance(value, Verbatim) and value:
            lines += [f"{name}:", value]
        elif isinstance(value, list | tuple) and value:
            lines += [f"{name}:", *(f"- {flow(item)}" for item in value)]
        elif value is not None:
            lines.append(f"{name}: {flow(value)}")
    return "\n".join(lines)
