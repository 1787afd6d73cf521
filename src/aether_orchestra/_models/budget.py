"""Paying for a child's requests from its budgets."""

import math
from contextlib import suppress

from attrs import define, evolve, field, frozen

from aether_orchestra._core.budget import NOTHING, PICOS_PER_USD, UNPRICED_USD, Amount, CostEstimate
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
from aether_orchestra._core.reservation import Reservation
from aether_orchestra._models.sizes import TokenEstimator
from aether_orchestra._providers.prices import Price, Rates
from aether_orchestra._util.text import one_line

UNPRICED = Price((Rates(*UNPRICED_USD),))

_USUAL_OUTPUT_TOKENS = 8192  # what a request waits for, until a reply has needed more
_UNKNOWN_MOST_OUTPUT_TOKENS = 128_000
_EXPECTED_OUTPUT_TOKENS = 1000
_LEAST_OUTPUT_TOKENS = 256
_REPORT_TOKENS = 1024
# Bounds what a last turn adds to the request before it: its instruction, its schema and a note.
_LAST_TURN_TOKENS = 1200
_BYTES_PER_TOKEN = 3
_COUNTED_HIGH = (
    "Its model has no known price, so a million tokens counted as ${} in and ${} out. Give the "
    'price under "models" in .aether/orchestra.json.'
).format(*UNPRICED_USD)


@frozen(kw_only=True)
class SummaryRequest(Request):
    """A request that is no turn of the conversation, such as one for a summary of it."""


@define
class InFlight:
    """Charges what `Budgeted` has reserved, just before it is sent."""

    model: Model
    context: ChildContext
    cost: Amount = NOTHING

    async def respond(self, request: Request, emit: Emit) -> Response:
        await self.context.begin_spending(self.cost)
        return await self.model.respond(request, emit)


@define(kw_only=True)
class Budgeted:
    """Reserves each attempt's cost, and beside it that of one last report.

    `chosen_output` is the agent's own cap on a reply, and `most_output` the model's, if known.
    """

    model: Model
    in_flight: InFlight
    context: ChildContext
    reservation: Reservation
    price: Price
    chosen_output: int | None
    most_output: int | None
    _wanted_output: int = _USUAL_OUTPUT_TOKENS
    _last_cost: int = 0
    _estimator: TokenEstimator = field(factory=TokenEstimator)

    async def respond(self, request: Request, emit: Emit) -> Response:
        kept = self.reservation.held
        request, bound, unknown = await self._reserve(request)
        # Unless the provider says otherwise, a request that was sent costs what it held.
        tokens, billed, sent = None, True, self.context.state.requests
        self.in_flight.cost = unknown
        try:
            response = await self.model.respond(request, emit)
            tokens = response.tokens
            if response.stop == "length":
                self._wanted_output *= 4
            if not isinstance(request, SummaryRequest):
                self._estimator.learn(request, tokens)
                self._last_cost = self._cost(tokens).picos if tokens else 0
                kept = self._last_turn(tokens.input if tokens else bound)
            return response
        except ModelError as error:
            tokens, billed = error.tokens, error.accepted
            if tokens and tokens.output >= (request.max_output_tokens or math.inf):
                self._wanted_output *= 4  # It thought until the cap, and said nothing.
            raise
        finally:
            billed = billed and self.context.state.requests > sent
            self.context.settle(
                self._cost(tokens) if tokens else unknown if billed else NOTHING, kept
            )

    async def _reserve(self, request: Request) -> tuple[Request, int, Amount]:
        """The request as the budget allows it, its input's bound, and its cost if never told."""
        working = request.may_call_tools and bool(request.tools)
        try:
            return await self._try(request, keep_back=working)
        except LimitReached:
            if working and not self.context.state.usage.turns:
                # A first request's bound is loose, and there is no work to report yet.
                with suppress(LimitReached):
                    return await self._try(request, keep_back=False)
            elif not request.may_call_tools and (shorter := _abridged(request)):
                return await self._try(shorter, keep_back=False)
            if self.price is UNPRICED and not self.reservation.is_hard:
                self.context.warn(_COUNTED_HIGH)
            raise

    async def _try(self, request: Request, *, keep_back: bool) -> tuple[Request, int, Amount]:
        counted, new = self._estimator.split(request)
        bound, expected = counted + new, self._expected(counted, new)
        own = self._worst(bound, 0)
        each = self._worst(bound, 1).plus(own, -1)
        fixed = own._replace(expected=expected)
        if keep_back:
            fixed = fixed.plus(self._last_turn(bound))
        elif isinstance(request, SummaryRequest):
            fixed = fixed.plus(self.reservation.held)
        most = min(self._most_output(), request.max_output_tokens or math.inf)
        least, wanted = min(most, _LEAST_OUTPUT_TOKENS), self.chosen_output or self._wanted_output
        estimate = CostEstimate(fixed, each, int(least), int(most), int(min(wanted, most)))
        cap = await self.reservation.reserve(estimate, self.context.waiting)
        if not self.reservation.is_hard:
            return request, bound, Amount(counted + new // _BYTES_PER_TOKEN, expected)
        return evolve(request, max_output_tokens=cap), bound, own.plus(each, cap)

    def _most_output(self) -> int:
        unknown = min(self._wanted_output, _UNKNOWN_MOST_OUTPUT_TOKENS)
        return self.chosen_output or self.most_output or unknown

    def _expected(self, counted: int, new_bytes: int) -> int:
        """As much as the request before, which shows what caching saves, and what is new."""
        new = new_bytes // _BYTES_PER_TOKEN
        if counted:
            return self._last_cost + self._worst(new, 0).picos
        return self._worst(new, _EXPECTED_OUTPUT_TOKENS).picos

    def _last_turn(self, input_tokens: int) -> Amount:
        output_tokens = min(self._most_output(), _REPORT_TOKENS)
        worst = self._worst(input_tokens + _LAST_TURN_TOKENS, output_tokens)
        return worst._replace(expected=self._last_cost)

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
