"""Running a batch: a nursery with a task for each empty slot.

- A slot is filled by its child's own task, however that task ends.
- A child's exception becomes its outcome. Only cancellation leaves a child's task.
- Nobody sees a batch, an outcome or an end before the journal has it, or has failed to take it.
"""

import logging
import secrets
from collections.abc import Sequence
from contextlib import nullcontext, suppress

import trio
from attrs import evolve, frozen

from aether_orchestra._core.batch_state import BatchState, Slot
from aether_orchestra._core.child import ChildState
from aether_orchestra._core.child_run import run_child
from aether_orchestra._core.environment import BatchEnvironment
from aether_orchestra._core.errors import JournalError
from aether_orchestra._core.journal import BatchOptions, Closed, Filled, Opened, save
from aether_orchestra._core.outcomes import CANCELLED, INTERRUPTED, Failed, Job, Outcome, Stopped
from aether_orchestra._util.groups import first, lone

logger = logging.getLogger("aether_orchestra")

_NEVER_STARTED = ("setup_failed", "unknown_agent")


@frozen
class BatchRun:
    """Get one from `open_run` or `reopen_run`. It must then be run."""

    batch: BatchState
    _environment: BatchEnvironment

    async def run(self) -> None:
        """Run the children in the caller's scope, until all have ended."""
        batch, tracing = self.batch, self._environment.tracing()
        run_slot = tracing.child(self.run_slot) if tracing else self.run_slot
        try:
            with tracing.batch(batch) if tracing else nullcontext(), batch.scope:
                async with trio.open_nursery() as nursery:
                    for slot in batch.slots:
                        if slot.outcome is None:
                            nursery.start_soon(run_slot, slot)
        finally:
            with suppress(JournalError):  # The journal itself tries this entry again.
                await save(self._environment.journal, Closed(batch.id, batch.cancelled))
            del self._environment.live[batch.id]
            batch.end()
        # Children can outrun a cancellation, which must still reach the caller.
        await trio.lowlevel.checkpoint_if_cancelled()

    async def run_slot(self, slot: Slot) -> None:
        outcome: Outcome = CANCELLED
        cancelled = False
        try:
            with slot.scope:
                await trio.lowlevel.checkpoint_if_cancelled()
                self.batch.start(slot)
                outcome = await run_child(slot, self.batch, self._environment, _run_nested)
        # The star matters: a failure can arrive in one group with a cancellation.
        except* Exception as group:
            outcome = _crashed(slot.child, group)
        except* trio.Cancelled:
            # Raised anew below. This one would keep the child's every frame until the batch ends.
            cancelled = True
        finally:
            self.batch.stop_steering(slot)
            self.batch.fill(slot, await self.save_outcome(slot, outcome))
        if cancelled:
            await trio.lowlevel.checkpoint_if_cancelled()

    async def save_outcome(self, slot: Slot, outcome: Outcome) -> Outcome:
        batch, child = self.batch, slot.child
        if slot.prompted and isinstance(outcome, Failed) and outcome.reason in _NEVER_STARTED:
            # Resuming in a shell that lacks a key, say, must not spend the chance to resume.
            outcome = Stopped("interrupted", f"It could not be resumed: {outcome.error}")
        kept = outcome = child.complete_outcome(outcome)
        unwanted = slot.scope.cancel_called or batch.cancelled
        if outcome.reason == "cancelled" and batch.interrupted and not unwanted:
            kept = child.complete_outcome(INTERRUPTED)
        try:
            await save(self._environment.journal, Filled(batch.id, kept, child.take_progress()))
        except JournalError as error:
            return evolve(outcome, warnings=(*outcome.warnings, f"This result is unsaved: {error}"))
        return outcome


async def open_run(
    jobs: Sequence[Job],
    environment: BatchEnvironment,
    options: BatchOptions,
    outer: BatchState | None = None,
) -> BatchRun:
    """Admit and record a new batch. This is not a cancel point."""
    parent = environment.parent
    parent_id, above = (parent.child_id, f"{parent.task_id}/") if parent else (None, "")

    def slot(index: int, job: Job) -> Slot:
        child = ChildState(job.resume or _new_id(), job.agent_name, environment.secrets)
        return Slot(job, child, f"{above}task_{index}", parent_id)

    slots = [slot(index, job) for index, job in enumerate(jobs)]
    batch = BatchState(_new_id(), slots, environment.warnings(jobs, options.limits), outer=outer)
    environment = environment.for_batch(len(jobs), options)
    opened = Opened(
        batch_id=batch.id,
        at=batch.created_at,
        outer_id=outer.id if outer else None,
        parent_id=parent_id,
        children=tuple((slot.child.child_id, slot.job) for slot in slots),
        options=options,
        warnings=batch.warnings,
    )
    await save(environment.journal, opened)
    environment.live[batch.id] = batch
    return BatchRun(batch, environment)


def reopen_run(batch: BatchState, environment: BatchEnvironment, options: BatchOptions) -> BatchRun:
    """For a batch whose slots hold an earlier run's work, which counts against its budget."""
    nested = sum(1 for slot in batch.slots for _ in slot.child.descendants())
    environment = environment.for_batch(len(batch.slots) + nested, options)
    for slot in batch.slots:
        for budget in environment.shared.budgets:
            budget.charge(slot.child.total_spent())
    environment.live[batch.id] = batch
    return BatchRun(batch, environment)


async def _run_nested(
    jobs: Sequence[Job], environment: BatchEnvironment, options: BatchOptions, outer: BatchState
) -> BatchState:
    run = await open_run(jobs, environment, options, outer)
    assert environment.parent is not None
    outer.nest(environment.parent.child_id, run.batch)
    await run.run()
    return run.batch


def _crashed(child: ChildState, group: BaseException) -> Outcome:
    logger.debug("child %s crashed: %s", child.child_id, child.secrets.traceback(group))
    if isinstance(first(group), JournalError):
        # Not the child's fault, and not final: what was recorded can be resumed.
        return Stopped("interrupted", str(first(group)))
    return Failed("internal", f"Internal error: {lone(group)!r}")


def _new_id() -> str:
    return secrets.token_hex(16)
