import anyio
import attrs
import pytest

from aether_orchestra import (
    Answer,
    Check,
    Failed,
    Job,
    Limits,
    Report,
    Succeeded,
    TextDelta,
    Tokens,
    run_sync,
)

JOBS = [Job("anyone", str(index)) for index in range(6)]


def test_order_failure_timeout_and_concurrency(api):
    running, peak = set(), []

    async def runner(job, context):
        running.add(job.prompt)
        peak.append(len(running))
        try:
            context.emit(TextDelta("so far"))
            await anyio.sleep(60 if job.prompt == "1" else 0.01)
            return {"0": "zero", "2": Failed("refused", "no"), "3": 3, "4": "four"}[job.prompt]
        finally:
            running.remove(job.prompt)

    limits = Limits(max_concurrency=2, timeout_seconds=1)
    outcomes = api.run_sync(JOBS, runner=runner, limits=limits)
    reasons = [outcome.reason for outcome in outcomes]
    assert reasons == ["done", "timeout", "refused", "internal", "done", "internal"]
    assert (outcomes[0].report.summary, outcomes[1].output) == ("zero", "so far")
    assert outcomes[0].usage.input_tokens is None
    assert (max(peak), running) == (2, set())


@pytest.mark.parametrize("cap", [1, 6])
@pytest.mark.parametrize("budget", [{"max_tokens": 1000}, {"max_cost_usd": 1}])
def test_turns_spend_a_shared_budget_and_no_more(api, cap, budget):
    async def runner(job, context):
        while True:
            async with context.turn(max_tokens=200, max_cost_usd=0.2) as turn:
                await anyio.sleep(0.001)
                turn.used(Tokens(60, 40), cost_usd=0.1)

    outcomes = api.run_sync(JOBS, runner=runner, limits=Limits(max_concurrency=cap, **budget))
    assert {outcome.reason for outcome in outcomes} == {"budget"}
    assert sum(outcome.usage.turns for outcome in outcomes) == 9
    assert sum(outcome.usage.cost_usd for outcome in outcomes) == pytest.approx(0.9)


def test_an_unreported_turn_costs_its_worst_case(api):
    async def runner(job, context):
        while True:
            async with context.turn(max_tokens=400):
                pass

    def end(**limits):
        return api.run_sync(JOBS[:1], runner=runner, limits=Limits(**limits))[0]

    assert (end(max_tokens=1000).usage.turns, end(max_turns=3).reason) == (2, "max_turns")
    assert "needs max_cost_usd" in end(max_cost_usd=1).error


def test_it_asks_and_spawns_at_a_cap_of_one(api):
    async def on_question(question):
        return Answer("accept")

    async def runner(job, context):
        if context.depth == 2:
            return (await context.ask("May I?")).action
        return (await context.spawn(JOBS[:2]))[1].report.summary

    limits = Limits(max_concurrency=1, max_tokens=10)
    [outcome] = api.run_sync(JOBS[:1], runner=runner, limits=limits, on_question=on_question)
    assert outcome.report.summary == "accept"
    assert "no budget bound it" in outcome.warnings[0]


@pytest.mark.parametrize("asked", [{"check": "tests"}, {"sandbox": True}])
def test_an_unknown_check_and_a_sandbox_are_refused(asked):
    async def runner(job, context):
        return "done"

    [outcome] = run_sync([Job("a", "Go", **asked)], runner=runner)
    assert outcome.reason == "setup_failed"


def test_a_failed_check_goes_back_to_a_runner(project):
    project.orchestra_json(checks={"made": "cat made.txt"})
    prompts = []

    async def runner(job, context):
        prompts.append(job.prompt)
        if "No such file" in job.prompt:
            (context.directory / "made.txt").write_text("made")
        return "done"

    [outcome] = run_sync([Job("a", "Go", check="made")], root=project.root, runner=runner)

    assert (outcome.reason, outcome.check) == ("done", Check("made", 0, "made"))
    assert prompts[0] == "Go"
    assert prompts[1].startswith('Go\n\nYour work failed the check "made"')


def test_a_runner_that_never_passes_its_check_fails(project):
    project.orchestra_json(checks={"no": "false"})

    async def runner(job, context):
        return "done"

    [outcome] = run_sync([Job("a", "Go", check="no")], root=project.root, runner=runner)

    assert (outcome.reason, outcome.report.summary) == ("check_failed", "done")


def test_a_runner_gets_a_worktree_under_any_name(repo):
    async def runner(job, context):
        (context.directory / "made.txt").write_text("made")
        return "done"

    [outcome] = run_sync([Job("a", "Go", isolation="worktree")], root=repo.root, runner=runner)

    assert outcome.changes.files == ("made.txt",)
    assert not (repo.root / "made.txt").exists()


@attrs.frozen
class Count:
    n: int


@pytest.mark.parametrize(
    "result",
    [
        '{"n": 3}',
        '{"summary": "Three.", "data": {"n": 3}}',
        Succeeded(Report("Three.", data={"n": 3})),
        Succeeded(Report("Three.", data=Count(3))),
    ],
)
def test_a_runners_data_is_held_to_the_output_schema(result):
    prompts = []

    async def runner(job, context):
        prompts.append(job.prompt)
        return result if len(prompts) > 1 else '{"n": "many"}'

    [outcome] = run_sync([Job("a", "Count", output_schema=Count)], runner=runner)

    assert outcome.report.data == Count(3)
    assert "`data.n`: 'many' is not of type 'integer'" in prompts[1]
