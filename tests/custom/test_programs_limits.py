"""What a program restricts in code, no file lifts and no tool gets round."""

import asyncio

import pytest
import trio

from aether_orchestra import Agent, Job, Limits, UsageError, aio, run_sync
from aether_orchestra.testing import ScriptedModel, call, report


def ping(n: int) -> int:
    return n


@pytest.mark.parametrize(
    ("files", "agents", "orchestras", "turns"),
    [(6, 2, None, 2), (2, 6, None, 2), (6, None, 2, 2), (2, None, 6, 2), (None, 4, 2, 4)],
)
def test_a_file_only_lowers_a_programs_limit(project, files, agents, orchestras, turns):
    project.orchestra_json(agents={"worker": {"limits": {"maxTurns": files}}})
    model = ScriptedModel(*(call("ping", n=n) for n in range(9)))
    own = Agent("worker", "Works.", model=model, tools=[ping], limits=Limits(max_turns=agents))
    outcome = project.run(agents=[own], limits=Limits(max_turns=orchestras))
    assert (outcome.reason, outcome.usage.turns) == ("max_turns", turns)


def test_limits_of_another_type_are_refused(project):
    with pytest.raises(UsageError, match="limits: expected Limits"):
        project.run(limits={"max_turns": 1})


def test_a_runners_agent_needs_no_definition_to_have_a_check(project):
    async def runner(job, context):
        return "Done."

    project.orchestra_json(checks={"never": "false"}, agents={"mine": {"check": "never"}})
    outcomes = run_sync([Job("mine", "Go."), Job("other", "Go.")], root=project.root, runner=runner)
    assert [outcome.reason for outcome in outcomes] == ["check_failed", "done"]


def test_a_tool_that_runs_a_batch_is_told_to_spawn_and_does_not_hang(api):
    async def main():
        async def delegate() -> str:
            return str(await orchestra.run([Job("a", "Inner.")]))

        model = ScriptedModel(call("delegate"), lambda sent: report(sent.messages[-1].result.text))
        agents = [Agent("a", "A.", model=model, tools=[delegate])]
        limits = Limits(max_concurrency=1, timeout_seconds=20)
        async with api.open_orchestra(agents=agents, limits=limits) as orchestra:
            return [
                *await orchestra.run([Job("a", "Go.")]),
                *await orchestra.run([Job("a", "Go.")]),
            ]

    outcomes = asyncio.run(main()) if api is aio else trio.run(main)
    assert ["context.spawn" in outcome.report.summary for outcome in outcomes] == [True, True]


@pytest.mark.parametrize("how", ["wait", "wait_for", "watch", "spawn_tool"])
def test_a_tool_that_starts_a_batch_can_wait_for_it_at_a_cap_of_one(api, how):
    async def main():
        async def delegate() -> str:
            if how == "spawn_tool":
                tasks = [{"agentName": "b", "prompt": "Go."}]
                return str(await orchestra.spawn_tool.call({"tasks": tasks}))
            batch = await orchestra.start([Job("b", "Go.")])
            if how == "watch":
                async with batch.watch() as events:
                    return str([event async for event in events])
            first = batch.snapshot()[0].child_id
            return str(await (batch.wait() if how == "wait" else batch.wait_for(first)))

        model = ScriptedModel(call("delegate"), lambda sent: report(sent.messages[-1].result.text))
        agents = [
            Agent("a", "A.", model=model, tools=[delegate]),
            Agent("b", "B.", model=ScriptedModel(report("The inner answer."))),
        ]
        limits = Limits(max_concurrency=1, timeout_seconds=10)
        async with api.open_orchestra(agents=agents, limits=limits) as orchestra:
            return await orchestra.run([Job("a", "Go.")])

    [outcome] = asyncio.run(main()) if api is aio else trio.run(main)
    assert outcome.reason == "done"
    assert "The inner answer." in outcome.report.summary
