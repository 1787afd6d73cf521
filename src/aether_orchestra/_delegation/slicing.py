"""Parts of JSON values that are still JSON."""

from collections.abc import Callable
from typing import Any

from aether_orchestra._core.messages import Json


def greatest(low: int, high: int, passes: Callable[[int], bool]) -> int:
    """Or `low`, if none passes. It doubles upward, so that no try is much dearer than the last."""
    while low < high:
        attempt = min(2 * low, (low + high + 1) // 2)
        low, high = (attempt, high) if passes(attempt) else (low, attempt - 1)
    return low


def length(value: Any) -> int:
    """A text counts its characters, and any other value that holds nothing counts as one."""
    if isinstance(value, list | dict):
        return sum(map(length, value.values() if isinstance(value, dict) else value)) or 1
    return len(value) or 1 if isinstance(value, str) else 1


def between(value: Any, start: int, end: int) -> Any:
    """What lies in this stretch of the value's `length`, in the same shape.

    Stretches that follow each other hold every character once.
    """
    if not isinstance(value, list | dict):
        return value[max(start, 0) : end] if isinstance(value, str) else value
    parts = {}
    for key, member in value.items() if isinstance(value, dict) else enumerate(value):
        if end <= 0:
            break
        if start < (size := length(member)):
            parts[key] = between(member, start, end)
        start, end = start - size, end - size
    return parts if isinstance(value, dict) else list(parts.values())


def cut(value: Any, room: int) -> tuple[Any, int]:
    """The start of `value` in about `room` characters, and the room left: negative if cut."""
    if isinstance(value, str):
        return (value, room - len(value)) if len(value) <= room else (f"{value[: room - 1]}…", -1)
    if isinstance(value, list):
        entries: list[Any] = []
        for entry in value:
            if (room := room - 2) <= 0:
                return entries, -1
            entry, room = cut(entry, room)
            if room < 0:
                # Half a record would lack keys that its readers expect.
                return entries if entries or isinstance(entry, dict) else [entry], -1
            entries.append(entry)
        return entries, room
    if isinstance(value, dict):
        members: Json = {}
        for key, member in value.items():
            if (room := room - len(key) - 4) <= 0:
                return members, -1
            members[key], room = cut(member, room)
        return members, room
    return value, max(0, room - len(str(value)))
