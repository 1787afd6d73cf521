"""Counting what an agent says that it used, and holding it to the budgets above it.

Its requests are its own, so none can be reserved. It is stopped when its reports use a cap up. One
that reports only at the end of a prompt is told its share of the cap, and stops itself.
"""

import math
from collections.abc import Sequence
from weakref import WeakKeyDictionary

from attrs import evolve

from aether_orchestra._acp.connection import as_object
from aether_orchestra._acp.dialects import Dialect
from aether_orchestra._core.budget import (
    NOTHING,
    PICOS_PER_USD,
    UNPRICED_USD,
    Amount,
    Budget,
    CostEstimate,
    Measure,
)
from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.errors import LimitReached, SetupError
from aether_orchestra._core.messages import Json
from aether_orchestra._core.outcomes import UNKNOWN_USAGE, Usage

_STEP = PICOS_PER_USD // 10_000  # of a share
_INSTEAD = "remove that cap, or choose another model. maxTurns and timeoutSeconds do hold"
# For each cap of a batch, the unknown agents that were seen to report no cost under it.
_silent: WeakKeyDictionary[Budget, set[str]] = WeakKeyDictionary()


def refuse_caps(budgets: Sequence[Budget], dialect: Dialect, model: str) -> None:
    """Raises `SetupError` if a user has set a cap that the agent cannot be held to."""
    silent = dialect.reports_cost is False or any(model in _silent.get(b, ()) for b in budgets)
    for budget in budgets:
        if budget.measure is Measure.TOKENS:
            raise _cannot_hold(model, budget.key, "its tokens only when it has finished")
        if budget.is_hard and silent:
            raise _cannot_hold(model, budget.key, "no cost while it works")


def _cannot_hold(model: str, key: str, reports: str) -> SetupError:
    return SetupError(
        f"{model} reports {reports}, so it cannot be held to limits.{key}; {_INSTEAD}"
    )


class Spending:
    """One process's. `total` is its session's cost so far, and `share` the most it may add."""

    def __init__(self, context: ChildContext, dialect: Dialect, model: str) -> None:
        self._context, self._dialect, self._model = context, dialect, model
        self._reservation = context.reservation
        self._held = NOTHING
        self._is_current = True
        self._has_reported = False
        self._context_tokens = self._unreported = 0
        self.total = 0.0
        self.share: float | None = None

    async def take_share(self, at_once: int) -> None:
        """Raises `LimitReached` or `SetupError`. A user's cap is split among those that run."""
        if not (reservation := self._reservation):
            return
        refuse_caps(reservation.caps, self._dialect, self._model)  # It may have queued meanwhile.
        reservation.check()
        if not self._dialect.stops_itself:
            return
        picos = min(budget.left for budget in reservation.caps)
        if hard := [budget for budget in reservation.caps if budget.is_hard]:
            most = max(1, min(b.left // min(b.children, at_once) for b in hard) // _STEP)
            estimate = CostEstimate(NOTHING, Amount(picos=_STEP), 1, most)
            picos = min(picos, _STEP * await reservation.reserve(estimate, self._context.waiting))
            self._held = Amount(picos=picos)
        self.share = picos / PICOS_PER_USD

    def carry_on(self, total: object) -> None:
        """From a session that had cost this much. Claude Code counts afresh in each process."""
        if isinstance(total, int | float) and not self._dialect.stops_itself:
            self.total = total

    def begin(self) -> None:
        """Before a prompt."""
        self.check()
        self._is_current = False

    def turn_ended(self) -> None:
        """Until a late report comes, a turn counts as its whole context at a high price."""
        if self._dialect.stops_itself:
            self._risk(self._context_tokens * UNPRICED_USD[0] * PICOS_PER_USD // 10**6)

    def report(self, update: Json) -> None:
        if type(used := update.get("used")) is int and 0 <= used < 2**32:
            self._context_tokens = used
        amount, currency = map(as_object(update.get("cost")).get, ("amount", "currency"))
        if isinstance(amount, int | float) and 0 <= amount < 1e9 and currency in ("USD", None):
            usd = amount - self.total if amount >= self.total else amount
            self.total, self._is_current, self._has_reported = amount, True, True
            self._context.state.add_usage(Usage(cost_usd=usd))
            self._charge(Amount(picos=round(usd * PICOS_PER_USD)))

    def check(self) -> None:
        """Raises `LimitReached` once a cap, or its share of one, is used up."""
        if self._reservation:
            self._reservation.check()
            if self.share is not None and self.total >= self.share:
                tightest = min(self._reservation.caps, key=lambda budget: budget.left)
                share = f"${self.share:,.4f}".rstrip("0").removesuffix(".")
                raise LimitReached(
                    "budget", f"It spent its share of limits.{tightest.key}, {share}"
                )

    def require_reports(self) -> None:
        """Raises `SetupError` if an agent that we do not know has kept its cost to itself."""
        if self._reservation and self._dialect.reports_cost is None and not self._has_reported:
            for budget in self._reservation.caps:
                if not budget.ledger:  # A day's cap outlasts the batch, and the agent may mend.
                    _silent.setdefault(budget, set()).add(self._model)
            if hard := next((b for b in self._reservation.caps if b.is_hard), None):
                raise _cannot_hold(self._model, hard.key, "no cost while it works")

    def end(self, usage: object) -> None:
        """After a prompt."""
        tokens, unreported = _tokens(as_object(usage)), self._unreported
        self._context.state.add_usage(evolve(tokens, cost_usd=0.0))
        self._charge(Amount((tokens.input_tokens or 0) + (tokens.output_tokens or 0)))
        self._risk(0 if self._is_current else unreported)

    def close(self) -> None:
        """Not before now: a later report of the session's cost makes up for a missing one."""
        if not self._is_current:
            self._context.state.add_usage(Usage(cost_usd=None))
        self._context.settle(Amount(picos=self._unreported))

    def _risk(self, picos: int) -> None:
        """Should this process die, that stays charged."""
        left = round(((self.share or 0) - self.total) * PICOS_PER_USD) - self._unreported
        if self._reservation and (picos := min(picos, left)) > 0:
            self._unreported += picos
            self._reservation.send(Amount(picos=picos))
            self._context.state.risk(Amount(picos=self._unreported))

    def _charge(self, cost: Amount) -> None:
        self._held, self._unreported = Amount(picos=max(0, self._held.picos - cost.picos)), 0
        self._context.settle(cost, self._held)


def _tokens(usage: Json) -> Usage:
    def count(key: str) -> int:
        value = usage.get(key)
        return int(value) if isinstance(value, int | float) and 0 < value < 2**53 else 0

    fresh, written, total = count("inputTokens"), count("outputTokens"), count("totalTokens")
    if not (fresh or written):  # Zeros are how some say that they do not know.
        return UNKNOWN_USAGE
    cached = count("cachedReadTokens")
    sent = fresh + cached + count("cachedWriteTokens")
    if sent + written > (total or math.inf):  # Then its input includes what was cached.
        sent = fresh
    return Usage(input_tokens=sent, cached_tokens=cached, output_tokens=max(written, total - sent))
