"""Token and dollar budgets that concurrent children cannot overshoot.

- A child has one reservation. What it holds covers its request in flight and its last report.
- In every budget above a reservation, spent plus held never exceeds the cap. Checking and holding
  happen with no await between them.
- A request that only others' holds keep out waits. It is refused when it could not fit even
  alone, or when every holder waits, so that what is left is all promised to reports.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property
from typing import NamedTuple

import trio
from attrs import define, field, frozen

from aether_orchestra._core.errors import LimitReached
from aether_orchestra._core.limits import Limits

# Money is counted in whole picodollars, so that holds add and subtract without residue.
PICOS_PER_USD = 10**12


class Amount(NamedTuple):
    tokens: int = 0
    picos: int = 0

    def plus(self, other: "Amount", times: int = 1) -> "Amount":
        return Amount(self.tokens + other.tokens * times, self.picos + other.picos * times)


@frozen
class CostEstimate:
    """A request's worst case: `fixed`, plus `each` for from `least` to `most` output tokens."""

    fixed: Amount
    each: Amount
    least: int
    most: int


@define(eq=False)
class Budget:
    """One cap, over a batch or over a child, with their descendants."""

    limits: Limits
    spent: Amount = field(factory=Amount)
    held: Amount = field(factory=Amount)

    def charge(self, amount: Amount) -> None:
        self.spent = self.spent.plus(amount)

    def output_room(
        self, estimate: CostEstimate, taken: Amount, share: float = 1
    ) -> tuple[float, str]:
        """The output tokens that fit beside `taken` in a share of what is left, and the limit."""
        least = math.inf, ""
        for i, cap, name in self._caps:
            left = int((cap - self.spent[i]) * share) - taken[i] - estimate.fixed[i]
            room = left // estimate.each[i] if estimate.each[i] else math.inf if left >= 0 else -1
            least = min(least, (room, name))
        return least

    @cached_property
    def _caps(self) -> list[tuple[int, int, str]]:
        """Each cap's place in an `Amount`, its size and its name."""
        tokens, usd, caps = self.limits.max_tokens, self.limits.max_cost_usd, []
        if tokens is not None:
            caps.append((0, tokens, f"{tokens:,} tokens (limits.maxTokens)"))
        if usd is not None:
            caps.append((1, math.floor(usd * PICOS_PER_USD), f"${usd:g} (limits.maxCostUsd)"))
        return caps


@define(eq=False)
class _Request:
    reservation: "Reservation"
    estimate: CostEstimate
    answered: trio.Event = field(factory=trio.Event)
    output_tokens: int | None = None
    limit: str = ""

    def room(self, *, alone: bool = False, share: float = 1) -> int:
        rooms = [
            budget.output_room(
                self.estimate,
                Amount() if alone else budget.held.plus(self.reservation.held, -1),
                share,
            )
            for budget in self.reservation.budgets
        ]
        room, self.limit = min(rooms)
        return int(min(room, self.estimate.most))


class BudgetQueue:
    """Serves the reservations of one tree of budgets in order, children with work begun first."""

    def __init__(self) -> None:
        self.begun: deque[_Request] = deque()
        self.new: deque[_Request] = deque()
        self.busy: set[Reservation] = set()  # holders that will go on without the queue's help

    def serve(self) -> None:
        while queue := self.begun or self.new:
            request = queue[0]
            wanted = request.room(alone=True)
            # Newcomers leave half free, or their reports' holds would choke those under way.
            share = 1 if queue is self.begun else 0.5
            if wanted >= request.estimate.least and request.room(share=share) < wanted:
                if self.busy:
                    return
                request = next((a for a in self.begun if a.room() >= a.estimate.least), request)
            queue.remove(request)
            if (granted := request.room()) >= request.estimate.least:
                request.output_tokens = granted
                request.reservation.hold(
                    request.estimate.fixed.plus(request.estimate.each, granted)
                )
            request.answered.set()
            request.reservation.review(asking=False)


class Reservation:
    """One child's claim on the budgets above it."""

    def __init__(self, budgets: tuple[Budget, ...], budget_queue: BudgetQueue) -> None:
        self.budgets = budgets
        self.held = Amount()
        self._budget_queue = budget_queue
        self._asking = False
        self._idle = 0

    @property
    def counts_dollars(self) -> bool:
        return any(budget.limits.max_cost_usd is not None for budget in self.budgets)

    async def reserve(
        self,
        estimate: CostEstimate,
        waiting: Callable[[], AbstractContextManager[None]] = nullcontext,
    ) -> int:
        """Hold a request's worst case in place of the present hold; return its output cap.

        Raises `LimitReached`, and keeps the present hold, if the least of it cannot be had.
        Any wait happens inside `waiting()`.
        """
        await trio.lowlevel.checkpoint_if_cancelled()
        request = _Request(self, estimate)
        queue = self._budget_queue.begun if any(self.held) else self._budget_queue.new
        queue.append(request)
        self.review(asking=True)
        self._budget_queue.serve()
        try:
            if not request.answered.is_set():
                with waiting():
                    await request.answered.wait()
        finally:
            if not request.answered.is_set():
                queue.remove(request)
                self.review(asking=False)
                self._budget_queue.serve()
        if request.output_tokens is None:
            raise LimitReached("budget", f"The budget of {request.limit} cannot cover another turn")
        return request.output_tokens

    def settle(self, spent: Amount, keep: Amount) -> None:
        """Pay from the hold, keep as much of the rest as `keep`, and free the remainder."""
        for budget in self.budgets:
            budget.charge(spent)
        rest = self.held.plus(spent, -1)
        tokens, picos = min(rest.tokens, keep.tokens), min(rest.picos, keep.picos)
        self.hold(Amount(max(0, tokens), max(0, picos)))
        self.review(asking=self._asking)
        self._budget_queue.serve()

    def close(self) -> None:
        self.settle(Amount(), Amount())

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

    def hold(self, amount: Amount) -> None:
        change = amount.plus(self.held, -1)
        for budget in self.budgets:
            budget.held = budget.held.plus(change)
        self.held = amount

    def review(self, *, asking: bool) -> None:
        self._asking = asking
        if any(self.held) and not asking and not self._idle:
            self._budget_queue.busy.add(self)
        else:
            self._budget_queue.busy.discard(self)
