"""A project's saved changes, by the ids that its journal knows. This needs no settings."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from attrs import frozen

from aether_orchestra._core.errors import UsageError, WorktreeError
from aether_orchestra._git import resolving
from aether_orchestra._git.applied import Applied
from aether_orchestra._git.applying import FollowUp, RunCheck, apply_changes
from aether_orchestra._git.patches import READABLE, patch_of
from aether_orchestra._git.selection import RUNNING, at_rest, records_of, select
from aether_orchestra._git.store import Store
from aether_orchestra._journal import SqliteJournal
from aether_orchestra._journal.restore import batch_of
from aether_orchestra._util.secrets import NO_SECRETS, Secrets


@frozen
class SavedChanges:
    """All but `complete` take whole ids."""

    store: Store
    _journal: SqliteJournal
    _root: Path
    _secrets: Secrets = NO_SECRETS

    async def complete(self, start: str) -> str:
        """The whole id of a batch or a child, from its start or from `last`."""
        if not isinstance(start, str) or not start.isalnum():
            return start  # for its user to refuse
        if start == "last":
            return await self._last()
        ids = {*self.store.ids(), *self.store.batch_ids(), await self._journal.complete(start)}
        found = sorted(each for each in ids if each.startswith(start) and each != start)
        if len(found) > 1:
            raise UsageError(f"several ids start with {start!r}: {', '.join(found[:5])}")
        return found[0] if found else start

    async def _last(self) -> str:
        """Resolving a conflict makes a batch, which must not stand in for the one being applied."""
        last = await self._journal.complete("last")
        job = (await self._journal.batch(last)).children[0].job
        resolves = job.resume and job.prompt.startswith(resolving.PROMPT)
        saved = self.store.load(job.resume or "") if resolves else None
        return saved.batch_id if saved else last

    async def apply(
        self,
        ids: Sequence[str],
        *,
        check: RunCheck | None = None,
        resolve: FollowUp | None = None,
        markers: bool = False,
        branch: str | None = None,
    ) -> Applied:
        return await apply_changes(
            self.store,
            ids,
            self._root,
            reasons=self._reasons,
            check=check,
            resolve=resolve,
            markers=markers,
            branch=branch,
        )

    async def diff(self, key: str, form: Sequence[str]) -> tuple[bytes, list[str]]:
        """The patch, and warnings of whose work it is or lacks."""
        try:
            chosen = await select(self.store, [key], self._root, self._reasons)
            if not chosen.children:
                return b"", chosen.warnings
            async with self.store.objects(chosen.children[0].common).held():
                return await patch_of(self.store, chosen, form), chosen.warnings
        except OSError as error:
            raise WorktreeError(f"the changes cannot be read: {error}") from None

    async def readable_diff(self, key: str) -> str:
        """For a model or a page. It is empty if there are no changes."""
        try:
            patch, _ = await self.diff(key, READABLE)
        except UsageError:
            return ""
        except WorktreeError as error:
            return f"[{error}]"
        return self._secrets.hide(patch.decode(errors="replace"))

    async def discard(self, key: str) -> list[str]:
        """Delete a child's changes, or all of a batch's. Returns the children that had any."""
        store, known = self.store, await self._reasons(key)
        found = await records_of(store, key, self._root, known)
        if store.load(key) is None:
            if RUNNING in known.values():
                raise UsageError(f"batch {key} is still running; wait for it, or cancel it")
            found += (s for s in store.of_batch(key) if known and s.child_id not in known)
        try:
            found = [await at_rest(store, saved) for saved in found if not saved.discarded]
            for saved in found:
                await store.drop(saved, keep_record=True)
        except OSError as error:
            raise WorktreeError(f"the changes cannot be deleted: {error}") from None
        await store.collect()
        return [saved.child_id for saved in found if saved.paths or saved.stranded]

    async def _reasons(self, key: str) -> Mapping[str, str]:
        saved = self.store.load(key)
        if saved is None or saved.reason != "done":
            with suppress(UsageError):  # The journal may be another, or pruned.
                slots = batch_of(await self._journal.batch(key)).every_slot()
                return {s.child.child_id: s.outcome.reason if s.outcome else RUNNING for s in slots}
        return {}
