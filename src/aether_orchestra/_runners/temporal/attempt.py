"""The caller's side of one attempt: one worker runs one child, and all that the child spawns.

Each of them has its real context here. What the worker says is applied to that, so the journal,
the budgets and the watchers cannot tell it from a local child.
"""

from contextlib import suppress
from contextvars import ContextVar

import trio
from attrs import define, evolve, field

from aether_orchestra._core.budget import NOTHING, Amount, Budget
from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.errors import LimitReached, OrchestraError, WorktreeError
from aether_orchestra._core.events import Event
from aether_orchestra._core.journal import ChildProgress, Cursor
from aether_orchestra._core.outcomes import Failed, Job, Outcome
from aether_orchestra._core.reservation import Reservation
from aether_orchestra._delegation.jobs import check_jobs
from aether_orchestra._journal.codec import DamagedRecord
from aether_orchestra._runners.temporal import messages as m
from aether_orchestra._runners.temporal.channel import Channel
from aether_orchestra._runners.temporal.progress import Backlog, take_progress
from aether_orchestra._runners.temporal.remote_changes import RemoteChanges
from aether_orchestra._schema import output_schema_of
from aether_orchestra._util.groups import unwrapped

# For a stopped child's last words and files. Its processes end long before.
STOP_SECONDS = 30
# In the tasks of nested children: their attempt, and the address of the call that spawned them.
SPAWNED_BY: ContextVar[tuple["Attempt", str] | None] = ContextVar("spawned_by", default=None)


class Left(m.Lost):
    """Nobody has died: the worker stopped cleanly, or the child must queue anew."""


@define
class Attempt:
    channel: Channel
    changes: RemoteChanges
    backlog: Backlog
    name: str
    worker: str

    async def run(self, job: Job, context: ChildContext, at: str) -> Outcome:
        """Have the worker run a child. Raises `Lost`. Cancelling this stops it, and waits."""
        child = _FollowedChild(self, context, self.channel.address())
        context.state.record_cursor(Cursor(self.name, child.address))
        await context.transcript.mark()
        self.channel.send(at, child.start(job))
        try:
            with unwrapped():
                async with trio.open_nursery() as nursery:
                    try:
                        outcome = await child.follow(nursery)
                    except trio.Cancelled:
                        self.channel.send(child.address, m.Stop())
                        with trio.move_on_after(STOP_SECONDS, shield=True), suppress(m.Lost):
                            await child.follow(nursery)
                        raise
                    nursery.cancel_scope.cancel()
        finally:
            child.close_account()
        if isinstance(outcome, Failed) and outcome.reason in ("setup_failed", "unknown_agent"):
            return evolve(outcome, error=f"On the worker {self.worker}: {outcome.error}")
        return await _with_data(outcome, job)


@define
class _FollowedChild:
    """`_granted` is true while the worker holds a slice of the budget that it has not settled."""

    _attempt: Attempt
    _context: ChildContext
    address: str
    _granted: bool = field(default=False, init=False)
    _ended: bool = field(default=False, init=False)

    def start(self, job: Job) -> m.Start:
        context, state = self._context, self._context.state
        return m.Start(
            address=self.address,
            job=job,
            shared_text=context.shared_text,
            child_id=context.child_id,
            batch_id=context.batch_id,
            task_id=context.task_id,
            depth=context.depth,
            limits=context.limits,
            caps=tuple(map(_cap, context.reservation.budgets if context.reservation else ())),
            messages=context.transcript.messages,
            prompted=context.transcript.prompted,
            progress=ChildProgress(
                usage=state.usage,
                check=state.check,
                retries=state.retries,
                inputs=state.inputs,
                actions=state.actions.actions(),
            ),
            earlier=state.actions.earlier.actions() if state.actions.earlier else None,
            elapsed=context.timer.elapsed,
            inputs=context.inputs,
            is_item=context.is_item,
            resumable_calls=tuple(state.resumable_calls),
        )

    async def follow(self, nursery: trio.Nursery) -> Outcome:
        state, reservation = self._context.state, self._context.reservation
        while True:
            match message := await self._attempt.channel.receive(self.address):
                case Event():
                    self._context.emit(message)
                case m.Progress():
                    await take_progress(message, self._context, self._attempt.changes)
                case m.Want(haves):
                    nursery.start_soon(self._supply, haves)
                case m.Reserve() if reservation:
                    nursery.start_soon(self._reserve, message, reservation)
                case m.Settle(spent, keep) if reservation:
                    self._granted = False
                    self._context.settle(spent, keep)
                    try:  # A coding agent reserves nothing, so no refusal would stop it.
                        reservation.check()
                    except LimitReached as error:
                        self._attempt.channel.send(self.address, m.Refused(str(error)))
                case m.Spawn():
                    nursery.start_soon(self._spawn, message)
                case m.End():
                    self._ended = True
                    state.record_report(message.report)
                    state.actions.record_findings(message.findings)
                    if message.changes:
                        state.record_changes(message.changes)
                    return message.outcome
                case m.Leaving():
                    self._ended = True
                    raise Left("it is stopping")
                case _:
                    raise DamagedRecord(f"the worker sent {type(message).__name__} out of turn")

    def close_account(self) -> None:
        """Nobody knows what a dead worker spent of its slice, so all of it counts."""
        if self._ended:
            self._context.state.record_cursor(None)
        if reservation := self._context.reservation:
            # Nothing stays held: others would wait for it while this child waits for their place.
            unknown = self._granted and not self._ended
            self._context.settle(_slice(reservation) if unknown else NOTHING)

    async def _supply(self, haves: tuple[str, ...]) -> None:
        try:
            answer: object = await self._attempt.changes.pack(haves)
        except WorktreeError as error:
            answer = m.Refused(str(error))
        self._attempt.channel.send(m.ATTEMPT, answer)

    async def _reserve(self, asked: m.Reserve, reservation: Reservation) -> None:
        try:
            answer: object = m.Granted(await reservation.reserve(asked.estimate), reservation.held)
            self._granted = True
            await self._context.begin_spending(_slice(reservation))
        except LimitReached as error:
            answer = m.Refused(str(error))
        self._attempt.channel.send(asked.reply, answer)

    async def _spawn(self, asked: m.Spawn) -> None:
        channel, options = self._attempt.channel, asked.options
        SPAWNED_BY.set((self._attempt, asked.reply))
        answer: object = m.Refused("it was cancelled")

        async def stop_if_told() -> None:
            with suppress(m.Lost):
                await channel.receive(asked.reply)
                nursery.cancel_scope.cancel()

        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(stop_if_told)
                try:
                    batch = await evolve(self._context, call_id=options.call_id).spawn(
                        check_jobs(asked.jobs), limits=options.limits, context=options.context
                    )
                    answer = m.Spawned(batch.id, tuple(await batch.wait()), batch.warnings)
                except OrchestraError as error:
                    answer = m.Refused(str(error))
                nursery.cancel_scope.cancel()
        finally:
            channel.send(asked.reply, answer)


def _cap(budget: Budget) -> m.Cap:
    budget.refresh()
    return m.Cap(budget.key, int(budget.measure), budget.cap, budget.spent, budget.children)


def _slice(reservation: Reservation) -> Amount:
    """What a grant costs if nobody ever says."""
    held = reservation.held
    return held if reservation.is_hard else Amount(picos=held.expected)


async def _with_data(outcome: Outcome, job: Job) -> Outcome:
    """Only the schema of a caller's class reaches a worker, so the instance is made here."""
    report = outcome.report
    if job.output_schema is None or report is None or report.data_json is None:
        return outcome
    from aether_orchestra._schema.validation import SchemaMismatch

    try:
        data = await output_schema_of(job.output_schema).read(report.data_json)
    except SchemaMismatch as mismatch:
        error = f"The child gave no report that fits outputSchema: {mismatch}"
        return Failed("no_report", error, evolve(report, data=None, data_json=None))
    return evolve(outcome, report=evolve(report, data=data))
