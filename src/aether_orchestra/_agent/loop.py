"""The loop: ask the model, run its calls, repeat until it has no more to call.

What to do next is always read from the transcript, so a run can begin from any prefix of another.
"""

from contextlib import suppress

import trio
from attrs import evolve, frozen

from aether_orchestra._agent.repeats import Stuck
from aether_orchestra._agent.report_format import ReportFormat
from aether_orchestra._agent.toolbox import Toolbox, refusal
from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.errors import Fault, LimitReached, ModelError
from aether_orchestra._core.messages import (
    AssistantMessage,
    Json,
    Message,
    ReportRequest,
    Request,
    ToolCall,
    ToolMessage,
    UserMessage,
)
from aether_orchestra._core.outcomes import (
    Failed,
    FailureReason,
    Stopped,
)
from aether_orchestra._core.protocols import Model
from aether_orchestra._core.transcript import GO_ON, report_request, unanswered
from aether_orchestra._models.turns import reporting_time
from aether_orchestra._schema.report import REPORT_SCHEMA

LAST_TURN = (
    "You have reached a limit, and this is your last turn. Call no tool. Reply with the JSON "
    "report now: what you found or did, and what is left undone."
)
_REASONS: dict[Fault, FailureReason] = {
    "quota": "quota",
    "refused": "refused",
    "empty": "no_report",
}


@frozen(kw_only=True)
class Conversation:
    """One child's exchange with its model, on a transcript that has been begun."""

    system: str
    model: Model
    toolbox: Toolbox
    report_format: ReportFormat
    context: ChildContext

    async def run(self) -> Failed | Stopped | None:
        """Go on until the model has closed with text, which is then for a wrapper to read."""
        asked = report_request(self._messages)
        try:
            if asked is None:
                await self._work()
            elif asked == "repair":
                await self._repair()
            elif asked == "stuck":
                raise Stuck("Stopped after it kept making the same failing call")
            else:
                raise LimitReached(asked, f"It had reached a limit ({asked}) when interrupted")
        except LimitReached as limit:
            await self._last_turn(limit.reason)
            return Stopped(limit.reason, str(limit))
        except Stuck as stuck:
            await self._last_turn("stuck")
            return Failed("incomplete", str(stuck))
        except ModelError as error:
            return Failed(_REASONS.get(error.fault, "provider_error"), f"Agent error: {error}")
        return None

    @property
    def _messages(self) -> tuple[Message, ...]:
        return self.context.transcript.messages

    async def _append(self, *messages: Message) -> None:
        await self.context.transcript.append(*messages)

    async def _work(self) -> None:
        while True:
            if unanswered(self._messages):
                await self._answer_calls()
            await self._append(*map(UserMessage, self.context.state.take_inbox()))
            match self._messages[-1]:
                case AssistantMessage(stop="end"):
                    return
                case AssistantMessage(stop="length"):
                    await self._append(GO_ON)
            await self._turn()

    async def _turn(self, *, closing: bool = False, schema: Json | None = None) -> None:
        request = Request(
            system=self.system,
            messages=self._messages,
            tools=self.toolbox.specs,
            may_call_tools=not closing,
            schema=schema,
            data_schema=self.report_format.data_schema,
        )
        response = await self.model.respond(request, self.context.emit)
        await self._append(evolve(response.message, stop=response.stop))

    async def _answer_calls(self) -> None:
        """Run those of the latest turn's calls that have no result yet."""
        turn = next(m for m in reversed(self._messages) if isinstance(m, AssistantMessage))

        async def answer(call: ToolCall) -> None:
            result = refusal(turn, call) or await self.toolbox.answer(call)
            await self._append(ToolMessage(call.id, result))

        with self.context.timer.move_on_at(reporting_time(self.context.limits)):
            for group in self.toolbox.groups(unanswered(self._messages)):
                if len(group) == 1:  # The usual case, which needs no task.
                    await answer(group[0])
                    continue
                async with trio.open_nursery() as nursery:
                    for call in group:
                        nursery.start_soon(answer, call)
        await self.context.transcript.close_calls()
        self.toolbox.repeats.end_turn()

    async def _answer_report_request(self, schema: Json | None) -> None:
        if isinstance(self._messages[-1], UserMessage):
            await self._turn(closing=True, schema=schema)
            await self.context.transcript.close_calls()

    async def _repair(self) -> None:
        try:
            await self._answer_report_request(self.report_format.schema)
        except ModelError as error:
            if error.fault != "empty":
                raise

    async def _last_turn(self, reason: ReportRequest) -> None:
        """Have a child that hit a limit at work say what it still can of that work."""
        asked = report_request(self._messages)
        if asked == "repair" or not self.context.state.usage.turns:
            return
        if asked != reason:
            await self._append(UserMessage(LAST_TURN, reason))
        with suppress(LimitReached, ModelError):
            # The usual schema: unfinished work must not be made to invent data.
            await self._answer_report_request(REPORT_SCHEMA)
