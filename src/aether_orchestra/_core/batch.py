"""A batch as its callers see it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import datetime
from typing import TYPE_CHECKING, final

from attrs import frozen

from aether_orchestra._core.events import Event
from aether_orchestra._core.outcomes import Job, Outcome, Running
from aether_orchestra._core.step import waiting_for_children

if TYPE_CHECKING:
    from aether_orchestra._core.batch_state import BatchState


@final
@frozen(eq=False, repr=False)
class Batch:
    """Children that run together. Get one from `open_batch` or from an `Orchestra`."""

    _state: "BatchState"

    @property
    def id(self) -> str:
        """What `Orchestra.batch` and the commands know it by."""
        return self._state.id

    @property
    def jobs(self) -> tuple[Job, ...]:
        """What it was asked, in input order."""
        return self._state.jobs

    @property
    def warnings(self) -> tuple[str, ...]:
        """Those that concern the whole batch, such as a limit that a call could not raise."""
        return self._state.warnings

    @property
    def created_at(self) -> datetime:
        """When it was first started."""
        return self._state.created_at

    @property
    def ended_at(self) -> datetime | None:
        """When it ended, if it has."""
        return self._state.ended_at

    @property
    def cancelled(self) -> bool:
        """Whether the whole batch was cancelled before its last child had ended."""
        return self._state.cancelled

    @property
    def done(self) -> bool:
        """Whether every child has ended and been cleaned up."""
        return self._state.done

    def cancel(self, child_id: str | None = None) -> None:
        """Stop every remaining child, or just one. Finished results stay."""
        self._state.cancel(child_id)

    async def wait(self) -> list[Outcome]:
        """The outcomes in input order, once all are in. Cancelling this stops no child."""
        async with waiting_for_children():
            return await self._state.wait()

    async def wait_for(self, child_id: str) -> Outcome:
        """One child's outcome, once it is in."""
        async with waiting_for_children():
            return await self._state.wait_for(child_id)

    def snapshot(self) -> list[Outcome | Running]:
        """Every child as it stands now, in input order."""
        return self._state.snapshot()

    @asynccontextmanager
    async def watch(self) -> AsyncIterator[AsyncIterator[Event]]:
        """The events of the batch and its descendants, until it ends.

        A late watcher first gets the starts and ends that it missed. A slow one loses events,
        text first, but never the start or end of one of the batch's own children.
        """
        async with waiting_for_children(), self._state.watch() as events:
            yield events
