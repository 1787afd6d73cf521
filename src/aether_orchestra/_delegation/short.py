"""One child's item in a short result, made from its item in the full one.

It has facts, which are the runtime's and are bounded, and a body, which may be of any length and
is read in stretches. The model's own text stays under `report` and `output`.
"""

from typing import Any

from aether_orchestra._core.messages import Json
from aether_orchestra._delegation.slicing import between, cut, length

_NOTHING: tuple[object, ...] = (None, "", [], {})
_IDENTITY = ("taskId", "name", "childId", "status", "reason")


def without_empties(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(without_empties, value))
    if not isinstance(value, dict):
        return value
    members = ((key, without_empties(member)) for key, member in value.items())
    return {key: member for key, member in members if member not in _NOTHING}


def shorten_ids(item: Json, chars: int) -> None:
    """Change a full result, or one of its items, in place."""
    for key in {"batchId", "childId"} & item.keys():
        item[key] = item[key][:chars]
    for holder, key in (item, "earlierAttempts"), (item.get("changes", {}), "conflictsWith"):
        if key in holder:
            holder[key] = [each[:chars] for each in holder[key]]
    for inner in item.get("results") or item.get("items") or ():
        shorten_ids(inner, chars)


def identity(item: Json) -> Json:
    known = {key: item[key] for key in _IDENTITY if item.get(key) not in (None, "")}
    if item["reason"] in ("done", "cancelled"):  # The status says as much.
        del known["reason"]
    return known


def facts(item: Json, room: int) -> Json:
    """What a parent must know without asking. Each text or list is cut to `room` characters."""
    was_cut = False

    def bounded(value: Any) -> Any:
        nonlocal was_cut
        if isinstance(value, dict):
            return {key: bounded(member) for key, member in value.items()}
        if isinstance(value, str | list):
            value, left = cut(value, room)
            was_cut |= left < 0
        return value

    evidence, check = item["evidence"], item.get("check")
    if check:
        output = check["output"] if check["exitCode"] else ""  # Its verdict is at its end.
        was_cut = len(output) > room
        check = check | {"output": output[-room:]}
    claims = [f"{claim['path']}: {claim['why']}" for claim in evidence["unsupportedClaims"]]
    found = {key: item.get(key) for key in ("item", "error", "activity", "warnings")} | {
        "check": check,
        "changes": item.get("changes"),
        "evidence": {
            "filesChanged": None if "changes" in item else evidence["filesChanged"],
            "unsupportedClaims": claims,
        },
    }
    found = identity(item) | bounded(without_empties(found))
    if item.get("items") == []:
        found["items"] = []
    return {**found, "truncated": True} if was_cut else found


def body(item: Json, *, detailed: bool = False) -> Json:
    """The detail comes last, so an offset into the one form holds for the other."""
    report = dict(item["report"] or {})
    data = {"data": report.pop("data")} if "data" in report else {}  # whole, even if empty
    found: Json = {"output": item["output"]} if item["output"] and item["reason"] else {}
    if report:
        found = {"report": {"summary": report["summary"]} | data | without_empties(report)}
    if item.get("diff"):
        found["diff"] = item["diff"]
    if detailed:
        shown = (*_IDENTITY, "report", "diff", *(["output"] if item["reason"] else []))
        rest = {key: value for key, value in item.items() if key not in shown}
        found |= without_empties(rest)
    return found


def stretch(whole: Json, start: int, end: int) -> Json:
    """A part of a `body`, and where the rest begins."""
    more = {"truncated": True, "nextOffset": end} if whole and end < length(whole) else {}
    part: Json = between(whole, start, end)
    return part | more
