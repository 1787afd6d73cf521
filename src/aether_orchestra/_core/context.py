"""What a running child knows of itself, and can ask of the runtime."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    asynccontextmanager,
    nullcontext,
)
from pathlib import Path
from typing import Protocol

import trio
from attrs import evolve, frozen

from aether_orchestra._core.batch import Batch
from aether_orchestra._core.batch_state import BatchState
from aether_orchestra._core.budget import NOTHING, Amount
from aether_orchestra._core.child import ChildState
from aether_orchestra._core.errors import Unanswered
from aether_orchestra._core.events import Emit, Event, Notice
from aether_orchestra._core.inputs import NO_INPUTS, TaskInputs
from aether_orchestra._core.journal import BatchOptions
from aether_orchestra._core.limits import Limits
from aether_orchestra._core.messages import Json, UserMessage
from aether_orchestra._core.outcomes import Job
from aether_orchestra._core.questions import ANSWER_SECONDS, Answer, OnQuestion, Question
from aether_orchestra._core.reservation import Reservation
from aether_orchestra._core.step import Step
from aether_orchestra._core.timer import Timer
from aether_orchestra._core.transcript import Transcript
from aether_orchestra._util.text import well_formed


class Confinement(Protocol):
    """A child's sandbox. Paths are real."""

    def command(self, argv: Sequence[str], cwd: Path) -> list[str]: ...

    def may_write(self, path: Path) -> bool: ...


@frozen(kw_only=True)
class ChildContext:
    """A child's place in its batch. Runners and tools get one with every call.

    Its first prompt goes between `shared_text`, the batch's context, and `notes`, which say what
    the runner's wrappers have arranged for it.
    """

    batch_id: str
    task_id: str
    depth: int
    directory: Path
    limits: Limits
    state: ChildState
    transcript: Transcript
    timer: Timer
    reservation: Reservation | None
    _permits: tuple[trio.Semaphore, ...]
    _publish: Emit
    _spawn: Callable[["ChildContext", Sequence[Job], BatchOptions], Awaitable[BatchState]]
    _on_question: OnQuestion | None
    sandbox: Confinement | None = None
    shared_text: str = ""
    notes: tuple[str, ...] = ()
    inputs: TaskInputs = NO_INPUTS  # the results of the tasks that it waited for
    is_item: bool = False
    model: str | None = None  # in place of its job's and its agent's
    call_id: str | None = None  # of the tool call that has this context
    _step: Step | None = None

    @property
    def child_id(self) -> str:
        return self.state.child_id

    @property
    def agent_name(self) -> str:
        return self.state.agent_name

    def with_note(self, note: str) -> "ChildContext":
        return evolve(self, notes=(*self.notes, note))

    def opening(self, prompt: str, *then: str) -> UserMessage:
        return UserMessage("\n\n".join((prompt, *self.notes, *then)), shared=self.shared_text)

    async def begin(self, prompt: UserMessage) -> None:
        """Start work, or go on with it. A runner calls this before anything else."""
        self.state.actions.begin(self.transcript.messages)
        # With the prompt that holds them, in one entry of the journal.
        self.state.record_inputs(self.inputs.fingerprint)
        await self.transcript.begin(prompt, self.state.resumable_calls)

    async def begin_spending(self, cost: Amount) -> None:
        """Call before a request is sent. Should the process die, this cost stays charged."""
        if self.reservation and self.reservation.send(cost):
            self.state.risk(cost)
            await self.transcript.mark()

    def settle(self, cost: Amount, keep: Amount = NOTHING) -> None:
        """Pay for a request. Of its hold, `keep` stays for a last report."""
        self.state.add_spending(cost)
        if self.reservation:
            self.reservation.settle(cost, keep)

    def emit(self, event: Event) -> None:
        """Tell the batch's watchers. This never blocks."""
        event = self.state.secrets.hide(event)
        self.state.note(event)
        self._publish(event)

    def warn(self, message: str) -> None:
        """Add a warning to the child's result, once."""
        self.state.warn(message)

    def confined(self, argv: Sequence[str], cwd: Path) -> Sequence[str]:
        """The command line that runs `argv` in `cwd`, inside the child's sandbox if it has one."""
        return self.sandbox.command(argv, cwd) if self.sandbox else argv

    def waiting(self) -> AbstractContextManager[None]:
        """Keep a wait that is not the child's doing from counting against its timeout."""
        return self.timer.waiting()

    @asynccontextmanager
    async def step(self, *others: trio.Semaphore) -> AsyncIterator["ChildContext"]:
        """Hold one of the `max_concurrency` permits, for one model request or tool call.

        Inside, use the context that this gives: its `spawn` and `ask` put the permit aside.
        Waiting in any other way for something that needs a step of its own deadlocks.
        `others` are further permits, which are taken last and held in the same way.
        """
        step = Step(self._permits + others, self.timer)
        try:
            await step.take()
            yield evolve(self, step=step)
        finally:
            step.leave()

    async def spawn(
        self, jobs: Sequence[Job], *, limits: Limits | None = None, context: str | None = None
    ) -> Batch:
        """Run a batch inside this child's scope, limits and budget; return it once it has ended.

        Raises `UsageError` if it would go past `max_depth` or `max_children`.
        """
        if self.sandbox:  # On the job, so that it is journalled and holds for follow-ups too.
            jobs = [evolve(job, sandbox=True) for job in jobs]
        async with self.aside():
            options = BatchOptions(limits=limits or Limits(), context=context, call_id=self.call_id)
            return (await self._spawn(self, jobs, options)).handle

    async def ask(self, message: str, schema: Json | None = None) -> Answer:
        """Put a question to a person, off the child's clock. Raises `Unanswered` if none answers.

        Without a schema, the question is one of yes or no.
        """
        answer = None
        if self._on_question is not None:
            question = Question(
                well_formed(message),
                schema or {"type": "object", "properties": {}},
                child_id=self.child_id,
                task_id=self.task_id,
                agent_name=self.agent_name,
            )
            async with self.awaiting_person():
                with trio.move_on_after(ANSWER_SECONDS) as patience:
                    answer = await self._on_question(self.state.secrets.hide(question))
            if patience.cancelled_caught:
                raise Unanswered(f"nobody answered within {ANSWER_SECONDS // 60} minutes")
        if answer is None:
            raise Unanswered("there is nobody to ask")
        if not isinstance(answer, Answer):
            raise TypeError(f"on_question returned {answer!r}, not an Answer or None")
        return answer

    @asynccontextmanager
    async def awaiting_person(self) -> AsyncIterator[None]:
        """Wait without a permit and off the child's clock. The caller bounds the wait."""
        self.emit(Notice("waiting for a person's answer"))
        async with self.aside():
            with self.waiting():
                yield
        self.state.clear_notice()

    def without_permit(self) -> AbstractAsyncContextManager[None]:
        """Let others have the step's permit during a wait."""
        return self._step.aside() if self._step else nullcontext()

    @asynccontextmanager
    async def aside(self) -> AsyncIterator[None]:
        """Let others have the permit, and keep them from waiting for its reservation."""
        async with self.without_permit():
            with self.reservation.idle() if self.reservation else nullcontext():
                yield
