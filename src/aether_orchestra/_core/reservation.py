"""Holding a request's cost in every budget above its child, before it is sent.

- A child has one reservation. What it holds covers its request in flight and its last report.
- In every budget above a reservation, spent plus held never exceeds the cap. Checking and holding
  happen with no await between them.
- A request that only others keep out waits. It is refused when it could not fit even alone, or
  when every holder waits, so that what is left is all promised to reports.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from heapq import heappop, heappush
from itertools import count
from typing import TypeAlias

import trio
from attrs import define, field

from aether_orchestra._core.budget import NOTHING, Amount, Budget, CostEstimate
from aether_orchestra._core.errors import LimitReached

_NEGLIGIBLE = 10_000  # A soft cap's part that is not worth an entry in the journal is one in this.


@define(eq=False)
class _Request:
    reservation: "Reservation"
    estimate: CostEstimate
    answered: trio.Event = field(factory=trio.Event)
    output_tokens: int | None = None
    refusal: str = ""
    withdrawn: bool = False

    def room(self, budget: Budget) -> float:
        others = budget.held - self.reservation.held[budget.measure]
        return budget.output_room(self.estimate, others)

    def fits(self) -> bool:
        return all(self.room(each) >= self.estimate.least for each in self.reservation.budgets)


# A heap of the requests under the same budgets: children that have spent most first.
_Waiting: TypeAlias = list[tuple[bool, int, int, _Request]]


class BudgetQueue:
    """Serves the reservations of one tree of budgets."""

    def __init__(self) -> None:
        self._waiting: dict[tuple[Budget, ...], _Waiting] = defaultdict(list)
        self._arrivals = count()

    def add(self, request: _Request) -> None:
        child = request.reservation
        spent = child.budgets[0].priority.spent_by(child)
        entry = not child.has_begun, -spent, next(self._arrivals), request
        heappush(self._waiting[child.budgets], entry)

    def remove(self, request: _Request) -> None:
        waiting = self._waiting[budgets := request.reservation.budgets]
        if waiting[0][-1] is request:
            heappop(waiting)
        else:
            request.withdrawn = True
        while waiting and waiting[0][-1].withdrawn:
            heappop(waiting)
        if not waiting:
            del self._waiting[budgets]

    def serve(self) -> None:
        while request := self._next():
            self.remove(request)
            _answer(request)

    def _next(self) -> _Request | None:
        stuck: _Waiting = []
        for waiting in self._waiting.values():
            if not (obstacles := _obstacles(waiting[0][-1])):
                return waiting[0][-1]
            if not any(budget.busy for budget in obstacles):
                stuck += waiting
        # Nobody in their way will move, so one gets what there is. If that is nothing, it ends.
        requests = [entry[-1] for entry in sorted(stuck) if not entry[-1].withdrawn]
        return next((each for each in requests if each.fits()), requests[-1] if requests else None)


def _obstacles(request: _Request) -> list[Budget]:
    """The budgets in which waiting would get it more. None, if no wait could help it."""
    child, estimate = request.reservation, request.estimate
    alone = min(budget.output_room(estimate) for budget in child.budgets)
    if alone < estimate.least:
        return []
    wanted = min(alone, estimate.wanted or estimate.most)
    return [b for b in child.budgets if request.room(b) < wanted or not b.priority.allows(child)]


def _answer(request: _Request) -> None:
    child, estimate = request.reservation, request.estimate
    tightest = min(child.budgets, key=request.room)
    if (room := request.room(tightest)) < estimate.least:
        request.refusal = tightest.refusal(estimate)
    else:
        # Beyond what it waits for, it takes only a share that leaves as much for every sibling.
        share = min(b.output_room(estimate) / (2 * b.children) for b in child.budgets)
        granted = int(min(room, estimate.most, max(estimate.wanted or math.inf, share)))
        request.output_tokens = granted
        child.grant(estimate.fixed.plus(estimate.each, granted))
    request.answered.set()
    child.review(asking=False)


class Reservation:
    """One child's claim on the budgets above it, narrowest first. It must be closed."""

    def __init__(self, budgets: tuple[Budget, ...], budget_queue: BudgetQueue) -> None:
        self.budgets = budgets
        self.held = NOTHING
        self.has_begun = False
        self._budget_queue = budget_queue
        self._sent = 0
        self._at_work = self._asking = self._busy = self._refused = False
        self._idle = 0
        for budget in budgets:
            budget.children += 1

    @property
    def caps(self) -> tuple[Budget, ...]:
        """Its budgets, only to read. Where another process keeps them, these are copies."""
        return self.budgets

    @property
    def is_hard(self) -> bool:
        """Whether a user set any of its caps."""
        return any(budget.is_hard for budget in self.caps)

    @property
    def counts_dollars(self) -> bool:
        """Whether a user set `maxCostUsd`, which only a known price can be held to."""
        return any(budget.is_hard and budget.key == "maxCostUsd" for budget in self.caps)

    async def reserve(
        self,
        estimate: CostEstimate,
        waiting: Callable[[], AbstractContextManager[None]] = nullcontext,
    ) -> int:
        """Hold a request's cost in place of the present hold; return its output cap.

        Raises `LimitReached`, and keeps the present hold, if the least of it cannot be had.
        Any wait happens inside `waiting()`.
        """
        await trio.lowlevel.checkpoint_if_cancelled()
        for budget in self.budgets:
            budget.refresh()
        self._budget_queue.add(request := _Request(self, estimate))
        self.review(asking=True)
        self._budget_queue.serve()
        try:
            if not request.answered.is_set():
                with waiting():
                    await request.answered.wait()
        finally:
            if not request.answered.is_set():
                self._budget_queue.remove(request)
                self.review(asking=False)
                self._budget_queue.serve()
        self._refused = request.output_tokens is None or (self._refused and self.has_begun)
        if request.output_tokens is None:
            raise LimitReached("budget", request.refusal)
        return request.output_tokens

    def send(self, cost: Amount) -> bool:
        """A request that may cost this is on its way. Returns whether to journal that first."""
        self._sent += cost.picos
        for budget in self.budgets:
            budget.send(cost.picos)
        return any(
            each.measure.of_spending(cost) > (0 if each.is_hard else each.cap // _NEGLIGIBLE)
            for each in self.budgets
        )

    def settle(self, spent: Amount, keep: Amount) -> None:
        """Pay from the hold, keep as much of the rest as `keep`, and free the remainder."""
        for budget in self.budgets:
            budget.charge(spent, self._sent)
            budget.priority.record(self, budget.measure.of_spending(spent))
        self._sent, self._at_work = 0, any(keep)
        rest = self.held.plus(Amount(spent.tokens, spent.picos, spent.picos), -1)
        self.hold(Amount(*(max(0, min(pair)) for pair in zip(rest, keep, strict=True))))
        self.review(asking=self._asking)
        self._budget_queue.serve()

    def check(self) -> None:
        """For spending that cannot be reserved. Raises `LimitReached` once a cap is used up."""
        for budget in self.caps:
            budget.refresh()
            if budget.left <= 0:
                raise LimitReached("budget", budget.refusal())

    def close(self) -> None:
        for budget in self.budgets:
            budget.children -= 1
            budget.priority.end(self, finished=not self._refused)
        self.settle(NOTHING, NOTHING)

    @contextmanager
    def idle(self) -> Iterator[None]:
        """Mark a wait for descendants, who must not in turn wait for this hold to be freed."""
        self._idle += 1
        self.review(asking=self._asking)
        self._budget_queue.serve()
        try:
            yield
        finally:
            self._idle -= 1
            self.review(asking=self._asking)

    def grant(self, amount: Amount) -> None:
        self.has_begun = self._at_work = True
        for budget in self.budgets:
            budget.priority.begin(self)
        self.hold(amount)

    def hold(self, amount: Amount) -> None:
        for budget in self.budgets:
            budget.held += amount[budget.measure] - self.held[budget.measure]
        self.held = amount

    def review(self, *, asking: bool) -> None:
        """Count it as busy if it will go on, and so free or spend its hold, without help."""
        busy = self._at_work and not asking and not self._idle
        for budget in self.budgets:
            budget.busy += busy - self._busy
        self._asking, self._busy = asking, busy
