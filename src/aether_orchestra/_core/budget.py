"""Caps on tokens and dollars, and what has been spent and held under each.

A cap that a user set is *hard*: a request holds its worst case, so nothing can overshoot it. A
default cap is *soft*: a request holds only what it is expected to cost, so the cap neither slows
a batch that is far from it nor shortens what a child may write.
"""

import math
from enum import IntEnum
from typing import NamedTuple, Protocol

from attrs import define, field, frozen

from aether_orchestra._core.limits import DEFAULT_COST_USD, DEFAULT_DAILY_COST_USD, Limits
from aether_orchestra._core.priority import Priority

# Money is counted in whole picodollars, so that holds add and subtract without residue.
PICOS_PER_USD = 10**12
# What a million tokens in and out count as, of a hosted model whose price is unknown.
UNPRICED_USD = 15, 75


class Amount(NamedTuple):
    """Of a hold, `picos` is the worst case and `expected` the likely one. Spending needs none."""

    tokens: int = 0
    picos: int = 0
    expected: int = 0

    def plus(self, other: "Amount", times: int = 1) -> "Amount":
        return Amount(
            self.tokens + other.tokens * times,
            self.picos + other.picos * times,
            self.expected + other.expected * times,
        )


NOTHING = Amount()


class Measure(IntEnum):
    """A place in an `Amount`."""

    TOKENS, PICOS, EXPECTED = range(3)

    def of_spending(self, spent: Amount) -> int:
        return spent.tokens if self is Measure.TOKENS else spent.picos


@frozen
class CostEstimate:
    """A request's cost: `fixed`, plus `each` for from `least` to `most` output tokens.

    It waits for room for `wanted` of them, or for `most` if that is None.
    """

    fixed: Amount
    each: Amount
    least: int
    most: int
    wanted: int | None = None


class Ledger(Protocol):
    """Spending that other processes add to as well, in picodollars."""

    def add(self, picos: int, /) -> None: ...

    def total(self) -> int: ...


@define(eq=False)
class Budget:
    """One cap: over a batch or a child with their descendants, or with a `ledger` over a day.

    The reservations under it keep `held`, `children`, `busy` and `priority`.
    """

    key: str  # in the settings
    measure: Measure
    cap: int
    ledger: Ledger | None = None
    spent: int = field(default=0, init=False)
    held: int = field(default=0, init=False)
    children: int = field(default=0, init=False)
    busy: int = field(default=0, init=False)
    priority: Priority = field(init=False)
    _sent: int = field(default=0, init=False)  # in the ledger, and not yet settled

    def __attrs_post_init__(self) -> None:
        self.priority = Priority(lambda: self.left, hard=self.is_hard)

    @property
    def is_hard(self) -> bool:
        return self.measure is not Measure.EXPECTED

    @property
    def left(self) -> int:
        return self.cap - self.spent

    def refresh(self) -> None:
        if self.ledger:
            self.spent = self.ledger.total() - self._sent

    def send(self, picos: int) -> None:
        """A request is on its way. Should this process die, that stays counted."""
        if self.ledger and picos:
            self._sent += picos
            self.ledger.add(picos)

    def charge(self, spent: Amount, sent: int = 0) -> None:
        """`sent` is what was counted for it on its way."""
        self.spent += self.measure.of_spending(spent)
        if self.ledger and (sent or spent.picos):
            self._sent -= sent
            self.ledger.add(spent.picos - sent)

    def output_room(self, estimate: CostEstimate, taken: int = 0) -> float:
        """The output tokens that fit in what is left beside `taken`. Below 0, nothing fits."""
        fixed, each = estimate.fixed[self.measure], estimate.each[self.measure]
        left = self.left - taken - fixed
        return left // each if each else math.inf if left >= 0 or not fixed else -1

    def refusal(self, estimate: CostEstimate | None = None) -> str:
        name = f"limits.{self.key}"
        text = f"The budget of {self._shown(self.cap)} ({name}) cannot cover"
        if estimate and not self.spent and self.output_room(estimate) < estimate.least:
            first = estimate.fixed.plus(estimate.each, estimate.wanted or estimate.most)
            enough = _rounded_up(first[self.measure])
            return f"{text} even a first turn; one child needs {self._shown(enough)} to start"
        fix = "" if self.is_hard else "; to spend more, set that in .aether/orchestra.json"
        return f"{text} another turn{fix}"

    def _shown(self, amount: int) -> str:
        if self.measure is Measure.TOKENS:
            return f"{amount:,} tokens"
        return f"${amount / PICOS_PER_USD:,.12f}".rstrip("0").removesuffix(".")


def budgets_of(limits: Limits) -> tuple[Budget, ...]:
    """The hard caps that these limits set."""
    tokens, usd = limits.max_tokens, limits.max_cost_usd
    return (
        *([Budget("maxTokens", Measure.TOKENS, tokens)] if tokens else ()),
        *(_dollars("maxCostUsd", usd, None) if usd else ()),
    )


def default_budget(settings: Limits, call: Limits) -> tuple[Budget, ...]:
    """The soft cap of a batch, if the settings set none in dollars and its call none lower."""
    if settings.max_cost_usd or (call.max_cost_usd or math.inf) <= DEFAULT_COST_USD:
        return ()
    return _dollars("maxCostUsd", None, DEFAULT_COST_USD)


def daily_budget(limits: Limits, ledger: Ledger | None) -> tuple[Budget, ...]:
    return _dollars("maxDailyCostUsd", limits.max_daily_cost_usd, DEFAULT_DAILY_COST_USD, ledger)


def _dollars(
    key: str, chosen: float | None, default: float | None, ledger: Ledger | None = None
) -> tuple[Budget, ...]:
    usd, measure = chosen or default or math.inf, Measure.PICOS if chosen else Measure.EXPECTED
    if usd == math.inf:
        # Its spending still counts toward the day of a project that has a cap.
        return (Budget(key, Measure.EXPECTED, 2**127, ledger),) if ledger else ()
    return (Budget(key, measure, math.floor(usd * PICOS_PER_USD), ledger),)


def _rounded_up(amount: int) -> int:
    """To two digits."""
    unit: int = 10 ** max(0, len(str(amount)) - 2)
    return -(-amount // unit) * unit
