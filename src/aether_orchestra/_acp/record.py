"""From an agent's updates to a child's events, transcript and evidence.

The transcript keeps our own shape, in which each call is followed by its result, so that another
model can take it over. Each of its model's messages has a `replay` that names the session.
"""

from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from uuid import uuid4

from attrs import define, field

from aether_orchestra._acp.calls import Call, cut
from aether_orchestra._acp.connection import as_object, as_text
from aether_orchestra._acp.dialects import Dialect
from aether_orchestra._acp.gate import Gate
from aether_orchestra._core.actions import STOPPED, name_of
from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.events import TextDelta, ToolEnded, ToolStarted, TurnStarted
from aether_orchestra._core.messages import (
    AssistantMessage,
    Json,
    Message,
    Replay,
    ToolCall,
    ToolMessage,
    ToolResult,
)
from aether_orchestra._core.outcomes import Usage
from aether_orchestra._core.transcript import INTERRUPTED_CALL
from aether_orchestra._tools.changes import Work
from aether_orchestra._util.paths import real

MAX_TEXT_CHARS = 1_000_000


@define
class _Entry:
    """A call on its way to the transcript. `changing` is around an edit that we allowed."""

    call: Call = field(factory=Call)
    message: AssistantMessage | None = None  # once it has begun
    result: ToolResult | None = None
    is_saved: bool = False
    refusal: str = ""
    command: int | None = None
    changing: ExitStack = field(factory=ExitStack)


class Recorder:
    """Records one prompt. `text` is what was said since the last call.

    `notice` is what the agent itself said last, if its model has said nothing since. `refusal` is
    why a call was refused, if the model has not gone on since. `unasked` are the calls that it
    made without the permission that they needed.
    """

    def __init__(
        self,
        context: ChildContext,
        gate: Gate,
        dialect: Dialect,
        work: Work,
        replay: Callable[[], Replay],
    ) -> None:
        self._context, self._gate, self._dialect = context, gate, dialect
        self._work, self._replay = work, replay
        self._open: dict[str, _Entry] = {}
        self._closed: set[str] = set()
        self._unsaved: deque[_Entry] = deque()
        self._message_id: object = None
        self.text = self.notice = self.refusal = ""
        self.unasked: list[Call] = []
        self.turns = 0
        self.between_turns = True  # It has no call open, and has said nothing since its last.

    async def update(self, update: Json) -> None:
        match update.get("sessionUpdate"):
            case "agent_message_chunk":
                self._say(as_text(as_object(update.get("content")).get("text")), update)
            case "agent_thought_chunk":
                self._begin_turn()
            case "tool_call" | "tool_call_update":
                await self._update_call(update)

    async def _update_call(self, fields: Json) -> None:
        key = as_text(fields.get("toolCallId"))
        if key in self._closed and fields["sessionUpdate"] != "tool_call":
            return
        entry = self._entry(fields)
        if entry.call.status != "pending":
            self._begin(entry)
        grants = self._gate.grants
        if (entry.call.kind, entry.call.status) == ("execute", "in_progress") and grants.has_shell:
            self._start_command(entry)  # Whether it asks or not, it will run.
        if entry.call.has_ended:
            self._end(key, ToolResult(entry.call.output, entry.call.status == "failed"))
        await self._save()

    async def asked(self, fields: Json) -> Call:
        """The call that wants permission. It is in the journal before it can have any effect."""
        self._begin(entry := self._entry(fields))
        await self._save()
        return entry.call

    async def answered(self, fields: Json, refusal: str | None) -> None:
        entry, workspace = self._open[as_text(fields.get("toolCallId"))], self._gate.workspace
        call, first = entry.call, entry.call.allowed is None
        call.allowed = refusal is None
        if refusal is not None:
            self._end(as_text(fields.get("toolCallId")), ToolResult(refusal, is_error=True))
            self.refusal = f"You were not allowed to {cut(call.what)}. {refusal}"
            await self._save()
        elif first and call.kind == "execute":
            self._start_command(entry)
            await self._context.transcript.mark()
        elif first and call.kind == "edit":
            for path in map(self._gate.place, call.paths):
                if not path.is_dir():
                    entry.changing.enter_context(workspace.changing(path))

    async def finish(self, *, closes: bool) -> None:
        """The prompt is over. If it `closes`, its text is the child's closing text."""
        for key, entry in list(self._open.items()):
            if entry.message:
                self._end(key, INTERRUPTED_CALL)
        await self._save()
        self._context.state.settle_text(self.text)
        if closes or self.text.strip():
            text = self._context.state.secrets.hide(self.text)
            message = AssistantMessage(text, (), self._replay(), "end" if closes else "pause")
            await self._context.transcript.append(message)

    def _say(self, text: str, update: Json) -> None:
        if self._dialect.errors_as_text and "messageId" not in update:
            self.notice = text.strip()
        elif text and len(self.text) < MAX_TEXT_CHARS:
            self._begin_turn()
            if self.text and update.get("messageId") != self._message_id:
                text = f"\n\n{text}"
            self.text, self._message_id = self.text + text, update.get("messageId")
            self.notice = self.refusal = ""
            self._context.emit(TextDelta(text))

    def _begin_turn(self) -> None:
        if self.between_turns:
            self.between_turns, self.turns = False, self.turns + 1
            self._context.state.add_usage(Usage(turns=1))
            self._context.emit(TurnStarted(self._context.state.usage.turns))

    def _entry(self, fields: Json) -> _Entry:
        if (key := as_text(fields.get("toolCallId"))) not in self._open:
            self._begin_turn()
            self._open[key] = _Entry()
            self.notice = self.refusal = ""
            self._work.resume()
        self._open[key].call.update(fields)
        return self._open[key]

    def _begin(self, entry: _Entry) -> None:
        if entry.message:
            return
        hide, call = self._context.state.secrets.hide, entry.call
        made = ToolCall(f"call_{uuid4().hex[:24]}", f"acp__{call.kind}", hide(call.arguments))
        self._context.state.settle_text(self.text)
        entry.message, self.text = AssistantMessage(hide(self.text), (made,), self._replay()), ""
        self._unsaved.append(entry)
        self._context.emit(ToolStarted(made.name, made.id, made.arguments))

    def _end(self, key: str, result: ToolResult) -> None:
        entry = self._open.pop(key)
        assert entry.message
        self._closed.add(key)
        self._note(entry)
        [made], entry.result = entry.message.calls, self._context.state.secrets.hide(result)
        self._context.emit(
            ToolEnded(made.name, made.id, made.arguments, entry.result.text, result.is_error)
        )
        if not self._open:
            self.between_turns = True
            self._work.pause()

    def _note(self, entry: _Entry) -> None:
        call, actions = entry.call, self._context.state.actions
        worked = call.status == "completed" or call.exit_code is not None
        if call.status == "completed":
            entry.changing.close()
        if call.allowed is False and entry.command is not None:
            actions.end(entry.command, STOPPED)
        if call.allowed is False:
            return
        if call.allowed is None and worked and self._gate.forbids(call):
            self.unasked.append(call)
        if call.kind == "execute" and (call.allowed or worked or not call.has_ended):
            number, code = self._start_command(entry), call.exit_code
            if code is None and worked and self._dialect.fails_with_command:
                code = 0
            if code is not None or not call.has_ended:
                actions.end(number, STOPPED if code is None else code)
        elif call.kind in ("read", "edit") and call.status == "completed":
            for given in call.paths:
                with suppress(OSError, ValueError):
                    self._note_file(call, given)

    def _note_file(self, call: Call, given: str) -> None:
        actions, path = self._context.state.actions, self._gate.place(given)
        name = name_of(path, real(self._context.directory))
        if call.kind == "read" and path.is_file():
            actions.note("read", name)
        elif call.kind == "edit" and not path.is_dir() and name not in actions.names("changed"):
            with self._gate.workspace.changing(path):  # Too late to see what it held.
                pass
            actions.change(name, None)

    def _start_command(self, entry: _Entry) -> int:
        if entry.command is None:
            command = self._context.state.secrets.hide(entry.call.command)
            entry.command = self._context.state.actions.start(command)
            self._work.add_command(command)
        return entry.command

    async def _save(self) -> None:
        """Calls that overlap go into the transcript one after the other."""
        messages: list[Message] = []
        while self._unsaved:
            entry = self._unsaved[0]
            assert entry.message
            if not entry.is_saved:
                entry.is_saved = True
                messages.append(entry.message)
            if entry.result is None:
                break
            messages.append(ToolMessage(entry.message.calls[0].id, entry.result))
            self._unsaved.popleft()
        await self._context.transcript.append(*messages)
