"""Giving a child a worktree, and saving its changes however the child ends."""

import os
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TypeAlias

import trio
from attrs import define, evolve, field, frozen

from aether_orchestra._core.batch_state import BatchState
from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.errors import SetupError, WorktreeError
from aether_orchestra._core.events import Notice
from aether_orchestra._core.outcomes import Job, Outcome
from aether_orchestra._git.command import Repository, find_repository
from aether_orchestra._git.environment import environment
from aether_orchestra._git.store import Saved, Store
from aether_orchestra._git.trees import Scan, commit, snapshot
from aether_orchestra._process import describe_exit, run_command
from aether_orchestra._runners.protocol import ChildRunner, Work
from aether_orchestra._runners.services import Services
from aether_orchestra._settings.definitions import AgentDefinition, Settings
from aether_orchestra._util.locks import try_lock
from aether_orchestra._util.secrets import Secrets
from aether_orchestra._util.text import one_line

# Gives a directory its own servers and environment, and ends those servers afterwards.
Occupy: TypeAlias = Callable[[Path, Mapping[str, str]], AbstractAsyncContextManager[None]]

_MOVED = "You work in {copy}, your own copy of {origin}. Use its paths, never the original's."
_SETUP_SECONDS = 3600
_AT_ONCE = 8  # worktrees being made or saved


@define
class _Origin:
    """What the children of one batch start from. The first to need the snapshot takes it."""

    turn: trio.Lock = field(factory=trio.Lock)
    taken: tuple[Repository, str, Scan] | WorktreeError | None = None


def with_worktree(
    inner: ChildRunner, job: Job, agent: AgentDefinition, services: Services
) -> ChildRunner:
    return partial(services.worktrees.run, inner, agent)


@frozen(kw_only=True)
class Worktrees:
    """`live` has the running batches by id, and `nursery` outlasts them."""

    settings: Settings
    store: Store
    secrets: Secrets
    occupy: Occupy
    live: Mapping[str, BatchState]
    nursery: trio.Nursery
    _origins: dict[str, _Origin] = field(factory=dict, init=False)
    _disk: trio.Semaphore = field(factory=lambda: trio.Semaphore(_AT_ONCE), init=False)

    def run(
        self, inner: ChildRunner, agent: AgentDefinition, job: Job, context: ChildContext
    ) -> AbstractAsyncContextManager[Work[Outcome]]:
        """A child that has had a worktree goes on in one, whatever its job now says."""
        again = job.resume or context.transcript.prompted
        if job.isolation or agent.isolation or (again and self.store.load(context.child_id)):
            return self.isolate(inner, agent, job, context)
        return inner(job, context)

    @asynccontextmanager
    async def isolate(
        self, inner: ChildRunner, agent: AgentDefinition, job: Job, context: ChildContext
    ) -> AsyncIterator[Work[Outcome]]:
        async with AsyncExitStack() as stack:
            try:
                await stack.enter_async_context(self.store.claim(context.child_id))
                stack.push_async_callback(self.close, context)
                saved, environ = await self.open(agent, context)
            except (WorktreeError, OSError) as error:
                raise SetupError(f"Its worktree could not be made: {error}") from None
            top = self.store.worktree(saved).path
            await stack.enter_async_context(self.occupy(top, environ))
            origin, context = context.directory, evolve(context, directory=top / saved.prefix)
            if any(str(origin) in text for text in (job.prompt, context.shared_text)):
                context = context.with_note(_MOVED.format(origin=origin, copy=context.directory))
            async with inner(job, context) as work:
                yield work

    async def open(
        self, agent: AgentDefinition, context: ChildContext
    ) -> tuple[Saved, dict[str, str]]:
        context.emit(Notice("making a worktree"))
        store = self.store
        with context.waiting():
            saved = await store.settled(context.child_id)
            if saved is None or not saved.result:
                saved = store.save(await self.begin(agent, context, saved))
                await store.pin(saved, saved.base)
            worktree = store.worktree(saved)
            async with self._disk:
                await worktree.create(saved.base)
        directory = worktree.path / saved.prefix
        if not directory.is_dir():
            raise WorktreeError(
                f"git ignores every file in {context.directory}; make it a repository of its own"
            )
        top = self.settings.root.joinpath(*(".." for _ in Path(saved.prefix).parts)).resolve()
        environ = await trio.to_thread.run_sync(
            environment, store.environ, top, saved.prefix, worktree.path
        )
        if agent.setup:
            # Before any earlier changes are back, so that it runs nothing that the child wrote.
            await self._set_up(agent.setup, directory, environ, context)
            if not saved.result:
                saved = await self._after_setup(saved)
        if agent.setup or saved.result:
            await worktree.check_out(saved.result or saved.base)
        return store.save(evolve(saved, open=True)), environ

    async def begin(
        self, agent: AgentDefinition, context: ChildContext, old: Saved | None
    ) -> Saved:
        repository, base, found = await self._origin(context)
        top, directory = repository.top, context.directory
        filled = [top / path for path in found.submodules if (top / path / ".git").exists()]
        if (own := [path for path in filled if path.is_relative_to(directory)]) and not agent.setup:
            names = one_line(", ".join(str(path.relative_to(directory)) for path in own), 400)
            if (top / ".gitmodules").exists():
                raise WorktreeError(
                    f"the project has submodules ({names}), which a worktree leaves empty; give "
                    'the agent a "setup" such as "git submodule update --init", or no isolation'
                )
            context.warn(f"Like submodules, inner repositories are empty in its worktree: {names}")
        if found.trouble:
            context.warn(f"Its worktree lacks what git could not read: {found.trouble}")
        return Saved(
            child_id=context.child_id,
            batch_id=old.batch_id if old else context.batch_id,
            root=str(self.settings.root),
            origin=str(directory),
            common=str(repository.common),
            name=top.name or "root",
            prefix=str(directory.relative_to(top)),
            base=base,
        )

    async def _origin(self, context: ChildContext) -> tuple[Repository, str, Scan]:
        if (origin := self._origins.get(context.batch_id)) is None:
            lock = try_lock(self.store.folder(context.batch_id), shared=True)
            origin = self._origins[context.batch_id] = _Origin()
            self.nursery.start_soon(self._forget, self.live[context.batch_id], lock)
        async with origin.turn:
            if origin.taken is None:
                try:
                    repository = await self._repository(context.directory)
                    origin.taken = (repository, *await snapshot(repository))
                except WorktreeError as error:
                    origin.taken = error
        if isinstance(origin.taken, WorktreeError):
            raise WorktreeError(str(origin.taken))
        return origin.taken

    async def _repository(self, directory: Path) -> Repository:
        repository = await find_repository(directory, self.store.environ)
        if directory != self.settings.root:
            project = await find_repository(self.settings.root, self.store.environ)
            if repository.common != project.common:
                raise WorktreeError(f"{directory} is no longer a worktree of the project")
        if not directory.is_relative_to(repository.top):
            raise WorktreeError(f"git's working tree, {repository.top}, does not hold {directory}")
        return repository

    async def _forget(self, batch: BatchState, lock: int | None) -> None:
        try:
            await batch.wait()
        finally:
            del self._origins[batch.id]
            with suppress(OSError):  # empty, if no worktree could be made
                self.store.folder(batch.id).rmdir()
            if lock is not None:
                os.close(lock)

    async def _set_up(
        self, command: str, directory: Path, environ: Mapping[str, str], context: ChildContext
    ) -> None:
        context.emit(Notice(f"setting up its worktree: {one_line(command, 80)}"))
        done = await run_command(
            ["bash", "-c", command],
            cwd=directory,
            env=environ,
            timeout=_SETUP_SECONDS,
            keep=(500, 3000),
            merge_stderr=True,
            secrets=self.secrets,
        )
        if done.timed_out or done.exit_code:
            how = "ran for an hour" if done.timed_out else describe_exit(done.exit_code)
            said = done.stdout.text().strip()
            raise WorktreeError(f"the setup command `{one_line(command)}` {how}\n{said}".strip())

    async def _after_setup(self, saved: Saved) -> Saved:
        """What the setup wrote, such as a lock file, is no change of the child's."""
        git, found = self.store.git(saved), await self.store.worktree(saved).scan()
        if found.tree != await git("rev-parse", f"{saved.base}^{{tree}}"):
            saved = evolve(saved, base=await commit(git, found.tree, saved.base, "Setup"))
            await self.store.pin(saved, saved.base)
        return saved

    async def close(self, context: ChildContext) -> None:
        # Shielded: a cancelled child's changes are saved too. Each git command has its bound.
        with trio.CancelScope(shield=True), context.waiting():
            if (saved := self.store.load(context.child_id)) is None:
                return
            worked = saved.open or saved.result
            try:
                async with self._disk:
                    saved = await self.store.close(saved, context.warn)
                if not worked:
                    await self.store.pin(saved, "")
            except (WorktreeError, OSError) as error:
                path = self.store.worktree(saved).path
                context.warn(f"Its worktree, {path}, could not be saved and removed: {error}")
                saved = self.store.load(context.child_id) or saved
            if worked and not saved.open:
                context.state.record_changes(saved.changes)
