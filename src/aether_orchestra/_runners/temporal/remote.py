"""A child's context on a worker. It passes on to the caller whatever the child does with it."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path

import trio
from attrs import define, evolve, field

from aether_orchestra._core.batch_state import BatchState, Slot
from aether_orchestra._core.budget import Amount, Budget, CostEstimate
from aether_orchestra._core.child import ChildState
from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.environment import BatchEnvironment
from aether_orchestra._core.errors import LimitReached, Unanswered, UsageError, WorktreeError
from aether_orchestra._core.events import Event
from aether_orchestra._core.journal import BatchOptions
from aether_orchestra._core.limits import Limits, timed_out
from aether_orchestra._core.messages import Message, ToolMessage
from aether_orchestra._core.outcomes import CANCELLED, Failed, Job, Outcome, Stopped
from aether_orchestra._core.protocols import RunChild
from aether_orchestra._core.reservation import BudgetQueue, Reservation
from aether_orchestra._core.shared_limits import SharedLimits
from aether_orchestra._core.timer import Timer
from aether_orchestra._core.transcript import Transcript
from aether_orchestra._delegation.jobs import check_jobs
from aether_orchestra._journal.codec import DamagedRecord
from aether_orchestra._runners.temporal import messages as m
from aether_orchestra._runners.temporal.attempt import STOP_SECONDS
from aether_orchestra._runners.temporal.channel import Channel
from aether_orchestra._util.groups import first

Checkpoint = Callable[[ChildContext], Awaitable[m.Files | None]]

_EDITS_LOST = "Your worktree was lost and has been made anew. Make your earlier edits again."


class _RemoteReservation(Reservation):
    """Each request gets its own slice of the caller's budget, and returns what it did not use.

    Its `caps` count only this child's spending. `used_up` is the caller's word on everyone's.
    """

    def __init__(self, channel: Channel, start: m.Start) -> None:
        super().__init__((), BudgetQueue())
        self._channel, self._start = channel, start
        self._caps = tuple(cap.read() for cap in start.caps)
        self.used_up: str | None = None

    @property
    def caps(self) -> tuple[Budget, ...]:
        return self._caps

    def check(self) -> None:
        if self.used_up:
            raise LimitReached("budget", self.used_up)
        super().check()

    async def reserve(
        self,
        estimate: CostEstimate,
        waiting: Callable[[], AbstractContextManager[None]] = nullcontext,
    ) -> int:
        reply = self._channel.address()
        self._channel.send(self._start.address, m.Reserve(reply, estimate))
        with waiting():
            answer = await self._channel.receive(reply)
        match answer:
            case m.Granted(output_tokens, held):
                self.hold(held)
                return output_tokens
            case m.Refused(why):
                raise LimitReached("budget", why)
        raise DamagedRecord("a request for a slice of the budget got another answer")

    def settle(self, spent: Amount, keep: Amount) -> None:
        self._channel.send(self._start.address, m.Settle(spent, keep))
        for cap in self._caps:
            cap.charge(spent)
        super().settle(spent, keep)


async def _nobody(_: object) -> None:
    raise Unanswered("this agent runs on a Temporal worker, from where no question reaches anyone")


@define
class AttemptState:
    """What the children of one attempt share. `nested` has the ids of all but the first."""

    channel: Channel
    environment: BatchEnvironment
    nested: list[str] = field(factory=list)


class RemoteChild:
    """`above` are the permits of the batches above it, beside the worker's own."""

    def __init__(
        self,
        attempt: AttemptState,
        start: m.Start,
        directory: Path,
        above: SharedLimits,
        parent: "RemoteChild | None" = None,
        child_id: str | None = None,
    ) -> None:
        self._attempt, self._channel, self._start, self._above = (
            attempt,
            attempt.channel,
            start,
            above,
        )
        self._parent = parent
        self.checkpoint: Checkpoint | None = None
        self._saving = trio.Lock()
        self._stopped = False
        self._reservation = _RemoteReservation(attempt.channel, start)
        state = ChildState(
            child_id or start.child_id, start.job.agent_name, attempt.environment.secrets
        )
        state.restore(start.progress, start.progress.actions, resumable_calls=start.resumable_calls)
        if start.earlier is not None:
            state.actions.recall(start.earlier)
        if state.actions.time_of("spawned") is not None:
            state.actions.note("may_change", at=0)  # Those descendants' records are not here.
        self.context: ChildContext = ChildContext(
            batch_id=start.batch_id,
            task_id=start.task_id,
            depth=start.depth,
            directory=directory,
            limits=start.limits,
            state=state,
            shared_text=start.shared_text,
            inputs=start.inputs,
            is_item=start.is_item,
            transcript=Transcript(self.save, start.messages, start.prompted, secrets=state.secrets),
            timer=Timer(parent.context.timer if parent else None),
            reservation=self._reservation if start.caps else None,
            permits=(*above.permits, *attempt.environment.limits_for(start.job)[2]),
            publish=self._publish,
            spawn=self._spawn,
            on_question=_nobody,
        )
        self.context.timer.spend(start.elapsed)

    async def run(self, runner: RunChild, *, movable: bool = False) -> None:
        """Run it, and tell the caller its end. If `movable`, it can go on elsewhere."""
        state, outcome = self.context.state, None

        async def stop_if_told() -> None:
            with suppress(m.Lost, DamagedRecord):
                address = self._start.address
                while isinstance(told := await self._channel.receive(address), m.Refused):
                    self._reservation.used_up = told.why
                self._stopped = True
            nursery.cancel_scope.cancel()

        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(stop_if_told)
                outcome = await self._run_in_time(runner)
                nursery.cancel_scope.cancel()
        except* m.Lost:
            pass
        except* WorktreeError as group:
            outcome = Failed("internal", f"Its changes cannot be sent back: {first(group)}")
        except* Exception as group:
            outcome = Failed("internal", f"Internal error on its worker: {first(group)!r}")
        finally:
            self._send_progress((), None)
            end = m.End(
                outcome or CANCELLED, state.report, tuple(state.actions.findings), state.changes
            )
            leaving = movable and outcome is None and not self._stopped
            self._channel.send(self._start.address, m.Leaving() if leaving else end)

    async def _run_in_time(self, runner: RunChild) -> Outcome:
        context, job = self.context, self._start.job
        try:
            # With a stand-in prompt: a batch's context may have taken the real one past its limit.
            check_jobs([evolve(job, prompt="-", after=())])
        except UsageError as error:
            return Failed("setup_failed", str(error))
        with context.timer.move_on_at(context.limits.timeout_seconds or float("inf")):
            return await runner(job, context)
        return Stopped("timeout", timed_out(context.limits))

    async def save(self, messages: tuple[Message, ...]) -> None:
        await self.record(messages, any(isinstance(each, ToolMessage) for each in messages))
        # As with a journal, nothing is acted on before it is safe.
        with self.context.waiting():
            await self._channel.flush()

    async def record(self, messages: tuple[Message, ...], with_files: bool) -> None:
        context = self.context
        # Shielded: cancelled work is recorded too. Each git command has its bound.
        with trio.CancelScope(shield=True), context.waiting():
            if with_files and self._parent:  # Its edits are among its parent's files.
                await self._parent.record((), with_files=True)
            async with self._saving:
                files = None
                if with_files and self.checkpoint and self._may_have_written():
                    try:
                        files = await self.checkpoint(context)
                    except OSError as error:
                        raise WorktreeError(str(error)) from None
                if messages or files or not with_files:
                    self._send_progress(messages, files)

    def _may_have_written(self) -> bool:
        actions = self.context.state.actions
        return any(actions.names(kind) for kind in ("changed", "may_change", "ran", "spawned"))

    def _send_progress(self, messages: tuple[Message, ...], files: m.Files | None) -> None:
        state = self.context.state
        progress = m.Progress(
            messages, state.take_progress(), state.text, self.context.timer.elapsed, files
        )
        self._channel.send(self._start.address, progress)

    def _publish(self, event: Event) -> None:
        if isinstance(event, m.Said):
            self._channel.send(self._start.address, event, urgent=False)

    async def _spawn(
        self, parent: ChildContext, jobs: Sequence[Job], options: BatchOptions
    ) -> BatchState:
        """The caller admits and runs the batch. Its children run here, in this directory."""
        attempt, channel, reply = self._attempt, self._channel, self._channel.address()
        above = self._above.narrowed(Limits(max_concurrency=options.limits.max_concurrency))
        channel.send(self._start.address, m.Spawn(reply, tuple(jobs), options))
        batch: BatchState | None = None
        answer = None
        try:
            async with trio.open_nursery() as nursery:
                while isinstance(start := await channel.receive(reply), m.Start):
                    if batch is None:  # Worktrees share a snapshot for as long as this is live.
                        batch = attempt.environment.live[start.batch_id] = BatchState(
                            start.batch_id, []
                        )
                    child = RemoteChild(attempt, start, parent.directory, above, self)
                    parent.state.add_children([child.context.state])
                    attempt.nested.append(start.child_id)
                    if start.prompted and start.job.isolation:
                        child.context.state.send(_EDITS_LOST)
                    nursery.start_soon(child.run, attempt.environment.runner)
                answer = start
        except* m.Lost:
            await trio.sleep_forever()  # `run` ends it. The call stays open, for a resume.
        finally:
            if batch is not None:
                attempt.environment.live.pop(batch.id).end()
            if answer is None:
                await self._recall(reply)
        if not isinstance(answer, m.Spawned):
            raise UsageError(answer.why if isinstance(answer, m.Refused) else "no answer came")
        slots = [
            Slot(job, ChildState(each.child_id, job.agent_name), "", outcome=each)
            for job, each in zip(jobs, answer.outcomes, strict=True)
        ]
        ended = BatchState(answer.batch_id, slots, answer.warnings)
        ended.end()
        return ended

    async def _recall(self, reply: str) -> None:
        """Have the caller cancel a batch, and end the children that it started meanwhile."""
        self._channel.send(reply, m.Stop())
        with trio.move_on_after(STOP_SECONDS, shield=True), suppress(m.Lost):
            while isinstance(start := await self._channel.receive(reply), m.Start):
                self._channel.send(start.address, m.End(CANCELLED))
