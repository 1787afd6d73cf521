"""Remembering work on values that cannot be hashed, such as the schemas that siblings share."""

from collections.abc import Callable, Hashable
from functools import wraps
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])

_MOST = 4096


def by_identity(function: F) -> F:
    """Cache by the very object in the first argument, which must not change, and by the others."""
    known: dict[Hashable, tuple[object, object]] = {}

    @wraps(function)
    def cached(value: object, *others: Hashable) -> object:
        if (found := known.get(key := (id(value), *others))) is None:
            if len(known) >= _MOST:
                known.clear()
            # The value is kept too, so that no other object can get its id.
            found = known[key] = value, function(value, *others)
        return found[1]

    return cast(F, cached)
