"""Children that spawn children."""

import json
from pathlib import Path

import pytest

from aether_orchestra import Job, Limits, open_orchestra
from support.model_server import call, calls, hang, report, turns
from support.processes import until_gone, until_pids
from support.project import agent
from support.waiting import until

SPAWN = "subagents__spawn_subagent"


def servers(*args):
    entries = {"coding": {"type": "in-memory"}, "subagents": {"type": "in-memory", "args": args}}
    return [{"type": "inline", "servers": entries}]


@pytest.fixture(autouse=True)
def _nesting(project):
    project.configure(mcps=servers())


def tasks(*prompts):
    return [{"agentName": "worker", "prompt": prompt} for prompt in prompts]


def tree(leaf=None, **options):
    """A child's prompt is its subtree as JSON. It spawns each branch, in two calls if it can."""

    def script(seen):
        branches = json.loads(seen.prompt.partition("\n")[0])
        if seen.turn or not seen.may_call_tools:
            return report("ok")
        if not branches:
            return leaf or report("leaf")
        halves = filter(None, (branches[::2], branches[1::2]))
        return calls(*((SPAWN, {"tasks": tasks(*map(json.dumps, h)), **options}) for h in halves))

    return script


def test_three_levels_report_upward_and_their_usage_adds_up(project, model):
    model.script = tree()
    outcome = project.run("[[[], [], []]]")
    assert outcome.reason == "done"
    assert (outcome.usage.turns, outcome.usage.input_tokens) == (7, 70)
    [told] = model.requests[-1].results
    [middle] = json.loads(told)["results"]
    assert (middle["status"], middle["report"]["summary"]) == ("success", "ok")
    assert middle["usage"]["outputTokens"] == 25


@pytest.mark.parametrize("shape", ["[[[[]]]]", "[[], [], []]", "[[[], []], [[[], []], []], []]"])
def test_a_tree_finishes_with_one_permit(project, model, shape):
    model.script = tree()
    outcome = project.run(shape, limits=Limits(max_concurrency=1, max_depth=4))
    assert (outcome.reason, model.peak_in_flight) == ("done", 1)
    assert sum(seen.turn == 0 for seen in model.requests) == shape.count("[")


def test_an_agents_own_single_permit_is_enough_too(project, model):
    project.orchestra_json(agents={"worker": {"limits": {"maxConcurrency": 1}}})
    model.script = tree()
    assert project.run("[[[], []], [[]]]").usage.turns == 9
    assert model.peak_in_flight == 1


@pytest.mark.parametrize(("key", "value"), [("runInBackground", True), ("waitSeconds", 0)])
def test_the_roster_is_in_the_prompt_and_background_is_not_offered(project, model, key, value):
    hidden = agent("chat", agentInvocable=False, userInvocable=True)
    project.configure(agent(), agent("code reviewer"), hidden, mcps=servers("--project-root", "."))
    model.script = tree(**{key: value})
    project.run("[[]]")
    first = model.requests[0]
    assert "- **code reviewer**: The code reviewer." in first.system
    assert "**chat**" not in first.system
    [spec] = (t["function"] for t in first.body["tools"] if t["function"]["name"] == SPAWN)
    assert key not in spec["parameters"]["properties"]
    result = json.loads(model.requests[-1].results[0])
    assert result["successCount"] == 1
    assert result["warnings"][0].startswith(f"{key} has no effect")


def test_max_depth_is_told_and_refused(project, model):
    model.script = tree()
    assert project.run("[[[]]]", limits=Limits(max_depth=2)).reason == "done"
    _, deepest, refused, _ = model.requests
    assert "Do the work yourself" in deepest.system
    assert "limits.maxDepth is 2" in refused.results[0]


def test_mistakes_come_back_to_the_parent(project, model):
    model.script = turns(
        call(SPAWN, tasks=[{"agentName": "worker"}]),
        call(SPAWN, tasks=tasks(*"abc")),
        call(SPAWN, tasks=[{"agentName": "workr", "prompt": "x"}]),
        report("ok"),
    )
    assert project.run(limits=Limits(max_children=3)).reason == "done"
    malformed, many, unknown = model.requests[-1].results
    assert '$.tasks[0]: "prompt" is missing' in malformed
    assert "limits.maxChildren is 3" in many
    assert json.loads(unknown)["results"][0]["reason"] == "unknown_agent"


def test_another_projects_root_is_refused(project):
    project.configure(mcps=servers("--dir", ".."))
    assert "only this project's agents" in project.run().error


async def test_cancelling_a_child_stops_its_descendants_and_their_processes(project, model):
    model.script = tree(call("coding__bash", command="echo $$ >> pids; sleep 600"))
    async with open_orchestra(project.root) as orchestra:
        batch = await orchestra.start([Job("worker", "[[[], []]]")])
        pids = await until_pids(project.root / "pids", 2)
        batch.cancel(batch.snapshot()[0].child_id)
        [outcome] = await batch.wait()
        await until_gone(*pids)
    assert (outcome.reason, outcome.usage.turns, len(model.requests)) == ("cancelled", 4, 4)


async def test_cancelling_a_grandchild_leaves_its_parent_working(project, model):
    model.script = tree(hang())
    async with open_orchestra(project.root) as orchestra:
        batch = await orchestra.start([Job("worker", "[[]]")])
        async with batch.watch() as events:
            async for event in events:
                if event.parent_id:
                    break
        await until(lambda: len(model.requests) == 2)
        (await orchestra.batch(event.child_id)).cancel()
        assert (await batch.wait())[0].reason == "done"
    assert json.loads(model.requests[-1].results[0])["results"][0]["status"] == "cancelled"


def test_one_budget_covers_the_tree_and_a_call_cannot_raise_it(project, model):
    project.configure(agent(modelSettings={"maxTokens": 1000}), mcps=servers())
    script = tree(limits={"maxTokens": 10**9})
    model.script = lambda seen: script(seen).using(1000, 1000)
    shape = json.dumps([[[]] * 10] * 2)
    outcome = project.run(shape, limits=Limits(max_tokens=30_000))
    spent = outcome.usage.input_tokens + outcome.usage.output_tokens
    assert 10_000 < spent == 2000 * len(model.requests) <= 30_000  # unbounded, it is 52,000
    assert any(seen.prompt.startswith("[]") for seen in model.requests)


def test_the_ceiling_holds_at_every_depth(project, model):
    project.orchestra_json(tools={"deny": ["coding__bash"]})
    model.script = tree(call("coding__bash", command="touch ran"))
    project.run("[[[]]]")
    assert all("coding__bash" not in seen.tools for seen in model.requests)
    assert "not available" in model.requests[3].results[0]
    assert not (project.root / "ran").exists()


@pytest.mark.parametrize("count", [3, 120])
def test_a_long_result_is_still_json(project, model, count):
    summary, whole = '語"' * (20_000 if count == 3 else 300), []

    def script(seen):
        if seen.prompt.startswith("leaf"):
            return report(summary)
        if not seen.turn:
            return call(SPAWN, tasks=tasks(*["leaf"] * count))
        path = Path(json.loads(seen.results[0])["wholeResultFile"])
        whole.extend(json.loads(path.read_bytes())["results"])
        return report("ok")

    model.script = script
    project.run()
    [told] = model.requests[-1].results
    result = json.loads(told)
    assert 30_000 < len(told.encode()) <= 50_000
    assert result["successCount"] == count
    assert len(result["results"]) == result.get("nextOffset", count)
    assert ("nextOffset" in result) == (count == 120)
    assert all(item["truncated"] for item in result["results"])
    assert [item["report"]["summary"] for item in whole] == [summary] * count


def test_a_long_result_keeps_the_last_step(project, model):
    [build], [review] = tasks("leaf {item}"), tasks("review")
    graph = [build | {"name": "build", "each": 120}, review | {"after": ["build"]}]

    def script(seen):
        if "Do the task." not in seen.prompt:
            return report("語" * 300 if "leaf" in seen.prompt else "The verdict.")
        return report("ok") if seen.turn else call(SPAWN, tasks=graph)

    model.script = script
    project.run()
    result = json.loads(model.requests[-1].results[0])
    assert "nextOffset" in result
    assert result["results"][1]["report"]["summary"] == "The verdict."
