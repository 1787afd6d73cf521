"""The state of a batch: one slot per job, a cancel scope for all and one for each.

- Each slot is filled exactly once. Later, only its `changes` can become better known.
- Nothing here waits for a watcher.
"""

import math
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from datetime import UTC, datetime

import trio
from attrs import define, evolve, field

from aether_orchestra._core.batch import Batch
from aether_orchestra._core.child import ChildState, Standing
from aether_orchestra._core.errors import UsageError
from aether_orchestra._core.events import ChildEnded, ChildStarted, Event, TextDelta
from aether_orchestra._core.graph import needs, title
from aether_orchestra._core.outcomes import Changes, Job, Outcome, Running

# A watcher's room for events, beyond the start and the end of each of the batch's children.
WATCH_BUFFER = 1024


@define(eq=False)
class Slot:
    """A job's place in its batch, which alone writes it.

    `prompted` is true of a child that an earlier run of this batch had begun, and `previous` is
    its success there, which stands unless what it waits for now ends differently. A job with `each`
    has a slot in `items` for each of its children, whose `task` it is. `nested` has the batches
    that the child has spawned in this run.
    """

    job: Job
    child: ChildState
    task_id: str
    parent_id: str | None = None
    outcome: Outcome | None = None
    prompted: bool = False
    previous: Outcome | None = None
    item: str | None = None
    task: "Slot | None" = None
    items: tuple["Slot", ...] = ()
    nested: tuple["BatchState", ...] = ()
    started: bool = False
    ending: bool = False
    scope: trio.CancelScope = field(factory=trio.CancelScope)
    filled: trio.Event = field(factory=trio.Event)

    @property
    def title(self) -> str:
        return title(self.job.name, self.item, (self.task or self).task_id)

    @property
    def below(self) -> list["Slot"]:
        """Its items, and the children that it has spawned."""
        return [*self.items, *(slot for batch in self.nested for slot in batch.slots)]

    def complete(self, outcome: Standing) -> Standing:
        completed = self.child.complete_outcome(outcome)
        if self.job.name is None and self.item is None:
            return completed
        return evolve(completed, name=self.job.name, item=self.child.secrets.hide(self.item))

    def result(self) -> Outcome:
        assert self.outcome is not None
        return self._with_items(self.outcome)

    def standing(self) -> Outcome | Running:
        return self._with_items(self.outcome or self.complete(self.child.running()))

    def label(self, event: Event) -> Event:
        return evolve(
            event,
            child_id=self.child.child_id,
            task_id=self.task_id,
            agent_name=self.job.agent_name,
            parent_id=self.parent_id,
            task_name=self.title if self.job.name or self.task else None,
        )

    def _with_items(self, outcome: Standing) -> Standing:
        if self.job.each is None:
            return outcome
        return evolve(outcome, items=tuple(item.standing() for item in self.items))


def item_slot(task: Slot, index: int, child: ChildState, job: Job, item: str) -> Slot:
    task_id = f"{task.task_id}/task_{index}"
    return Slot(job, child, task_id, task.child.child_id, item=item, task=task)


class BatchState:
    """A copy of another process's batch has `cancel_elsewhere`, which takes the two ids."""

    def __init__(
        self,
        id: str,
        slots: Sequence[Slot],
        warnings: tuple[str, ...] = (),
        *,
        outer: "BatchState | None" = None,
        created_at: datetime | None = None,
        cancelled: bool = False,
        cancel_elsewhere: Callable[[str, str | None], None] | None = None,
    ) -> None:
        self.id = id
        self.handle = Batch(self)  # what callers get
        self.slots = tuple(slots)
        self.jobs = tuple(slot.job for slot in slots)
        self.warnings = warnings
        self.created_at = created_at or datetime.now(UTC)
        self.ended_at: datetime | None = None
        self.cancelled = cancelled
        self.scope = trio.CancelScope()
        self._by_id = {each.child.child_id: each for slot in slots for each in (slot, *slot.items)}
        self._by_name = {slot.job.name: slot for slot in slots if slot.job.name}
        self._outer = outer
        self._cancel_elsewhere = cancel_elsewhere
        self._interrupted = False
        self._ended = trio.Event()
        self._watchers: set[trio.MemorySendChannel[Event]] = set()
        self._conflicts: dict[str, set[str]] = {}
        for slot in self._by_id.values():
            self._share_conflicts(slot)

    @property
    def done(self) -> bool:
        return self._ended.is_set()

    @property
    def is_copy(self) -> bool:
        """Whether another process runs it."""
        return self._cancel_elsewhere is not None

    @property
    def interrupted(self) -> bool:
        return self._outer.interrupted if self._outer else self._interrupted

    def slot(self, child_id: str) -> Slot:
        if child_id not in self._by_id:
            for slot in self._by_id.values():
                if any(each.child_id == child_id for each in slot.child.earlier_attempts):
                    raise UsageError(f"a retry has replaced {child_id} with {slot.child.child_id}")
            raise UsageError(f"batch {self.id} has no child {child_id[:80]!r}")
        return self._by_id[child_id]

    def has(self, child_id: str) -> bool:
        return child_id in self._by_id

    def every_slot(self) -> list[Slot]:
        """Each job's, followed by those of its items."""
        return [each for slot in self.slots for each in (slot, *slot.items)]

    def named(self, name: str | None) -> Slot | None:
        return self._by_name.get(name or "")

    def needs(self, slot: Slot) -> list[Slot]:
        return [self._by_name[name] for name in needs(slot.job, self._by_name)]

    # What callers do.

    def cancel(self, child_id: str | None = None) -> None:
        scope = self.scope if child_id is None else self.slot(child_id).scope
        slots = self.slots if child_id is None else [self.slot(child_id)]
        # Not `done`, which comes only after the journal has been told how the batch ended.
        if any(slot.outcome is None for slot in slots):
            self.cancelled |= child_id is None
            scope.cancel()
            if self._cancel_elsewhere:
                self._cancel_elsewhere(self.id, child_id)

    def interrupt(self) -> None:
        """Stop the children because their process is ending, so that they can be resumed."""
        self._interrupted = not self.cancelled
        self.scope.cancel()

    def can_steer(self, child_id: str) -> bool:
        """Whether a message can still reach a child."""
        slot = self.slot(child_id)
        if slot.job.each is not None:
            raise UsageError(f"{child_id} is a task with `each`; name one of its items")
        return not slot.ending and slot.outcome is None

    async def wait(self) -> list[Outcome]:
        await self._ended.wait()
        return [slot.result() for slot in self.slots]

    async def wait_for(self, child_id: str) -> Outcome:
        slot = self.slot(child_id)
        while slot.outcome is None:
            await slot.filled.wait()
        return slot.result()

    def snapshot(self) -> list[Outcome | Running]:
        return [slot.standing() for slot in self.slots]

    @asynccontextmanager
    async def watch(self) -> AsyncIterator[AsyncIterator[Event]]:
        send, receive = trio.open_memory_channel[Event](math.inf)  # `publish` bounds it
        with send, receive:
            for slot in self.every_slot():
                if slot.started:
                    send.send_nowait(slot.label(ChildStarted()))
                if slot.outcome is not None:
                    send.send_nowait(slot.label(ChildEnded(slot.result())))
            if self.done:
                send.close()
            self._watchers.add(send)
            try:
                yield receive
            finally:
                self._watchers.discard(send)

    # What its run does.

    def start(self, slot: Slot) -> None:
        slot.started = True
        slot.child.start_clock()
        self.publish(slot, ChildStarted())

    def nest(self, parent_id: str, inner: "BatchState", *, resumed: bool) -> None:
        parent = self.slot(parent_id)
        parent.nested = (*(each for each in parent.nested if each.id != inner.id), inner)
        parent.child.add_children((slot.child for slot in inner.slots), resumed=resumed)

    def add_items(self, task: Slot, items: Iterable[tuple[ChildState, Job, str]]) -> list[Slot]:
        added = [
            item_slot(task, index, child, job, item)
            for index, (child, job, item) in enumerate(items, len(task.items))
        ]
        task.items += tuple(added)
        task.child.add_items(slot.child for slot in added)
        self._by_id |= {slot.child.child_id: slot for slot in added}
        return added

    def publish(self, slot: Slot, event: Event, *, own: bool = True) -> None:
        if self._outer:
            self._outer.publish(slot, event, own=False)
        if not self._watchers:
            return
        event = slot.label(event)
        essential = own and isinstance(event, ChildStarted | ChildEnded)
        room = WATCH_BUFFER // 2 if isinstance(event, TextDelta) else WATCH_BUFFER
        for watcher in self._watchers:
            if essential or watcher.statistics().current_buffer_used < room:
                watcher.send_nowait(event)

    def stop_steering(self, slot: Slot) -> None:
        slot.ending = True

    def fill(self, slot: Slot, outcome: Outcome) -> None:
        slot.outcome = outcome
        self._share_conflicts(slot)
        slot.filled.set()
        self.publish(slot, ChildEnded(slot.result()))

    def end(self, at: datetime | None = None) -> None:
        self.ended_at = at or datetime.now(UTC)
        self._ended.set()
        for watcher in self._watchers:
            watcher.close()

    # What is learnt from elsewhere.

    def warn(self, message: str) -> None:
        self.warnings += (message,)

    def set_changes(self, child_id: str, changes: Changes | None) -> None:
        """Give an ended child's outcome what is now known of its saved changes."""
        if (slot := self.slot(child_id)).outcome is not None:
            slot.outcome = evolve(slot.outcome, changes=changes)
            self._share_conflicts(slot)

    def show_waits(self) -> None:
        """Say what each job of another process's batch waits for."""
        for slot in self.slots:
            if slot.outcome is None and not slot.started:
                slot.child.wait_for(each.title for each in self.needs(slot) if not each.outcome)

    def record_cancellation(self, cancelled: bool) -> None:
        self.cancelled = cancelled

    def _share_conflicts(self, slot: Slot) -> None:
        """Of two children whose changes conflict, only the later can know. Tell the other too."""
        if slot.outcome is None or (changes := slot.outcome.changes) is None:
            return
        own = slot.child.child_id
        for other in changes.conflicts_with:
            self._conflicts.setdefault(other, set()).add(own)
        for each in filter(None, map(self._by_id.get, (own, *changes.conflicts_with))):
            if each.outcome and (known := each.outcome.changes):
                others = {*known.conflicts_with, *self._conflicts.get(each.child.child_id, ())}
                known = evolve(known, conflicts_with=tuple(sorted(others)))
                each.outcome = evolve(each.outcome, changes=known)
