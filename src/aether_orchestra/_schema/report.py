"""Asking for a report, and reading it."""

import json
import re
from itertools import islice
from typing import Any, Literal

from aether_orchestra._core.messages import Json
from aether_orchestra._core.outcomes import Artifact, Report
from aether_orchestra._util.text import well_formed

REPORT_REQUEST = """\
When you have finished, reply with only this JSON object and call no tool:
{"summary": "what you found or did, with the answer itself", \
"artifacts": [{"path": "a file", "relation": "read, modified or discovered", "note": "why"}], \
"decisions": ["..."], "nextSteps": ["..."], "outcome": "done"}
Lists may be empty. Longer findings can go in a "details" string. If part of the task is not done, \
say which, and make "outcome" "partial", or "blocked" if something stopped you."""

_RELATIONS = ("read", "modified", "discovered")
# Each with the words that models write in its place.
_OUTCOMES: dict[Literal["done", "partial", "blocked"], tuple[str, ...]] = {
    "done": ("success", "succeeded", "complete", "completed", "finished", "ok", ""),
    "partial": ("incomplete", "unfinished", "partial_success"),
    "blocked": ("failed", "failure", "error"),
}
_STRING = {"type": "string"}


def _object(**properties: Json) -> Json:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


REPORT_SCHEMA = _object(
    summary=_STRING,
    artifacts={
        "type": "array",
        "items": _object(path=_STRING, relation=_STRING | {"enum": [*_RELATIONS]}, note=_STRING),
    },
    decisions={"type": "array", "items": _STRING},
    nextSteps={"type": "array", "items": _STRING},
    outcome=_STRING | {"enum": [*_OUTCOMES]},
)

# A report starts the text, a line or a fence. One quoted in mid-sentence is only prose.
_OPENING = re.compile(r"(?:^|```(?:json)?)[ \t\ufeff]*(?=\{)", re.MULTILINE | re.IGNORECASE)
_MAX_OPENINGS = 200
# Models often write raw newlines inside strings.
_DECODER = json.JSONDecoder(strict=False)


class BadReport(Exception):
    """The text holds no valid report. The message tells the model why."""


def parse_report(text: str) -> Report:
    return read_report(find_report(text))


def find_report(text: str) -> Json:
    """The last report in `text`, bare or fenced."""
    objects: list[Json] = []
    problem, end = "it holds no JSON object", 0
    for opening in islice(_OPENING.finditer(text), _MAX_OPENINGS):
        if opening.end() < end:
            continue
        try:
            value, end = _DECODER.raw_decode(text, opening.end())
        except (ValueError, RecursionError) as error:
            problem = f"its JSON is not valid ({error})"
        else:
            objects.append(value)
    if not objects:
        raise BadReport(problem)
    return next((o for o in reversed(objects) if "summary" in o), objects[-1])


def read_report(data: Json) -> Report:
    summary = _text(data.get("summary"), "summary")
    if not summary.strip():
        raise BadReport("`summary` is empty")
    details = data.get("details")
    if details is not None and not isinstance(details, str):
        details = json.dumps(details, ensure_ascii=False)
    steps = "nextSteps" if "nextSteps" in data else "next_steps"
    return Report(
        summary,
        tuple(_artifact(item) for item in _list(data, "artifacts")),
        tuple(_text(item, "decisions[]") for item in _list(data, "decisions")),
        tuple(_text(item, "nextSteps[]") for item in _list(data, steps)),
        details and well_formed(details),
        outcome=_outcome(data.get("outcome") or _stray_status(data)),
    )


def _stray_status(data: Json) -> str | None:
    """Some models write the outcome under this key. Any other word there is theirs to use."""
    word = str(data.get("status")).lower()
    return word if word in ("partial", "blocked", "incomplete", "failed") else None


def _outcome(value: object) -> Literal["done", "partial", "blocked"]:
    word = "" if value is None else str(value).strip().lower()
    for outcome, others in _OUTCOMES.items():
        if word == outcome or word in others:
            return outcome
    raise BadReport(f"`outcome` must be one of {', '.join(_OUTCOMES)}")


def _artifact(data: object) -> Artifact:
    if not isinstance(data, dict):
        raise BadReport("each of `artifacts` must be an object with `path`, `relation` and `note`")
    if data.get("relation") not in _RELATIONS:
        raise BadReport(f"`artifacts[].relation` must be one of {', '.join(_RELATIONS)}")
    note = _text(data.get("note") or "", "artifacts[].note")
    return Artifact(_text(data.get("path"), "artifacts[].path"), data["relation"], note)


def _list(data: Json, key: str) -> list[Any]:
    value = data.get(key)
    if value is not None and not isinstance(value, list):
        raise BadReport(f"`{key}` must be a list")
    return value or []


def _text(value: object, name: str) -> str:
    if not isinstance(value, str):
        raise BadReport(f"`{name}` must be a string")
    return well_formed(value)
