"""Giving a child a worktree, and saving its changes however the child ends."""

from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    asynccontextmanager,
    contextmanager,
)
from functools import partial
from pathlib import Path

import trio
from attrs import evolve, frozen

from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.errors import Interruption, SetupError, WorktreeError
from aether_orchestra._core.events import Notice
from aether_orchestra._core.outcomes import Job, Outcome
from aether_orchestra._git.checkout import Checkout
from aether_orchestra._git.command import is_passing
from aether_orchestra._git.records import UNFINISHED, Saved
from aether_orchestra._git.selection import at_rest
from aether_orchestra._git.store import Store
from aether_orchestra._git.trees import commit
from aether_orchestra._process import describe_exit, run_command
from aether_orchestra._runners.origins import Origins
from aether_orchestra._runners.permits import Permits
from aether_orchestra._runners.protocol import ChildRunner, Work
from aether_orchestra._runners.services import Services
from aether_orchestra._settings.definitions import AgentDefinition, Settings
from aether_orchestra._tools.toolset import ToolEnvironment
from aether_orchestra._util.secrets import Secrets
from aether_orchestra._util.text import one_line

_MOVED = "You work in {copy}, your own copy of {origin}. Use its paths, never the original's."
_BEGUN = "Your files begin with another agent's changes, uncommitted: {files}"
_SETUP_SECONDS = 3600
_MAX_SUMMARY_CHARS = 2000


def with_worktree(
    inner: ChildRunner, job: Job, agent: AgentDefinition, services: Services
) -> ChildRunner:
    return partial(services.worktrees.run, inner, agent)


def wants_worktree(job: Job, agent: AgentDefinition) -> bool:
    return bool(job.isolation or agent.isolation or job.start_from)


@contextmanager
def failing_as(what: str) -> Iterator[None]:
    """Stop a child that git or the disk refuses. It can be resumed if the cause can pass."""
    try:
        yield
    except (WorktreeError, OSError) as error:
        raise (Interruption if is_passing(error) else SetupError)(f"{what}: {error}") from None


@frozen(kw_only=True)
class Worktrees:
    store: Store
    tools: ToolEnvironment
    origins: Origins
    permits: Permits

    @property
    def settings(self) -> Settings:
        return self.tools.settings

    @property
    def secrets(self) -> Secrets:
        return self.tools.secrets

    @property
    def nursery(self) -> trio.Nursery:
        return self.tools.nursery

    def run(
        self, inner: ChildRunner, agent: AgentDefinition, job: Job, context: ChildContext
    ) -> AbstractAsyncContextManager[Work[Outcome]]:
        """A child that has had a worktree goes on in one, whatever its job now says."""
        again = job.resume or context.transcript.prompted
        if wants_worktree(job, agent) or (again and self.store.load(context.child_id)):
            return self.isolate(inner, agent, job, context)
        return inner(job, context)

    @asynccontextmanager
    async def isolate(
        self, inner: ChildRunner, agent: AgentDefinition, job: Job, context: ChildContext
    ) -> AsyncIterator[Work[Outcome]]:
        ended: list[Outcome] = []

        async def noted(work: Work[Outcome]) -> Outcome:
            ended.append(await work())
            return ended[-1]

        context.emit(Notice("waiting for a worktree"))
        async with AsyncExitStack() as stack:
            await stack.enter_async_context(self.permits.checkout(self.settings, context))
            with failing_as("Its worktree could not be made"):
                await stack.enter_async_context(self.store.claim(context.child_id))
                stack.push_async_callback(lambda: self.close(context, *ended[-1:]))
                saved, checkout = await self.open(job, agent, context)
            top = checkout.worktree.path
            await stack.enter_async_context(self.tools.occupy(top, checkout))
            origin, inside = context.directory, evolve(context, directory=top / saved.prefix)
            if any(str(origin) in text for text in (job.prompt, context.shared_text)):
                inside = inside.with_note(_MOVED.format(origin=origin, copy=inside.directory))
            if job.start_from and saved.paths and not job.resume:
                files = one_line(", ".join(saved.changes.files), 1000)
                inside = inside.with_note(_BEGUN.format(files=files))
            async with inner(job, inside) as work:
                yield partial(noted, work)

    async def open(
        self, job: Job, agent: AgentDefinition, context: ChildContext
    ) -> tuple[Saved, Checkout]:
        context.emit(Notice("making a worktree"))
        store = self.store
        with context.waiting():
            saved = await self.begin(job, agent, context)
            origin, worktree = await self.origins.of(context), store.worktree(saved)
            # `setup` comes before any changes are back, so that it runs nothing that a child wrote.
            first = saved.base if agent.setup else saved.result or saved.base
            async with self.permits.disk(context):
                checkout = await origin.make(
                    worktree,
                    first,
                    saved.head,
                    packages=not agent.setup,
                    sandboxed=bool(job.sandbox or agent.sandbox),
                )
        if agent.setup:
            async with self.permits.check(self.settings, context):
                context.emit(Notice(f"setting up its worktree: {one_line(agent.setup, 80)}"))
                directory = worktree.path / saved.prefix
                await set_up(agent.setup, directory, checkout.environ, self.secrets)
            async with self.permits.disk(context):
                saved = saved if saved.result else await self._after_setup(saved)
                await origin.check_out(worktree, saved.result or saved.base)
        return store.save(evolve(saved, open=True, reason=UNFINISHED)), checkout

    async def begin(self, job: Job, agent: AgentDefinition, context: ChildContext) -> Saved:
        """A claimed child's record for this run, which is not yet saved.

        It has its changes so far, or those that it starts from, or else none.
        """
        saved = await self.store.settled(context.child_id, context.batch_id)
        origin = await self.origins.of(context)
        if saved is None or not saved.result:
            if origin.trouble:
                context.warn(f"Its worktree lacks what git could not read: {origin.trouble}")
            saved = Saved(
                child_id=context.child_id,
                batch_id=saved.batch_id if saved else context.batch_id,
                root=str(self.settings.root),
                origin=str(context.directory),
                common=str(origin.repository.common),
                name=origin.repository.top.name or "root",
                prefix=origin.prefix,
                base=origin.base,
                head=origin.head,
                task_id=saved.task_id if saved else context.task_id,
                agent_name=agent.name,
            )
            if job.start_from:
                saved = await self._started_from(job.start_from, saved)
        sandboxed = bool(saved.sandboxed or job.sandbox or agent.sandbox)
        return evolve(saved, history=saved.results, sandboxed=sandboxed)

    async def _started_from(self, child_id: str, own: Saved) -> Saved:
        if (source := self.store.load(child_id, own.batch_id)) is None:
            return own  # It worked on the files themselves.
        if source.root != own.root or source.common != own.common:
            raise WorktreeError(f"startFrom names a child of the project at {source.root}")
        if (source := await at_rest(self.store, source)).discarded:
            raise WorktreeError(f"startFrom names {child_id}, whose changes were discarded")
        if not source.result:
            return own
        names = ("child_id", "batch_id", "origin", "task_id", "agent_name", "landed")
        return evolve(
            source,
            **{name: getattr(own, name) for name in names},
            sources=[*source.sources, child_id],
            summary="",
        )

    async def _after_setup(self, saved: Saved) -> Saved:
        """What the setup wrote, such as a lock file, is no change of the child's."""
        git, found = self.store.git(saved), await self.store.worktree(saved).scan()
        if found.tree != await git("rev-parse", f"{saved.base}^{{tree}}"):
            saved = evolve(saved, base=await commit(git, found.tree, saved.base, "Setup"))
        return saved

    async def close(self, context: ChildContext, outcome: Outcome | None = None) -> None:
        """Raises `Interruption` if an outcome would stand for changes that are not saved."""
        store, child_id = self.store, context.child_id
        # Shielded: a cancelled child's changes are saved too. Each git command has its bound.
        with trio.CancelScope(shield=True):
            saved = store.load(child_id, context.batch_id)
            try:
                async with self.permits.disk(context):
                    with context.waiting():
                        if saved is None:
                            await store.remove(child_id)
                        else:
                            await store.close(_ended(saved, outcome, self.secrets), context.warn)
            except (WorktreeError, OSError) as error:
                where = f", {store.worktree(saved).path}," if saved else ""
                trouble = f"Its worktree{where} could not be saved and removed: {error}"
                if outcome and (left := store.load(child_id, context.batch_id)) and left.open:
                    raise Interruption(trouble) from None
                context.warn(trouble)
            if (saved := store.load(child_id, context.batch_id)) and not saved.open:
                context.state.record_changes(saved.changes)


def _ended(saved: Saved, outcome: Outcome | None, secrets: Secrets) -> Saved:
    if outcome is None:
        return saved
    # The first says what the work is. A follow-up's says only what was mended.
    summary = saved.summary or (secrets.hide(outcome.report.summary) if outcome.report else "")
    return evolve(saved, reason=outcome.reason, summary=summary[:_MAX_SUMMARY_CHARS])


async def set_up(
    command: str, directory: Path, environ: Mapping[str, str], secrets: Secrets
) -> None:
    done = await run_command(
        ["bash", "-c", command],
        cwd=directory,
        env=environ,
        timeout=_SETUP_SECONDS,
        keep=(500, 3000),
        merge_stderr=True,
        secrets=secrets,
    )
    if done.timed_out or done.exit_code:
        how = "ran for an hour" if done.timed_out else describe_exit(done.exit_code)
        said = done.stdout.text().strip()
        raise WorktreeError(f"the setup command `{one_line(command)}` {how}\n{said}".strip())
