"""A remote child's files as its caller keeps them: in the form of a local worktree's changes."""

from collections.abc import Sequence

import trio
from attrs import define, evolve

from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.errors import WorktreeError
from aether_orchestra._git.merging import count_lines, differences
from aether_orchestra._git.store import Saved
from aether_orchestra._runners.temporal import git_transfer
from aether_orchestra._runners.temporal.messages import Files, Pack
from aether_orchestra._runners.worktree import Worktrees
from aether_orchestra._settings.definitions import AgentDefinition

_UNAPPLIED = (
    "It ran on a Temporal worker, so its changes are not in your files until you apply them."
)


@define
class RemoteChanges:
    """Its user holds the child's claim in the store."""

    _worktrees: Worktrees
    saved: Saved

    @classmethod
    async def open(
        cls, worktrees: Worktrees, agent: AgentDefinition, context: ChildContext
    ) -> "RemoteChanges":
        """The child's changes so far, or else its batch's snapshot of the caller's files."""
        saved = await worktrees.store.settled(context.child_id)
        if saved is None or not saved.result:
            saved = await worktrees.begin(agent, context, saved)
        return cls(worktrees, saved)

    async def pack(self, haves: Sequence[str]) -> Pack:
        git = self._worktrees.store.git(self.saved)
        if not (shared := await git_transfer.known(git, haves)):
            raise WorktreeError(
                "the worker's clone has no commit in common with this repository; fetch in both, "
                'or give each project a "taskQueue" of its own'
            )
        tip = self.saved.result or self.saved.base
        return await git_transfer.pack(git, tip, shared, self._worktrees.secrets)

    async def take(self, files: Files) -> None:
        store, git = self._worktrees.store, self._worktrees.store.git(self.saved)
        await git_transfer.unpack(git, files.pack)
        changed = await differences(git, files.base, files.result)
        result = files.result if changed or self.saved.applied else ""
        insertions, deletions = await count_lines(git, files.base, files.result)
        await store.pin(self.saved, result)
        self.saved = store.save(
            evolve(
                self.saved,
                base=files.base if result else self.saved.base,
                result=result,
                paths=[step.path for step in changed],
                crlf=list(files.crlf),
                insertions=insertions,
                deletions=deletions,
                conflicts_with=[],
            )
        )

    async def close(self, context: ChildContext, *, isolated: bool) -> None:
        """Give the child's result its `changes`, with the siblings that they conflict with."""
        store = self._worktrees.store
        # Shielded: a cancelled child's changes count too. Each git command has its bound.
        with trio.CancelScope(shield=True):
            if self.saved.result:
                await self._worktrees.close(context)
                if self.saved.paths and not isolated:
                    context.warn(_UNAPPLIED)
            elif isolated and context.transcript.prompted:
                context.state.record_changes(store.save(self.saved).changes)
