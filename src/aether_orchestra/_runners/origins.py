"""The project's files as each running batch found them, which its worktrees share."""

import os
from collections.abc import Mapping
from contextlib import AsyncExitStack, suppress
from pathlib import Path

import trio
from attrs import define, field, frozen

from aether_orchestra._core.batch_state import BatchState
from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.errors import WorktreeError
from aether_orchestra._git.command import is_passing
from aether_orchestra._git.origin import Origin, take_origin
from aether_orchestra._git.store import Store
from aether_orchestra._util.locks import try_lock


@define
class _Batch:
    """`taken` is by the number of its tasks that had by then worked on the files themselves."""

    stack: AsyncExitStack = field(factory=AsyncExitStack)
    turn: trio.Lock = field(factory=trio.Lock)
    taken: dict[int, Origin | str] = field(factory=dict)


@frozen
class Origins:
    """`live` has the running batches by id, and `nursery` outlasts them."""

    _store: Store
    _root: Path
    _live: Mapping[str, BatchState]
    _nursery: trio.Nursery
    _batches: dict[str, _Batch] = field(factory=dict, init=False)

    async def of(self, context: ChildContext) -> Origin:
        """The first child to need one takes it. Raises `WorktreeError` or `OSError`."""
        batch_id, store = context.batch_id, self._store
        if (batch := self._batches.get(batch_id)) is None:
            lock = try_lock(store.folder(batch_id), shared=True)
            batch = self._batches[batch_id] = _Batch()
            self._nursery.start_soon(self._forget, batch_id, self._live.get(batch_id), lock)
        async with batch.turn:
            if (edits := self._edits_before(context)) not in batch.taken:
                earlier = next((o for o in batch.taken.values() if isinstance(o, Origin)), None)
                try:
                    batch.taken[edits] = await take_origin(
                        store, self._root, context.directory, batch.stack, earlier
                    )
                except WorktreeError as error:
                    if is_passing(error):
                        raise
                    batch.taken[edits] = str(error)
        if isinstance(origin := batch.taken[edits], str):
            raise WorktreeError(origin)
        return origin

    def _edits_before(self, context: ChildContext) -> int:
        """A task that has waited for others must see what those with no worktree wrote."""
        batch = self._live.get(context.batch_id)
        if batch is None or not batch.has(context.child_id):
            return 0
        slot = batch.slot(context.child_id)
        if not batch.needs(slot.task or slot):
            return 0
        ended = (each.outcome for each in batch.every_slot() if each.outcome)
        shared = (each.evidence for each in ended if each.changes is None)
        return sum(bool(each.files_changed or each.commands) for each in shared)

    async def _forget(self, batch_id: str, batch: BatchState | None, lock: int | None) -> None:
        """A worker has no batch, and its nursery ends with its one child."""
        try:
            await (batch or trio.Event()).wait()
        finally:
            stack = self._batches.pop(batch_id).stack
            with suppress(OSError):  # empty, if no worktree could be made
                self._store.folder(batch_id).rmdir()
            if lock is not None:
                os.close(lock)
            with trio.CancelScope(shield=True):  # It only deletes files, and closes others.
                await stack.aclose()
