"""Keeping the values of providers' keys out of text."""

import json
from collections.abc import Iterable
from functools import lru_cache
from traceback import format_exception
from typing import Any, TypeVar

import attrs

T = TypeVar("T")

HIDDEN = "[hidden key]"
# Shorter values are placeholders such as "none", and hiding them would garble ordinary text.
_LEAST_CHARS = 8
_SCALARS = frozenset({type(None), bool, int, float})


class Secrets:
    """Values to hide wherever they appear whole."""

    def __init__(self, values: Iterable[str] = ()) -> None:
        keys = {key for value in values if len(key := value.strip()) >= _LEAST_CHARS}
        # Longest first, since one key may contain another.
        self._keys = sorted(keys, key=len, reverse=True)
        self._encoded = [key.encode(errors="surrogateescape") for key in self._keys]
        self._escaped = [json.dumps(key)[1:-1] for key in self._keys]

    def __or__(self, other: "Secrets") -> "Secrets":
        return Secrets([*self._keys, *other._keys])

    def __bool__(self) -> bool:
        return bool(self._keys)

    def are_in(self, data: bytes) -> bool:
        return any(key in data for key in self._encoded)

    def is_key(self, text: str) -> bool:
        return text.strip() in self._keys

    def in_json(self, text: str) -> bool:
        """Whether what `json.dumps` wrote may hold a key. Far quicker than walking the value."""
        return any(key in text for key in self._escaped)

    def hide(self, value: T) -> T:
        """Text, or a value made of text, with no key in it."""
        hidden: T = self._hide(value) if self._keys else value
        return hidden

    def traceback(self, error: BaseException) -> str:
        """An error as it may be logged."""
        return self.hide("".join(format_exception(error)))

    def split(self, data: bytes) -> tuple[bytes, bytes]:
        """For a stream: what can be passed on, and an end that may be the start of a key."""
        for key in self._encoded:
            data = data.replace(key, HIDDEN.encode())
        cut = len(data)
        for key in self._encoded:
            at = max(len(data) - len(key), 0)
            while (at := data.find(key[0], at, cut)) >= 0:
                if key.startswith(data[at:]):
                    cut = at
                at += 1
        return data[:cut], data[cut:]

    def _hide(self, value: Any) -> Any:
        if isinstance(value, str):
            for key in self._keys:
                value = value.replace(key, HIDDEN)
        elif type(value) in (tuple, list):
            return type(value)(map(self._hide, value))
        elif type(value) is dict:
            return {self._hide(name): self._hide(item) for name, item in value.items()}
        elif fields := _fields(value.__class__):
            changes = {}
            for name, alias in fields:
                old = getattr(value, name)
                if type(old) not in _SCALARS and (new := self._hide(old)) != old:
                    changes[alias] = new
            return attrs.evolve(value, **changes) if changes else value
        return value


@lru_cache(1024)
def _fields(kind: type) -> tuple[tuple[str, str], ...]:
    # A field that equality ignores, as `Report.data`, may hold anything of a caller's.
    return tuple((f.name, f.alias) for f in attrs.fields(kind) if f.eq) if attrs.has(kind) else ()


NO_SECRETS = Secrets()
