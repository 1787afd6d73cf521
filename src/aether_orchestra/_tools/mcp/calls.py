"""A connection's pending calls, and which of them a server's question belongs to."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import trio
from attrs import define, field
from mcp import types
from mcp.client.session import ClientRequestContext

from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.errors import Unanswered
from aether_orchestra._tools.mcp.convert import well_formed_json
from aether_orchestra._util.groups import lone
from aether_orchestra._util.text import one_line

SILENCE_SECONDS = 600  # for a call with neither an answer nor progress
MAX_QUESTIONS = 20  # in one call, whose clocks each of them stops
_SETTLE_SECONDS = 1  # for quick calls to end, which rules them out as a question's cause

# The SDK runs a question's callback in its caller's context, wherever the protocol links the two:
# in a result that asks for input, and on a call's own HTTP response.
_CURRENT: ContextVar["PendingCall | None"] = ContextVar("mcp_call", default=None)


@define(eq=False)
class PendingCall:
    """`notes` tell the model of questions that were refused, which the server may not mention."""

    context: ChildContext
    silence: trio.CancelScope = field(factory=lambda: trio.move_on_after(SILENCE_SECONDS))
    done: trio.Event = field(factory=trio.Event)
    notes: list[str] = field(factory=list)
    asking: set[trio.CancelScope] = field(factory=set)
    asked: int = 0
    _excuses: int = 0

    def heard(self, excuses: int = 0) -> None:
        """Count silence afresh, or not at all while an open question may be the reason for it."""
        self._excuses += excuses
        self.silence.deadline = trio.current_time() + (
            math.inf if self._excuses else SILENCE_SECONDS
        )


class PendingCalls:
    def __init__(self, server: str) -> None:
        self._server = f'MCP server "{server}"'
        self._pending: list[PendingCall] = []

    @contextmanager
    def pending(self, call: PendingCall) -> Iterator[None]:
        """Run a call, until its silence has lasted too long. Its end withdraws its questions."""
        self._pending.append(call)
        token = _CURRENT.set(call)
        try:
            with call.silence:
                yield
        finally:
            _CURRENT.reset(token)
            self._pending.remove(call)
            call.done.set()
            for scope in call.asking:
                scope.cancel()

    async def drain(self) -> None:
        while self._pending:
            await self._pending[0].done.wait()

    async def answer(
        self, context: ClientRequestContext, params: types.ElicitRequestParams
    ) -> types.ElicitResult:
        """Put a question to the person behind the call that caused it."""
        assert isinstance(params, types.ElicitRequestFormParams)  # the only mode that we declare
        known = _CURRENT.get()
        suspects = [known] if known else list(self._pending)
        for call in suspects:
            call.heard(+1)
        try:
            with trio.move_on_after(_SETTLE_SECONDS):
                await _until_one_is_left(suspects)
            while left := _unfinished(suspects):
                # If the guess ends first, it was wrong, and the question moves to the next.
                if result := await self._ask(params, left):
                    return result
            return types.ElicitResult(action="cancel")
        finally:
            for call in suspects:
                call.heard(-1)

    async def _ask(
        self, params: types.ElicitRequestFormParams, suspects: Sequence[PendingCall]
    ) -> types.ElicitResult | None:
        """Servers tend to ask early, so the best guess is the newest call that is not asking."""
        call = min(reversed(suspects), key=lambda each: len(each.asking))
        sure = len({each.context.child_id for each in suspects}) == 1
        doubt = "" if sure else ", for this child or another that is calling it"
        with trio.CancelScope() as scope:
            call.asking.add(scope)
            call.asked += 1
            try:
                if call.asked > MAX_QUESTIONS:
                    raise Unanswered(f"a call can ask {MAX_QUESTIONS} questions")
                answer = await call.context.ask(
                    f"{self._server} asks{doubt}: {params.message}",
                    well_formed_json(params.requested_schema),
                )
                content = dict(answer.data) if answer.action == "accept" else None
                return types.ElicitResult(action=answer.action, content=content)
            except Exception as error:
                cause = lone(error)
                why = str(cause) if isinstance(cause, Unanswered) else f"asking failed: {cause!r}"
                what = f'"{one_line(params.message)}"' if sure else "perhaps about another call"
                note = f"[{self._server} had a question for a person ({what}), but {why}.]"
                for each in suspects:
                    if note not in each.notes and len(each.notes) <= MAX_QUESTIONS:
                        each.notes.append(note)
                return types.ElicitResult(action="cancel")
            finally:
                call.asking.remove(scope)
        return None


def _unfinished(calls: Sequence[PendingCall]) -> list[PendingCall]:
    return [call for call in calls if not call.done.is_set()]


async def _until_one_is_left(calls: Sequence[PendingCall]) -> None:
    async def watch(call: PendingCall) -> None:
        await call.done.wait()
        if len(_unfinished(calls)) <= 1:
            nursery.cancel_scope.cancel()

    if len(calls) > 1:
        async with trio.open_nursery() as nursery:
            for call in calls:
                nursery.start_soon(watch, call)
