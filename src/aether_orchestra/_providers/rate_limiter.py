"""The queue that all requests to one endpoint and key pass through.

- A child waits for its budget, then here, then for a permit. It holds no permit while it waits
  here, and it looks again once it has one.
- The pace is the endpoint's. Quotas and throttled periods are each model's, so that one model
  can stand in for another of the same provider.
"""

import math
from collections.abc import Awaitable, Callable

import trio
from attrs import evolve, frozen

from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.errors import Fault, ModelError
from aether_orchestra._core.messages import Response
from aether_orchestra._providers.pace import Pace, ThrottledPeriod, Ticket

_OUTAGE_SECONDS = 10
_FORGET_SECONDS = 60
# How long a place is kept for a child that is still waiting for its permit.
_PLACE_SECONDS = 1


class Throttled(ModelError):
    """A rejection that the limiter has paused for, so the request can join the queue again."""


@frozen
class _Outage:
    """Why a model's requests fail unsent, and until when."""

    message: str
    fault: Fault
    until: float

    def error(self) -> ModelError:
        return ModelError(self.message, self.fault)


class RateLimiter:
    """`slots` is the most that the endpoint is known to serve at once.

    A request takes the `permits` after its child's own. They may be shared with other limiters.
    """

    def __init__(self, slots: float = math.inf, permits: tuple[trio.Semaphore, ...] = ()) -> None:
        self._slots = slots
        self._permits = permits
        self._pace = Pace()
        self._in_flight = 0
        self._coming = 0  # past the line, and waiting for a permit
        self._last_answer = -math.inf
        self._line = trio.StrictFIFOLock()
        self._changed = trio.lowlevel.ParkingLot()
        self._waiters: dict[trio.CancelScope, str] = {}
        self._throttled: dict[str, ThrottledPeriod] = {}
        self._outages: dict[str, _Outage] = {}

    @property
    def paused(self) -> bool:
        return trio.current_time() < self._pace.resume_at

    async def send(
        self, model: str, context: ChildContext, request: Callable[[], Awaitable[Response]]
    ) -> Response:
        """Wait until one request may be sent, hold a step for it, and learn from how it ends."""
        now = trio.current_time()
        if (outage := self._outages.get(model)) and now < outage.until:
            raise outage.error()
        idle = now - max(self._last_answer, self._pace.resume_at)
        if idle > _FORGET_SECONDS and not self._in_flight and not self._waiters:
            self._pace, self._throttled = Pace(), {}
        with trio.CancelScope() as waiter:
            self._waiters[waiter] = model
            try:
                while True:
                    if self._line.locked() or not self._admits(self._in_flight + self._coming):
                        with context.waiting():
                            await self._queue()
                    self._coming += 1
                    arrived = False
                    try:
                        async with context.step(*self._permits):
                            self._coming -= 1
                            arrived = True
                            if self._admits(self._in_flight) and not waiter.cancel_called:
                                del self._waiters[waiter]
                                return await self._attempt(model, request)
                    finally:
                        self._coming -= not arrived
                        self._changed.unpark_all()
            finally:
                self._waiters.pop(waiter, None)
        raise self._outages[model].error()

    def _admits(self, taken: int) -> bool:
        return taken < self._slots and self._pace.admits(taken, trio.current_time())

    async def _queue(self) -> None:
        async with self._line:
            while not self._admits(self._in_flight + self._coming):
                if self.paused:
                    await trio.sleep_until(self._pace.resume_at)
                    continue
                # Those ahead may be held up by their own agent's limit, which is not ours.
                with trio.move_on_after(_PLACE_SECONDS if self._coming else math.inf) as wait:
                    await self._changed.park()
                if wait.cancelled_caught and self._admits(self._in_flight):
                    return

    async def _attempt(self, model: str, request: Callable[[], Awaitable[Response]]) -> Response:
        self._in_flight += 1
        ticket = Ticket(self._pace.round, self._in_flight)
        try:
            response = await request()
        except ModelError as error:
            if error.fault == "throttled":
                raise self._slow_down(model, ticket, error) from None
            if error.fault == "quota":
                self._begin_outage(model, str(error), "quota", error.retry_after or _OUTAGE_SECONDS)
            raise
        else:
            self._pace = self._pace.accepted(ticket)
            self._throttled.pop(model, None)
            return response
        finally:
            self._in_flight -= 1
            self._last_answer = trio.current_time()

    def _slow_down(self, model: str, ticket: Ticket, error: ModelError) -> ModelError:
        now = trio.current_time()
        period = self._throttled.get(model, ThrottledPeriod(now))
        if ticket.round == self._pace.round:
            period = self._throttled[model] = evolve(period, rounds=period.rounds + 1)
        pause = period.pause(error.retry_after)
        message = str(error)
        if period.hopeless(now):
            message += f" (every request was throttled for {now - period.since:,.0f} s)"
            self._begin_outage(
                model, message, "throttled", max(error.retry_after or 0, _OUTAGE_SECONDS)
            )
            del self._throttled[model]
            # The outage does this model's waiting. Other models need not share it.
            pause = 0
        self._pace = self._pace.rejected(ticket, self._in_flight, now + pause)
        return (ModelError if period.hopeless(now) else Throttled)(
            message,
            "throttled",
            retry_after=max(self._pace.resume_at - now, 0),
            accepted=error.accepted,
            tokens=error.tokens,
        )

    def _begin_outage(self, model: str, message: str, fault: Fault, seconds: float) -> None:
        self._outages[model] = _Outage(message, fault, trio.current_time() + seconds)
        for waiter, wanted in self._waiters.items():
            if wanted == model:
                waiter.cancel()
