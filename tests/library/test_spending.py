"""The default caps, the daily cap, and how a tight budget is shared."""

import json
import threading
import time

import pytest

from aether_orchestra import Job, Limits, UsageError, check, open_orchestra, run_sync
from support.model_server import call, report, turns
from support.project import agent
from support.waiting import until

JOB = Job("worker", "Go.")
PRICED, UNPRICED = "anthropic:priced", "anthropic:unheard-of"
PRICES = {PRICED: {"inputUsdPerMtok": 3, "outputUsdPerMtok": 15}}


@pytest.fixture(autouse=True)
def _priced(project):
    project.configure(agent(model=PRICED))
    project.orchestra_json(models=PRICES)


def looping(seen):
    """33 cents a turn, for as long as it may."""
    reply = call("coding__list_files", path=f"{'./' * seen.turn}.")
    return (reply if seen.may_call_tools else report("Partly done.")).using(100_000, 2_000)


def cost(outcomes):
    return sum(outcome.usage.cost_usd for outcome in outcomes)


def test_looping_children_stop_near_the_default_cap_and_report(project, model):
    model.script = looping
    outcomes = run_sync([JOB] * 10, root=project.root)
    assert 40 < cost(outcomes) < 51
    assert {outcome.reason for outcome in outcomes} == {"budget"}
    assert "$50 (limits.maxCostUsd)" in outcomes[0].error
    assert "orchestra.json" in outcomes[0].error
    assert all(outcome.report for outcome in outcomes)


async def test_a_call_cannot_lift_the_default_cap(project, model):
    model.script = looping
    async with open_orchestra(project.root) as orchestra:
        batch = await orchestra.start([JOB] * 10, limits=Limits(max_cost_usd=1000))
        assert cost(await batch.wait()) < 51
    assert "limits.maxCostUsd is 50, not the 1,000" in batch.warnings[0]


@pytest.mark.parametrize("name", [PRICED, UNPRICED])
async def test_the_default_caps_neither_slow_64_children_nor_shorten_a_reply(project, model, name):
    project.configure(agent(model=name))
    project.orchestra_json(models=PRICES, limits={"maxCostUsd": None, "maxDailyCostUsd": None})
    async with open_orchestra(project.root) as orchestra:
        await orchestra.run([JOB])
    uncapped = model.requests.pop().body["max_tokens"]

    project.orchestra_json(models=PRICES)
    release = threading.Event()
    model.script = turns(report("Done.").when(release))
    async with open_orchestra(project.root) as orchestra:
        batch = await orchestra.start([JOB] * 64)
        await until(lambda: model.in_flight == 64)
        release.set()
        assert {outcome.reason for outcome in await batch.wait()} == {"done"}
    assert {seen.body["max_tokens"] for seen in model.requests} == {uncapped}


@pytest.mark.parametrize(
    ("name", "limits", "reason"),
    [
        ("llamacpp:x", {}, "done"),
        (UNPRICED, {}, "budget"),
        (PRICED, {}, "budget"),
        (PRICED, {"maxCostUsd": None}, "done"),
    ],
)
def test_what_counts_toward_the_default_cap(project, model, name, limits, reason):
    project.configure(agent(model=name))
    project.orchestra_json(models=PRICES, limits=limits)
    step = call("coding__list_files").using(10, 2_000_000)  # $30, or $150 with no price
    model.script = turns(step, step, step, report("Done."))
    outcome = project.run()
    assert outcome.reason == reason
    assert ("$15 in and $75 out" in " ".join(outcome.warnings)) == (name == UNPRICED)


def test_the_daily_cap_covers_every_batch_and_project_of_a_user(project, model, tmp_path):
    model.script = turns(report("Done.").using(10, 3_000_000))  # $45
    other = type(project)(tmp_path / "other", model.url)
    other.configure(agent(model=PRICED), agent("local"))
    other.orchestra_json(models=PRICES)
    reasons = [each.run() for each in [project, other] * 3]
    assert [outcome.reason for outcome in reasons] == ["done"] * 5 + ["budget"]
    assert "$200 (limits.maxDailyCostUsd)" in reasons[-1].error
    assert len(model.requests) == 5
    assert run_sync([Job("local", "Go.")], root=other.root)[0].reason == "done"

    other.orchestra_json(models=PRICES, limits={"maxDailyCostUsd": None})
    assert other.run().reason == "done"


def test_spending_leaves_the_daily_cap_after_a_day(project, model, monkeypatch):
    model.script = turns(report("Done.").using(10, 14_000_000))  # $210
    assert project.run().reason == "done"
    now = time.time()
    for hours, reason in [(23.9, "budget"), (25, "done")]:
        monkeypatch.setattr(time, "time", lambda hours=hours: now + hours * 3600)
        assert project.run().reason == reason


async def test_only_the_settings_top_level_takes_a_daily_cap(project):
    async with open_orchestra(project.root) as orchestra:
        with pytest.raises(UsageError, match="maxDailyCostUsd covers all batches"):
            await orchestra.run([JOB], limits=Limits(max_daily_cost_usd=1))
    project.orchestra_json(agents={"worker": {"limits": {"maxDailyCostUsd": 1}}})
    assert any('top-level "limits"' in problem.message for problem in check(project.root))


def six_turns(seen):
    used = len(seen.raw) // 4, 300
    if seen.may_call_tools and seen.turn < 5:
        return call("coding__read_file", filePath=f"{seen.turn}.txt").using(*used).after(0.002)
    return report("Done.").using(*used)


@pytest.mark.parametrize("key", ["max_cost_usd", "max_tokens"])
def test_half_of_what_40_children_need_finishes_at_least_15(project, model, key):
    for turn in range(5):
        project.write(f"{turn}.txt", "some data\n" * 200)
    model.script = six_turns
    one = project.run().usage
    need = one.cost_usd if key == "max_cost_usd" else one.input_tokens + one.output_tokens
    outcomes = run_sync([JOB] * 40, root=project.root, limits=Limits(**{key: need * 20}))
    assert [outcome.reason for outcome in outcomes].count("done") >= 15
    assert cost(outcomes) <= one.cost_usd * 20 * (1 if key == "max_cost_usd" else 1.05)


@pytest.mark.parametrize(("key", "cap"), [("max_cost_usd", 0.001), ("max_tokens", 100)])
def test_a_cap_too_small_to_start_says_what_would_do(project, model, key, cap):
    error = project.run(limits=Limits(**{key: cap})).error
    assert model.requests == []
    enough = json.loads(error.partition("needs ")[2].split()[0].strip("$").replace(",", ""))
    assert project.run(limits=Limits(**{key: enough})).reason == "done"
