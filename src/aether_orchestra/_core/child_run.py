"""Running one child: its context, its time limit and its late messages."""

import math
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TypeAlias

from attrs import evolve

from aether_orchestra._core.batch_state import BatchState, Slot
from aether_orchestra._core.child import ChildState
from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.environment import BatchEnvironment
from aether_orchestra._core.errors import JournalError
from aether_orchestra._core.inputs import CHANGED, TaskInputs
from aether_orchestra._core.journal import Appended, BatchOptions, Journal, save
from aether_orchestra._core.limits import timed_out
from aether_orchestra._core.messages import Message
from aether_orchestra._core.outcomes import Failed, Job, Outcome, Stopped, Succeeded
from aether_orchestra._core.protocols import RunChild
from aether_orchestra._core.timer import Timer
from aether_orchestra._core.transcript import Transcript

RunNested: TypeAlias = Callable[
    [Sequence[Job], BatchEnvironment, BatchOptions, BatchState], Awaitable[BatchState]
]


async def run_child(
    slot: Slot,
    batch: BatchState,
    environment: BatchEnvironment,
    inputs: TaskInputs,
    run_nested: RunNested,
) -> Outcome:
    child, job, journal = slot.child, slot.job, environment.journal
    history: tuple[Message, ...] = ()
    if job.resume or slot.prompted:
        history = await journal.transcript(child.child_id)
    if job.resume:
        child.actions.recall(await journal.actions(child.child_id, batch.id))
    record = partial(save_messages, journal, batch.id, child)
    transcript = Transcript(record, history, slot.prompted, secrets=child.secrets)
    context = _context(slot, batch, environment, transcript, inputs, run_nested)
    if source := batch.named(job.start_from):
        job = evolve(job, start_from=source.child.child_id)
    if slot.prompted and child.inputs != inputs.fingerprint:
        job = evolve(job, prompt=f"{job.prompt}\n\n{CHANGED}", resume=child.child_id)
        context = evolve(context, shared_text="")
        transcript.expect_prompt()
    try:
        with context.timer.move_on_at(context.limits.timeout_seconds or math.inf):
            return await _run_with_follow_ups(environment.runner, job, context)
        return Stopped("timeout", timed_out(context.limits))
    finally:
        if context.reservation is not None:
            context.reservation.close()


async def save_messages(
    journal: Journal, batch_id: str, child: ChildState, messages: tuple[Message, ...]
) -> None:
    """Add to a child's entries. If that fails, its new actions go with the next one."""
    progress = child.take_progress()
    try:
        await save(journal, Appended(batch_id, child.child_id, messages, progress))
    except JournalError:
        child.actions.put_back(progress.actions)
        raise


async def _run_with_follow_ups(runner: RunChild, job: Job, context: ChildContext) -> Outcome:
    late: list[str] = []
    while True:
        try:
            outcome = await runner(job, context)
        finally:
            if not context.transcript.prompted:  # It ended while being set up again.
                context.state.put_back(late)
        if not isinstance(outcome, Succeeded | Failed | Stopped):
            raise TypeError(f"the runner returned {outcome!r}, not an outcome")
        # A message that came too late to steer the work follows it up.
        if not (isinstance(outcome, Succeeded) and (late := context.state.take_inbox())):
            return outcome
        job = evolve(job, prompt="\n\n".join(late), resume=context.child_id)
        told = TaskInputs(fingerprint=context.inputs.fingerprint)
        context = evolve(context, shared_text="", inputs=told)
        context.transcript.expect_prompt()


def _context(
    slot: Slot,
    batch: BatchState,
    environment: BatchEnvironment,
    transcript: Transcript,
    inputs: TaskInputs,
    run_nested: RunNested,
) -> ChildContext:
    parent = environment.parent
    limits, shared, permits = environment.limits_for(slot.job)
    shared.recall(environment.shared, slot.child.total_spent(this_attempt=True))

    async def spawn(parent: ChildContext, jobs: Sequence[Job], options: BatchOptions) -> BatchState:
        return await run_nested(jobs, environment.for_nested(parent, shared), options, batch)

    return ChildContext(
        batch_id=batch.id,
        task_id=slot.task_id,
        depth=parent.depth + 1 if parent else 1,
        directory=environment.directory,
        limits=limits,
        state=slot.child,
        transcript=transcript,
        timer=Timer(parent.timer if parent else None),
        reservation=shared.reservation(),
        shared_text=environment.options.context or "",
        inputs=inputs,
        is_item=slot.task is not None,
        model=environment.options.model,
        permits=permits,
        publish=partial(batch.publish, slot),
        spawn=spawn,
        on_question=environment.on_question,
    )
