"""Turning what the journal has back into slots and batches."""

from collections.abc import Collection
from datetime import UTC, datetime

from attrs import evolve

from aether_orchestra._core.batch_state import BatchState, Slot
from aether_orchestra._core.child import ChildState
from aether_orchestra._core.journal import ChildProgress
from aether_orchestra._core.messages import AssistantMessage
from aether_orchestra._core.outcomes import INTERRUPTED
from aether_orchestra._core.transcript import unanswered
from aether_orchestra._journal.reading import StoredBatch, StoredChild
from aether_orchestra._util.secrets import NO_SECRETS, Secrets


def batch_of(stored: StoredBatch) -> BatchState:
    """The batch as it stood. It has ended unless it is `live`, in another process."""
    batch = BatchState(
        stored.id,
        _slots(stored),
        stored.warnings,
        created_at=stored.created_at,
        cancelled=stored.cancelled,
        foreign=stored.live,
    )
    if not stored.live:
        heard = (child.entries[-1].at for child in stored.children if child.entries)
        batch.end(stored.ended_at or max(heard, default=stored.created_at))
    return batch


def resumed(stored: StoredBatch, unfinished: Collection[str], secrets: Secrets) -> BatchState:
    """The batch with these children's slots empty again. The time since does not count."""
    slots = _slots(evolve(stored, live=False), unfinished, secrets)
    return BatchState(stored.id, slots, stored.warnings, created_at=stored.created_at)


def state_of(
    child: StoredChild, secrets: Secrets = NO_SECRETS, *, running: bool = False
) -> ChildState:
    """The child as of its last entry."""
    entries = child.entries
    messages = tuple(message for entry in entries for message in entry.messages)
    texts = [m.text for m in messages if isinstance(m, AssistantMessage) and m.text.strip()]
    doing = [call.name for call in unanswered(messages)]
    state = ChildState(child.child_id, child.job.agent_name, secrets)
    state.restore(
        entries[-1].progress if entries else ChildProgress(),
        (action for entry in entries for action in entry.progress.actions),
        (state_of(each, secrets) for batch in child.batches for each in batch.children),
        activity=doing[0] if doing else "asking the model" if messages else "starting",
        idle_seconds=(datetime.now(UTC) - entries[-1].at).total_seconds() if entries else 0,
        running=running,
    )
    state.settle_text(texts[-1] if texts else "")
    return state


def _slots(
    stored: StoredBatch, unfinished: Collection[str] = (), secrets: Secrets = NO_SECRETS
) -> list[Slot]:
    """A child with no outcome, in a batch that nobody runs, was interrupted."""
    slots = []
    for index, child in enumerate(stored.children):
        state, outcome = state_of(child, secrets, running=stored.live), child.outcome
        if child.child_id in unfinished:
            outcome = None
        elif outcome is None and not stored.live:
            outcome = evolve(state.complete_outcome(INTERRUPTED), usage=state.total_usage())
        prompted = any(entry.messages for entry in child.entries)
        slots.append(Slot(child.job, state, f"task_{index}", stored.parent_id, outcome, prompted))
    return slots
