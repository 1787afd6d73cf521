"""Drawn batches, run on virtual time, and the invariants that every run must keep.

Each invariant takes the core as an argument, so that it can also meet a copy with a bug in it.
"""

import importlib
import math
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import attrs
import trio
from hypothesis import strategies as st
from trio.testing import MockClock

TIMEOUT = 10.25  # never a tie with a whole number of seconds


def load_core(package="aether_orchestra"):
    """The names of the core, and of the journal that resumes its batches."""
    names = {}
    for module in ("_journal", "_journal.restore", "_core.messages"):
        names |= vars(importlib.import_module(f"{package}.{module}"))
    for module in (
        "batch",
        "batch_run",
        "budget",
        "environment",
        "errors",
        "events",
        "journal",
        "limits",
        "outcomes",
    ):
        names |= vars(importlib.import_module(f"{package}._core.{module}"))
    return SimpleNamespace(**names)


@attrs.frozen
class Child:
    steps: list[int]  # seconds of each
    ending: str
    cleanup: int  # shielded seconds, however it ends

    @property
    def reason(self):
        """How this child ends when nobody cancels it."""
        if self.ending == "hang" or sum(self.steps) > TIMEOUT:
            return "timeout"
        return {"succeed": "done", "fail": "provider_error", "crash": "internal"}[self.ending]


@attrs.frozen
class Plan:
    children: list[Child]
    cap: int


children = st.builds(
    Child,
    steps=st.lists(st.integers(0, 6), max_size=3),
    ending=st.sampled_from(["succeed", "succeed", "fail", "crash", "hang"]),
    cleanup=st.integers(0, 1),
)
plans = st.builds(Plan, st.lists(children, max_size=6), st.integers(1, 4))
moments = st.sampled_from([0, 0.5, 1, 2, 3.5, 6, 12, 500])


class World:
    """One run of a plan, and what an outsider saw of it."""

    def __init__(self, core, plan):
        self.core, self.plan = core, plan
        self.alive = self.steps = self.most_steps = 0
        self.chatter = 1  # events in each step
        self.started = []
        limits = core.Limits(timeout_seconds=TIMEOUT, max_concurrency=plan.cap)
        self.environment = environment = core.BatchEnvironment(
            runner=self.runner, directory=Path(), limits=limits, journal=core.NoJournal()
        )
        [self.permits] = environment.shared.permits
        jobs = [core.Job("agent", str(i)) for i in range(len(plan.children))]
        self._opening = core.open_run(jobs, environment, core.BatchOptions())

    async def open(self):
        batch_run = await self._opening
        self.batch, self.run = batch_run.batch, batch_run.run
        return self

    async def runner(self, job, context):
        child = self.plan.children[int(job.prompt)]
        self.started.append(job.prompt)
        context.state.settle_text(job.prompt)
        self.alive += 1
        try:
            for seconds in child.steps:
                async with context.step():
                    for _ in range(self.chatter):
                        context.emit(self.core.Notice("busy"))
                    self.steps += 1
                    self.most_steps = max(self.most_steps, self.steps)
                    try:
                        await trio.sleep(seconds)
                    finally:
                        self.steps -= 1
            if child.ending == "hang":
                await trio.sleep_forever()
            if child.ending == "crash":
                raise RuntimeError(job.prompt)
            if child.ending == "fail":
                return self.core.Failed("provider_error", job.prompt)
            return self.core.Succeeded(self.core.Report(job.prompt))
        finally:
            with trio.CancelScope(shield=True):
                await trio.sleep(child.cleanup)
            self.alive -= 1

    def ended(self):
        states = enumerate(self.batch.snapshot())
        return {i: state for i, state in states if not isinstance(state, self.core.Running)}


def on_virtual_time(invariant, world=World, plans=plans):
    def run(core, plan, moment):
        async def main():
            with trio.move_on_after(100_000):
                return await invariant(await world(core, plan).open(), moment)
            raise AssertionError("the batch never ended")

        trio.run(main, clock=MockClock(autojump_threshold=0))

    run.__name__, run.plans = invariant.__name__, plans
    return run


@on_virtual_time
async def one_outcome_per_job_in_input_order(world, moment):
    async with trio.open_nursery() as nursery:
        nursery.start_soon(world.run)
        await trio.sleep(moment)
        early = world.ended()
    outcomes = await world.batch.wait()
    assert [outcome.output for outcome in outcomes] == [job.prompt for job in world.batch.jobs]
    assert all(outcomes[index] is outcome for index, outcome in early.items())


@on_virtual_time
async def a_child_never_changes_a_siblings_outcome(world, _):
    await world.run()
    reasons = [outcome.reason for outcome in await world.batch.wait()]
    assert reasons == [child.reason for child in world.plan.children]


@on_virtual_time
async def cancel_keeps_results_and_starts_nothing(world, moment):
    async with trio.open_nursery() as nursery:
        nursery.start_soon(world.run)
        await trio.sleep(moment)
        finished, started = world.ended(), list(world.started)
        world.batch.cancel()
        world.batch.cancel()
        cancelled_at = trio.current_time()
    world.batch.cancel()
    outcomes = await world.batch.wait()
    assert trio.current_time() <= cancelled_at + 1
    assert world.started == started
    assert all(outcomes[index] is outcome for index, outcome in finished.items())
    for outcome, child in zip(outcomes, world.plan.children, strict=True):
        assert outcome.reason in ("cancelled", child.reason)


@on_virtual_time
async def cancelling_the_caller_propagates(world, moment):
    with trio.move_on_after(moment) as caller:
        await world.run()
        assert trio.current_effective_deadline() != -math.inf
        return
    assert caller.cancelled_caught


@on_virtual_time
async def nothing_is_left_on_exit(world, moment):
    with trio.move_on_after(moment):
        await world.run()
    assert world.batch.done
    assert world.alive == 0
    assert world.permits.value == world.plan.cap


@on_virtual_time
async def each_child_ends_once_however_slow_the_watcher(world, moment):
    world.chatter = 130  # enough, in some plans, to fill a watcher's buffer
    async with world.batch.watch() as stalled, trio.open_nursery() as nursery:
        nursery.start_soon(world.run)
        await trio.sleep(moment)
        async with world.batch.watch() as late:
            seen = [[event async for event in late]]
        seen.append([event async for event in stalled])
    outcomes = await world.batch.wait()
    assert [o.reason for o in outcomes] == [child.reason for child in world.plan.children]
    for events in seen:
        ends = Counter(e.outcome for e in events if isinstance(e, world.core.ChildEnded))
        assert ends == Counter(outcomes)


@on_virtual_time
async def cancelling_one_child_changes_no_other(world, moment):
    async with trio.open_nursery() as nursery:
        nursery.start_soon(world.run)
        await trio.sleep(moment)
        running = [s.child_id for s in world.batch.snapshot() if isinstance(s, world.core.Running)]
        for child_id in running[:1]:
            world.batch.cancel(child_id)
    assert not world.batch.cancelled
    for outcome, child in zip(await world.batch.wait(), world.plan.children, strict=True):
        assert outcome.reason in (child.reason, outcome.child_id in running[:1] and "cancelled")


@on_virtual_time
async def the_cap_holds_across_a_reload(world, moment):
    core, old = world.core, world.environment
    limits = attrs.evolve(old.limits, max_turns=7)
    new = core.BatchEnvironment(
        runner=world.runner, directory=Path(), limits=limits, journal=core.NoJournal()
    )
    async with trio.open_nursery() as nursery:
        nursery.start_soon(world.run)
        await trio.sleep(moment)
        second = await core.open_run(world.batch.jobs, new.after_reload(old), core.BatchOptions())
        await second.run()
    assert world.most_steps <= world.plan.cap


INVARIANTS = [
    cancelling_one_child_changes_no_other,
    the_cap_holds_across_a_reload,
    one_outcome_per_job_in_input_order,
    a_child_never_changes_a_siblings_outcome,
    cancel_keeps_results_and_starts_nothing,
    cancelling_the_caller_propagates,
    nothing_is_left_on_exit,
    each_child_ends_once_however_slow_the_watcher,
]
