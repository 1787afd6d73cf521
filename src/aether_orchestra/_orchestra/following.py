"""A copy of a batch that another process runs, kept fresh from the journal.

Its events are made from the entries, so text comes a turn at a time.
"""

from collections.abc import Iterator
from datetime import datetime

import trio

from aether_orchestra._core.batch_state import BatchState, Slot
from aether_orchestra._core.child import ChildState
from aether_orchestra._core.errors import JournalError, UsageError
from aether_orchestra._core.events import (
    Event,
    Notice,
    TextDelta,
    ToolEnded,
    ToolStarted,
    TurnStarted,
)
from aether_orchestra._core.messages import AssistantMessage, Message, ToolMessage
from aether_orchestra._core.outcomes import INTERRUPTED
from aether_orchestra._core.questions import OnQuestion
from aether_orchestra._core.transcript import unanswered
from aether_orchestra._journal import SqliteJournal
from aether_orchestra._journal.reading import StoredBatch
from aether_orchestra._journal.requests import Requests
from aether_orchestra._journal.restore import batch_of
from aether_orchestra._journal.updates import Cursor, NewEntry, Update
from aether_orchestra._orchestra.control import POLL_SECONDS, take_questions

_ASKING = Notice("waiting for a person's answer")


class Follower:
    def __init__(
        self, journal: SqliteJournal, requests: Requests, stored: StoredBatch, cursor: Cursor
    ) -> None:
        self.requests = requests
        self._journal = journal
        self._cursor = cursor
        self._tree: dict[str, BatchState] = {}  # those that still run
        self._asking: frozenset[str] = frozenset()
        self._on_question: OnQuestion | None = None
        self._offered = trio.Event()
        self.batch = self._add(stored, None)

    def offer(self, on_question: OnQuestion) -> None:
        """Have this answer the batch's questions from now on."""
        self._on_question = on_question
        self._offered.set()

    async def run(self) -> None:
        """Until the batch ends, or its process does."""
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._answer)
                await self._follow()
                nursery.cancel_scope.cancel()
        finally:
            for batch in reversed(list(self._tree.values())):
                self._end(batch)

    async def _follow(self) -> None:
        took = 0.0
        try:
            while not self.batch.done:
                await trio.sleep(POLL_SECONDS + 2 * took)  # a busy one is read less often
                began = trio.current_time()
                self._apply(await self._journal.update(self._cursor, set(self._tree)))
                took = trio.current_time() - began
        except (UsageError, JournalError) as error:
            self.batch.warn(f"The rest of this batch is unknown: {error}")

    async def _answer(self) -> None:
        while True:
            await self._offered.wait()
            self._offered = trio.Event()
            try:
                await take_questions(self.requests, self.batch.id, lambda: self._on_question)
            except Exception as error:  # A program's callback must not end its orchestra.
                self.batch.warn(f"Its questions cannot be answered from here: {error!r}")

    def _add(self, stored: StoredBatch, outer: BatchState | None) -> BatchState:
        batch = batch_of(stored, outer, self._cancel if stored.live else None)
        if outer and stored.parent_id:
            outer.nest(stored.parent_id, batch, resumed=True)
        if stored.live:
            self._tree[batch.id] = batch
            for child in (each for task in stored.children for each in (task, *task.items)):
                if child.outcome is None:
                    history = tuple(m for entry in child.entries for m in entry.messages)
                    for call in unanswered(history):
                        started = ToolStarted(call.name, call.id, call.arguments)
                        batch.slot(child.child_id).child.note(started)
                    for nested in child.batches:
                        self._add(nested, batch)
        return batch

    def _cancel(self, batch_id: str, child_id: str | None) -> None:
        self.requests.send("cancel", batch_id, child_id)

    def _apply(self, update: Update) -> None:
        self._cursor = update.cursor
        for new in update.items:
            batch, state = self._tree[new.batch_id], ChildState(new.child_id, new.job.agent_name)
            if batch.has(new.task_child_id):
                _start(batch, task := batch.slot(new.task_child_id))
                batch.add_items(task, [(state, new.job, new.item)])
        for outer_id, stored in update.spawned:
            self._add(stored, self._tree[outer_id])
        for entry in update.entries:
            if (batch := self._tree[entry.batch_id]).has(entry.child_id):
                _take(batch, batch.slot(entry.child_id), entry)
        self._show_questions(update.asking)
        for batch in reversed(list(self._tree.values())):
            if batch is not self.batch and all(slot.outcome for slot in batch.slots):
                self._end(batch)
            elif any(entry.outcome for entry in update.entries):
                batch.show_waits()
        if not update.live:
            self.batch.record_cancellation(update.cancelled)
            for batch in reversed(list(self._tree.values())):
                self._end(batch, update.ended_at)

    def _show_questions(self, asking: frozenset[str]) -> None:
        for child_id in asking - self._asking:
            for batch in self._tree.values():
                if batch.has(child_id):
                    _emit(batch, batch.slot(child_id), _ASKING)
        self._asking = asking

    def _end(self, batch: BatchState, at: datetime | None = None) -> None:
        del self._tree[batch.id]
        for slot in reversed(batch.every_slot()):
            if slot.outcome is None:
                batch.fill(slot, slot.complete(INTERRUPTED))
        batch.end(at)


def _take(batch: BatchState, slot: Slot, new: NewEntry) -> None:
    if slot.outcome is not None:
        return
    if new.entry.messages:
        _start(batch, slot)
    slot.child.follow(new.entry.progress)
    for event in _events(slot.child, new.entry.messages):
        _emit(batch, slot, event)
    if new.outcome is not None:
        batch.fill(slot, new.outcome)


def _start(batch: BatchState, slot: Slot) -> None:
    if not slot.started:
        batch.start(slot)


def _emit(batch: BatchState, slot: Slot, event: Event) -> None:
    slot.child.note(event)
    batch.publish(slot, event)


def _events(child: ChildState, messages: tuple[Message, ...]) -> Iterator[Event]:
    for message in messages:
        if isinstance(message, AssistantMessage):
            if message.text:
                yield TextDelta(message.text)
            child.settle_text(message.text)
            yield from (ToolStarted(call.name, call.id, call.arguments) for call in message.calls)
        elif isinstance(message, ToolMessage) and (call := child.calls.get(message.call_id)):
            result = message.result
            yield ToolEnded(call.name, call.call_id, call.arguments, result.text, result.is_error)
    asks = messages and not isinstance(messages[-1], AssistantMessage)
    if asks and not child.calls:
        yield TurnStarted(child.usage.turns + 1)
