"""The lives of an orchestra's batches: new, resumed, followed up, and found in the journal."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TypeVar

import trio
from attrs import evolve

from aether_orchestra._core.batch_run import BatchRun, open_run, reopen_run
from aether_orchestra._core.batch_state import BatchState
from aether_orchestra._core.child_run import save_messages
from aether_orchestra._core.environment import BatchEnvironment
from aether_orchestra._core.errors import JournalError, UsageError
from aether_orchestra._core.journal import BatchOptions, Closed
from aether_orchestra._core.outcomes import INTERRUPTED, Job
from aether_orchestra._core.questions import OnQuestion
from aether_orchestra._delegation.jobs import check_jobs
from aether_orchestra._git.applying import recall_changes
from aether_orchestra._git.store import Store
from aether_orchestra._journal import SqliteJournal
from aether_orchestra._journal.restore import batch_of, resumed
from aether_orchestra._orchestra.reloading import SettingsReloader
from aether_orchestra._settings.powers import require_trust

_POLL_SECONDS = 0.5
_Made = TypeVar("_Made", bound=BatchRun | None)


class Batches:
    def __init__(
        self,
        reloader: SettingsReloader,
        journal: SqliteJournal,
        changes: Store,
        nursery: trio.Nursery,
        live: dict[str, BatchState],
    ) -> None:
        self._reloader = reloader
        self._journal = journal
        self._changes = changes
        self._nursery = nursery
        self._live = live
        self._copies: dict[str, BatchState] = {}
        self._messaging = trio.Lock()
        self._closed = False

    def require_open(self) -> None:
        if self._closed:
            raise UsageError("this orchestra is closed; use it inside its `async with` block")

    async def open(
        self, jobs: Sequence[Job], options: BatchOptions, on_question: OnQuestion | None
    ) -> BatchRun:
        self.require_open()
        jobs = [
            job if job.resume is None else await self._follow_up(job, job.resume) for job in jobs
        ]
        return await self._admit(
            lambda environment: open_run(jobs, environment, options), on_question
        )

    async def start(
        self, jobs: Sequence[Job], options: BatchOptions, on_question: OnQuestion | None
    ) -> BatchState:
        return self._own(await self.open(jobs, options, on_question))

    async def _follow_up(self, job: Job, child_id: str) -> Job:
        """A follow-up, under the check and the sandbox of the child's last job.

        A child that worked in an ancestor's worktree must not go on in the project's files.
        """
        was = await self._journal.last_run(child_id)
        owner = next(filter(self._changes.load, was.ancestors), None)
        if owner and not self._changes.load(child_id):
            raise UsageError(f"child {child_id} worked in the worktree of {owner}; message that")
        return evolve(job, check=job.check or was.job.check, sandbox=job.sandbox or was.job.sandbox)

    async def message(self, child_id: str, text: str, on_question: OnQuestion | None) -> BatchState:
        # In turn, so that a second message steers the follow-up that the first began.
        async with self._messaging:
            batch = await self.find(child_id)
            if batch.id == child_id:
                raise UsageError(f"{child_id} is a batch; name one of its children")
            if batch.steer(child_id, text):
                await self._record_message(batch, child_id, text)
                return batch
            await batch.wait_for(child_id)  # at most for its outcome's entry in the journal
            was, job = await self._journal.last_run(child_id), batch.slot(child_id).job
            if was.prompted:
                job = evolve(job, prompt=text, output_schema=None)
            else:  # It never got its task, without which the message would mean nothing.
                job = evolve(job, prompt="\n\n".join(filter(None, [was.context, job.prompt, text])))
            jobs = check_jobs([evolve(job, resume=child_id)])
            return await self.start(jobs, BatchOptions(limits=was.limits), on_question)

    async def _record_message(self, batch: BatchState, child_id: str, text: str) -> None:
        child = batch.slot(child_id).child
        try:
            await save_messages(self._journal, batch.id, child, ())
        except JournalError:
            if child.withdraw(text):
                raise

    async def resume(self, batch_id: str, on_question: OnQuestion | None) -> BatchState:
        batch_run = await self._admit(partial(self._take_over, batch_id), on_question)
        return self._own(batch_run) if batch_run else await self.find(batch_id)

    async def _admit(
        self, make: Callable[[BatchEnvironment], Awaitable[_Made]], on_question: OnQuestion | None
    ) -> _Made:
        self.require_open()
        await self._reloader.refresh()
        await self._reloader.environment().find_secrets()
        self.require_open()
        loaded, environment = self._reloader.current, self._reloader.environment()
        require_trust(loaded.settings)
        with loaded.held():
            batch_run = await make(
                evolve(environment, on_question=on_question or environment.on_question)
            )
            if batch_run is not None:
                loaded.hold_until_done(batch_run.batch)
        return batch_run

    async def _take_over(self, batch_id: str, environment: BatchEnvironment) -> BatchRun | None:
        # Shielded: a batch that is taken over must be run, or given up. The journal's waits end.
        with trio.CancelScope(shield=True):
            stored, unfinished = await self._journal.take_over(batch_id)
            try:
                if unfinished:
                    batch = resumed(stored, unfinished, environment.secrets)
                    return reopen_run(batch, environment, stored.options)
            except UsageError:
                await self._journal.append(Closed(batch_id, stored.cancelled))
                raise
        return None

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

    async def find(self, key: str) -> BatchState:
        self.require_open()
        batch_id = key if key in self._live else await self._journal.batch_id(key)
        if batch := self._known(batch_id):
            return batch
        stored = await self._journal.batch(batch_id)
        if batch := self._known(batch_id):
            return batch
        batch = batch_of(stored)
        if stored.live:
            self._copies[batch_id] = batch
            self._nursery.start_soon(self._follow, batch)
        else:
            await recall_changes(self._changes, batch)
        return batch

    def _known(self, batch_id: str) -> BatchState | None:
        return self._live.get(batch_id) or self._copies.get(batch_id)

    async def _follow(self, batch: BatchState) -> None:
        """Keep a copy of another process's batch fresh until that ends, or its process does."""
        took = 0.0
        try:
            while not batch.done:
                await trio.sleep(_POLL_SECONDS + 10 * took)  # a large one is read less often
                began = trio.current_time()
                batch.catch_up(batch_of(await self._journal.batch(batch.id)))
                took = trio.current_time() - began
        except (UsageError, JournalError) as error:
            batch.warn(f"The rest of this batch is unknown: {error}")
        finally:
            del self._copies[batch.id]
            if not batch.done:
                for slot in batch.slots:
                    if slot.outcome is None:
                        batch.fill(slot, slot.child.complete_outcome(INTERRUPTED))
                batch.end()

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
