"""Judging the keys that we do not know.

An unknown key is ignored with a warning, unless ignoring it could give an agent more than its
author meant. Then it is an error.
"""

import re
from collections.abc import Collection, Iterator

from attrs import evolve, frozen

from aether_orchestra._core.errors import SettingsError
from aether_orchestra._settings.homes import LIMIT_KEYS, LIMITS_HOME, TOOLS_HOME, home_of
from aether_orchestra._settings.nodes import Node
from aether_orchestra._settings.spelling import near_miss, squash

_LIMIT_WORDS = re.compile(r"^max|limit|timeout|budget|deadline")
# These are limits when they have a number.
_MEASURES = re.compile(r"turns|steps|iterations|cost|spend|usd|depth|concurren|parallel")
_ACCESS_KEYS = ("tools", "allow", "deny", "allowedTools", "disallowedTools", "permissions")
_ACCESS_WORDS = re.compile(
    r"tool|allow|deny|denied|permi[st]|restrict|forbid|^block|exclude|(white|black)list"
    r"|^access|readonly|sandbox|isolat|disable|enabled$|approv|confirm"
    r"|^no(shell|bash|write|edit|net|web|internet)|^offline$"
)
# These are restrictions when they are switched off.
_ABILITIES = re.compile(
    r"(can|may)?(shell|bash|exec|execute|commands?|read|write|writable|edit|delete|network|net|web"
    r"|internet|spawn|delegate|subagents)s?(access)?"
)
# These sound like restrictions, but ignoring them grants nothing.
_HARMLESS = re.compile(r"defer|alwaysallow|autoapprove|allowpaths?|maxresultchars|maxretries")
_NESTED = ("allow", "deny", "tools", "check", "sandbox", "isolation")
_HARMLESS_VALUES = (("disabled", False), ("enabled", True))
_COMMENT = re.compile(r"//|#|[$_]*(comment|note)s?\d*$|\$schema$", re.IGNORECASE)


@frozen
class UnknownKey:
    """An unknown key, its value, and the known key that it is close to."""

    key: str
    node: Node
    meant: str | None

    @property
    def is_comment(self) -> bool:
        return is_comment(self.key)

    @property
    def is_limit(self) -> bool:
        if type(self.node.value) in (int, float) and self._sounds_like(_MEASURES, ()):
            return True
        inner = self.node.value if isinstance(self.node.value, dict) and not self.is_comment else ()
        # "maxTokens" is a sampling option too, which has a guard of its own.
        if any(key in LIMIT_KEYS and key != "maxTokens" for key in inner):
            return True
        return self.node.given and self._sounds_like(_LIMIT_WORDS, LIMIT_KEYS)

    @property
    def is_access(self) -> bool:
        value = self.node.value
        is_off = value is False or value in ("none", "off", "never", "no", "false", "ask")
        return not self.is_comment and bool(
            self._sounds_like(_ACCESS_WORDS, _ACCESS_KEYS)
            or home_of(self.key)
            or _holds_filter(value)
            or (is_off and _ABILITIES.fullmatch(squash(self.key)))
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
        sure = evolve(self, meant=self.meant and near_miss(self.key, [self.meant], 0.92))
        if self.is_access:
            raise sure.refusal(home_of(self.key) or TOOLS_HOME)
        if limits and self.is_limit:
            raise sure.refusal(LIMITS_HOME)
        self.warn()


def is_comment(key: str) -> bool:
    return bool(_COMMENT.match(key))


def _holds_filter(value: object) -> bool:
    """Whether this has the shape of a restriction, whatever its key is called."""
    if isinstance(value, str):
        return squash(value) in ("readonly", "deny", "worktree", "sandbox", "alwaysask")
    if isinstance(value, dict):
        return any(squash(key) in _NESTED or _holds_filter(item) for key, item in value.items())
    return isinstance(value, list) and any(
        isinstance(item, str) and re.fullmatch(r"[\w-]+__[\w*-]+", item[:200]) for item in value
    )


def unknown_keys(node: Node, known: Collection[str]) -> Iterator[UnknownKey]:
    for key, value in node.entries():
        if key not in known:
            if is_comment(key):
                value.ignored.add(value.path)
            yield UnknownKey(key, value, None if is_comment(key) else near_miss(key, known))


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
