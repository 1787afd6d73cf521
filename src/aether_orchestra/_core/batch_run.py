"""Running a batch: a nursery with a task for each empty slot.

- A slot is filled by its child's own task, however that task ends.
- A slot waits for those that its job names, with no permit and no clock, and for nothing else.
- A child's exception becomes its outcome. Only cancellation leaves a child's task.
- Nobody sees a batch, an outcome or an end before the journal has it, or has failed to take it.
"""

import logging
from collections.abc import Iterable, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from itertools import islice

import trio
from attrs import evolve, frozen

from aether_orchestra._core.batch_state import BatchState, Slot
from aether_orchestra._core.child import ChildState, new_id
from aether_orchestra._core.child_run import run_child
from aether_orchestra._core.environment import BatchEnvironment
from aether_orchestra._core.errors import JournalError, SetupError, UsageError
from aether_orchestra._core.graph import is_enough, known_children, outcome_of_items
from aether_orchestra._core.inputs import TaskInputs, inputs_of
from aether_orchestra._core.items import expand
from aether_orchestra._core.journal import BatchOptions, Closed, Filled, Opened, save
from aether_orchestra._core.outcomes import CANCELLED, INTERRUPTED, Failed, Job, Outcome, Stopped
from aether_orchestra._core.protocols import RunSlot
from aether_orchestra._util.groups import first, lone

logger = logging.getLogger("aether_orchestra")

_NEVER_STARTED = ("setup_failed", "unknown_agent")
_DROPPED = Stopped("skipped", "Skipped, as the task that listed it ran again and left it out")


@frozen
class BatchRun:
    """Get one from `open_run` or `reopen_run`. It must then be run."""

    batch: BatchState
    _environment: BatchEnvironment

    async def run(self) -> None:
        """Run the children in the caller's scope, until all have ended."""
        batch, tracing = self.batch, self._environment.tracing()
        try:
            with tracing.batch(batch) if tracing else nullcontext(), batch.scope:
                await self._run_slots(batch.slots)
        finally:
            with suppress(JournalError):  # The journal itself tries this entry again.
                await save(self._environment.journal, Closed(batch.id, batch.cancelled))
            del self._environment.live[batch.id]
            batch.end()
        # Children can outrun a cancellation, which must still reach the caller.
        await trio.lowlevel.checkpoint_if_cancelled()

    async def _run_slots(self, slots: Sequence[Slot], inputs: TaskInputs | None = None) -> None:
        run_slot: RunSlot = partial(self._run_slot, inputs=inputs)
        if tracing := self._environment.tracing():
            run_slot = tracing.child(run_slot)
        async with trio.open_nursery() as nursery:
            for slot in slots:
                if slot.outcome is None:
                    nursery.start_soon(run_slot, slot)

    async def _run_slot(self, slot: Slot, inputs: TaskInputs | None) -> None:
        outcome: Outcome = CANCELLED
        cancelled = False
        try:
            with slot.scope:
                outcome = await self._run_job(slot, inputs)
        # The star matters: a failure can arrive in one group with a cancellation.
        except* Exception as group:
            outcome = _crashed(slot.child, group)
        except* trio.Cancelled:
            # Raised anew below. This one would keep the child's every frame until the batch ends.
            cancelled = True
        finally:
            # An item is empty here only if it never started.
            await self._fill((*slot.items, slot), outcome)
        if cancelled:
            await trio.lowlevel.checkpoint_if_cancelled()

    async def _run_job(self, slot: Slot, inputs: TaskInputs | None) -> Outcome:
        """An item is given its task's `inputs`. Any other job first waits for its own."""
        batch = self.batch
        needed = [] if slot.task else batch.needs(slot)
        await _wait_for(slot, needed)
        await trio.lowlevel.checkpoint_if_cancelled()
        if lost := next((each for each in needed if not is_enough(each.result())), None):
            return Stopped("skipped", f"Skipped, as {lost.title!r} ended as {lost.result().reason}")
        after = filter(None, map(batch.named, dict.fromkeys(slot.job.after)))
        inputs = inputs or inputs_of([each.result() for each in after])
        if slot.previous and slot.child.inputs == inputs.fingerprint and not slot.child.inbox:
            return slot.previous
        batch.start(slot)
        if slot.job.each is None:
            return await run_child(slot, batch, self._environment, inputs, _run_nested)
        dropped = await expand(slot, batch, self._environment)
        await self._fill(dropped, _DROPPED)
        await self._run_slots(slot.items, inputs)
        await trio.lowlevel.checkpoint_if_cancelled()
        return outcome_of_items([item.result() for item in slot.items if item not in dropped])

    async def _fill(self, slots: Iterable[Slot], outcome: Outcome) -> None:
        for slot in slots:
            if slot.outcome is None:
                self.batch.stop_steering(slot)
                self.batch.fill(slot, await self._save_outcome(slot, outcome))

    async def _save_outcome(self, slot: Slot, outcome: Outcome) -> Outcome:
        batch, child = self.batch, slot.child
        if slot.prompted and isinstance(outcome, Failed) and outcome.reason in _NEVER_STARTED:
            # Resuming in a shell that lacks a key, say, must not spend the chance to resume.
            outcome = Stopped("interrupted", f"It could not be resumed: {outcome.error}")
        child.record_cancellation(any(s.scope.cancel_called for s in (slot, slot.task) if s))
        if slot.previous and not slot.started and outcome.reason != "skipped":
            kept = outcome = slot.previous
        else:
            kept = outcome = slot.complete(outcome)
        unwanted = child.cancelled or batch.cancelled
        if outcome.reason == "cancelled" and batch.interrupted and not unwanted:
            kept = slot.complete(INTERRUPTED)
        try:
            await save(self._environment.journal, Filled(batch.id, kept, child.take_progress()))
        except JournalError as error:
            return evolve(outcome, warnings=(*outcome.warnings, f"This result is unsaved: {error}"))
        return outcome


async def _wait_for(slot: Slot, needed: Sequence[Slot]) -> None:
    for index, each in enumerate(needed):
        if each.outcome is None:
            rest = islice(needed, index, None)
            slot.child.wait_for(other.title for other in rest if not other.outcome)
            await each.filled.wait()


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
        child = ChildState(job.resume or new_id(), job.agent_name, environment.secrets)
        return Slot(job, child, f"{above}task_{index}", parent_id)

    slots = [slot(index, job) for index, job in enumerate(jobs)]
    batch = BatchState(new_id(), slots, environment.warnings(jobs, options.limits), outer=outer)
    environment = admitted(jobs, environment, options)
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
    """For a batch whose slots hold an earlier run's work, which counts against its limits."""
    own = environment.for_batch(0, options)
    for slot in batch.slots:
        unexpanded = 0 if slot.items else known_children(slot.job)
        children = unexpanded + sum(not each.items for each in slot.child.descendants())
        own.shared.recall(environment.shared, slot.child.total_spent(), children)
    own.live[batch.id] = batch
    return BatchRun(batch, own)


async def _run_nested(
    jobs: Sequence[Job], environment: BatchEnvironment, options: BatchOptions, outer: BatchState
) -> BatchState:
    """Go on with the batch that an earlier run of the parent had spawned, or else open one."""
    parent, find = environment.parent, environment.find_spawned
    assert parent is not None
    resumed = outer.slot(parent.child_id).prompted and parent.state.children
    # Shielded: a batch that is taken over must be run. The journal bounds its own waits.
    with trio.CancelScope(shield=True):
        earlier = await find(parent, outer, jobs, options) if find and resumed else None
    if earlier:
        run = reopen_run(earlier, environment, options)
    else:
        run = await open_run(jobs, environment, options, outer)
    outer.nest(parent.child_id, run.batch, resumed=earlier is not None)
    await run.run()
    return run.batch


def admitted(
    jobs: Sequence[Job], environment: BatchEnvironment, options: BatchOptions
) -> BatchEnvironment:
    """The environment of a batch of these jobs. Raises `UsageError` if there is no room for it."""
    try:
        return environment.for_batch(sum(map(known_children, jobs)), options)
    except UsageError as error:
        index, widest = max(enumerate(jobs), key=lambda pair: known_children(pair[1]))
        if widest.each is None:
            raise
        name = repr(widest.name) if widest.name else index
        raise UsageError(f"with the `each` of task {name}, {error}") from None


def _crashed(child: ChildState, group: BaseException) -> Outcome:
    if isinstance(cause := first(group), SetupError):
        return Failed("setup_failed", str(cause))
    logger.debug("child %s crashed: %s", child.child_id, child.secrets.traceback(group))
    if isinstance(cause, JournalError):
        # Not the child's fault, and not final: what was recorded can be resumed.
        return Stopped("interrupted", str(cause))
    return Failed("internal", f"Internal error: {lone(group)!r}")
