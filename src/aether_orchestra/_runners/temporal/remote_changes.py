"""A remote child's files as its caller keeps them: in the form of a local worktree's changes."""

from collections.abc import Sequence
from contextlib import suppress

from attrs import define, evolve

from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.errors import WorktreeError
from aether_orchestra._core.outcomes import Job, Outcome
from aether_orchestra._git.merging import count_lines, differences
from aether_orchestra._git.records import UNFINISHED, Saved
from aether_orchestra._git.trees import known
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
        cls, worktrees: Worktrees, job: Job, agent: AgentDefinition, context: ChildContext
    ) -> "RemoteChanges":
        """The child's changes so far, or else its batch's snapshot of the caller's files."""
        saved = await worktrees.begin(job, agent, context)
        head = (
            saved.head
            if saved.head and await known(worktrees.store.git(saved), [saved.head])
            else ""
        )
        return cls(worktrees, evolve(saved, head=head, reason=UNFINISHED))

    async def pack(self, haves: Sequence[str]) -> Pack:
        git, saved = self._worktrees.store.git(self.saved), self.saved
        if not (shared := await known(git, haves)):
            raise WorktreeError(
                "the worker's clone has no commit in common with this repository; fetch in both, "
                'or give each project a "taskQueue" of its own'
            )
        tips = list(filter(None, (saved.result or saved.base, saved.head)))
        return await git_transfer.pack(git, tips, shared, self._worktrees.secrets)

    async def take(self, files: Files) -> None:
        store, saved = self._worktrees.store, self.saved
        git = store.git(saved)
        await git_transfer.unpack(git, files.pack)
        changed = await differences(git, files.base, files.result)
        result = files.result if changed or saved.history else ""
        await store.objects(saved.common).keep(git, files.result)
        insertions, deletions = await count_lines(git, files.base, files.result)
        self.saved = store.save(
            evolve(
                saved,
                base=files.base if result else saved.base,
                result=result,
                paths=[step.path for step in changed],
                ignored=sorted({*saved.ignored, *files.ignored}),
                crlf=list(files.crlf),
                insertions=insertions,
                deletions=deletions,
                conflicts_with=[],
            )
        )

    async def close(self, context: ChildContext, outcome: Outcome | None, isolated: bool) -> None:
        """Give the child's result its `changes`, with the siblings that they conflict with."""
        if self.saved.result or (isolated and context.transcript.prompted):
            with suppress(OSError):  # Its files were saved as they came.
                self._worktrees.store.save(self.saved)
            await self._worktrees.close(context, outcome)
            if self.saved.paths and not isolated:
                context.warn(_UNAPPLIED)
