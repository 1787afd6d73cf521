import re
import sys
from functools import wraps
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import aether_orchestra
from support import graphs, schedules, trees
from support.schedules import load_core, moments

INVARIANTS = [*schedules.INVARIANTS, *trees.INVARIANTS, *graphs.INVARIANTS]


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
        "return [slot.result() for slot in self.slots]",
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
        "await trio.lowlevel.checkpoint_if_cancelled()\n        if lost",
        "if lost",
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
    "cancelling one child cancels all": (
        schedules.cancelling_one_child_changes_no_other,
        "scope = self.scope if child_id is None else self.slot(child_id).scope",
        "scope = self.scope",
    ),
    "a reload doubles the permits": (
        schedules.the_cap_holds_across_a_reload,
        "(old.shared if same else self.shared).permits",
        "self.shared.permits",
    ),
    "a task waits for its first input alone": (
        graphs.each_task_has_one_outcome_and_none_starts_early,
        "await _wait_for(slot, needed)",
        "await _wait_for(slot, needed := needed[:1])",
    ),
    "a retry repeats a success whose inputs stand": (
        graphs.retries_finish_all_and_repeat_no_success,
        "if slot.previous and slot.child.inputs == inputs.fingerprint and not slot.child.inbox:",
        "if False:",
    ),
    "a resumed parent spawns afresh": (
        graphs.retries_finish_all_and_repeat_no_success,
        "if find and resumed else None",
        "if False else None",
    ),
    "a retry forgets what earlier attempts cost": (
        graphs.retries_finish_all_and_repeat_no_success,
        "self.children + self.items + self.earlier_attempts",
        "self.children + self.items",
    ),
    "closing cancels for good": (
        graphs.closing_interrupts_and_cancelling_cancels,
        "self._interrupted = not self.cancelled",
        "pass",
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
        " and not self._idle\n",
        "\n",
    ),
    "spending is checked, but not held": (
        trees.no_budget_is_ever_exceeded,
        "others = budget.held - self.reservation.held[budget.measure]",
        "others = 0",
    ),
    "a nested budget forgets its ancestors": (
        trees.no_budget_is_ever_exceeded,
        "(*budgets, *self.budgets)",
        "budgets",
    ),
    "contention refuses": (
        trees.contention_alone_refuses_nothing,
        "if not any(budget.busy for budget in obstacles):",
        "if True:",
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
    planted = 0
    for folder in ("_core", "_journal"):
        (tmp_path / package / folder).mkdir(parents=True)
        for path in Path(aether_orchestra.__file__).with_name(folder).glob("*.py"):
            source = re.sub(r"aether_orchestra(?=\._(core|journal))", package, path.read_text())
            planted += source.count(right)
            (tmp_path / package / folder / path.name).write_text(source.replace(right, wrong))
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
