"""Reading many streams together, at intervals.

Waking a task for each token costs many times more than parsing the token. So streams are left to
gather in the kernel, and one task polls them all while the others sleep.

- While any stream is polled, the task of the oldest keeps the time. It hands that on as it leaves.
- What a poll raises is raised in the stream's own task.
"""

import math
import random
from collections import OrderedDict
from collections.abc import Callable
from typing import TypeAlias

import trio
from attrs import define, field

# Reads a stream, given the time. Returns how long it may now be left, or None to wake its task.
Poll: TypeAlias = Callable[[float], float | None]

_TICK_SECONDS = 0.04
_MOST_TICKS = 6  # This is how stale a watcher's text can be.


@define(eq=False)
class _Stream:
    poll: Poll
    due: float
    woken: trio.Event = field(factory=trio.Event)
    done: bool = False
    failure: Exception | None = None


class ReadTimer:
    def __init__(self) -> None:
        self._streams: OrderedDict[_Stream, None] = OrderedDict()
        self._keeper: _Stream | None = None
        self._alarm = trio.CancelScope()
        self._due = math.inf
        self._origin = 0.0
        self._random = random.Random()  # Its own, so that a program's seeded one is undisturbed.

    async def keep_polling(self, poll: Poll, seconds: float) -> None:
        """Call `poll` within `seconds` or one tick, and again until it returns None."""
        stream = _Stream(poll, self._next_tick(trio.current_time(), seconds))
        self._streams[stream] = None
        if stream.due < self._due:
            self._due = self._alarm.deadline = stream.due
        self._keeper = self._keeper or stream
        try:
            if self._keeper is not stream:
                await stream.woken.wait()
            while not stream.done:
                with trio.CancelScope(deadline=self._due) as self._alarm:
                    await trio.sleep_forever()
                self._poll_due()
        finally:
            self._streams.pop(stream, None)
            if self._keeper is stream:
                self._keeper = next(iter(self._streams), None)
                if self._keeper:
                    self._keeper.woken.set()
        if stream.failure:
            raise stream.failure

    def _poll_due(self) -> None:
        now, due = trio.current_time(), math.inf
        soon = now + _TICK_SECONDS / 2
        # The ticks drift, or turns of one length would all end at the same point between two.
        self._origin -= self._random.uniform(0, _TICK_SECONDS / 8)
        for stream in list(self._streams):
            if stream.due <= soon:
                try:
                    seconds = stream.poll(now)
                except Exception as error:
                    seconds, stream.failure = None, error
                if seconds is None:
                    stream.done = True
                    del self._streams[stream]
                    stream.woken.set()
                    continue
                stream.due = self._next_tick(soon, seconds)
            due = min(due, stream.due)
        self._due = due

    def _next_tick(self, after: float, seconds: float) -> float:
        """Streams with the same interval get the same tick."""
        interval = _TICK_SECONDS * (min(seconds // _TICK_SECONDS, _MOST_TICKS) or 1)
        return after + interval - (after - self._origin) % interval
