"""Keeping secrets out of text.

This runs on every event and journal entry. A substring search for each secret is several times
quicker than one regular expression for all, so a pattern runs only on text that has its value.
"""

import json
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from traceback import format_exception
from typing import Any, TypeVar

import attrs

T = TypeVar("T")

HIDDEN = "[hidden key]"
# Shorter values are placeholders such as "none", and hiding them would garble ordinary text.
LEAST_CHARS = 8
_SCALARS = frozenset({type(None), bool, int, float})


def _escaped(text: str) -> str:
    return json.dumps(text)[1:-1]


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


class Secrets:
    """Values to hide wherever they appear whole. The set only grows, for all who hold it."""

    def __init__(self, values: Iterable[str] = ()) -> None:
        # Other threads read these, so each is replaced and never changed.
        self._keys: frozenset[str] = frozenset()
        self._placed: frozenset[tuple[str, re.Pattern[str]]] = frozenset()
        self._values: tuple[str, ...] = ()
        self._in_json: tuple[str, ...] = ()
        self._encoded: tuple[bytes, ...] = ()
        self._shortest = 0
        self.add(*values)

    def add(self, *values: str) -> None:
        """Hide these from now on, as they are and as JSON spells them."""
        keys = {key for value in values if len(key := value.strip()) >= LEAST_CHARS}
        if not keys <= self._keys:
            self._keys = self._keys.union(keys, map(_escaped, keys))
            self._index()

    def add_between(self, before: str, value: str, after: str) -> None:
        """Hide a value that is also ordinary text, only between these regular expressions."""
        self._placed |= {(value, re.compile(f"(?m){before}({re.escape(value)})(?={after})"))}
        self._index()

    def __bool__(self) -> bool:
        return bool(self._values)

    @property
    def longest(self) -> int:
        """In bytes: how far past a cut one must look for a secret that the cut would halve."""
        return max(map(len, self._encoded), default=0)

    def are_in(self, data: bytes) -> bool:
        return any(key in data for key in self._encoded)

    def is_key(self, text: str) -> bool:
        return text.strip() in self._keys

    def in_json(self, text: str) -> bool:
        """Whether what `json.dumps` wrote may hold a secret. Far quicker than walking the value."""
        return any(map(text.__contains__, self._in_json))

    def hide(self, value: T) -> T:
        """Text, or a value made of text, with no secret in it."""
        hidden: T = self._hide(value) if self._values else value
        return hidden

    def traceback(self, error: BaseException) -> str:
        """An error as it may be logged."""
        return self.hide("".join(format_exception(error)))

    def spans(self, data: bytes) -> list[tuple[int, int]]:
        """Where the secrets are, in order."""
        text = data.decode(errors="surrogateescape") if self._values else ""
        spans, done, size = [], 0, 0
        for start, end in self._spans(text):
            first = size + len(_encoded(text[done:start]))
            done, size = end, first + len(_encoded(text[start:end]))
            spans.append((first, size))
        return spans

    def excerpt(self, data: bytes, start: int, end: int) -> bytes:
        """`data[start:end]` with secrets hidden, even those that reach past either end."""
        pieces = []
        for first, last in self.spans(data):
            if first < end and last > start:
                pieces.append(data[start:first])
                start = last
        return HIDDEN.encode().join([*pieces, data[start:end]])

    def split(self, data: bytes) -> tuple[bytes, bytes]:
        """For a stream: what can be passed on, and an end that may be the start of a secret."""
        data = self.excerpt(data, 0, len(data))
        cut = len(data)
        for key in self._encoded:
            at = max(len(data) - len(key), 0)
            while (at := data.find(key[0], at, cut)) >= 0:
                if key.startswith(data[at:]):
                    cut = at
                at += 1
        return data[:cut], data[cut:]

    def _index(self) -> None:
        values = self._keys.union(value for value, _ in self._placed)
        self._shortest = min(map(len, values))
        self._encoded = tuple(map(_encoded, self._keys))
        self._in_json = tuple(map(_escaped, values))
        self._values = tuple(values)

    def _spans(self, text: str) -> list[tuple[int, int]]:
        merged: list[tuple[int, int]] = []
        for start, end in sorted(self._occurrences(text)):
            if merged and start < merged[-1][1]:  # One secret may hold or overlap another.
                start, end = merged[-1][0], max(merged.pop()[1], end)
            merged.append((start, end))
        return merged

    def _occurrences(self, text: str) -> Iterator[tuple[int, int]]:
        for key in self._keys:
            end = 0
            while (start := text.find(key, end)) >= 0:
                yield start, (end := start + len(key))
        for value, pattern in self._placed:
            if value in text:
                yield from (found.span(1) for found in pattern.finditer(text))

    def _hide_text(self, text: str) -> str:
        if len(text) < self._shortest or not any(map(text.__contains__, self._values)):
            return text
        pieces, done = [], 0
        for start, end in self._spans(text):
            pieces.append(text[done:start])
            done = end
        return HIDDEN.join([*pieces, text[done:]])

    def _hide(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._hide_text(value)
        if type(value) in (tuple, list):
            return type(value)(map(self._hide, value))
        if type(value) is dict:
            return {self._hide(name): self._hide(item) for name, item in value.items()}
        changes = {}
        for name, alias in _fields(value.__class__):
            old = getattr(value, name)
            if type(old) not in _SCALARS and (new := self._hide(old)) != old:
                changes[alias] = new
        return attrs.evolve(value, **changes) if changes else value


@lru_cache(1024)
def _fields(kind: type) -> tuple[tuple[str, str], ...]:
    # A field that equality ignores, as `Report.data`, may hold anything of a caller's.
    return tuple((f.name, f.alias) for f in attrs.fields(kind) if f.eq) if attrs.has(kind) else ()


# For code that only hides. Nothing may be added to it.
NO_SECRETS = Secrets()
