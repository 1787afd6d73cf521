"""The lives of an orchestra's batches: new, retried, followed up, and found in the journal."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TypeVar
from weakref import WeakSet

import trio
from attrs import define, evolve, field

from aether_orchestra._core.batch_run import BatchRun, open_run, reopen_run
from aether_orchestra._core.batch_state import BatchState
from aether_orchestra._core.child_run import save_messages
from aether_orchestra._core.environment import BatchEnvironment
from aether_orchestra._core.errors import JournalError, UsageError
from aether_orchestra._core.journal import BatchOptions, Closed
from aether_orchestra._core.outcomes import Job
from aether_orchestra._core.questions import OnQuestion
from aether_orchestra._core.step import TOOL_CALL
from aether_orchestra._delegation.jobs import check_jobs
from aether_orchestra._git.recalling import recall_changes
from aether_orchestra._git.store import Store
from aether_orchestra._journal import SqliteJournal
from aether_orchestra._journal.restore import batch_of, resumed
from aether_orchestra._orchestra.admission import Admission, glob_items
from aether_orchestra._orchestra.control import (
    POLL_SECONDS,
    ask_anywhere,
    serve_requests,
    steer_elsewhere,
)
from aether_orchestra._orchestra.detaching import Detacher
from aether_orchestra._orchestra.following import Follower
from aether_orchestra._orchestra.project import expand_model
from aether_orchestra._orchestra.reloading import SettingsReloader

_Made = TypeVar("_Made", bound=BatchRun | None)


@define(kw_only=True)
class Batches:
    """`detached` is true in a detached batch's own process, where questions wait for a watcher."""

    _reloader: SettingsReloader
    _journal: SqliteJournal
    _changes: Store
    _nursery: trio.Nursery
    _live: dict[str, BatchState]
    _admission: Admission
    _detacher: Detacher
    _detached: bool
    _followers: dict[str, Follower] = field(factory=dict, init=False)
    _handed_out: WeakSet[BatchState] = field(factory=WeakSet, init=False)
    _messaging: trio.Lock = field(factory=trio.Lock, init=False)
    _serving: bool = field(default=False, init=False)
    _closed: bool = field(default=False, init=False)

    def require_open(self) -> None:
        if self._closed:
            raise UsageError("this orchestra is closed; use it inside its `async with` block")

    def require_outside_tools(self) -> None:
        """A tool holds a permit, which the children that it waited for might never get."""
        if any(call.batch_id in self._live for call, _ in TOOL_CALL.get()):
            raise UsageError("in a tool, run jobs with `context.spawn(jobs)`, not `orchestra.run`")

    # New work.

    async def preview(
        self, jobs: Sequence[Job], options: BatchOptions
    ) -> tuple[list[Job], dict[int, Sequence[str]]]:
        """The jobs as they would run, and what their globs match now. Raises `UsageError`."""
        self.require_open()
        await self._reloader.refresh()
        completed = await self._admission.complete(jobs)
        return completed, await glob_items(completed, self._reloader.environment(), options.limits)

    async def open(
        self, jobs: Sequence[Job], options: BatchOptions, on_question: OnQuestion | None
    ) -> BatchRun:
        jobs, _ = await self.preview(jobs, options)
        return await self._admit(
            lambda environment: open_run(jobs, environment, options), on_question
        )

    async def start(
        self, jobs: Sequence[Job], options: BatchOptions, on_question: OnQuestion | None
    ) -> BatchState:
        return self._own(await self.open(jobs, options, on_question))

    async def detach(
        self, jobs: Sequence[Job], options: BatchOptions, on_question: OnQuestion | None
    ) -> BatchState:
        await self.preview(jobs, options)
        self._reloader.require_ready()
        batch_id = await self._detacher.start(jobs, options)
        on_question = on_question or self._reloader.environment().on_question
        with trio.CancelScope(shield=True):  # It has begun. The journal bounds its own waits.
            return await self.find(batch_id, on_question)
        raise AssertionError("nothing cancels that scope")

    async def _admit(
        self, make: Callable[[BatchEnvironment], Awaitable[_Made]], on_question: OnQuestion | None
    ) -> _Made:
        await self._reloader.environment().find_secrets()
        self.require_open()
        loaded, environment = self._reloader.current, self._reloader.environment()
        self._reloader.require_ready()
        on_question = on_question or environment.on_question
        if is_shared := self._journal.paths.own is not None:
            on_question = partial(ask_anywhere, self._journal.requests, on_question, self._detached)
        with loaded.held():
            batch_run = await make(evolve(environment, on_question=on_question))
            if batch_run is not None:
                loaded.hold_until_done(batch_run.batch)
                self._handed_out.add(batch_run.batch)
        if is_shared and not self._serving:
            self._serving = True
            self._nursery.start_soon(self._serve)
        return batch_run

    async def _serve(self) -> None:
        await serve_requests(self._journal.requests, self._live, self._steer)
        self._serving = False

    def _own(self, batch_run: BatchRun) -> BatchState:
        """Run a batch as the orchestra's own."""

        async def run() -> None:
            # Shielded, so that only `close` stops it, which first marks it as interrupted.
            with trio.CancelScope(shield=True):
                await batch_run.run()

        if self._closed:
            batch_run.batch.interrupt()
        self._nursery.start_soon(run)
        return batch_run.batch

    # Going on with earlier work.

    async def message(self, child_id: str, text: str, on_question: OnQuestion | None) -> BatchState:
        # In turn, so that a second message steers the follow-up that the first began.
        async with self._messaging:
            batch = await self.find(child_id)
            if batch.id == child_id:
                raise UsageError(f"{child_id} is a batch; name one of its children")
            if await self._steer(batch, child_id, text):
                return batch
            await batch.wait_for(child_id)  # at most for its outcome's entry in the journal
            was = await self._journal.last_run(child_id)
            job = evolve(was.job, resume=child_id, after=(), start_from=None)
            if was.prompted:
                isolation = "worktree" if was.job.start_from else job.isolation
                job = evolve(job, prompt=text, output_schema=None, isolation=isolation)
            elif was.job.after or was.job.start_from:
                raise UsageError(
                    f"child {child_id} never began, and needs the tasks that it waited for; "
                    "retry its batch instead"
                )
            else:  # It never got its task, without which the message would mean nothing.
                job = evolve(job, prompt="\n\n".join(filter(None, [was.context, job.prompt, text])))
            top = await self._journal.batch((child_id, *was.ancestors)[-1])
            options = BatchOptions(limits=was.limits, model=top.options.model)
            return await self.start(check_jobs([job]), options, on_question)

    async def _steer(self, batch: BatchState, child_id: str, text: str) -> bool:
        """Leave a message for a child, unless it is too late for that."""
        if not batch.can_steer(child_id):
            return False
        if (follower := self._followers.get(batch.id)) and follower.batch is batch:
            return await steer_elsewhere(follower.requests, batch.id, child_id, text)
        child = batch.slot(child_id).child
        child.send(text)
        try:
            await save_messages(self._journal, batch.id, child, ())
        except JournalError:
            if child.withdraw(text):
                raise
        return True

    async def reopen(
        self,
        batch_id: str,
        on_question: OnQuestion | None,
        *,
        retry: bool = False,
        model: str | None = None,
    ) -> BatchState:
        """Resume a batch, or `retry` it. With nothing to run, it is returned as it ended."""
        self.require_open()
        await self._reloader.refresh()
        model = None if model is None else expand_model(model, self._reloader.current.settings)
        if follower := self._followers.get(batch_id):  # Its process may have only just ended.
            with trio.move_on_after(2 * POLL_SECONDS):
                await follower.batch.wait()
        batch_run = await self._admit(partial(self._take_over, batch_id, retry, model), on_question)
        return self._own(batch_run) if batch_run else await self.find(batch_id)

    async def _take_over(
        self, batch_id: str, retry: bool, model: str | None, environment: BatchEnvironment
    ) -> BatchRun | None:
        # Shielded: a batch that is taken over must be run, or given up. The journal's waits end.
        with trio.CancelScope(shield=True):
            reopened = await self._journal.reopen(batch_id, retry=retry, model=model)
            try:
                if reopened:
                    batch = resumed(reopened, environment.secrets)
                    return reopen_run(batch, environment, reopened.batch.options)
            except UsageError:
                await self._journal.append(Closed(batch_id, cancelled=False))
                raise
        return None

    # Finding a batch.

    async def find(self, key: str, on_question: OnQuestion | None = None) -> BatchState:
        """`on_question` takes the questions of one that another process runs."""
        self.require_open()
        batch_id = key if key in self._live else await self._journal.batch_id(key)
        if batch := self._known(batch_id, on_question):
            return batch
        stored, cursor = await self._journal.follow(batch_id)
        requests = await self._journal.requests_for(batch_id)
        if batch := self._known(batch_id, on_question):
            return batch
        if not stored.live:
            await recall_changes(self._changes, batch := batch_of(stored))
            self._handed_out.add(batch)
            return batch
        follower = self._followers[batch_id] = Follower(self._journal, requests, stored, cursor)
        self._nursery.start_soon(self._follow, follower)
        return self._known(batch_id, on_question) or follower.batch

    async def recall_changes(self) -> None:
        """Have the batches that callers hold say which changes are now applied."""
        # Shielded: a cancellation must not hide an apply that has happened. It reads small files.
        with trio.CancelScope(shield=True):
            for batch in {*self._handed_out, *(each.batch for each in self._followers.values())}:
                await recall_changes(self._changes, batch)

    def _known(self, batch_id: str, on_question: OnQuestion | None) -> BatchState | None:
        follower = self._followers.get(batch_id)
        if batch_id in self._live or follower is None or follower.batch.done:
            return self._live.get(batch_id)
        if on_question:
            follower.offer(on_question)
        return follower.batch

    async def _follow(self, follower: Follower) -> None:
        await follower.run()
        if self._followers.get(follower.batch.id) is follower:
            del self._followers[follower.batch.id]

    async def close(self) -> None:
        self._closed = True
        # Shielded: children must stop before the servers and connections that they use.
        # They are cancelled, and each one's clean-up has its own bound.
        with trio.CancelScope(shield=True):
            while batches := list(self._live.values()):
                for batch in batches:
                    batch.interrupt()
                for batch in batches:
                    await batch.wait()
