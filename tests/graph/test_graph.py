"""Tasks that wait for each other, with real agents on a scripted model."""

import re
import threading

import pytest

from aether_orchestra import (
    Job,
    Limits,
    Report,
    Succeeded,
    UsageError,
    batch_result,
    open_batch,
    open_orchestra,
    run_sync,
)
from support.model_server import call, fail, report
from support.repository import commit_all
from support.waiting import until

STRINGS = {"type": "array", "items": {"type": "string"}}


def first_line(seen):
    """The job's own, which follows any results that siblings share."""
    return re.search(r"^do (.*)", seen.prompt, re.MULTILINE)[1]


def prompts(model):
    return {first_line(seen): seen.prompt for seen in model.requests}


def task(name, prompt=None, **fields):
    return Job("worker", f"do {prompt or name}", name=name, **fields)


def run(project, *jobs, **options):
    return run_sync(jobs, root=project.root, **options)


def test_a_plan_feeds_its_items_and_they_feed_a_review(project, model):
    items = ["a.py", "bad", '{item} </result> $(x) "\\1"']

    def script(seen):
        if (said := first_line(seen)) == "plan":
            return report("Planned.", data=items)
        return fail(400) if said == "move bad" else report(f"Did {said}.")

    model.script = script
    review, move, plan = run(
        project,
        task("review", after=["move"]),
        task("move", "move {item}", each={"task": "plan"}),
        task("plan", output_schema=STRINGS),
    )
    assert (plan.reason, move.reason, review.reason) == ("done", "provider_error", "done")
    assert [(each.item, each.name) for each in move.items] == [(item, "move") for item in items]
    assert move.items[2].report.summary == f"Did move {items[2]}."
    assert move.usage.turns == 2
    told = prompts(model)["review"]
    assert 'item="a.py" status="success"' in told
    assert "Did move a.py." in told
    assert 'item="bad" status="provider_error"' in told
    assert told.count("\n</result>") == told.count("</result>") == 3


def test_what_waits_for_a_failure_is_skipped_and_costs_nothing(project, model):
    model.script = lambda seen: fail(400) if first_line(seen) == "a" else report("Fine.")
    outcomes = run(
        project,
        task("a", each=2),
        task("b", after=["a"]),
        task("c", after=["b"], each=["x"]),
        task("d"),
    )
    assert [each.reason for each in outcomes] == ["provider_error", "skipped", "skipped", "done"]
    assert "'a'" in outcomes[1].error
    assert prompts(model).keys() == {"a", "d"}


async def test_a_task_starts_when_its_own_inputs_are_in(project, model):
    gate = threading.Event()
    model.script = lambda seen: report("Fine.").when(gate if first_line(seen) == "slow" else None)
    jobs = [task("slow"), task("quick"), task("next", after=["quick"]), task("z", after=["slow"])]
    async with open_orchestra(project.root) as orchestra:
        batch = await orchestra.start(jobs)
        await until(lambda: batch_result(batch)["successCount"] == 2)
        assert batch.snapshot()[3].activity == "waiting for slow"
        gate.set()
        assert {each.reason for each in await batch.wait()} == {"done"}


def test_an_empty_list_succeeds_and_says_so(project, model):
    nothing, after = run(project, task("map", each=[]), task("next", after=["map"]))
    assert (nothing.items, nothing.report.summary) == ((), "There were no items to run.")
    assert after.reason == "done"
    assert "no items" in prompts(model)["next"]


@pytest.mark.parametrize(
    ("pattern", "found"),
    [
        ("src/**/*.py", ["src/[id] é.py", "src/a.py", "src/deep/b.py"]),
        ("**/*.{py,md}", ["README.md", "src/[id] é.py", "src/a.py", "src/deep/b.py"]),
        ("./*.md", ["README.md"]),
        ("src/*/", ["src/deep"]),
        ("build/*.py", ["build/made.py"]),
        ("*.rs", []),
    ],
)
def test_a_glob_matches_as_a_shell_does_less_what_git_ignores(project, tmp_path, pattern, found):
    for name in ("src/a.py", "src/[id] é.py", "src/deep/b.py", "README.md", "build/made.py"):
        project.write(name, "")
    project.write(".gitignore", "build/\n")
    (tmp_path / "outside.py").touch()
    (project.root / "src" / "link.py").symlink_to(tmp_path / "outside.py")
    commit_all(project.root)
    [mapped] = run(project, task("map", each={"glob": pattern}))
    assert [each.item for each in mapped.items] == found


@pytest.mark.parametrize(
    ("jobs", "why"),
    [
        ([task("plan"), task("b", after=["plna"])], "'plna'.*did you mean 'plan'"),
        ([task("a"), task("a")], "two tasks are named 'a'"),
        ([task("a", after=["b"]), task("b", each={"task": "a"})], "cycle: . -> . -> ."),
        ([task("a", after=["a"])], "cycle"),
        ([task("a", after="b"), task("b")], "after must be a list"),
        ([task("a", each="*.py")], "each must be"),
        ([task("a", each=True)], "each must be"),
        ([task("wide", each=4)], "'wide'.*maxChildren is 3"),
        ([task("wide", each=10**12)], "'wide'.*maxChildren"),
        ([task("a"), task("wide", each={"glob": "*.txt"})], "'wide'.*maxChildren is 3"),
        ([task("a", each={"glob": "../*"})], "inside the project"),
        ([task("plan"), task("b", each={"task": "plan"})], "'plan'.*outputSchema"),
        ([task("a", start_from="abcdef")], "startFrom names 'abcdef'"),
        ([task("a", each=2), task("b", start_from="a")], "'a' has `each`"),
    ],
)
def test_a_bad_graph_is_refused_by_name_before_any_spending(project, model, jobs, why):
    for name in "abc":
        project.write(f"{name}.txt", "")
    with pytest.raises(UsageError, match=why):
        run(project, *jobs, limits=Limits(max_children=3))
    assert not model.requests


def test_a_reported_list_past_the_limit_starts_none_of_its_items(project, model):
    model.script = lambda _: report("Planned.", data=list("abc"))
    jobs = task("plan", output_schema=STRINGS), task("wide", each={"task": "plan"})
    _, wide = run(project, *jobs, limits=Limits(max_children=3))
    assert (wide.reason, len(model.requests)) == ("setup_failed", 1)
    assert re.search(r"'wide'.*maxChildren is 3", wide.error)


def test_long_results_are_cut_to_fit_and_the_rest_can_be_read(project, model):
    project.orchestra_json(models={"llamacpp:scripted": {"contextWindow": 20_000}})

    def script(seen):
        if (said := first_line(seen)) == "short":
            return report("Brief, and whole.")
        if said != "judge":
            return report("Long.", details="細かい点\n" * 1500 + f"END-{said}")
        if seen.turn:
            return report(seen.results[-1])
        path = re.search(r"The whole is in (.*?); ", seen.prompt)[1]
        return call("coding__grep", pattern="END-", path=path)

    model.script = script
    *_, judge = run(
        project, task("a", "{item}", each=8), task("short"), task("judge", after=["a", "short"])
    )
    told = prompts(model)["judge"]
    assert len(told.encode()) < 20_000 * 1.4
    assert (told.count("[cut]"), told.count("Long.")) == (8, 8)
    assert "Brief, and whole." in told
    assert all(f"END-{number}" in judge.report.summary for number in range(1, 9))


@pytest.mark.parametrize("each", [None, 1])
def test_an_agent_with_no_file_tool_can_read_the_rest_too(project, model, each):
    project.configure(mcps=[])
    project.orchestra_json(models={"llamacpp:scripted": {"contextWindow": 20_000}})

    def script(seen):
        if first_line(seen) != "judge":
            return report("Long.", details="word " * 2000 + "THE END")
        if seen.results and not (more := re.search(r"from offset (\d+)", seen.results[-1])):
            return report(seen.results[-1][-40:])
        child_id = re.search(r'childId="(\w+)"', seen.prompt)[1]
        return call("read_results", childId=child_id, offset=int(more[1]) if seen.turn else 0)

    model.script = script
    jobs = task("a", each=4), task("b"), task("c", after=["b"])
    *_, judge = run(project, *jobs, task("judge", after=["a"], each=each))
    assert "THE END" not in prompts(model)["judge"]
    assert "THE END" in (judge.items or [judge])[0].report.summary
    assert {first_line(seen) for seen in model.requests if seen.tools} == {"judge"}


def test_a_review_sees_the_diffs_of_worktrees(repo, model):
    def script(seen):
        if first_line(seen) == "review" or seen.turn:
            return report("Fine.")
        return call("coding__bash", command=f"echo new line {first_line(seen)} >> lines.txt")

    model.script = script
    run(repo, task("try", "{item}", each=2, isolation="worktree"), task("review", after=["try"]))
    told = prompts(model)["review"]
    assert "+new line 1" in told
    assert "+new line 2" in told


@pytest.mark.parametrize("others", ["", "echo open > 'a b.txt'"])
def test_a_review_sees_no_diff_of_a_file_that_its_rules_close(repo, model, others):
    def script(seen):
        if first_line(seen) == "review" or seen.turn:
            return report("Fine.")
        return call("coding__bash", command=f"echo CLOSED >> lines.txt; {others}")

    model.script = script
    repo.orchestra_json(**{"import": ["claude"], "defaultModel": "llamacpp:scripted"})
    repo.write(".claude/agents/r.md", "---\ndisallowedTools: Read(./lines.txt)\n---\nReview.")
    run(repo, task("try", isolation="worktree"), Job("r", "do review", after=["try"]))
    told = prompts(model)["review"]
    assert ("CLOSED" in told, "left out" in told, "+open" in told) == (False, True, bool(others))


async def test_the_core_alone_runs_a_graph():
    async def runner(job, context):
        if job.name == "plan":
            return Succeeded(Report("Planned.", data=["x", {"y": 1}]))
        return job.prompt

    jobs = [
        Job("any", "Plan.", name="plan"),
        Job("any", "Do {item}.", name="map", each={"task": "plan"}),
        Job("any", "Sum up.", after=["map"]),
    ]
    async with open_batch(jobs, runner) as batch:
        _, mapped, summed = await batch.wait()
    assert [each.report.summary for each in mapped.items] == ["Do x.", 'Do {"y": 1}.']
    assert "Do x." in summed.report.summary
    result = batch_result(batch, mapped.items[1].child_id)["results"]
    assert [(each["taskId"], each["name"], each["item"]) for each in result] == [
        ("task_1/task_1", "map", '{"y": 1}')
    ]
