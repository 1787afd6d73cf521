"""A remote child's files as its worker has them: a worktree of the caller's commit."""

from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager, suppress
from datetime import timedelta
from functools import partial
from pathlib import Path

import trio
from attrs import define, evolve, field, frozen

from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.errors import WorktreeError
from aether_orchestra._core.outcomes import Job, Outcome
from aether_orchestra._git.capture import capture
from aether_orchestra._git.checkout import Checkout
from aether_orchestra._git.command import Git, Repository
from aether_orchestra._git.records import Saved
from aether_orchestra._git.store import Store
from aether_orchestra._git.trees import known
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

    async def obtain(self, git: Git, order: m.Order, channel: Channel, address: str) -> None:
        """Into our objects, which `git` writes. Siblings take turns, so that one copy is sent."""
        wanted = list(filter(None, (order.result, order.head)))
        async with self._turn:
            if await known(git, wanted) == wanted:
                return
            # Not `--all`, which fails while anybody is adding a linked worktree.
            refs = ("--branches", "--remotes", "--tags", "--ignore-missing", "HEAD")
            own = self.repository.git
            recent = await own("rev-list", f"--max-count={_RECENT_COMMITS}", *refs)
            firsts = await own("rev-list", "--max-parents=0", *refs)
            received = await known(git, self._received) if self._received else []
            channel.send(address, m.Want((*received, *recent.split(), *firsts.split())))
            match await channel.receive(m.ATTEMPT):
                case m.Pack() as given:
                    await git_transfer.unpack(git, given)
                case m.Refused(why):
                    raise WorktreeError(why)
            self._received = [*self._received[-50:], *wanted]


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
        # With a history, so that undoing every change makes a commit too.
        saved, stranded = await capture(evolve(self._sent, history=["-"]), worktree, found)
        if stranded:
            context.warn(f"Some of its work cannot leave its worker, and is lost: {stranded}")
        pack = await git_transfer.pack(store.git(saved), [saved.result], self._shared, self.secrets)
        self._tree, self._shared = found.tree, [self.order.result, saved.result]
        return m.Files(saved.base, saved.result, tuple(saved.crlf), pack, tuple(saved.ignored))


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
        self, job: Job, agent: AgentDefinition, context: ChildContext
    ) -> tuple[Saved, Checkout]:
        saved, checkout = await super().open(job, agent, context)
        tree = await self.store.git(saved)("rev-parse", f"{saved.result or saved.base}^{{tree}}")
        # Not open: if this process dies, the next need not save what the caller has moved on from.
        self.workspace.begin(self.store.save(evolve(saved, open=False)), tree)
        return saved, checkout

    async def begin(self, job: Job, agent: AgentDefinition, context: ChildContext) -> Saved:
        space, order, root = self.workspace, self.workspace.order, self.settings.root
        await self.store.remove(context.child_id)  # what a worker that died here left
        origin = await self.origins.of(context)
        await space.clone.obtain(origin.objects.git, order, space.channel, space.address)
        await origin.objects.keep(origin.objects.git, order.result)
        return Saved(
            child_id=context.child_id,
            batch_id=context.child_id,
            root=str(root),
            origin=str(root),
            common=str(origin.repository.common),
            name=origin.repository.top.name or "root",
            prefix=origin.prefix,
            base=order.base,
            result=order.result if order.result != order.base else "",
            head=order.head or origin.head,
        )

    async def close(self, context: ChildContext, outcome: Outcome | None = None) -> None:
        # Shielded: a cancelled child's worktree must go too. It is bounded by its size.
        with trio.CancelScope(shield=True), context.waiting(), suppress(OSError):
            await self.store.remove(context.child_id)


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

    async def wanted(_: str) -> bool:
        return True  # The other records are a caller's. Only empty folders and objects go.

    await store.prune(timedelta(0), root, wanted)
