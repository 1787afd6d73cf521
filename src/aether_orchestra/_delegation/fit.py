"""Making a batch's result smaller without breaking its JSON."""

import json
from collections.abc import Callable
from typing import Any

from aether_orchestra._core.errors import UsageError
from aether_orchestra._core.messages import Json

# Never cut. Every other field is, so a new one needs no mention here.
_KEPT = frozenset({"taskId", "agentName", "status", "childId", "reason", "model", "usage"})
# How narrow a field gets so that all items fit; and how narrow on a page, where they cannot.
_LEAST_WIDTH = 40
_PAGE_WIDTH = 200
_LEAST_ITEM_CHARS = 50


def _chars(result: Json) -> int:
    return len(json.dumps(result, ensure_ascii=False))


def fit_result(
    result: Json, max_chars: int, *, offset: int = 0, size: Callable[[Json], int] = _chars
) -> Json:
    """A `batch_result` from item `offset` on, within `max_chars` of JSON. 0 is no cap.

    The longest fields are cut first, which marks their item `truncated`. If that is not enough,
    the last items go, and `nextOffset` is the index of the first of them. The counts stay whole.
    One item always stays, even past the cap, so that paging ends. `size` measures a result.
    """
    if max_chars < 0 or offset < 0:
        raise UsageError(f"max_chars and offset cannot be negative, got {max_chars} and {offset}")
    items = result["results"][offset:]
    whole = result | {"results": items}
    most = min(len(items), max_chars // _LEAST_ITEM_CHARS + 1)
    if not max_chars or (most == len(items) and size(whole) <= max_chars):
        return whole

    def form(count: int, width: int) -> Json:
        page = {name: value for name, value in result.items() if name != "results"}
        if "warnings" in page:
            page["warnings"] = _cut(page["warnings"], max(width, max_chars // 10))[0]
        if count < len(items):
            page["nextOffset"] = offset + count
        return page | {"results": [_cut_item(item, width) for item in items[:count]]}

    def fits(count: int, width: int) -> bool:
        return size(form(count, width)) <= max_chars

    count, least = most, _LEAST_WIDTH
    if items and not (most == len(items) and fits(most, least)):
        count = _greatest(1, most, lambda count: fits(count, _PAGE_WIDTH))
        least = _PAGE_WIDTH if count > 1 else least
    return form(count, _greatest(least, 4 * max_chars, lambda width: fits(count, width)))


def _greatest(low: int, high: int, passes: Callable[[int], bool]) -> int:
    """Or `low`, if none passes. It doubles upward, so that no try is much dearer than the last."""
    while low < high:
        attempt = min(2 * low, (low + high + 1) // 2)
        low, high = (attempt, high) if passes(attempt) else (low, attempt - 1)
    return low


def _cut_item(item: Json, width: int) -> Json:
    cut = dict(item)
    for name, value in item.items():
        if name in _KEPT:
            continue
        if isinstance(value, dict):  # a section, such as the report, keeps all its keys
            cut[name] = {key: _cut(part, width)[0] for key, part in value.items()}
            if (claims := value.get("unsupportedClaims")) and not cut[name]["unsupportedClaims"]:
                # Cut to nothing, the list would clear the child.
                first = {key: _cut(text, width)[0] for key, text in claims[0].items()}
                cut[name]["unsupportedClaims"] = [first]
        elif name == "output" and item["status"] == "success":  # it only repeats the report
            cut[name] = _cut(value, max(min(width, _PAGE_WIDTH), width // 4))[0]
        else:
            cut[name] = _cut(value, width)[0]
    return item if cut == item else cut | {"truncated": True}


def _cut(value: Any, room: int) -> tuple[Any, int]:
    """The start of `value` in about `room` characters, and the room left: negative if cut."""
    if isinstance(value, str):
        return (value, room - len(value)) if len(value) <= room else (f"{value[: room - 1]}…", -1)
    if isinstance(value, list):
        entries: list[Any] = []
        for entry in value:
            if (room := room - 2) <= 0:
                return entries, -1
            entry, room = _cut(entry, room)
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
            members[key], room = _cut(member, room)
        return members, room
    return value, max(0, room - len(str(value)))
