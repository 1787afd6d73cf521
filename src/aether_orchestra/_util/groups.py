"""Getting exceptions out of the groups that nurseries put them in."""

from collections.abc import Iterator
from contextlib import contextmanager


def lone(error: BaseException) -> BaseException:
    """The one exception inside nested groups, or `error` itself if there are several."""
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return error


def first(error: BaseException) -> BaseException:
    """The first exception inside nested groups."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


@contextmanager
def unwrapped() -> Iterator[None]:
    """Let a lone exception, Ctrl-C included, out of the groups that nurseries put it in."""
    try:
        yield
    except BaseExceptionGroup as group:
        error = lone(group)
        context = error.__context__
        try:
            raise error from error.__cause__
        finally:
            # Either link would be a cycle, which keeps every frame that it has come through.
            error.__context__ = context
            del error, context
