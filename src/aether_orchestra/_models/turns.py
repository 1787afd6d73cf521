"""The wrappers that see whole turns."""

import math
from collections.abc import Iterator, Sequence
from itertools import cycle
from uuid import uuid4

from attrs import define, evolve, frozen

from aether_orchestra._core.calls import parse_arguments
from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.errors import LimitReached, ModelError, ToolError
from aether_orchestra._core.events import Emit, TurnStarted
from aether_orchestra._core.limits import Limits, timed_out
from aether_orchestra._core.messages import Request, Response, ToolMessage
from aether_orchestra._core.outcomes import Usage
from aether_orchestra._core.protocols import Model
from aether_orchestra._core.transcript import closing_text

MAX_UNFINISHED_TURNS = 4


def reporting_time(limits: Limits) -> float:
    """When a child must stop working to have time to report: a tenth early, a minute at most."""
    seconds = limits.timeout_seconds or math.inf
    return seconds - min(seconds / 10, 60)


@frozen
class TurnLimit:
    """Records turns and their text, and keeps the last turn and some time for the report."""

    model: Model
    context: ChildContext

    async def respond(self, request: Request, emit: Emit) -> Response:
        limits, state = self.context.limits, self.context.state
        taken = state.usage.turns
        # Before the first turn, or with no tools, there is no work that a limit could cut short.
        working = request.may_call_tools and bool(request.tools) and taken > 0
        if taken + working >= (limits.max_turns or math.inf):
            message = f"Stopped at the limit of {limits.max_turns} turns (limits.maxTurns)"
            raise LimitReached("max_turns", message)
        if working and self.context.timer.elapsed >= reporting_time(limits):
            raise LimitReached("timeout", timed_out(limits))
        emit(TurnStarted(taken + 1))
        response = await self.model.respond(request, emit)
        state.add_usage(Usage(turns=1))
        so_far = closing_text((*request.messages, response.message))
        state.settle_text(so_far or response.message.text)
        return response


@define
class StallLimit:
    """Gives up on a model whose turns keep stopping short."""

    model: Model
    _unfinished: int = 0

    async def respond(self, request: Request, emit: Emit) -> Response:
        response = await self.model.respond(request, emit)
        self._unfinished = 0 if _finished(response) else self._unfinished + 1
        if self._unfinished < MAX_UNFINISHED_TURNS:
            return response
        if response.stop == "pause":
            raise ModelError(f"the provider paused {self._unfinished} turns in a row")
        raise ModelError(
            f"{self._unfinished} turns in a row hit the output limit or held a broken tool call; "
            "raise modelSettings.maxTokens or ask for less at a time"
        )


def _finished(response: Response) -> bool:
    try:
        for call in response.message.calls[-1:]:
            parse_arguments(call)
    except ToolError:
        return False
    return response.stop == "end"


@frozen
class DistinctCalls:
    """Renames a call whose id an earlier turn used, since providers reject such a history."""

    model: Model

    async def respond(self, request: Request, emit: Emit) -> Response:
        response = await self.model.respond(request, emit)
        used = {m.call_id for m in request.messages if isinstance(m, ToolMessage)}
        if not any(call.id in used for call in response.message.calls):
            return response
        calls = tuple(
            evolve(call, id=f"call_{uuid4().hex[:24]}") if call.id in used else call
            for call in response.message.calls
        )
        return evolve(response, message=evolve(response.message, calls=calls))


class Rotating:
    """Several models that take a child's turns in rotation."""

    def __init__(self, models: Sequence[Model]) -> None:
        self._models: Iterator[Model] = cycle(models)

    async def respond(self, request: Request, emit: Emit) -> Response:
        return await next(self._models).respond(request, emit)
