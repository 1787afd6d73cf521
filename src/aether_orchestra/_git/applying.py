"""Applying a child's saved changes, as every way in does it."""

from contextlib import suppress
from pathlib import Path
from typing import final

import trio
from attrs import evolve, frozen

from aether_orchestra._core.batch_state import BatchState
from aether_orchestra._core.errors import UsageError, WorktreeError
from aether_orchestra._core.messages import Json
from aether_orchestra._git.command import find_repository
from aether_orchestra._git.landing import land
from aether_orchestra._git.merging import ChangeSet
from aether_orchestra._git.store import Saved, Store
from aether_orchestra._git.trees import commit

_RUNNING_SECONDS = 5  # long enough for another apply of the same child to end


@final
@frozen
class Applied:
    """What an apply did. `files` were written or deleted; with `conflicts`, nothing was."""

    applied: bool
    files: tuple[str, ...] = ()
    conflicts: tuple[str, ...] = ()

    def as_json(self) -> Json:
        return {
            "applied": self.applied,
            "files": list(self.files),
            "conflicts": list(self.conflicts),
        }


async def apply_changes(store: Store, child_id: str, directory: Path) -> Applied:
    """Merge into `directory`: the child's project, or the worktree of the parent that made it."""
    if not isinstance(child_id, str) or len(child_id) > 64 or not (saved := store.load(child_id)):
        raise UsageError(
            f"no changes are saved under the id {str(child_id)[:80]!r}. It must be that of a child "
            'that ran with "isolation": "worktree", and has not been pruned'
        )
    if str(directory) not in (saved.root, saved.origin):
        raise UsageError(f"child {child_id} belongs to the project at {saved.root}; apply it there")
    try:
        async with store.claim(child_id, wait=_RUNNING_SECONDS):
            return await _apply(store, await store.settled(child_id) or saved, directory)
    except (WorktreeError, OSError) as error:
        raise WorktreeError(f"nothing was applied: {error}") from None


async def _apply(store: Store, saved: Saved, directory: Path) -> Applied:
    if not saved.result:
        return Applied(True)
    repository = await find_repository(directory, store.environ)
    if repository.common != Path(saved.common):
        raise WorktreeError(f"the changes are in {saved.common}, which {directory} no longer uses")
    works = [ChangeSet(saved.base, saved.result)]
    if saved.applied not in ("", saved.result):
        # After a follow-up, what is new since the last apply.
        since = await commit(repository.git, f"{saved.result}^{{tree}}", saved.applied, "Follow-up")
        works.insert(0, ChangeSet(saved.applied, since))
    # Shielded: files that are written must be noted as applied. Each git command has its bound.
    with trio.CancelScope(shield=True):
        files, conflicts = await land(repository, works, saved.crlf)
        if not conflicts and saved.applied != saved.result:
            with suppress(WorktreeError, OSError):  # it only helps the next merge
                await store.pin(saved, saved.result, "applied")
                store.save(evolve(saved, applied=saved.result))
    return Applied(not conflicts, saved.shown(files), saved.shown(conflicts))


async def recall_changes(store: Store, batch: BatchState) -> None:
    """Give the children that died with their process the changes that they left."""
    for slot in batch.slots:
        child_id = slot.child.child_id
        if slot.outcome and slot.outcome.reason == "interrupted" and not slot.outcome.changes:
            with suppress(WorktreeError, OSError):
                if store.load(child_id):
                    async with store.claim(child_id, wait=0):
                        if saved := await store.settled(child_id):
                            batch.set_changes(child_id, saved.changes)
