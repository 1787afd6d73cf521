"""Bringing a batch's results up to date with its children's saved changes."""

from contextlib import suppress

import trio
from attrs import evolve

from aether_orchestra._core.batch_state import BatchState
from aether_orchestra._core.errors import WorktreeError
from aether_orchestra._git.records import Saved
from aether_orchestra._git.store import Store


async def recall_changes(store: Store, batch: BatchState) -> None:
    """Say which are applied or discarded, and give interrupted children those that they left."""
    ended = {slot.child.child_id: slot.outcome for slot in batch.every_slot() if slot.outcome}
    asked = [key for key, each in ended.items() if each.changes or each.reason == "interrupted"]
    if not asked:
        return

    def read() -> list[Saved]:
        store.transactions.settle_all()
        known = set(store.ids())
        return list(filter(None, (store.load(key, batch.id) for key in asked if key in known)))

    for saved in await trio.to_thread.run_sync(read):
        child_id = saved.child_id
        if (changes := ended[child_id].changes) and not saved.discarded:
            batch.set_changes(child_id, evolve(changes, applied=saved.is_applied))
        elif saved.discarded:
            batch.set_changes(child_id, saved.changes)
        else:
            with suppress(WorktreeError, OSError):
                async with store.claim(child_id, wait=0):
                    if left := await store.settled(child_id, batch.id):
                        batch.set_changes(child_id, left.changes)
