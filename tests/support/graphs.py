"""Drawn graphs of jobs that fail, are cancelled, lose their process, and are taken up again.

They run on virtual time, with a real journal in memory.
"""

from collections import Counter
from pathlib import Path

import attrs
import trio
from hypothesis import strategies as st
from trio.testing import MockClock

TIMEOUT = 7.25  # enough for any one child, and not for a chain of them


@attrs.frozen
class Task:
    after: list[int]  # among those before it in the graph's own order
    each: int | str | None  # a count, or "task" for the data of the first that it waits for
    failures: int  # how often its first child fails
    seconds: int
    spawns: bool


@attrs.frozen
class Round:
    moment: float
    fault: str
    victim: int
    retry: bool  # how the next round begins; else it resumes


@attrs.frozen
class Plan:
    tasks: list[Task]
    backwards: bool
    cap: int
    rounds: list[Round]


tasks = st.builds(
    Task,
    after=st.lists(st.integers(0, 4), max_size=2),
    each=st.sampled_from([None, 2, None, "task", 0]),
    failures=st.sampled_from([0, 1, 0, 2]),
    seconds=st.sampled_from([3, 1, 0]),
    spawns=st.booleans(),
)
rounds = st.builds(
    Round,
    moment=st.sampled_from([1.5, 4.5, 0, 3, 7.5]),
    fault=st.sampled_from(["kill", "close", "cancel", "cancel one", "none"]),
    victim=st.integers(0, 9),
    retry=st.booleans(),
)
plans = st.builds(
    Plan,
    st.lists(tasks, min_size=2, max_size=5),
    st.booleans(),
    st.sampled_from([3, 1]),
    st.lists(rounds, min_size=1, max_size=3),
)


class Graph:
    """A plan's rounds, then retries until nothing fails any more. It is its runs' journal too."""

    def __init__(self, core, plan, journal):
        self.core, self.plan, self.journal = core, plan, journal
        self.transcript, self.actions = journal.transcript, journal.actions
        self.dead = False
        self.attempts = Counter()
        self.succeeded = set()  # children's ids, once the journal has that
        self.successes = Counter()  # the same, by what each child is for
        self.outdated = set()
        self.labels = {}
        self.charged = {}  # each child's turns, as the journal has them
        self.early, self.repeated, self.ends, self.histories = [], [], [], []
        self.environment = core.BatchEnvironment(
            runner=self.runner,
            directory=Path(),
            limits=core.Limits(timeout_seconds=TIMEOUT, max_concurrency=plan.cap),
            journal=self,
            find_spawned=journal.reopen_spawned,
        )
        self.jobs = [self.job(index, task) for index, task in enumerate(plan.tasks)]
        self.jobs = self.jobs[:: -1 if plan.backwards else 1]

    def job(self, index, task):
        after = [str(other % index) for other in task.after if index]
        each = ({"task": after[0]} if after else 1) if task.each == "task" else task.each
        return self.core.Job("agent", f"{index} {{item}}", name=str(index), after=after, each=each)

    async def append(self, entry):
        if self.dead and not isinstance(entry, self.core.Closed):  # which stands for its lock
            return await trio.lowlevel.checkpoint()
        if filled := isinstance(entry, self.core.Filled):
            child_id = entry.outcome.child_id
            if entry.outcome.reason == "done" and child_id in self.labels.keys() - self.succeeded:
                self.succeeded.add(child_id)
                self.successes[self.labels[child_id]] += 1
        if filled or isinstance(entry, self.core.Appended):
            self.charged[child_id if filled else entry.child_id] = entry.progress.usage.turns
        return await self.journal.append(entry)

    async def runner(self, job, context):
        core, child_id = self.core, context.child_id
        if job.resume:  # Its inputs have changed, so its success is outdated.
            self.outdated.add(child_id)
        elif child_id in self.succeeded - self.outdated:
            self.repeated.append(job.prompt)
        self.labels.setdefault(child_id, job.prompt if context.depth > 1 else context.task_id)
        await context.begin(core.UserMessage(job.prompt))
        context.state.add_usage(core.Usage(turns=1))
        if context.depth > 1:
            await trio.sleep(int(job.prompt.split()[-1]))
            return core.Succeeded(core.Report(job.prompt))
        task = self.plan.tasks[int(job.name)]
        self.early += [name for name in job.after if self.batch.named(name).outcome is None]
        async with context.step():
            await trio.sleep(task.seconds)
        if task.spawns and child_id not in self.outdated:
            await context.spawn([core.Job("agent", f"{child_id} {seconds}") for seconds in (0, 3)])
        first = context.task_id.endswith("/task_0") or "/" not in context.task_id
        self.attempts[job.name] += first
        if first and self.attempts[job.name] <= task.failures:
            return core.Failed("provider_error", "scripted")
        return core.Succeeded(core.Report(job.prompt, data_json='["x", "y"]'))

    async def run(self):
        core = self.core
        run = await core.open_run(self.jobs, self.environment, core.BatchOptions())
        self.id = run.batch.id
        for each in [*self.plan.rounds, *[Round(0, "none", 0, retry=True)] * 11]:
            if run:
                await self.play(run, each)
            reopened = await self.journal.reopen(self.id, retry=each.retry, model=None)
            batch = reopened and core.resumed(reopened, self.environment.secrets)
            run = batch and core.reopen_run(batch, self.environment, reopened.batch.options)
            if run is None and each.retry:
                break
        return core.batch_of(await self.journal.batch(self.id)).snapshot()

    async def play(self, run, round):
        self.batch = batch = run.batch
        async with batch.watch() as events, trio.open_nursery() as nursery:
            nursery.start_soon(run.run)
            await trio.sleep(round.moment)
            self.dead = round.fault == "kill"
            if round.fault in ("kill", "close"):
                batch.interrupt()
            elif round.fault != "none":
                slots = batch.every_slot()
                one = slots[round.victim % len(slots)].child.child_id
                batch.cancel(one if round.fault == "cancel one" else None)
            ended = [e.child_id async for e in events if isinstance(e, self.core.ChildEnded)]
        self.dead = False
        self.ends.append((Counter(ended), [slot.child.child_id for slot in batch.every_slot()]))
        stored = self.core.batch_of(await self.journal.batch(self.id)).snapshot()
        self.histories.append((round, await batch.wait(), stored))


def on_virtual_time(invariant):
    def run(core, plan, _moment):
        async def main():
            async with core.open_journal(core.JournalPaths(), Path()) as journal:
                graph, outcomes = Graph(core, plan, journal), None
                with trio.move_on_after(100_000):
                    outcomes = await graph.run()
            assert outcomes is not None, "the batch never ended"
            invariant(graph, outcomes)

        trio.run(main, clock=MockClock(autojump_threshold=0))

    run.__name__, run.plans = invariant.__name__, plans
    return run


@on_virtual_time
def each_task_has_one_outcome_and_none_starts_early(graph, outcomes):
    assert [outcome.name for outcome in outcomes] == [job.name for job in graph.jobs]
    assert all(counts[child] == 1 for counts, children in graph.ends for child in children)
    assert not graph.early
    # No task's clock ran while it waited.
    reasons = {o.reason for _, live, _ in graph.histories for t in live for o in t.items or [t]}
    assert not reasons & {"timeout", "internal"}


@on_virtual_time
def retries_finish_all_and_repeat_no_success(graph, outcomes):
    assert {outcome.reason for outcome in outcomes} == {"done"}
    assert not graph.repeated
    assert set(graph.successes.values()) <= {1}
    assert sum(outcome.usage.turns for outcome in outcomes) == sum(graph.charged.values())


@on_virtual_time
def closing_interrupts_and_cancelling_cancels(graph, _):
    (round, live, stored), *_ = graph.histories
    if round.fault != "kill":
        stopped = "interrupted" if round.fault == "close" else "cancelled"
        for seen, kept in zip(live, stored, strict=True):
            assert kept.reason == (stopped if seen.reason == "cancelled" else seen.reason)


INVARIANTS = [
    each_task_has_one_outcome_and_none_starts_early,
    retries_finish_all_and_repeat_no_success,
    closing_interrupts_and_cancelling_cancels,
]
