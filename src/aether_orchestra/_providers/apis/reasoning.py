"""`reasoningEffort` and sampling, in the form that a model takes.

A model's name tells what is known of it. A rejection teaches the rest: it adds a field's name,
or one value as `effort=xhigh` or `thinking=adaptive`, to `Dialect.omit`.
"""

import json
import re
from collections.abc import Iterable
from hashlib import sha256

from attrs import evolve

from aether_orchestra._core.messages import Json
from aether_orchestra._providers.apis.wire import UNWANTED, Dialect, unwanted
from aether_orchestra._providers.families import family_of
from aether_orchestra._settings.definitions import Effort, ModelSettings

_LEVELS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
_BUDGETS = {"minimal": 1024, "low": 1024, "medium": 4096, "high": 10240, "xhigh": 10240}
_MAX_BUDGET = 32768
_LEAST_BUDGET = 1024
_ANSWER_TOKENS = 1024  # What a thinking budget leaves of the output cap.
_OPENAI_REASONER = re.compile(r"(?:.*openai\.)?(?:o\d|gpt-[5-9])")
_FIXED_VALUE = re.compile(r"may only be|only \S+ is allowed")
_THOUGHTS = ("thinking", "redacted_thinking", "reasoning")
_STALE = re.compile(
    r"invalid\W+(?:signature|data)\W+in\W+(?:redacted_)?thinking|(?:prefix|model)_mismatch"
    r"|invalid_encrypted_content|item with id\W+rs_\S+ not found"
)


def level(effort: Effort | None, omit: frozenset[str]) -> str | None:
    """The nearest level that the model has, lower ones first. Only `disabled` leads to `none`."""
    if effort is None or effort == "default" or "effort" in omit:
        return None
    at = 0 if effort == "disabled" else _LEVELS.index(effort)
    nearest = (_LEVELS[at], *reversed(_LEVELS[1:at]), *_LEVELS[at + 1 :])
    return next((name for name in nearest if f"effort={name}" not in omit), None)


def sampling(settings: ModelSettings, model: str, effort: str | None) -> Json:
    """The sampling fields, which OpenAI's models reject while they reason."""
    if effort not in (None, "none") and _OPENAI_REASONER.match(model):
        return {}
    return {"temperature": settings.temperature, "top_p": settings.top_p}


def claude_lacks(model: str) -> frozenset[str]:
    """What a model's name says that it rejects. An unknown one is taken to think adaptively."""
    lacks = {"effort=none", "effort=minimal"}
    family = family_of(model)
    if family.maker == "anthropic" and (version := family.version):
        if version >= (4, 7):
            lacks |= {"temperature", "top_p"}
        else:
            lacks |= {"effort=xhigh"}
        if version < (4, 6):
            takes_effort = version == (4, 5) and "opus" in model
            lacks |= {"thinking=adaptive", "effort=max" if takes_effort else "effort"}
        if version < (3, 7):
            lacks |= {"thinking=enabled", "thinking=disabled"}
    return frozenset(lacks)


def thinking(
    effort: Effort | None, omit: frozenset[str], usual_cap: int, hard_cap: int | None
) -> tuple[Json | None, int]:
    """Messages' `thinking` and `max_tokens`. A budget can raise `usual_cap`, never `hard_cap`."""
    cap = usual_cap if hard_cap is None else min(usual_cap, hard_cap)
    if effort is None or effort == "default":
        return None, cap
    modes = ("disabled",) if effort == "disabled" else ("adaptive", "enabled")
    mode = next((mode for mode in modes if f"thinking={mode}" not in omit), None)
    if mode != "enabled":
        return {"type": mode} if mode else None, cap
    budget = _BUDGETS.get(effort, _MAX_BUDGET)
    room = usual_cap if usual_cap > budget else budget + _ANSWER_TOKENS
    if hard_cap is not None and hard_cap < room:
        room, budget = hard_cap, min(budget, hard_cap - _ANSWER_TOKENS)
    if budget < _LEAST_BUDGET:
        return None, cap
    return {"type": mode, "budget_tokens": budget}, room


def refused(body: Json, effort: str | None, complaint: str) -> set[str]:
    """What a rejection says that the model lacks. A value out of range stays the user's error."""
    if "top_p" in body and "top_p" in complaint and "cannot both" in complaint:
        return {"top_p"}
    if names := unwanted(body, complaint, "temperature", "top_p"):
        return names
    if "temperature" in body and "temperature" in complaint and _FIXED_VALUE.search(complaint):
        return {"temperature"}
    mode = body.get("thinking", {}).get("type")
    mismatch = UNWANTED.search(complaint) or re.search("expected tags|input should be", complaint)
    if mode and "thinking" in complaint and mismatch:
        return {f"thinking={mode}"}
    if effort and re.search(r"effort|\breasoning\W.*support|parameter\W+reasoning\b", complaint):
        about_value = re.search(rf"\b{effort}\b|input should be|one of", complaint)
        return {f"effort={effort}" if about_value else "effort"}
    return set()


def disown(dialect: Dialect, sent: Iterable[Json], complaint: str) -> Dialect:
    """Give up the thoughts among `sent` if a rejection says that their seal no longer holds."""
    if not _STALE.search(complaint):
        return dialect
    thoughts = {_fingerprint(part) for part in sent if part.get("type") in _THOUGHTS}
    return evolve(dialect, stale=dialect.stale | thoughts)


def is_stale(part: Json, dialect: Dialect) -> bool:
    if not dialect.stale or part.get("type") not in _THOUGHTS:
        return False
    return _fingerprint(part) in dialect.stale


def _fingerprint(part: Json) -> bytes:
    return sha256(json.dumps(part).encode()).digest()[:16]
