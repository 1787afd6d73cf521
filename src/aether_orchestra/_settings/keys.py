"""Judging the keys that we do not know.

An unknown key is ignored with a warning, unless ignoring it could give an agent more than its
author meant. Then it is an error.
"""

import re
from collections.abc import Collection, Iterator

from attrs import evolve, fields, frozen

from aether_orchestra._core.errors import SettingsError
from aether_orchestra._core.limits import Limits
from aether_orchestra._settings.nodes import Node
from aether_orchestra._settings.spelling import near_miss, squash
from aether_orchestra._util.text import camel

_LIMIT_KEYS = ("limits", *(camel(attribute.name) for attribute in fields(Limits)))
_LIMIT_WORDS = re.compile(r"^max|limit|timeout|budget")
_ACCESS_KEYS = ("tools", "allow", "deny", "allowedTools", "disallowedTools", "permissions")
_ACCESS_WORDS = re.compile(
    r"tool|allow|deny|denied|permi[st]|restrict|forbid|^block|exclude|(white|black)list"
    r"|^access|readonly|sandbox|isolat|disable|enabled$"
)
# These sound like restrictions, but ignoring them grants nothing.
_HARMLESS = re.compile(r"defer|alwaysallow|allowpaths|maxresultchars|maxretries")
_HARMLESS_VALUES = (("disabled", False), ("enabled", True))
_COMMENT = re.compile(r"//|#|[$_]*(comment|note)s?\d*$|\$schema$", re.IGNORECASE)

_ACCESS_FIX = (
    'restrict tools on each agent in settings.json, as "tools": {"allow" or "deny": [...]}'
)
_LIMIT_FIX = 'limits go in orchestra.json, under "limits" or "agents.NAME.limits"'


@frozen
class UnknownKey:
    """An unknown key, its value, and the known key that it is close to."""

    key: str
    node: Node
    meant: str | None

    @property
    def is_comment(self) -> bool:
        return bool(_COMMENT.match(self.key))

    @property
    def is_limit(self) -> bool:
        return self.node.given and self._sounds_like(_LIMIT_WORDS, _LIMIT_KEYS)

    @property
    def is_access(self) -> bool:
        return self._sounds_like(_ACCESS_WORDS, _ACCESS_KEYS) or (
            not self.is_comment and _holds_filter(self.node.value)
        )

    def _sounds_like(self, words: re.Pattern[str], keys: Collection[str]) -> bool:
        key = squash(self.key)
        if self.is_comment or _HARMLESS.match(key) or (key, self.node.value) in _HARMLESS_VALUES:
            return False
        return bool(words.search(key) or near_miss(key, keys))

    def warn(self) -> None:
        fix = f'did you mean "{self.meant}"?' if self.meant else "remove it"
        self.node.ignored.add(self.node.path)
        self.node.warn(f"unknown key, ignored; {fix}")

    def refusal(self, fix: str = "remove it") -> SettingsError:
        fix = f'did you mean "{self.meant}"?' if self.meant else fix
        self.node.ignored.add(self.node.path)
        return self.node.error(f"unknown key, which cannot safely be ignored; {fix}")

    def judge(self, guarded: Collection[str] = (), *, limits: bool = True) -> None:
        """Raise if this may be a restriction, or was meant to be a `guarded` key; else warn."""
        if self.meant in guarded:
            raise self.refusal()
        # A harmless near miss is no excuse: "deniedTools" is close to "deferTools".
        if self.is_access:
            raise evolve(self, meant=None).refusal(_ACCESS_FIX)
        if limits and self.is_limit:
            raise evolve(self, meant=None).refusal(_LIMIT_FIX)
        self.warn()


def _holds_filter(value: object) -> bool:
    """Whether this has the shape of a restriction, whatever its key is called."""
    if isinstance(value, str):
        return squash(value) in ("readonly", "deny")
    if isinstance(value, dict):
        return any(squash(key) in ("allow", "deny", "tools") for key in value)
    return isinstance(value, list) and any(
        isinstance(item, str) and re.fullmatch(r"[\w-]+__[\w*-]+", item[:200]) for item in value
    )


def unknown_keys(node: Node, known: Collection[str]) -> Iterator[UnknownKey]:
    for key, value in node.entries():
        if key not in known:
            if _COMMENT.match(key):
                value.ignored.add(value.path)
            yield UnknownKey(key, value, None if _COMMENT.match(key) else near_miss(key, known))


def check_repeats(node: Node, guarded: Collection[str] = ()) -> None:
    for key in node.object().repeated:
        if key in guarded:
            node.once(key)
        node[key].warn("written twice, and only the last counts; keep one")


def check_keys(node: Node, known: Collection[str], guarded: Collection[str] = ()) -> None:
    """Judge an object's unknown and repeated keys. `guarded` ones must not go astray."""
    for unknown in unknown_keys(node, known):
        unknown.judge(guarded)
    check_repeats(node, guarded)


def check_restriction_keys(node: Node, known: Collection[str]) -> None:
    """Inside a restriction, every key is part of it."""
    for unknown in unknown_keys(node, known):
        if not unknown.is_comment:
            raise unknown.refusal("the keys here are " + ", ".join(f'"{key}"' for key in known))
        unknown.warn()
    check_repeats(node, known)
