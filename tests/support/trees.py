"""Drawn trees of children that spend, and the invariants of the limits that they share."""

from collections import Counter
from functools import partial
from pathlib import Path

import attrs
import trio
from hypothesis import strategies as st

from support import schedules


@attrs.frozen
class Call:
    input: int
    output: int  # what it uses, if its cap allows
    cap: int
    seconds: int


@attrs.frozen
class Node:
    calls: list[Call]
    keep: int  # held back between calls
    batches: list["Tree"]  # spawned at once, after the first call


@attrs.frozen
class Tree:
    nodes: list[Node]
    budget: int
    cap: int


def _trees(batches, caps):
    """The simplest values, which Hypothesis favours, are those that contend."""
    sizes = st.sampled_from([20, 1, 7, 33])
    calls = st.builds(Call, sizes, sizes, sizes, st.sampled_from([1, 0, 3]))
    nodes = st.builds(Node, st.lists(calls, min_size=1, max_size=2), sizes, batches)
    budgets = st.sampled_from([130, 70, 30, 300, 2000])
    return st.builds(Tree, st.lists(nodes, min_size=2, max_size=3), budgets, st.sampled_from(caps))


_leaves = _trees(st.just([]), [3, 1])
_branches = _trees(st.lists(_leaves, max_size=1), [3, 1])
trees = _trees(st.lists(_branches, max_size=2), [1, 2, 4])


class Forest:
    """One run of a tree. It keeps its own books, apart from the core's."""

    def __init__(self, core, tree):
        self.core, self.tree = core, tree
        self.nodes = {}
        self.active = Counter()
        self.committed = Counter()  # spent, or at risk in flight, under each batch
        self.spent = Counter()
        self.breaches = []
        self.refusals = []
        self.budgets = set()
        self.keeps = True
        limits = core.Limits(max_concurrency=tree.cap, max_tokens=tree.budget)
        environment = core.BatchEnvironment(
            runner=self.runner, directory=Path(), limits=limits, journal=core.NoJournal()
        )
        self._opening = core.open_run(self.jobs(tree, ()), environment, core.BatchOptions())

    def jobs(self, tree, above):
        first = len(self.nodes)
        chain = (*above, (first, tree))
        self.nodes |= {str(first + i): (node, chain) for i, node in enumerate(tree.nodes)}
        return [self.core.Job("agent", str(first + i)) for i in range(len(tree.nodes))]

    async def open(self):
        batch_run = await self._opening
        self.batch, self.run = batch_run.batch, batch_run.run
        return self

    async def runner(self, job, context):
        node, chain = self.nodes[job.prompt]
        self.budgets.update(context.reservation.budgets)

        async def spawn(context, tree):
            limits = self.core.Limits(max_concurrency=tree.cap, max_tokens=tree.budget)
            batch = await context.spawn(self.jobs(tree, chain), limits=limits)
            self.breaches += [o.error for o in await batch.wait() if o.reason == "internal"]

        for index, call in enumerate(node.calls):
            try:
                await self.pay(call, node.keep * self.keeps, chain, context)
            except self.core.LimitReached:
                left = min(tree.budget - self.spent[key] for key, tree in chain)
                self.refusals.append((call.input + 1, left))
                return self.core.Stopped("budget", "refused")
            # As a tool does, from inside a step.
            async with context.step() as inside, trio.open_nursery() as nursery:
                for tree in node.batches if index == 0 else ():
                    nursery.start_soon(spawn, inside, tree)
        return self.core.Succeeded(self.core.Report("done"))

    async def pay(self, call, keep, chain, context):
        amount = self.core.Amount
        quote = self.core.CostEstimate(amount(call.input + keep), amount(1), 1, call.cap)
        cap = await context.reservation.reserve(quote)
        worst, used = call.input + cap, call.input + min(call.output, cap)
        self.count(self.committed, chain, worst, "budget")
        try:
            async with context.step():
                self.count(self.active, chain, 1, "cap")
                try:
                    await trio.sleep(call.seconds)
                finally:
                    self.count(self.active, chain, -1, "cap")
        finally:
            self.count(self.committed, chain, used - worst, "budget")
            self.count(self.spent, chain, used, "budget")
            context.reservation.settle(amount(used), amount(keep))

    def count(self, counter, chain, change, limit):
        for key, tree in chain:
            counter[key] += change
            if counter[key] > getattr(tree, limit):
                self.breaches.append(limit)


on_virtual_time = partial(schedules.on_virtual_time, world=Forest, plans=trees)


@on_virtual_time
async def steps_stay_under_the_cap_and_every_tree_finishes(forest, _):
    await forest.run()
    assert {outcome.reason for outcome in await forest.batch.wait()} <= {"done", "budget"}
    assert set(forest.breaches) <= {"budget"}


@on_virtual_time
async def no_budget_is_ever_exceeded(forest, moment):
    forest.keeps = bool(moment)  # what is kept back would hide an overshoot
    with trio.move_on_after(moment or 500):
        await forest.run()
    assert "budget" not in forest.breaches


@on_virtual_time
async def contention_alone_refuses_nothing(forest, _):
    forest.keeps = False
    await forest.run()
    assert all(least > left for least, left in forest.refusals)


@on_virtual_time
async def every_hold_is_returned(forest, moment):
    with trio.move_on_after(moment):
        await forest.run()
    assert all(budget.held == 0 for budget in forest.budgets)


INVARIANTS = [
    steps_stay_under_the_cap_and_every_tree_finishes,
    no_budget_is_ever_exceeded,
    contention_alone_refuses_nothing,
    every_hold_is_returned,
]
