"""Commands in prompt files."""

import pytest

from aether_orchestra import Job, open_orchestra
from aether_orchestra._tools import interpolation
from support.processes import pids_in, until_gone, until_pids, wait_until_gone
from support.project import agent


@pytest.fixture
def prompt(project, monkeypatch):
    monkeypatch.delenv("SHELL", raising=False)

    def write(text, *more):
        project.write("my prompt.md", text)
        project.configure(agent(), agent("other"), prompts=["my prompt.md", *more], mcps=[])

    return write


def test_commands_in_files_are_replaced_once_and_other_text_stays(project, model, prompt):
    project.write("data", "é \\1 !`touch ran`\n\n")
    prose = "Use `println!` or `format!`, `!` and `?`, and `` !`touch ran` ``."
    literal = {"type": "text", "text": "!`touch ran`"}
    prompt(f"\ufeff`a` (!`cat data`)\r\n```\r\n!`echo b`\r\n```\r\n{prose}", literal)
    assert project.run().warnings == ()
    expected = f"`a` (é \\1 !`touch ran`)\n```\nb\n```\n{prose}\n\n!`touch ran`"
    assert model.requests[0].system == expected
    assert not (project.root / "ran").exists()


async def test_a_batch_runs_a_command_once_and_the_next_batch_again(project, model, prompt):
    prompt("!`echo $$ | tee -a pids`")
    async with open_orchestra(project.root) as orchestra:
        await orchestra.run([Job(name, "Go.") for name in ("worker", "other") * 20])
        await orchestra.run([Job("worker", "Go.")])
    first, second = map(str, pids_in(project.root / "pids"))
    assert [seen.system for seen in model.requests] == [first] * 40 + [second]


async def test_cancelling_stops_a_command(project, model, prompt):
    prompt("!`echo $$ >> pids; sleep 600`")
    async with open_orchestra(project.root) as orchestra:
        batch = await orchestra.start([Job("worker", "Go.")] * 2)
        pids = await until_pids(project.root / "pids")
        batch.cancel()
        assert [outcome.reason for outcome in await batch.wait()] == ["cancelled"] * 2
        await until_gone(*pids)
    assert not model.requests


async def test_a_sibling_outlives_those_cancelled_during_a_command(project, model, prompt):
    prompt("!`echo $$ >> pids; until test -e go; do sleep 0.05; done; echo ready`")
    async with open_orchestra(project.root) as orchestra:
        batch = await orchestra.start([Job("worker", "Go.")] * 10)
        await until_pids(project.root / "pids")
        spared = batch.snapshot()[5].child_id
        for child in batch.snapshot():
            if child.child_id != spared:
                batch.cancel(child.child_id)
        project.write("go", "")
        assert (await batch.wait_for(spared)).reason == "done"
    assert [seen.system for seen in model.requests] == ["ready"]


def test_a_failure_is_blank_and_a_warning(project, model, prompt):
    prompt("[!`echo half; echo why >&2; exit 3`] [!`a\0b`]")
    failed, unstarted = project.run().warnings
    assert model.requests[0].system == "[] []"
    assert failed.endswith("exited with status 3: why")
    assert "could not start" in unstarted


def test_a_slow_command_is_stopped_with_what_it_started(project, model, prompt, monkeypatch):
    monkeypatch.setattr(interpolation, "TIMEOUT_SECONDS", 2)
    prompt("[!`sleep 600 & echo $! >> pids; wait`]")
    [warning] = project.run().warnings
    assert "stopped after 2 s" in warning
    assert model.requests[0].system == "[]"
    wait_until_gone(*pids_in(project.root / "pids"))


def test_output_is_bounded_and_holds_no_key(project, model, prompt, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-not-a-real-key")
    project.write("env", "sk-not-a-real-key")
    prompt("!`echo ${OPENAI_API_KEY-unset}; cat env`\n!`seq 200000`")
    project.run()
    system = model.requests[0].system
    assert system.startswith("unset\n[hidden key]\n1\n2\n")
    assert "bytes omitted" in system
    assert len(system) < 33_000


def test_check_and_agents_run_nothing(project, prompt):
    prompt("!`touch ran`")
    assert [project.cli(command).returncode for command in ("check", "agents")] == [0, 0]
    assert not (project.root / "ran").exists()
