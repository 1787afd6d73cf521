"""JSON that comes from outside."""

from typing import Any

MAX_JSON_DEPTH = 64  # so that nothing which walks a value can run out of stack


def too_deep(value: object) -> bool:
    level = [value]
    for _ in range(MAX_JSON_DEPTH):
        containers = (item for item in level if isinstance(item, dict | list))
        level = [x for c in containers for x in (c.values() if isinstance(c, dict) else c)]
        if not level:
            return False
    return any(isinstance(item, dict | list) for item in level)


def whole(value: Any) -> Any:
    """An int for 30.0 or 1e6, which JSON does not tell from whole numbers. Else `value`."""
    return int(value) if isinstance(value, float) and value.is_integer() else value
