"""Letting one request write a shared prefix to the provider's cache before its siblings are sent.

An entry can be read only once the response that wrote it has begun. Requests sent before then
each pay to write it.
"""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import trio
from attrs import define, field

MOST_WAIT_SECONDS = 5
# The shortest time for which a provider keeps an entry after its last use, less a margin.
_WARM_SECONDS = 280

# Called when the response to the request that this task is sending begins.
on_response_begun: ContextVar[Callable[[], None] | None] = ContextVar("begun", default=None)


@define
class _FirstRequest:
    deadline: float
    over: trio.Event = field(factory=trio.Event)


class CachedPrefixes:
    """Which prefixes the providers are taken to hold, and which are being written."""

    def __init__(self) -> None:
        self._warm_until: dict[Hashable, float] = {}  # the soonest to expire first
        self._first: dict[Hashable, _FirstRequest] = {}

    def is_being_written(self, prefix: Hashable) -> bool:
        return prefix in self._first

    async def wait(self, prefix: Hashable) -> None:
        """Until the first request's response begins. If it fails, one waiter takes its place."""
        with trio.move_on_after(MOST_WAIT_SECONDS) as patience:
            while first := self._first.get(prefix):
                patience.deadline = min(patience.deadline, first.deadline)
                await first.over.wait()

    @contextmanager
    def sending(self, prefix: Hashable) -> Iterator[None]:
        """Around one request. It is the first if the cache is cold and no other is."""
        now, first = trio.current_time(), None
        if self._warm_until.get(prefix, now) <= now and prefix not in self._first:
            first = self._first[prefix] = _FirstRequest(now + MOST_WAIT_SECONDS)
        token = on_response_begun.set(lambda: self._warmed(prefix))
        try:
            yield
        finally:
            on_response_begun.reset(token)
            if first and self._first.get(prefix) is first:
                self._first.pop(prefix).over.set()

    def _warmed(self, prefix: Hashable) -> None:
        now, warm = trio.current_time(), self._warm_until
        warm.pop(prefix, None)
        warm[prefix] = now + _WARM_SECONDS
        while warm[oldest := next(iter(warm))] <= now:
            del warm[oldest]
        if first := self._first.pop(prefix, None):
            first.over.set()
