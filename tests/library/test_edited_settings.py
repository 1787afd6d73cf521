import threading

import pytest

from aether_orchestra import Job, SettingsError, open_orchestra
from support.model_server import call, report, turns
from support.project import agent
from support.waiting import until


def prompt(text):
    return [{"type": "text", "text": text}]


async def test_an_edit_applies_to_the_next_batch_and_not_to_a_running_one(project, model):
    gate = threading.Event()
    model.script = turns(call("coding__bash", command="seq 20000").when(gate), report("done"))
    project.orchestra_json(limits={"maxConcurrency": 1})
    async with open_orchestra(project.root) as orchestra:
        assert not await orchestra.refresh()
        early = await orchestra.start([Job("worker", "Early.")])
        await until(lambda: model.requests)
        project.configure(agent("new", prompts=prompt("Edited.")))
        late = await orchestra.start([Job("new", "Late."), Job("worker", "Gone.")])
        assert [each.name for each in orchestra.agents] == ["new"]
        gate.set()
        outcomes = await early.wait() + await late.wait()
    assert [outcome.reason for outcome in outcomes] == ["done", "done", "unknown_agent"]
    assert {(seen.prompt[:4], seen.system[:7]) for seen in model.requests} == {
        ("Earl", "You are"),
        ("Late", "Edited."),
    }
    assert all("exitCode: 0" in seen.results[0] for seen in model.requests if seen.turn)
    assert model.peak_in_flight == 1


@pytest.mark.parametrize("name", ["settings.json", "orchestra.json"])
@pytest.mark.parametrize("text", ['{"agents": [', '{"agents": 3}', '{"tools": {"denny": []}}'])
async def test_after_a_broken_edit_nothing_starts_until_it_is_mended(project, model, name, text):
    async with open_orchestra(project.root) as orchestra:
        project.write(f".aether/{name}", text)
        for _ in range(2):
            with pytest.raises(SettingsError, match=name) as raised:
                await orchestra.start([Job("worker", "Work.")])
            assert orchestra.problems[0].message == str(raised.value)
        assert not model.requests
        project.configure(agent("new"))
        project.orchestra_json()
        assert await orchestra.refresh()
        assert not orchestra.problems
        assert not (await orchestra.start([Job("new", "Work.")])).warnings
