import json

import pytest

from aether_orchestra import (
    Agent,
    AssistantMessage,
    Job,
    Limits,
    ModelError,
    Response,
    SettingsError,
    Tokens,
    UsageError,
    open_orchestra,
    run_sync,
)
from aether_orchestra.testing import ScriptedModel, call, hang, report

JOB = [Job("a", "Go")]


def ping():
    return "pong"


def run(model, api_run=run_sync, **options):
    [outcome] = api_run(JOB, agents=[Agent("a", "A", model=model, tools=[ping])], **options)
    return outcome


def test_an_agent_needs_no_file(api, tmp_path):
    (tmp_path / "a.txt").write_text("forty-two")
    model = ScriptedModel(
        call("coding__read_file", filePath="a.txt"),
        lambda request: report(request.messages[-1].result.text),
    )
    agents = [
        Agent("a", "A", model=model, prompt="Costs $5", servers=["coding"], deny=["coding__bash"]),
        Agent("b", "B", model=(other := ScriptedModel(report("b"))), tools=[ping]),
    ]
    a, b = api.run_sync([*JOB, Job("b", "Go")], agents=agents)
    assert "forty-two" in a.report.summary
    assert (a.model, b.model) == ("python:scripted", "python:scripted#2")
    assert model.requests[0].system.startswith("Costs $5")
    assert not {"coding__bash", "ping"} & {spec.name for spec in model.requests[0].tools}
    assert [spec.name for spec in other.requests[0].tools] == ["ping"]


def test_it_takes_a_projects_providers_but_not_its_prompts_or_servers(project, model):
    agents = [Agent("worker", "W", model="llamacpp:mine", prompt="Mine.")]
    assert project.run(agents=agents).model == "llamacpp:mine"
    assert (model.requests[0].system, model.requests[0].tools) == ("Mine.", [])


def test_a_broken_ceiling_stops_it(project):
    project.orchestra_json(tools="none")
    with pytest.raises(SettingsError, match="tools"):
        project.run(agents=[Agent("worker", "W", model="a:b")])


@pytest.mark.parametrize(
    ("fields", "why"),
    [
        ({"model": None}, "give it a model"),
        ({"model": "sonnet"}, "provider:model"),
        ({"model": object()}, "respond"),
        ({"servers": ["codign"]}, "coding"),
        ({"servers": "coding"}, "expected a list"),
        ({"servers": {"coding": ["--nonsense"]}}, "nonsense"),
        ({"servers": ["coding"], "deny": ["bash"]}, "coding__bash"),
        ({"prompt": 3}, "expected a string"),
        ({"limits": {"max_turns": 1}}, "Limits"),
    ],
)
def test_a_mistake_is_raised(fields, why):
    with pytest.raises(UsageError, match=why):
        run_sync(JOB, agents=[Agent("a", "A", **{"model": "a:b"} | fields)])


def test_a_model_is_retried_and_metered(api):
    replies = iter([ModelError("busy", "transient", retry_after=0), report("done")])
    model = ScriptedModel(lambda _: next(replies), tokens=Tokens(100, 10), usd_per_mtok=(1, 10))
    usage = run(model, api.run_sync).usage
    assert (usage.turns, usage.input_tokens, usage.cost_usd) == (1, 100, pytest.approx(0.0002))
    assert len(model.requests) == 2


def test_a_model_is_under_the_limits(api):
    def ended(model, **limits):
        agents = [Agent("a", "A", model=model, tools=[ping], limits=Limits(**limits))]
        return api.run_sync(JOB, agents=agents)[0]

    busy = ScriptedModel(*[call("ping")] * 100, tokens=Tokens(500, 100))
    assert ended(busy, max_turns=3).usage.turns == 3
    spent = ended(busy, max_tokens=8000)
    assert spent.reason == "budget"
    assert 0 < spent.usage.input_tokens + spent.usage.output_tokens <= 8000
    assert busy.requests[-1].max_output_tokens
    assert ended(ScriptedModel(hang), timeout_seconds=0.05).reason == "timeout"
    busy.usd_per_mtok = None
    assert "price of python:scripted is unknown" in ended(busy, max_cost_usd=1).error


@pytest.mark.parametrize(
    ("replies", "why"),
    [
        ([KeyError("oops")], "KeyError('oops')"),
        ([Response(AssistantMessage("x"), tokens=Tokens(-1, 0))], "whole numbers"),
        ([call("ping")], "no reply for turn 2"),
    ],
)
def test_a_broken_model_fails_its_child(replies, why):
    outcome = run(ScriptedModel(*replies))
    assert outcome.reason == "provider_error"
    assert why in outcome.error


async def test_the_spawn_tool_takes_text_objects_and_keywords():
    agents = [Agent("a", "Does A", model=ScriptedModel(report("done")))]
    given = {"tasks": [{"agentName": "a", "prompt": "Go"}]}
    async with open_orchestra(agents=agents) as orchestra:
        tool = orchestra.spawn_tool
        assert "Does A" in json.dumps(tool.parameters)
        assert "waitSeconds" not in tool.parameters["properties"]
        for pending in (tool.call(given), tool.call(json.dumps(given)), tool.call(**given)):
            assert json.loads(await pending)["results"][0]["report"]["summary"] == "done"
        assert "not valid JSON" in json.loads(await tool.call("{"))["error"]
        assert '"tasks" is missing' in json.loads(await tool.call())["error"]
