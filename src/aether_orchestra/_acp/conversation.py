"""Prompting an agent until it has closed with text.

As in our own loop, the next step is read from the transcript, so a new child, a resumed one and a
follow-up run the same code. A prompt is cut short only between its turns, unless time runs out.
"""

import math
import re
from contextlib import suppress
from functools import partial

import trio
from attrs import define, field

from aether_orchestra._acp import prompts
from aether_orchestra._acp.connection import (
    Broken,
    Connection,
    Rejected,
    as_object,
    as_objects,
    as_text,
)
from aether_orchestra._acp.dialects import Dialect
from aether_orchestra._acp.gate import Gate
from aether_orchestra._acp.record import Recorder
from aether_orchestra._acp.session import Session, ignore
from aether_orchestra._acp.spending import Spending
from aether_orchestra._agent.loop import LAST_TURN
from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.errors import LimitReached, SetupError
from aether_orchestra._core.limits import timed_out
from aether_orchestra._core.messages import AssistantMessage, Json, Replay, UserMessage
from aether_orchestra._core.outcomes import Failed, Stopped
from aether_orchestra._core.transcript import report_request
from aether_orchestra._models.turns import reporting_time
from aether_orchestra._util.text import one_line

_CANCEL_SECONDS = 3
_MOST_RESTARTS = 10  # of an agent that ends its prompt at each refusal, or at its output limit
_NOT_SIGNED_IN = -32000
_SIGN_IN = re.compile(r"\b401\b|authenticat|unauthori[sz]ed|not logged in|api.?key", re.IGNORECASE)
_USED_UP = re.compile(r"\b429\b|quota|(usage|rate|your \w* ?)[ _]?limit|credit|billing", re.I)
_GO_ON = UserMessage("You were interrupted. Check what took effect, and go on with the task.")
_AFTER_REFUSAL = "Do not try another way to do that. Go on without it, and say so in your report."


class _Steered(Exception):
    """A message has come for the child."""


class _Ended(Exception):
    def __init__(self, outcome: Failed) -> None:
        self.outcome = outcome


def failure(model: str, sign_in: str | None, error: Broken | Rejected) -> Failed:
    """What the agent's error means for the child, and what would mend it."""
    first, _, rest = str(error).partition("\n")
    if isinstance(error, Broken):
        return Failed(
            "provider_error", f"{model} {first}; try its command by itself\n{rest}".strip()
        )
    if _USED_UP.search(first):
        fix = "when that has passed, run `aether-orchestra retry last`"
        return Failed("quota", f"{model} has reached a usage limit; {fix}. It said: {first}")
    if error.code == _NOT_SIGNED_IN or _SIGN_IN.search(first):
        fix = f"run `{sign_in}`" if sign_in else "sign in with its own command"
        return Failed("setup_failed", f"{model} is not signed in; {fix}. It said: {first}")
    return Failed("provider_error", f"{model} failed: {first}")


@define(kw_only=True)
class Conversation:
    """One child's exchange with its agent, on a transcript that has been begun."""

    model: str
    sign_in: str | None
    system: str
    connection: Connection
    session: Session
    dialect: Dialect
    gate: Gate
    spending: Spending
    context: ChildContext
    _is_told: bool = field(default=False, init=False)

    async def run(self) -> Failed | Stopped | None:
        """Go on until the agent has closed with text, which is then for a wrapper to read."""
        asked = report_request(self.context.transcript.messages)
        try:
            if asked is None or asked in ("repair", "stuck"):
                await self._work(closing=asked is not None)
            else:
                raise LimitReached(asked, f"It had reached a limit ({asked}) when interrupted")
        except LimitReached as limit:
            if asked != "repair" and limit.reason != "budget":
                await self._last_turn(limit)
            return Stopped(limit.reason, str(limit))
        except (Broken, Rejected) as error:
            return failure(self.model, self.sign_in, error)
        except _Ended as ended:
            return ended.outcome
        return None

    async def _work(self, *, closing: bool) -> None:
        transcript, restarts = self.context.transcript, 0
        while True:
            await transcript.append(*map(UserMessage, self.context.state.take_inbox()))
            match transcript.messages[-1]:
                case AssistantMessage(stop="end"):
                    return
                case UserMessage():
                    self._check_turns(working=False)
                case _:
                    await transcript.append(_GO_ON)
            with suppress(_Steered):
                if told := await self._prompt(closing=closing):
                    if (restarts := restarts + 1) > _MOST_RESTARTS:
                        error = f"The child never finished: {self.model} kept stopping short"
                        raise _Ended(Failed("incomplete", error))
                    await transcript.append(UserMessage(told, "repair" if closing else None))

    async def _last_turn(self, limit: LimitReached) -> None:
        """Have a child that hit a limit at work say what it still can of that work."""
        transcript = self.context.transcript
        if report_request(transcript.messages) != limit.reason:
            await transcript.append(UserMessage(LAST_TURN, limit.reason))
        with suppress(LimitReached, Broken, Rejected, _Ended):
            if isinstance(transcript.messages[-1], UserMessage):
                self._check_turns(working=False)
                await self._prompt(closing=True)

    async def _prompt(self, *, closing: bool) -> str | None:
        """Send what is new. If the agent stops short, return what it should be told."""
        context, messages = self.context, self.context.transcript.messages
        knows = self._is_told or self.session.is_loaded
        text = prompts.unsent(messages) if knows else prompts.opening(self.system, messages)
        params = {"sessionId": self.session.id, "prompt": [{"type": "text", "text": text}]}
        async with context.step() as inside, self.gate.workspace.watcher.work(context) as work:
            gate = self.gate.within(inside)
            recorder = Recorder(context, gate, self.dialect, work, self._replay)
            self.spending.begin()
            context.state.actions.note("may_change")  # It need not tell us of all that it does.
            number = await self.connection.begin("session/prompt", params)
            self._is_told, closes = True, False
            result: Json | None = None
            try:
                with context.timer.move_on_at(
                    math.inf if closing else reporting_time(context.limits)
                ):
                    try:
                        result = await self.connection.result(
                            number, partial(self._handle, recorder, gate, closing)
                        )
                    except Rejected:
                        result = {}
                        self.spending.check()  # That is how it stops itself.
                        raise
                if result is None:
                    raise LimitReached("timeout", timed_out(context.limits))
                told = self._judge(as_text(result.get("stopReason")), recorder)
                closes = told is None
                return told
            finally:
                # Shielded: a cancelled child keeps its usage and a continuable transcript.
                with trio.move_on_after(_CANCEL_SECONDS, shield=True):
                    result = await self._cancel(number, recorder) if result is None else result
                self.spending.end((result or {}).get("usage"))
                with trio.move_on_after(_CANCEL_SECONDS, shield=True):
                    await recorder.finish(closes=closes)

    async def _handle(
        self, recorder: Recorder, gate: Gate, closing: bool, method: str, params: Json
    ) -> Json | None:
        if method == "session/request_permission":
            if recorder.turns > 1:
                self._require_reports()
            call = await recorder.asked(fields := as_object(params.get("toolCall")))
            refusal = (
                "You were asked for your report alone." if closing else await gate.refusal(call)
            )
            await recorder.answered(fields, refusal)
            return _choice(params, allow=refusal is None)
        was_between = recorder.between_turns
        await self._record(recorder, method, params)
        self._stop_unasked(recorder)
        if as_object(params.get("update")).get("sessionUpdate") == "usage_update":
            # If it has said its last, that is paid for, and it may as well finish.
            if not recorder.text:
                self.spending.check()
        elif recorder.between_turns and not was_between:
            self.spending.turn_ended()
            self.spending.check()
            self._check_turns(working=not closing)
            if recorder.turns > 1:
                self._require_reports()
            if self.context.state.inbox and not closing:
                raise _Steered
        return None

    async def _record(self, recorder: Recorder, method: str, params: Json) -> Json | None:
        if method == "session/update" and params.get("sessionId") == self.session.id:
            await recorder.update(update := as_object(params.get("update")))
            if update.get("sessionUpdate") == "usage_update":
                self.spending.report(update)
        return await ignore(method, params)

    async def _cancel(self, number: int, recorder: Recorder) -> Json:
        answered = False
        try:
            with suppress(Broken, Rejected):
                await self.connection.notify("session/cancel", {"sessionId": self.session.id})
                result = await self.connection.result(number, partial(self._record, recorder))
                answered = True
                return result
            answered = True
            return {}
        finally:
            if not answered:
                self.connection.abandon("did not stop when it was told to")

    def _judge(self, stop: str, recorder: Recorder) -> str | None:
        """What the agent should be told, unless its prompt has ended with its closing text."""
        self._require_reports()
        if recorder.notice and not recorder.text.strip():
            raise Rejected({"message": recorder.notice})
        if stop == "refusal":
            raise _Ended(Failed("refused", f"The model of {self.model} refused the task"))
        if stop == "max_turn_requests":
            self.spending.check()
            raise LimitReached("max_turns", f"{self.model} stopped at its own limit of turns")
        if recorder.refusal:  # Codex and opencode end a prompt there.
            return f"{recorder.refusal} {_AFTER_REFUSAL}"
        if stop == "max_tokens":
            return "Your reply reached the output limit. Go on, with less at a time."
        if stop != "end_turn":
            error = f"{self.model} ended its work early, as {one_line(stop, 40)!r}"
            raise _Ended(Failed("provider_error", error))
        return None

    def _stop_unasked(self, recorder: Recorder) -> None:
        while recorder.unasked:
            call = recorder.unasked.pop()
            said = f"{self.model} did not ask before it went on to {one_line(call.what, 200)}"
            if call.kind == "other":  # Which may be a part of its own workings.
                self.context.warn(f"{said}, which this agent's tools do not allow.")
            elif call.kind in ("edit", "fetch", "web_search") or (
                call.kind == "execute" and not self.dialect.sandboxes_commands
            ):
                fix = "remove what allows that from its own settings"
                error = f"{said}, so it cannot be held to this agent's tools; {fix}"
                raise _Ended(Failed("setup_failed", error))

    def _require_reports(self) -> None:
        try:
            self.spending.require_reports()
        except SetupError as error:
            raise _Ended(Failed("setup_failed", str(error))) from None

    def _check_turns(self, *, working: bool) -> None:
        """One that is `working` keeps a turn for its report."""
        most = self.context.limits.max_turns
        if self.context.state.usage.turns + working >= (most or math.inf):
            message = f"Stopped at the limit of {most} turns (limits.maxTurns)"
            raise LimitReached("max_turns", message)

    def _replay(self) -> Replay:
        return Replay(self.model, {"session": self.session.id, "usd": self.spending.total})


def _choice(params: Json, *, allow: bool) -> Json:
    """Never for always, which the agent would save in its user's settings."""
    for option in as_objects(params.get("options")):
        if option.get("kind") == ("allow_once" if allow else "reject_once"):
            return {"outcome": {"outcome": "selected", "optionId": option.get("optionId")}}
    return {"outcome": {"outcome": "cancelled"}}
