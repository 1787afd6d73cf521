"""The state of a batch: one slot per job, a cancel scope for all and one for each.

- Each slot is filled exactly once. Later, only its `changes` can become better known.
- Nothing here waits for a watcher.
"""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from datetime import UTC, datetime

import trio
from attrs import define, evolve, field

from aether_orchestra._core.batch import Batch
from aether_orchestra._core.child import ChildState
from aether_orchestra._core.errors import UsageError
from aether_orchestra._core.events import ChildEnded, ChildStarted, Event, TextDelta
from aether_orchestra._core.outcomes import Changes, Job, Outcome, Running

# A watcher's room for events, beyond a start and an end for every child.
WATCH_BUFFER = 1024


@define(eq=False)
class Slot:
    """A job's place in its batch, which alone writes it.

    `prompted` is true of a child that an earlier run of this batch had begun. `nested` has the
    slots of the children that it has spawned in this run.
    """

    job: Job
    child: ChildState
    task_id: str
    parent_id: str | None = None
    outcome: Outcome | None = None
    prompted: bool = False
    started: bool = False
    ending: bool = False
    scope: trio.CancelScope = field(factory=trio.CancelScope)
    filled: trio.Event = field(factory=trio.Event)
    nested: list["Slot"] = field(factory=list)

    def label(self, event: Event) -> Event:
        return evolve(
            event,
            child_id=self.child.child_id,
            task_id=self.task_id,
            agent_name=self.job.agent_name,
            parent_id=self.parent_id,
        )


class BatchState:
    """`foreign` marks a copy of a batch that another process runs."""

    def __init__(
        self,
        id: str,
        slots: Sequence[Slot],
        warnings: tuple[str, ...] = (),
        *,
        outer: "BatchState | None" = None,
        created_at: datetime | None = None,
        cancelled: bool = False,
        foreign: bool = False,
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
        self._by_id = {slot.child.child_id: slot for slot in slots}
        self._outer = outer
        self._foreign = foreign
        self._interrupted = False
        self._ended = trio.Event()
        self._watchers: set[trio.MemorySendChannel[Event]] = set()
        self._conflicts: dict[str, set[str]] = {}
        for slot in slots:
            self._share_conflicts(slot)

    @property
    def done(self) -> bool:
        return self._ended.is_set()

    @property
    def interrupted(self) -> bool:
        return self._outer.interrupted if self._outer else self._interrupted

    def slot(self, child_id: str) -> Slot:
        if child_id not in self._by_id:
            raise UsageError(f"batch {self.id} has no child {child_id[:80]!r}")
        return self._by_id[child_id]

    # What callers do.

    def cancel(self, child_id: str | None = None) -> None:
        scope = self.scope if child_id is None else self.slot(child_id).scope
        slots = self.slots if child_id is None else [self.slot(child_id)]
        # Not `done`, which comes only after the journal has been told how the batch ended.
        if any(slot.outcome is None for slot in slots):
            self._require_here()
            self.cancelled |= child_id is None
            scope.cancel()

    def interrupt(self) -> None:
        """Stop the children because their process is ending, so that they can be resumed."""
        self._interrupted = not self.cancelled
        self.scope.cancel()

    def steer(self, child_id: str, message: str) -> bool:
        """Leave a message for a child, unless it is too late for that."""
        slot = self.slot(child_id)
        if slot.ending or slot.outcome is not None:
            return False
        self._require_here()
        slot.child.send(message)
        return True

    async def wait(self) -> list[Outcome]:
        await self._ended.wait()
        return [slot.outcome for slot in self.slots if slot.outcome is not None]

    async def wait_for(self, child_id: str) -> Outcome:
        slot = self.slot(child_id)
        while slot.outcome is None:
            await slot.filled.wait()
        return slot.outcome

    def snapshot(self) -> list[Outcome | Running]:
        return [slot.outcome or slot.child.running() for slot in self.slots]

    @asynccontextmanager
    async def watch(self) -> AsyncIterator[AsyncIterator[Event]]:
        send, receive = trio.open_memory_channel[Event](WATCH_BUFFER + 2 * len(self.slots))
        with send, receive:
            for slot in self.slots:
                if slot.started:
                    send.send_nowait(slot.label(ChildStarted()))
                if slot.outcome is not None:
                    send.send_nowait(slot.label(ChildEnded(slot.outcome)))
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
        self.publish(slot, ChildStarted())

    def nest(self, parent_id: str, inner: "BatchState") -> None:
        parent = self.slot(parent_id)
        parent.nested += inner.slots
        parent.child.add_children(slot.child for slot in inner.slots)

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
        self.publish(slot, ChildEnded(outcome))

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

    def catch_up(self, latest: "BatchState") -> None:
        """Bring a copy of another process's batch up to date."""
        for slot, now in zip(self.slots, latest.slots, strict=True):
            if slot.outcome is None:
                slot.child = now.child
                if now.outcome is not None:
                    self.fill(slot, now.outcome)
        self.cancelled = latest.cancelled
        if latest.done:
            self.end(latest.ended_at)

    def _require_here(self) -> None:
        if self._foreign:
            raise UsageError(
                f"batch {self.id} is running in another process, which alone can stop or steer it"
            )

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
