"""Getting exceptions out of the groups that nurseries put them in."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any

import trio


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


async def gather(*calls: Callable[[], Awaitable[Any]]) -> list[Any]:
    """Make the calls at once. The first to fail cancels the rest, and its error is raised."""
    results: list[Any] = [None] * len(calls)

    async def make(index: int) -> None:
        results[index] = await calls[index]()

    try:
        async with trio.open_nursery() as nursery:
            for index in range(len(calls)):
                nursery.start_soon(make, index)
    except ExceptionGroup as group:
        raise first(group) from None
    return results
