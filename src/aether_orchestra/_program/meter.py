"""Counting a custom runner's turns, and paying for them from its budgets."""

import math
from collections.abc import Callable
from typing import final

import trio
from attrs import define

from aether_orchestra._core.budget import NOTHING, PICOS_PER_USD, UNPRICED_USD, Amount, CostEstimate
from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.errors import LimitReached, UsageError
from aether_orchestra._core.events import TurnStarted
from aether_orchestra._core.limits import Limits
from aether_orchestra._core.messages import Tokens
from aether_orchestra._core.outcomes import UNKNOWN_USAGE, Usage


def check_tokens(tokens: object) -> None:
    if not isinstance(tokens, Tokens) or not all(
        type(count) is int and count >= 0
        for count in (tokens.input, tokens.output, tokens.cached, tokens.cache_written)
    ):
        raise UsageError(f"expected Tokens(input, output) of whole numbers, got {tokens!r}")


@final
class Turn:
    """One model request of a runner. Get one from `Context.turn`."""

    def __init__(self, record: Callable[[Usage], None]) -> None:
        self._record = record

    def used(self, tokens: Tokens, cost_usd: float | None = None) -> None:
        """Say what the request really used. Without `cost_usd`, its worst cost is charged."""
        check_tokens(tokens)
        if cost_usd is not None and not 0 <= cost_usd < math.inf:
            raise UsageError(f"cost_usd must be 0 or more; got {cost_usd!r}")
        self._record(
            Usage(
                input_tokens=tokens.input,
                cached_tokens=tokens.cached,
                output_tokens=tokens.output,
                cost_usd=cost_usd,
            )
        )


@define
class _Account:
    worst: Amount
    usage: Usage = UNKNOWN_USAGE

    def record(self, usage: Usage) -> None:
        self.usage = usage

    @property
    def cost(self) -> Amount:
        usage = self.usage
        if usage.input_tokens is None or usage.output_tokens is None:
            return self.worst
        usd = usage.cost_usd
        if usd is None and not self.worst.picos:
            usd = (
                usage.input_tokens * UNPRICED_USD[0] + usage.output_tokens * UNPRICED_USD[1]
            ) / 1e6
        picos = self.worst.picos if usd is None else round(usd * PICOS_PER_USD)
        return Amount(usage.input_tokens + usage.output_tokens, picos)


class Meter:
    """Under a hard cap a child's turns go one at a time, as its reservation has one hold."""

    def __init__(self, context: ChildContext) -> None:
        self._context = context
        self._open: dict[Turn, _Account] = {}
        self._reservation_free = trio.Semaphore(1)
        self._reserves = bool(context.reservation and context.reservation.is_hard)
        self.in_use = False

    async def begin(self, most: Limits) -> Turn:
        context, reservation = self._context, self._context.reservation
        self.in_use = True
        if most.max_tokens is None:
            raise UsageError("turn needs max_tokens: the most input and output, together")
        if reservation and reservation.counts_dollars and most.max_cost_usd is None:
            raise UsageError("turn needs max_cost_usd, as limits.maxCostUsd is set")
        if most.max_cost_usd == math.inf:
            raise UsageError("turn needs a finite max_cost_usd")
        picos = math.ceil((most.max_cost_usd or 0) * PICOS_PER_USD)
        worst = Amount(most.max_tokens, picos, picos)
        self._require_a_turn_left()
        if reservation and not self._reserves:
            reservation.check()
        elif reservation:
            await self._reservation_free.acquire()
            try:
                self._require_a_turn_left()
                # Those who hold the budget may need this child's permit to finish.
                async with context.without_permit():
                    with context.waiting():
                        await reservation.reserve(CostEstimate(worst, Amount(), 0, 0))
                await context.begin_spending(worst)
            except BaseException:
                context.settle(NOTHING)
                self._reservation_free.release()
                raise
        account = _Account(worst)
        self._open[turn := Turn(account.record)] = account
        context.emit(TurnStarted(self._taken))
        return turn

    def end(self, turn: Turn) -> None:
        if account := self._open.get(turn):
            cost, worst = account.cost, account.worst
            self._context.state.add_usage(account.usage + Usage(turns=1))
            if cost.tokens > worst.tokens or 0 < worst.picos < cost.picos:
                self._context.warn("A turn used more than its runner had said that it could.")
            self._release(turn, cost)

    def withdraw(self, turn: Turn) -> None:
        """For a turn that its runner never got."""
        if turn in self._open:
            self._release(turn, Amount())

    def close(self) -> None:
        for turn in list(self._open):
            self.end(turn)

    @property
    def _taken(self) -> int:
        return self._context.state.usage.turns + len(self._open)

    def _require_a_turn_left(self) -> None:
        if self._taken >= ((most := self._context.limits.max_turns) or math.inf):
            raise LimitReached(
                "max_turns", f"Stopped at the limit of {most} turns (limits.maxTurns)"
            )

    def _release(self, turn: Turn, cost: Amount) -> None:
        del self._open[turn]
        self._context.settle(cost)
        if self._reserves:
            self._reservation_free.release()
