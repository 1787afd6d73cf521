"""When to read a stream next.

Waking for each token costs far more than parsing it. So a stream is left to gather in the kernel,
and streams of about the same age are read together. The price is that the end of a turn is seen
half an interval late, on average: at most 20 ms or 2.5% of the turn, whichever is more.
"""

import random
from bisect import bisect

import trio

_INTERVALS = 0.04, 0.07, 0.11, 0.17, 0.25  # The longest is how stale a watcher's text can be.
_SHARE_OF_TURN = 0.05
# Without it, turns of one length would all end at the same point of an interval.
_JITTER = 0.2


class ReadTimer:
    """The first stream to wait for an interval sleeps for all that join it."""

    def __init__(self) -> None:
        self._joined: dict[float, trio.lowlevel.ParkingLot] = {}
        self._random = random.Random()  # Its own, so that a program's seeded one is undisturbed.

    async def wait(self, turn_seconds: float) -> None:
        interval = _INTERVALS[max(bisect(_INTERVALS, turn_seconds * _SHARE_OF_TURN) - 1, 0)]
        if (joined := self._joined.get(interval)) is not None:
            return await joined.park()
        self._joined[interval] = trio.lowlevel.ParkingLot()
        try:
            return await trio.sleep(interval * self._random.uniform(1 - _JITTER, 1 + _JITTER))
        finally:  # If it is cancelled, the others only read early.
            self._joined.pop(interval).unpark_all()
