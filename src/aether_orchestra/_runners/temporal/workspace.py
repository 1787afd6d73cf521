"""A remote child's files as its worker has them: a worktree of the caller's commit."""

from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager, suppress
from functools import partial
from pathlib import Path

import trio
from attrs import define, evolve, field, frozen

from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.errors import WorktreeError
from aether_orchestra._core.outcomes import Job, Outcome
from aether_orchestra._git.command import Repository
from aether_orchestra._git.store import Saved, Store
from aether_orchestra._runners.protocol import ChildRunner, Work
from aether_orchestra._runners.temporal import git_transfer
from aether_orchestra._runners.temporal import messages as m
from aether_orchestra._runners.temporal.channel import Channel
from aether_orchestra._runners.worktree import Worktrees
from aether_orchestra._settings.definitions import AgentDefinition
from aether_orchestra._util.secrets import Secrets

# Before a child's id in the store, which a caller on the same machine shares. No id starts so.
WORKER_PREFIX = "w"
_RECENT_COMMITS = 500


@define
class Clone:
    """The worker's repository. `_received` has the last commits that callers sent."""

    repository: Repository
    _turn: trio.Lock = field(factory=trio.Lock, init=False)
    _received: list[str] = field(factory=list, init=False)

    async def obtain(self, commit: str, channel: Channel, address: str) -> None:
        """Siblings take turns, so that their snapshot is sent once."""
        git = self.repository.git
        async with self._turn:
            if await git_transfer.known(git, [commit]):
                return
            recent = await git("rev-list", f"--max-count={_RECENT_COMMITS}", "--all")
            firsts = await git("rev-list", "--max-parents=0", "--all")
            received = await git_transfer.known(git, self._received) if self._received else []
            channel.send(address, m.Want((*received, *recent.split(), *firsts.split())))
            match await channel.receive(m.ATTEMPT):
                case m.Pack() as given:
                    await git_transfer.unpack(git, given)
                case m.Refused(why):
                    raise WorktreeError(why)
            self._received = [*self._received[-50:], commit]


@define
class WorkerFiles:
    """`_sent` is the worktree as the caller last had it."""

    clone: Clone
    order: m.Order
    channel: Channel
    address: str
    store: Store
    secrets: Secrets
    _sent: Saved | None = field(default=None, init=False)
    _tree: str = field(default="", init=False)
    _shared: list[str] = field(factory=list, init=False)

    def begin(self, saved: Saved, tree: str) -> None:
        self._sent, self._tree = saved, tree
        self._shared = [self.order.result]

    async def checkpoint(self, context: ChildContext) -> m.Files | None:
        """The files, if they are not as the caller has them. Raises `WorktreeError`."""
        if self._sent is None:
            return None
        store, worktree = self.store, self.store.worktree(self._sent)
        found = await worktree.scan()
        if found.tree == self._tree:
            return None
        # As if applied, so that undoing every change makes a commit too.
        saved, stranded = await store.capture(evolve(self._sent, applied="-"), worktree, found)
        if stranded:
            context.warn(f"Some of its work cannot leave its worker, and is lost: {stranded}")
        pack = await git_transfer.pack(store.git(saved), saved.result, self._shared, self.secrets)
        self._tree, self._shared = found.tree, [self.order.result, saved.result]
        return m.Files(saved.base, saved.result, tuple(saved.crlf), pack)


@frozen(kw_only=True)
class WorkerWorktrees(Worktrees):
    """Starts from the caller's files in place of the worker's, and keeps nothing afterwards."""

    workspace: WorkerFiles
    inside: Callable[[ChildRunner, Job, ChildContext], AbstractAsyncContextManager[Work[Outcome]]]

    def run(
        self, inner: ChildRunner, agent: AgentDefinition, job: Job, context: ChildContext
    ) -> AbstractAsyncContextManager[Work[Outcome]]:
        return self.isolate(partial(self.inside, inner), agent, job, context)

    async def open(
        self, agent: AgentDefinition, context: ChildContext
    ) -> tuple[Saved, dict[str, str]]:
        space, order = self.workspace, self.workspace.order
        with context.waiting():
            await space.clone.obtain(order.result, space.channel, space.address)
        saved = await self.begin(agent, context, None)
        self.store.save(evolve(saved, result=order.result if order.result != order.base else ""))
        saved, environ = await super().open(agent, context)
        tree = await self.store.git(saved)("rev-parse", f"{saved.result or saved.base}^{{tree}}")
        # Not open: if this process dies, the next need not save what the caller has moved on from.
        space.begin(self.store.save(evolve(saved, open=False)), tree)
        return saved, environ

    async def begin(
        self, agent: AgentDefinition, context: ChildContext, old: Saved | None
    ) -> Saved:
        repository, root = self.workspace.clone.repository, self.settings.root
        return Saved(
            child_id=context.child_id,
            batch_id=context.child_id,
            root=str(root),
            origin=str(root),
            common=str(repository.common),
            name=repository.top.name or "root",
            prefix=str(root.relative_to(repository.top)),
            base=self.workspace.order.base,
        )

    async def close(self, context: ChildContext) -> None:
        # Shielded: a cancelled child's worktree must go too. Each git command has its bound.
        with trio.CancelScope(shield=True), context.waiting(), suppress(WorktreeError, OSError):
            if saved := self.store.load(context.child_id):
                await self.store.remove(saved)


async def forget(store: Store, child_id: str) -> None:
    """Drop what the store has of a child, unless it is at work."""
    with suppress(WorktreeError, OSError):
        if saved := store.load(child_id):
            await store.drop(saved)
            store.folder(saved.batch_id).rmdir()


async def sweep(environ: Mapping[str, str], root: Path) -> None:
    """Clear up after a worker that died in this clone."""
    store = Store(environ)
    for child_id in store.ids():
        saved = store.load(child_id) if child_id.startswith(WORKER_PREFIX) else None
        if saved and saved.root == str(root):
            await forget(store, child_id)
