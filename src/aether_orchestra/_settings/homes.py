"""Where each of our restrictions belongs, for telling someone who wrote it elsewhere."""

import re

from attrs import fields

from aether_orchestra._core.limits import Limits
from aether_orchestra._settings.spelling import near_miss, squash
from aether_orchestra._util.text import camel

LIMIT_KEYS = ("limits", *(camel(attribute.name) for attribute in fields(Limits)))
LIMITS_HOME = 'limits go in orchestra.json, under "limits" or "agents.NAME.limits"'
TOOLS_HOME = 'restrict tools on each agent in settings.json, as "tools": {"allow" or "deny": [...]}'

_OPTION = 'write "agents": {"NAME": {%s}} in orchestra.json'
_CHECK = _OPTION % '"check": "tests"' + ', beside "checks": {"tests": "COMMAND"}'
_WORKTREE = _OPTION % '"isolation": "worktree"'
_HOMES = {
    "check": _CHECK,
    "checks": _CHECK,
    "isolation": _WORKTREE,
    "worktree": _WORKTREE,
    "sandbox": _OPTION % '"sandbox": true',
}
_PHRASE = re.compile(r"(?:use|run|require|default)?(\w+?)(?:ed|mode|command|cmd|name)?")


def home_of(key: str) -> str | None:
    """How to write the check, worktree or sandbox that this key seems to ask for."""
    phrase = _PHRASE.fullmatch(squash(key))
    meant = phrase and near_miss(phrase[1], _HOMES, 0.82)
    return _HOMES[meant] if meant else None
