"""Taking a worker's entries into a child's record: as they come, or after the caller has died.

A worker goes on until its caller's silence tells, and Temporal keeps all that it sent meanwhile.
The journal has each child's `Cursor`, so whoever resumes the child takes the rest exactly once.
"""

from contextlib import suppress
from typing import TYPE_CHECKING

import trio
from attrs import define, evolve, field

from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.events import Notice
from aether_orchestra._runners.temporal import messages as m
from aether_orchestra._runners.temporal.channel import Channel
from aether_orchestra._runners.temporal.remote_changes import RemoteChanges
from aether_orchestra._util.secrets import NO_SECRETS

if TYPE_CHECKING:
    from aether_orchestra._runners.temporal.service import Service


async def take_progress(update: m.Progress, context: ChildContext, changes: RemoteChanges) -> None:
    state, cursor = context.state, context.state.cursor
    assert cursor is not None
    # Shielded: an entry is taken whole. git and the journal bound their waits.
    with trio.CancelScope(shield=True):
        if update.files:  # First: no transcript may speak of edits that are not kept.
            await changes.take(update.files)
        state.adopt(update.progress)
        state.actions.extend(update.progress.actions)
        state.settle_text(update.text or "")
        context.timer.spend(max(0, update.elapsed - context.timer.elapsed))
        state.record_cursor(evolve(cursor, taken=cursor.taken + 1))
        try:
            transcript = context.transcript
            await (transcript.extend(update.messages) if update.messages else transcript.mark())
        except Exception:
            state.record_cursor(cursor)
            raise


@define
class Backlog:
    """What workers sent in the earlier attempts of one child and its descendants."""

    _service: "Service"
    _changes: RemoteChanges
    _read: dict[str, Channel] = field(factory=dict, init=False)
    _reading: trio.Lock = field(factory=trio.Lock, init=False)

    async def catch_up(self, context: ChildContext) -> None:
        """Raises `Unavailable`, and then takes nothing."""
        if (cursor := context.state.cursor) is None:
            return
        context.emit(Notice("taking up what its last worker did"))
        channel, seen = await self._whole(cursor.attempt), 0
        with suppress(m.Lost):  # the end of what was sent
            while True:
                message = await channel.receive(cursor.address)
                if isinstance(message, m.Progress) and (seen := seen + 1) > cursor.taken:
                    await take_progress(message, context, self._changes)
        if context.state.inputs != context.inputs.fingerprint:
            context.transcript.expect_prompt()

    async def _whole(self, attempt: str) -> Channel:
        """Once its worker has stopped, so that two never run one child."""
        async with self._reading:
            if attempt not in self._read:
                channel, (_, up) = Channel("c", NO_SECRETS), self._service.streams(attempt)
                channel.begin()
                await channel.read_from(self._service, up)
                if channel.outage:
                    raise channel.outage
                self._read[attempt] = channel
        return self._read[attempt]
