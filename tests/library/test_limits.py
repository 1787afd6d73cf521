import json
import threading

import pytest

from aether_orchestra import (
    Job,
    Limits,
    UsageError,
    batch_result,
    check,
    open_orchestra,
    parse_spawn,
    run_sync,
)
from support.model_server import call, fail, report, turns
from support.project import agent
from support.waiting import until

JOB = Job("worker", "Go.")


class Till:
    """A model that never finishes unasked, and bills a token for every two bytes that it reads."""

    def __init__(self, output=200):
        self.billed = 0
        self.usd = 0  # At $3 and $15 for a million tokens in and out.
        self.output = output

    def __call__(self, seen):
        [cap] = (value for key, value in seen.body.items() if key.startswith("max_"))
        used = len(json.dumps(seen.body)) // 2, min(self.output, cap)
        self.billed += sum(used)
        self.usd += (3 * used[0] + 15 * used[1]) / 1e6
        if seen.may_call_tools:
            return call("coding__read_file", filePath="data.txt").using(*used).after(0.002)
        return report("Partly done.").using(*used)


@pytest.mark.parametrize("name", ["llamacpp:x", "anthropic:x"])
@pytest.mark.parametrize("lines", [5, 2000])
def test_a_token_budget_holds_and_children_report_within_it(project, model, name, lines):
    project.write("data.txt", "some data\n" * lines)
    model.script = till = Till()
    limits = Limits(max_tokens=300_000)
    outcomes = run_sync([JOB] * 12, root=project.root, model=name, limits=limits)

    assert {outcome.reason for outcome in outcomes} == {"budget"}
    assert "300,000 tokens (limits.maxTokens)" in outcomes[0].error
    assert 150_000 < till.billed <= 300_000
    assert till.billed == sum(o.usage.input_tokens + o.usage.output_tokens for o in outcomes)
    worked = [outcome for outcome in outcomes if outcome.usage.turns > 1]
    assert len(worked) >= 3
    assert [outcome.report.summary for outcome in worked] == ["Partly done."] * len(worked)


def test_children_that_a_budget_can_afford_all_succeed_however_they_contend(project, model):
    model.script = turns(call("coding__list_files").using(500, 20), report("Done.").using(600, 50))
    outcomes = run_sync([JOB] * 40, root=project.root, limits=Limits(max_tokens=60_000))
    assert {outcome.reason for outcome in outcomes} == {"done"}


def test_a_budget_too_small_for_one_request_sends_none(project, model):
    assert project.run(limits=Limits(max_tokens=100)).reason == "budget"
    assert model.requests == []


def test_a_rejected_request_costs_nothing_but_a_cut_one_costs_its_worst_case(project, model):
    project.configure(agent(modelSettings={"maxTokens": 1000}), mcps=[])
    limits = Limits(max_tokens=1900)
    for fault, reason in [(fail(503), "done"), (report("Cut.").cut(), "budget")]:
        replies = iter([fault, report("Done.")])
        model.script = lambda _, replies=replies: next(replies)
        assert project.run(limits=limits).reason == reason


def test_an_agents_budget_stops_only_its_own_children(project, model):
    project.configure(agent(), agent("thrifty"))
    project.orchestra_json(agents={"thrifty": {"limits": {"maxTokens": 100}}})
    outcomes = run_sync([Job("thrifty", "Go."), JOB], root=project.root)
    assert [outcome.reason for outcome in outcomes] == ["budget", "done"]


def test_a_dollar_cap_on_a_model_with_no_price_is_refused(project, model):
    outcome = project.run(model="anthropic:unheard-of", limits=Limits(max_cost_usd=5))
    assert outcome.reason == "setup_failed"
    assert "inputUsdPerMtok" in outcome.error
    assert model.requests == []


def test_an_unpriced_child_costs_its_priced_sibling_nothing(project, model):
    project.configure(agent(), agent("other", model="anthropic:unheard-of"))
    price = {"inputUsdPerMtok": 3, "outputUsdPerMtok": 15}
    project.orchestra_json(limits={"maxCostUsd": 1}, models={"llamacpp:scripted": price})
    model.script = turns(report("ok").using(1000, 100))
    refused, priced = run_sync([Job("other", "Go."), JOB], root=project.root)
    assert (refused.reason, priced.reason, len(model.requests)) == ("setup_failed", "done", 1)
    assert (refused.usage + priced.usage).cost_usd == pytest.approx(0.0045)


@pytest.mark.parametrize("name", ["llamacpp:x", "anthropic:x", "openai:x"])
def test_a_dollar_budget_holds_and_its_cost_is_what_was_billed(project, model, name):
    project.write("data.txt", "some data\n" * 500)
    price = {"inputUsdPerMtok": 3, "outputUsdPerMtok": 15}
    project.orchestra_json(limits={"maxCostUsd": 1}, models={name: price})
    model.script = till = Till()
    outcomes = run_sync([JOB] * 8, root=project.root, model=name)

    assert {outcome.reason for outcome in outcomes} == {"budget"}
    assert "limits.maxCostUsd" in outcomes[0].error
    assert 0.4 < till.usd <= 1
    assert sum(outcome.usage.cost_usd for outcome in outcomes) == pytest.approx(till.usd)
    assert any(outcome.report for outcome in outcomes)


@pytest.mark.parametrize(
    "cap", [{"limits": {"maxCostUsd": 1}}, {"agents": {"worker": {"limits": {"maxCostUsd": 1}}}}]
)
def test_one_unpriced_part_of_an_alloy_is_refused_and_check_says_so(project, model, cap):
    project.configure(agent(model="llamacpp:x,anthropic:unheard-of"), agent("free"))
    project.orchestra_json(**cap)
    [problem] = check(project.root)
    assert problem.severity == "warning"
    refused, free = run_sync([JOB, Job("free", "Go.")], root=project.root)
    assert (refused.reason, free.reason, len(model.requests)) == ("setup_failed", "done", 1)
    assert problem.message == f"agent 'worker': {refused.error}"


def test_an_unpriced_fallback_is_not_a_way_round_a_dollar_cap(project, model):
    fallbacks = {"worker": {"fallbackModels": ["anthropic:unheard-of"]}}
    project.orchestra_json(limits={"maxCostUsd": 1}, agents=fallbacks)
    model.script = turns(fail(400))
    assert "price of anthropic:unheard-of is unknown" in check(project.root)[0].message
    assert project.run().reason == "provider_error"
    assert {seen.api for seen in model.requests} == {"chat"}


async def test_every_limit_is_read_from_the_file_and_clamps_a_call(project):
    names = "maxTurns timeoutSeconds maxDepth maxConcurrency maxChildren maxTokens maxCostUsd"
    limits = {name: 100_000 + index for index, name in enumerate(names.split())}
    project.orchestra_json(limits=limits)
    tasks = [{"agentName": "worker", "prompt": "Go."}]
    request = parse_spawn({"tasks": tasks, "limits": dict.fromkeys(limits, 900_000)})
    async with open_orchestra(project.root) as orchestra:
        batch = await orchestra.start(request.jobs, **request.options)
        assert (await batch.wait())[0].reason == "done"
    warnings = " ".join(batch_result(batch)["warnings"]).replace(",", "")
    assert [name for name in limits if f"limits.{name} is {limits[name]}" not in warnings] == []


@pytest.mark.parametrize(
    ("call_keys", "task_keys"),
    [
        ({"limit": {"maxTokens": 5}}, {}),
        ({"Limits": {"maxTokens": 5}}, {}),
        ({"max_cost_usd": 1}, {}),
        ({}, {"limits": {"maxTurns": 5}}),
        ({}, {"maxTurns": 5}),
    ],
)
def test_a_misplaced_limit_is_refused(call_keys, task_keys):
    task = {"agentName": "worker", "prompt": "Go."} | task_keys
    with pytest.raises(
        UsageError, match=r'unknown key .*(did you mean "limits"|goes in .*(limits|call))'
    ):
        parse_spawn({"tasks": [task]} | call_keys)


async def test_a_call_lowers_limits_but_never_raises_them(project, model):
    project.orchestra_json(limits={"maxTurns": 3})
    model.script = turns(call("coding__list_files"))
    async with open_orchestra(project.root) as orchestra:
        for asked, taken, warned in [(2, 2, False), (50, 3, True)]:
            tasks = [{"agentName": "worker", "prompt": "Go."}]
            request = parse_spawn({"tasks": tasks, "limits": {"maxTurns": asked}})
            batch = await orchestra.start(request.jobs, **request.options)
            [outcome] = await batch.wait()
            assert (outcome.reason, outcome.usage.turns) == ("max_turns", taken)
            assert ("warnings" in batch_result(batch)) == warned
    assert "limits.maxTurns is 3, not the 50" in batch.warnings[0]


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({"maxToken": 5}, 'unknown key "maxToken"; did you mean "maxTokens"'),
        ({"maxTurns": 0}, r"\$.limits: maxTurns must be a whole number"),
        ({"max_cost_usd": "1"}, r"\$.limits: maxCostUsd must be a number"),
        ({"maxTokens": True}, "whole number"),
        ({"timeoutSeconds": 10**400}, "must be a number"),
    ],
)
def test_a_malformed_limit_is_refused(limits, message):
    with pytest.raises(UsageError, match=message):
        parse_spawn({"tasks": [], "limits": limits})


def test_a_batch_past_max_children_is_refused_whole(project, model):
    project.orchestra_json(limits={"maxChildren": 2})
    with pytest.raises(UsageError, match="maxChildren is 2"):
        run_sync([JOB] * 3, root=project.root)
    assert model.requests == []


async def test_an_agents_concurrency_covers_all_its_children(project, model):
    project.configure(agent(), agent("solo", model="anthropic:x"))
    project.orchestra_json(agents={"solo": {"limits": {"maxConcurrency": 1}}})
    release = threading.Event()
    model.script = turns(report("Done.").when(release))
    async with open_orchestra(project.root) as orchestra:
        batch = await orchestra.start([Job("solo", "Go.")] * 5 + [JOB] * 5)
        await until(lambda: model.in_flight >= 6)
        assert [seen.api for seen in model.requests].count("messages") == 1
        release.set()
        assert {outcome.reason for outcome in await batch.wait()} == {"done"}


def test_a_child_out_of_time_stops_its_command_and_reports(project, model):
    model.script = turns(call("coding__bash", command="sleep 600"), report("It was still running."))
    outcome = project.run(limits=Limits(timeout_seconds=8))
    assert (outcome.reason, outcome.report.summary) == ("timeout", "It was still running.")
    assert "interrupted" in model.requests[1].results[0]
