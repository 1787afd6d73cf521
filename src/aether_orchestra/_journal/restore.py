"""Turning what the journal has back into slots and batches."""

from collections.abc import Callable, Collection
from datetime import UTC, datetime

from attrs import evolve, frozen

from aether_orchestra._core.batch_state import BatchState, Slot, item_slot
from aether_orchestra._core.child import ChildState
from aether_orchestra._core.journal import ChildProgress
from aether_orchestra._core.messages import AssistantMessage
from aether_orchestra._core.outcomes import INTERRUPTED
from aether_orchestra._core.transcript import unanswered
from aether_orchestra._journal.reading import StoredBatch, StoredChild
from aether_orchestra._journal.reopening import Reopened
from aether_orchestra._util.secrets import NO_SECRETS, Secrets


def batch_of(
    stored: StoredBatch,
    outer: BatchState | None = None,
    cancel_elsewhere: Callable[[str, str | None], None] | None = None,
) -> BatchState:
    """The batch as it stood. It has ended unless it is `live`, in another process."""
    batch = BatchState(
        stored.id,
        _Slots(stored, outer).all(),
        stored.warnings,
        outer=outer,
        created_at=stored.created_at,
        cancelled=stored.cancelled,
        cancel_elsewhere=cancel_elsewhere,
    )
    if stored.live:
        batch.show_waits()
    else:
        heard = (child.entries[-1].at for child in stored.children if child.entries)
        batch.end(stored.ended_at or max(heard, default=stored.created_at))
    return batch


def resumed(reopened: Reopened, secrets: Secrets, outer: BatchState | None = None) -> BatchState:
    """The batch with the chosen slots empty again. The time since does not count."""
    stored = evolve(reopened.batch, live=False)
    slots = _Slots(stored, outer, secrets, reopened.running, reopened.restarted).all()
    return BatchState(stored.id, slots, stored.warnings, outer=outer, created_at=stored.created_at)


def state_of(
    child: StoredChild, secrets: Secrets = NO_SECRETS, *, live: bool = False
) -> ChildState:
    """The child as of its last entry."""
    entries = child.entries
    messages = tuple(message for entry in entries for message in entry.messages)
    texts = [m.text for m in messages if isinstance(m, AssistantMessage) and m.text.strip()]
    calls, spawning = unanswered(messages), {batch.options.call_id for batch in child.batches}
    heard = entries[-1].at if entries else None
    # A task with `each` has entries only when it ends, so its items tell since when it has run.
    since = (e.at for item in child.items for e in item.entries if not heard or e.at > heard)
    heard = min(since, default=heard)
    state = ChildState(child.child_id, child.job.agent_name, secrets)
    state.restore(
        entries[-1].progress if entries else ChildProgress(),
        (action for entry in entries for action in entry.progress.actions),
        (state_of(each, secrets) for batch in child.batches for each in batch.children),
        activity=calls[0].name if calls else "asking the model" if messages else "starting",
        idle_seconds=(datetime.now(UTC) - heard).total_seconds() if heard else 0,
        running=live and bool(messages or child.items),
        # Only this tool does nothing but spawn, and so can be called again without harm.
        resumable_calls=(
            c.id for c in calls if c.id in spawning and c.name.endswith("spawn_subagent")
        ),
    )
    state.settle_text(texts[-1] if texts else "")
    state.add_items(state_of(item, secrets, live=live) for item in child.items)
    state.replace(state_of(attempt, secrets) for attempt in child.earlier_attempts)
    return state


@frozen
class _Slots:
    _stored: StoredBatch
    _outer: BatchState | None
    _secrets: Secrets = NO_SECRETS
    _running: Collection[str] = ()
    _restarted: Collection[str] = ()

    def all(self) -> list[Slot]:
        parent_id, slots = self._stored.parent_id, []
        above = f"{self._outer.slot(parent_id).task_id}/" if self._outer and parent_id else ""
        for index, child in enumerate(self._stored.children):
            state = state_of(child, self._secrets, live=self._stored.live)
            task = Slot(child.job, state, f"{above}task_{index}", parent_id)
            task.items = tuple(
                self._filled(item_slot(task, at, own, item.job, item.item or ""), item)
                for at, (item, own) in enumerate(zip(child.items, state.items, strict=True))
            )
            slots.append(self._filled(task, child))
        return slots

    def _filled(self, slot: Slot, child: StoredChild) -> Slot:
        """A child with no outcome, in a batch that nobody runs, was interrupted."""
        begun = any(entry.messages for entry in child.entries)
        if child.child_id in self._running:
            slot.prompted = begun and child.child_id not in self._restarted
            slot.previous = child.previous
        elif self._stored.live:
            slot.outcome = child.outcome
            slot.started = child.outcome is None and (begun or bool(child.items))
        else:
            slot.outcome = child.outcome or child.previous
            if slot.outcome is None:
                slot.outcome = evolve(slot.complete(INTERRUPTED), usage=slot.child.total_usage())
        return slot
