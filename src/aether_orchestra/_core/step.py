"""One model request's or tool call's hold on the `max_concurrency` permits."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from contextvars import ContextVar
from typing import Protocol

import trio

from aether_orchestra._core.timer import Timer


class InTool(Protocol):
    """The context of a call of a program's tool."""

    @property
    def batch_id(self) -> str: ...

    def aside(self) -> AbstractAsyncContextManager[None]: ...


# The call that this code runs in, with its event loop's token. It is emptied when the call ends,
# for the sake of tasks that outlive it.
TOOL_CALL = ContextVar[Sequence[tuple[InTool, trio.lowlevel.TrioToken]]]("tool_call", default=())


def waiting_for_children() -> AbstractAsyncContextManager[None]:
    """A program's tool that waits for a batch puts aside its permit, which that batch may need."""
    here = trio.lowlevel.current_trio_token()
    return next((call.aside() for call, loop in TOOL_CALL.get() if loop is here), nullcontext())


class Step:
    """Holds a leading part of `permits`, so that all steps take them in one order."""

    def __init__(self, permits: tuple[trio.Semaphore, ...], timer: Timer) -> None:
        self._permits = permits
        self._timer = timer
        self._held = 0
        self._working = False
        self._away = 0

    async def take(self) -> None:
        await trio.lowlevel.checkpoint_if_cancelled()
        while not self._away and (next_one := self._held) < len(self._permits):
            permits = self._permits[next_one]
            if permits.value:  # Then nobody is queueing for it.
                permits.acquire_nowait()
            else:
                with self._timer.waiting():
                    await permits.acquire()
            if self._away or self._held != next_one:
                permits.release()
            else:
                self._held += 1
        if not (self._away or self._working):
            self._working = True
            self._timer.shift(working=1)

    def leave(self) -> None:
        self._away += 1
        for permits in self._permits[: self._held]:
            permits.release()
        self._held = 0
        if self._working:
            self._working = False
            self._timer.shift(working=-1)

    @asynccontextmanager
    async def aside(self) -> AsyncIterator[None]:
        """Give the permits up for a wait on people or descendants, and queue for them after."""
        self.leave()
        try:
            yield
        finally:
            self._away -= 1
            await self.take()
