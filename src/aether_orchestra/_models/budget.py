"""Paying for a child's requests from its budgets."""

import math

from attrs import define, evolve, field, frozen

from aether_orchestra._core.budget import PICOS_PER_USD, Amount, CostEstimate, Reservation
from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.errors import LimitReached, ModelError
from aether_orchestra._core.events import Emit
from aether_orchestra._core.messages import (
    AssistantMessage,
    Request,
    Response,
    Tokens,
    UserMessage,
)
from aether_orchestra._core.protocols import Model
from aether_orchestra._models.sizes import TokenEstimator
from aether_orchestra._providers.prices import Price
from aether_orchestra._util.text import one_line

DEFAULT_OUTPUT_TOKENS = 8192
_LEAST_OUTPUT_TOKENS = 256
_REPORT_TOKENS = 1024
# Bounds what a last turn adds to the request before it: its instruction, its schema and a note.
_LAST_TURN_TOKENS = 1200


@frozen(kw_only=True)
class SummaryRequest(Request):
    """A request that is no turn of the conversation, such as one for a summary of it."""


@define
class Budgeted:
    """Reserves each attempt's worst case, and beside it the cost of one last report."""

    model: Model
    context: ChildContext
    reservation: Reservation
    price: Price
    output_tokens: int
    _estimator: TokenEstimator = field(factory=TokenEstimator)

    async def respond(self, request: Request, emit: Emit) -> Response:
        kept = self.reservation.held
        request, bound = await self._reserve(request)
        worst = self._worst(bound, request.max_output_tokens or 0)
        # Unless the provider says otherwise, a request that was sent costs its worst case.
        tokens, billed, sent = None, True, self.context.state.requests
        try:
            response = await self.model.respond(request, emit)
            tokens = response.tokens
            if not isinstance(request, SummaryRequest):
                self._estimator.learn(request, tokens)
                kept = self._last_turn(tokens.input if tokens else bound)
            return response
        except ModelError as error:
            tokens, billed = error.tokens, error.accepted
            raise
        finally:
            billed = billed and self.context.state.requests > sent
            cost = self._cost(tokens) if tokens else worst if billed else Amount()
            self.context.state.add_spending(cost)
            self.reservation.settle(cost, kept)

    async def _reserve(self, request: Request) -> tuple[Request, int]:
        """The request as the budget allows it, with its output cap, and its input's bound."""
        working = request.may_call_tools and bool(request.tools)
        try:
            return await self._try(request, keep_back=working)
        except LimitReached:
            if working and not self.context.state.usage.turns:
                # A first request's bound is loose, and there is no work to report yet.
                return await self._try(request, keep_back=False)
            if not request.may_call_tools and (shorter := _abridged(request)):
                return await self._try(shorter, keep_back=False)
            raise

    async def _try(self, request: Request, *, keep_back: bool) -> tuple[Request, int]:
        bound = self._estimator.bound(request)
        fixed = self._worst(bound, 0)
        each = self._worst(bound, 1).plus(fixed, -1)
        most = min(self.output_tokens, request.max_output_tokens or self.output_tokens)
        if keep_back:
            fixed = fixed.plus(self._last_turn(bound))
        elif isinstance(request, SummaryRequest):
            fixed = fixed.plus(self.reservation.held)
        estimate = CostEstimate(fixed, each, min(most, _LEAST_OUTPUT_TOKENS), most)
        cap = await self.reservation.reserve(estimate, self.context.waiting)
        return evolve(request, max_output_tokens=cap), bound

    def _last_turn(self, input_tokens: int) -> Amount:
        output_tokens = min(self.output_tokens, _REPORT_TOKENS)
        return self._worst(input_tokens + _LAST_TURN_TOKENS, output_tokens)

    def _worst(self, input_tokens: int, output_tokens: int) -> Amount:
        rates = self.price.worst(input_tokens)
        each_in = math.ceil(rates.input * PICOS_PER_USD / 1e6)
        each_out = math.ceil(rates.output * PICOS_PER_USD / 1e6)
        return Amount(
            input_tokens + output_tokens, input_tokens * each_in + output_tokens * each_out
        )

    def _cost(self, tokens: Tokens) -> Amount:
        return Amount(tokens.input + tokens.output, round(self.price.usd(tokens) * PICOS_PER_USD))


def _abridged(request: Request) -> Request | None:
    """A last turn without the latest calls and results, whose size nobody could keep back for."""
    *history, asked = request.messages
    for index in reversed(range(len(history))):
        if isinstance(turn := history[index], AssistantMessage):
            if not turn.calls:
                break
            made = one_line("; ".join(f"{c.name} {c.arguments[:80]}" for c in turn.calls), 200)
            made = made.encode()[:240].decode(errors="ignore")
            note = UserMessage(f"You then made these calls, whose results do not fit: {made}")
            return evolve(request, messages=(*history[:index], note, asked))
    return None
