"""The seam between a way to run a child and what wraps it.

A runner sets a child up once, and gives its `Work`. Calling that continues the child's transcript
until the child next stops. So a wrapper sends a child back by adding a message and calling again,
and the child keeps its tools, its processes and its session meanwhile.
"""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from typing import TypeAlias, TypeVar

import trio

from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.outcomes import Job, Outcome

T = TypeVar("T")

Work: TypeAlias = Callable[[], Awaitable[T]]
_Runner: TypeAlias = Callable[[Job, ChildContext], AbstractAsyncContextManager[Work[T]]]
# Its work gives None once the child has closed with text, which `with_report` reads.
BaseRunner: TypeAlias = _Runner[Outcome | None]
ChildRunner: TypeAlias = _Runner[Outcome]
_Review: TypeAlias = Callable[[Work[T], Job, ChildContext], Awaitable[Outcome]]


def reviewed(inner: _Runner[T], review: _Review[T]) -> ChildRunner:
    """A runner whose work is `review`, which calls the inner work as often as it needs."""
    return partial(_reviewing, inner, review)


@asynccontextmanager
async def _reviewing(
    inner: _Runner[T], review: _Review[T], job: Job, context: ChildContext
) -> AsyncIterator[Work[Outcome]]:
    async with inner(job, context) as work:
        yield partial(review, work, job, context)


async def run_once(runner: ChildRunner, job: Job, context: ChildContext) -> Outcome:
    async with runner(job, context) as work:
        try:
            return await work()
        except trio.Cancelled as cancelled:
            # While a crowd of children tidy up, their frames would set off the cycle collector.
            cancelled.__traceback__ = None
            raise
