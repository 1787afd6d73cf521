import sys
from functools import wraps
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import aether_orchestra
from support import schedules, trees
from support.schedules import load_core, moments

INVARIANTS = [*schedules.INVARIANTS, *trees.INVARIANTS]


def hold(invariant, core, **options):
    # Trio shuffles its run queue with a generator that `random_module` seeds.
    @settings(**options)
    @given(invariant.plans, moments, st.random_module())
    def check(plan, moment, _seed):
        invariant(core, plan, moment)

    check()


@pytest.mark.parametrize("invariant", INVARIANTS, ids=lambda invariant: invariant.__name__)
def test_invariant_holds_under_any_schedule(invariant):
    hold(invariant, load_core())


PLANTED_BUGS = {
    "outcomes in order of finishing": (
        schedules.one_outcome_per_job_in_input_order,
        "return [slot.outcome for slot in self.slots if slot.outcome is not None]",
        "return sorted((s.outcome for s in self.slots), key=lambda o: o.usage.seconds)",
    ),
    "a crash cancels the batch": (
        schedules.a_child_never_changes_a_siblings_outcome,
        "except* Exception as group:",
        "except* Exception as group:\n            self.batch.cancel()",
    ),
    "queued time counts against the timeout": (
        schedules.a_child_never_changes_a_siblings_outcome,
        "runs = self._working > 0 or self._waiting == 0",
        "runs = True",
    ),
    "a cancelled batch still starts children": (
        schedules.cancel_keeps_results_and_starts_nothing,
        "await trio.lowlevel.checkpoint_if_cancelled()\n                self.batch.start",
        "self.batch.start",
    ),
    "the caller's cancellation is swallowed": (
        schedules.cancelling_the_caller_propagates,
        "must still reach the caller.\n        await trio.lowlevel.checkpoint_if_cancelled()",
        "must still reach the caller.",
    ),
    "a cancelled step keeps its permit": (
        schedules.nothing_is_left_on_exit,
        "            step.leave()",
        "            trio.current_effective_deadline() < 0 or step.leave()",
    ),
    "a full watcher loses endings": (
        schedules.each_child_ends_once_however_slow_the_watcher,
        "if essential or watcher",
        "if watcher",
    ),
    "a nested batch has permits of its own": (
        trees.steps_stay_under_the_cap_and_every_tree_finishes,
        "(trio.Semaphore(limits.max_concurrency), *self.permits)",
        "(trio.Semaphore(limits.max_concurrency),)",
    ),
    "a step keeps its permit while it spawns": (
        trees.steps_stay_under_the_cap_and_every_tree_finishes,
        "self._step.aside() if self._step else nullcontext()",
        "nullcontext()",
    ),
    "descendants wait for their parent's hold": (
        trees.steps_stay_under_the_cap_and_every_tree_finishes,
        " and not self._idle:",
        ":",
    ),
    "spending is checked, but not held": (
        trees.no_budget_is_ever_exceeded,
        "Amount() if alone else budget.held.plus(self.reservation.held, -1)",
        "Amount()",
    ),
    "a nested budget forgets its ancestors": (
        trees.no_budget_is_ever_exceeded,
        "(Budget(limits), *self.budgets)",
        "(Budget(limits),)",
    ),
    "contention refuses": (
        trees.contention_alone_refuses_nothing,
        "if self.busy:",
        "if False:",
    ),
    "a child that ends keeps its hold": (
        trees.every_hold_is_returned,
        "context.reservation.close()",
        "pass",
    ),
}


class Caught(BaseException):
    """Passes Hypothesis by: shrinking and printing a failure takes far longer than finding it."""


@pytest.mark.parametrize("bug", PLANTED_BUGS)
def test_invariant_catches_a_planted_bug(bug, tmp_path, monkeypatch):
    invariant, right, wrong = PLANTED_BUGS[bug]
    package = f"planted_{list(PLANTED_BUGS).index(bug)}"
    (tmp_path / package).mkdir()
    planted = 0
    for path in Path(aether_orchestra.__file__).with_name("_core").glob("*.py"):
        source = path.read_text().replace("aether_orchestra._core", package)
        planted += source.count(right)
        (tmp_path / package / path.name).write_text(source.replace(right, wrong))
    assert planted == 1
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])

    @wraps(invariant)
    def stop_at_failure(*arguments):
        try:
            invariant(*arguments)
        except AssertionError:
            raise Caught from None

    with pytest.raises(Caught):
        hold(stop_at_failure, load_core(package), max_examples=1000)
