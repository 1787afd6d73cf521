"""Which unknown keys of another product's file are restrictions, which cannot be ignored.

Published agents carry all kinds of keys for other programs, so a key must be about access as a
whole: `blocked_commands` is, and `related_tools` or `blockchain` is not.
"""

import re
from collections.abc import Collection

from aether_orchestra._settings.front_matter import BadMarkdown
from aether_orchestra._settings.homes import LIMIT_KEYS, LIMITS_HOME, home_of
from aether_orchestra._settings.spelling import near_miss, squash
from aether_orchestra._util.text import one_line

_KNOWN = (
    *("tools", "allowedTools", "disallowedTools", "permissions", "permissionMode"),
    *("sandbox_mode", "approval_policy", "isolation"),
)
_LIMITING = (
    "(?:dis)?allow(?:ed)?|deny|denied|forbid(?:den)?|block(?:ed)?|ban(?:ned)?|exclud(?:ed?)"
    "|restrict(?:ed|ions?)?|permit(?:ted)?|permissions?|(?:white|black)list|readonly"
    "|sandbox(?:ed)?|(?:dis|en)abled?|includetools|no(?=tools|shell|bash|write|edit|network)"
)
_LIMITED = (
    "tools?|commands?|paths?|files?|dirs?|directories|folders?|domains?|urls?|agents?|mcp|servers?"
    "|shell|bash|reads?|writes?|edits?|network|web|access|mode|list|only|default|rules?|for|ed"
)
_ACCESS_KEY = re.compile(rf"(?:{_LIMITED})*(?:{_LIMITING})(?:{_LIMITING}|{_LIMITED})*")
_REMARKS = ("doc", "docs", "note", "notes", "comment", "reason", "help", "info")
_GRANTS_ALL = re.compile(r"enabled?:true|(?:disabled?|readonly|sandbox(?:ed)?|restricted):false")


def restricts(key: str, value: object) -> bool:
    name = squash(key)
    if isinstance(value, str) and _GRANTS_ALL.fullmatch(f"{name}:{value.lower()}"):
        return False
    if name.endswith(_REMARKS):
        return False
    if _home(key, value) or _ACCESS_KEY.fullmatch(name[:60]) or near_miss(name, _KNOWN, 0.8):
        return True
    if isinstance(value, dict):
        return any(squash(inner) in ("allow", "deny") for inner in value)
    is_closed = isinstance(value, str) and squash(value) in ("readonly", "deny", "false")
    return is_closed and bool(re.fullmatch(rf"(?:{_LIMITED})+", name[:60]))


def _home(key: str, value: object) -> str | None:
    """How to write this, if it is a restriction of our own that these files have no key for."""
    if near_miss(key, LIMIT_KEYS, 0.85) and squash(key) != "maxtokens":
        return LIMITS_HOME
    return None if str(value).lower() in ("false", "none", "") else home_of(key)


def refusal(key: str, known: Collection[str]) -> BadMarkdown:
    meant = near_miss(key, known)
    # To write a denial under a key that allows would grant the very tools.
    if re.match("dis|den|forb|block|ban|excl|no", squash(key)) and "tool" in key.lower():
        meant = "disallowedTools" if "disallowedTools" in known else None
    fix = f'did you mean "{meant}"?' if meant else _home(key, True) or "correct or remove it"
    return BadMarkdown(
        f'the unknown key "{one_line(key, 60)}" looks like a restriction, '
        f"which cannot safely be ignored; {fix}"
    )
