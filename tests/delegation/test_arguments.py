"""A restriction in a call is obeyed, or refused by name."""

import json

import jsonschema
import pytest

from aether_orchestra import Job, Limits, UsageError, open_orchestra, parse_spawn
from support.model_server import call, report, turns

TASK = {"agentName": "worker", "prompt": "Go."}


def arguments(task=None, **beside):
    return {"tasks": [TASK, TASK | (task or {})], **beside}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (
            arguments({"isolaton": "worktree"}),
            'tasks[1]: unknown key "isolaton"; did you mean "iso',
        ),
        (arguments({"Isolation": "worktree"}), 'did you mean "isolation"?'),
        (arguments({"checks": ["tests"]}), 'did you mean "check"?'),
        (arguments({"sandboxed": True}), 'did you mean "sandbox"?'),
        (arguments({"worktree": True}), 'unknown key "worktree"; use agentName, prompt'),
        (arguments({"tools": {"deny": ["*"]}}), 'unknown key "tools"'),
        (arguments({"maxTurns": 3}), '"maxTurns" goes in $.limits'),
        (arguments({"timeout": 3}), '"timeoutSeconds" goes in $.limits'),
        (arguments({"limits": {"maxTurns": 3}}), '"limits" goes in the call itself'),
        (
            arguments(isolation="worktree"),
            '$: unknown key "isolation"; "isolation" goes in $.tasks',
        ),
        (arguments(Sandbox=True), '"sandbox" goes in $.tasks[…]'),
        (arguments(max_cost_usd=1), '"maxCostUsd" goes in $.limits'),
        (arguments(limit={"maxTurns": 3}), 'did you mean "limits"?'),
        (arguments(limits={"sandbox": True}), '$.limits: unknown key "sandbox"; "sandbox" goes in'),
        (arguments({"isolation": "Worktree"}), 'isolation: expected "worktree", got "Worktree"'),
        (arguments({"isolation": True}), 'isolation: expected "worktree", got true'),
        (arguments({"sandbox": "true"}), 'sandbox: expected true or false, got "true"'),
        (arguments({"agent_name": "other"}), '"agentName" is given twice'),
        (arguments({"prompt": 7}), "$.tasks[1].prompt: expected a string, got 7"),
        (arguments({"outputSchema": "{}"}), "outputSchema: expected an object"),
        (arguments(waitSeconds=float("inf")), "$.waitSeconds: expected a number"),
        (arguments({"after": "plan"}), '$.tasks[1].after: expected an array, got "plan"'),
        (arguments({"after": ["plan"]}), "'plan'"),
        (arguments({"each": {"glob": "*", "exclude": "a"}}), "each must be a list of strings"),
        (arguments({"each": True}), "each must be a list of strings"),
        (arguments({"detach": True}), '"detach" goes in the call itself'),
        ({"tasks": "all"}, '$.tasks: expected an array, got "all"'),
        ({"tasks": [[]]}, "$.tasks[0]: expected an object, got an array"),
        ([], "$: expected an object"),
    ],
)
def test_a_slip_is_named(given, message):
    with pytest.raises(UsageError) as refusal:
        parse_spawn(given)
    assert message in str(refusal.value)


def test_every_restriction_reaches_the_job_and_labels_are_ignored():
    task = {"sandbox": True, "isolation": "worktree", "check": "tests", "description": "A label"}
    request = parse_spawn(arguments(task | {"tools": None}, limits={"max_turns": 2}, title="T"))
    assert request.jobs[1] == Job(
        "worker", "Go.", sandbox=True, isolation="worktree", check="tests"
    )
    assert request.options == {"limits": Limits(max_turns=2)}


async def test_every_surface_refuses_a_slip_and_starts_nothing(project, model):
    slip = arguments({"isolaton": "worktree"})
    async with open_orchestra(project.root) as orchestra:
        for tool in orchestra.spawn_tool, orchestra.parent_tools[0]:
            assert "did you mean" in json.loads(await tool.call(slip))["error"]
        with pytest.raises(UsageError, match="not both"):
            await orchestra.spawn_tool.call(arguments(), limits={"maxTurns": 1})
    assert model.requests == []


def test_a_childs_slip_is_refused_too(repo, model):
    repo.configure(mcps=[{"type": "inline", "servers": {"subagents": {"type": "in-memory"}}}])
    model.script = turns(
        call("subagents__spawn_subagent", **arguments(sandbox=True)),
        call("subagents__apply_subagent_changes", childId="x", chidId="y"),
        call("subagents__apply_subagent_changes", childId="x", check="tests"),
        call("subagents__spawn_subagent", **arguments(detach=True)),
        report("ok"),
    )
    repo.run()
    spawned, applied, checked, detached = model.requests[-1].results
    assert ('"check"' in checked, '"detach"' in detached) == (True, True)
    assert '"sandbox" goes in' in spawned
    assert 'did you mean "childId"' in applied


async def test_the_schemas_are_valid_and_take_what_the_reader_takes(project):
    async with open_orchestra(project.root) as orchestra:
        tools = orchestra.parent_tools
    for tool in tools:
        jsonschema.Draft202012Validator.check_schema(tool.parameters)
    jsonschema.validate(arguments({"sandbox": True}, limits={"maxTurns": 2}), tools[0].parameters)
    with pytest.raises(jsonschema.ValidationError, match="'prompt' is a required"):
        jsonschema.validate({"tasks": [{"agentName": "worker"}]}, tools[0].parameters)


def test_a_graphs_fields_reach_the_job():
    tasks = [
        TASK | {"name": "a", "each": 3.0},
        TASK | {"after": ["a"], "startFrom": "0c7a", "each": {"glob": "*.py"}},
    ]
    request = parse_spawn({"tasks": tasks, "detach": True})
    assert request.jobs == (
        Job("worker", "Go.", name="a", each=3),
        Job("worker", "Go.", after=["a"], start_from="0c7a", each={"glob": "*.py"}),
    )
    assert request.options == {"detach": True}
