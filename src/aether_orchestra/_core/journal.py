"""What a batch records as it runs. A journal keeps entries in the order that they came."""

from datetime import datetime
from typing import Protocol, TypeAlias

import trio
from attrs import field, frozen

from aether_orchestra._core.actions import Action
from aether_orchestra._core.limits import Limits
from aether_orchestra._core.messages import Message
from aether_orchestra._core.outcomes import Check, Job, Outcome, Usage


@frozen(kw_only=True)
class BatchOptions:
    """What a call asked of its whole batch.

    `model` replaces every child's in a retry. `call_id` is the tool call that spawned the batch.
    """

    limits: Limits = field(factory=Limits)
    context: str | None = None
    model: str | None = None
    call_id: str | None = None


@frozen
class Cursor:
    """How many of the entries that a worker sends to `address` in `attempt` have been taken."""

    attempt: str
    address: str
    taken: int = 0


@frozen(kw_only=True)
class ChildProgress:
    """A child's own account in one batch, up to some moment. `spent` is what budgets charged."""

    usage: Usage = field(factory=Usage)
    spent: tuple[int, int] = (0, 0)  # tokens and picodollars
    model: str | None = None
    warnings: tuple[str, ...] = ()
    check: Check | None = None
    retries: int = 0
    unread: tuple[str, ...] = ()  # messages that it has been sent
    inputs: str = ""
    cancelled: bool = False
    cursor: Cursor | None = None
    actions: tuple[Action, ...] = ()  # only those since the entry before, so that growth is linear


@frozen(kw_only=True)
class Opened:
    """A batch began. A nested one names its parent child, and that child's batch."""

    batch_id: str
    at: datetime
    outer_id: str | None
    parent_id: str | None
    children: tuple[tuple[str, Job], ...]
    options: BatchOptions
    warnings: tuple[str, ...]


@frozen
class Expanded:
    """A job with `each` got children: an id, a job and an item for each."""

    batch_id: str
    task_child_id: str
    children: tuple[tuple[str, Job, str], ...]


@frozen
class Appended:
    """Messages joined a child's transcript, all or none."""

    batch_id: str
    child_id: str
    messages: tuple[Message, ...]
    progress: ChildProgress


@frozen
class Filled:
    batch_id: str
    outcome: Outcome
    progress: ChildProgress


@frozen
class Closed:
    batch_id: str
    cancelled: bool


Entry: TypeAlias = Opened | Expanded | Appended | Filled | Closed


class Journal(Protocol):
    """All methods end in bounded time, and raise `JournalError` if the storage fails."""

    async def append(self, entry: Entry, /) -> None:
        """Return once the entry is safe. Cancelling the wait does not withdraw it."""

    async def transcript(self, child_id: str, /) -> tuple[Message, ...]: ...

    async def actions(self, child_id: str, but: str, /) -> tuple[Action, ...]:
        """A child's actions in all its batches but this one."""


class NoJournal:
    """Keeps nothing, so its children cannot be resumed or followed up."""

    async def append(self, entry: Entry, /) -> None:
        await trio.lowlevel.checkpoint()

    async def transcript(self, child_id: str, /) -> tuple[Message, ...]:
        return ()

    async def actions(self, child_id: str, but: str, /) -> tuple[Action, ...]:
        return ()


async def save(journal: Journal, entry: Entry) -> None:
    # Shielded: cancelled work must be recorded too. The journal bounds its own waits.
    with trio.CancelScope(shield=True):
        await journal.append(entry)
