"""Every `json` block of the manual is given to the reader that its title names."""

import json
import re

import pytest
import trio

from aether_orchestra import Job, batch_result, check, open_orchestra, parse_spawn
from support.manual import STARTER_AGENTS, blocks
from support.model_server import call, report, turns
from support.project import SERVER

SETTINGS = (".aether/settings.json", ".aether/orchestra.json", "mcp.json")
TASKS = ("tasks.json", "spawn_subagent")


def examples(*titles):
    found = [block for block in blocks("json") if block.title in titles]
    return pytest.mark.parametrize("block", found, ids=[block.name for block in found])


def test_each_example_has_a_reader():
    titles = {block.title for block in blocks("json")}
    assert titles == {*SETTINGS, *TASKS, ".mcp.json", "A result"}


@examples(*SETTINGS)
def test_settings_pass_the_check(block, project, monkeypatch):
    keys = json.loads(block.code)
    variables = re.findall(r'(?:\$\{?|"keyEnv": ")([A-Z_]+)', block.code)
    for variable in (*variables, "ANTHROPIC_API_KEY", "OPENAI_API_KEY"):
        monkeypatch.setenv(variable, "an-example")
    for folder in (".aether/skills", "../shared docs"):
        (project.root / folder).mkdir()
    if block.title == "mcp.json":
        project.configure(*STARTER_AGENTS, mcps=["mcp.json"])
    else:
        project.configure(*STARTER_AGENTS)
    if keys.get("agents") == []:  # A page on something else leaves them out.
        project.configure(**keys | {"agents": STARTER_AGENTS})
    else:
        project.write(block.title, block.code)
    problems = [problem.message for problem in check(project.root)]
    # What this machine has installed is no fault of the example's.
    assert [each for each in problems if not re.search("needs (bwrap|an extra)", each)] == []


@examples(*TASKS)
def test_tasks_are_accepted_and_name_starter_agents(block):
    jobs = parse_spawn(json.loads(block.code)).jobs
    assert jobs
    assert {job.agent_name for job in jobs} <= {each["name"] for each in STARTER_AGENTS}


@examples(".mcp.json")
async def test_a_hosts_entry_starts_the_server(block, project):
    [entry] = json.loads(block.code)["mcpServers"].values()
    assert SERVER.endswith(f"/{entry['command']}")
    arguments = [each.replace("/path/to/project", str(project.root)) for each in entry["args"]]
    await trio.run_process([SERVER, *arguments], stdin=b"")


def shape(value):
    if isinstance(value, dict):
        return {key: shape(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [shape(inner) for inner in value]
    return "number" if isinstance(value, int | float) else type(value).__name__


@examples("A result")
async def test_a_result_has_the_shape_of_a_real_one(block, repo, model):
    repo.orchestra_json(checks={"tests": "true"})
    model.script = turns(
        call("coding__read_file", filePath="lines.txt"),
        call("coding__bash", command="echo more >> lines.txt"),
        report("Done.", artifacts=[{"path": "lines.txt", "relation": "modified", "note": "more"}]),
    )
    async with open_orchestra(repo.root) as orchestra:
        batch = await orchestra.start([Job("worker", "Go.", isolation="worktree", check="tests")])
        await batch.wait()
    assert shape(json.loads(block.code)) == shape(batch_result(batch))
