"""Watching, steering, cancelling and answering a batch that another owner runs."""

import os
import signal
import sqlite3
import threading
from contextlib import closing
from pathlib import Path

import pytest
import trio

from aether_orchestra import (
    Agent,
    Answer,
    ChildEnded,
    Job,
    Limits,
    ToolEnded,
    ToolStarted,
    TurnStarted,
    UsageError,
    open_orchestra,
)
from support.model_server import call, hang, report, turns
from support.project import CODING, Project
from support.waiting import until

JOB = Job("worker", "Do the task.")
LIST = call("coding__list_files")
ASKING = {
    "type": "inline",
    "servers": {"coding": {"type": "in-memory", "args": ["--permission-mode", "always-ask"]}},
}


@pytest.fixture
async def owner(project):
    async with open_orchestra(project.root, journal=True) as orchestra:
        yield orchestra


@pytest.fixture
async def other(project):
    async with open_orchestra(project.root, journal=True) as orchestra:
        yield orchestra


async def test_a_watcher_sees_turns_tools_items_and_nested_children(project, model, owner, other):
    project.configure(
        mcps=[CODING, {"type": "inline", "servers": {"subagents": {"type": "in-memory"}}}]
    )
    start, inner = threading.Event(), threading.Event()
    spawn = call("subagents__spawn_subagent", tasks=[{"agentName": "worker", "prompt": "Inner."}])

    def script(seen):
        if seen.prompt.startswith("First"):
            return report("Fine.").when(start)
        if seen.prompt.startswith("Inner"):
            return turns(LIST.when(inner), report("Fine."))(seen)
        return turns(spawn, report("Fine."))(seen)

    model.script = script
    jobs = [Job("worker", "First.", name="a"), Job("worker", "Go.", name="b", after=["a"], each=1)]
    batch = await owner.start(jobs)
    copy = await other.batch(batch.id)
    assert copy.snapshot()[1].activity == "waiting for a"
    with pytest.raises(UsageError, match="still running"):
        await other.resume(batch.id)
    seen = []
    async with copy.watch() as events:
        start.set()
        async for event in events:
            seen.append((event.task_id, type(event), getattr(event, "name", None)))
            if isinstance(event, ToolStarted):
                await until(lambda: any(r.prompt.startswith("Inner") for r in model.requests))
                await trio.sleep(0.5)
                inner.set()
    assert await copy.wait() == await batch.wait()
    item, nested = "task_1/task_0", "task_1/task_0/task_0"
    assert {
        (item, TurnStarted, None),
        (item, ToolStarted, "subagents__spawn_subagent"),
        (item, ToolEnded, "subagents__spawn_subagent"),
        (nested, ToolEnded, "coding__list_files"),
        (nested, ChildEnded, None),
        ("task_1", ChildEnded, None),
    } <= set(seen)


async def test_one_child_is_steered_one_cancelled_and_then_all(project, model, owner, tmp_path):
    gate = threading.Event()
    steered = lambda seen: report(seen.last_user) if seen.turn else LIST.when(gate)  # noqa: E731
    model.script = lambda seen: steered(seen) if seen.prompt.startswith("1") else hang()
    batch = await owner.start([Job("worker", "{item}", each=3)])
    await until(lambda: len(model.requests) == 3)
    one, two, _ = (each.child_id for each in batch.snapshot()[0].items)
    async with open_orchestra(project.root, journal=True) as other:
        assert (await other.message(one, "Go left.")).id == batch.id
        gate.set()
        (await other.batch(batch.id)).cancel(two)  # and it leaves at once
    assert (await batch.wait_for(one)).report.summary == "Go left."
    assert (await batch.wait_for(two)).reason == "cancelled"
    elsewhere = Project(tmp_path / "elsewhere", model.url)
    async with open_orchestra(elsewhere.root, journal=True) as other:
        copy = await other.batch(batch.id)
        copy.cancel()
        assert await copy.wait() == await batch.wait()
    assert batch.cancelled
    assert copy.cancelled


async def test_a_watcher_takes_the_questions(project, model, owner, other):
    project.configure(mcps=[ASKING])
    gate, asked = threading.Event(), []
    model.script = turns(call("coding__bash", command="touch made").when(gate), report("Fine."))

    async def approve(question):
        asked.append(question)
        return Answer("accept", {"decision": "allow"})

    async def silent(_):
        await trio.sleep_forever()

    batch = await owner.start([JOB], on_question=silent)
    await other.batch(batch.id, on_question=approve)
    gate.set()
    [outcome] = await batch.wait()
    assert [(each.child_id, "touch made" in each.message) for each in asked] == [
        (outcome.child_id, True)
    ]
    assert (project.root / "made").exists()


async def test_a_watcher_that_reaches_nobody_holds_no_question_up(project, model, owner, other):
    project.configure(mcps=[ASKING])
    gate = threading.Event()
    model.script = turns(call("coding__bash", command="touch made").when(gate), report("Fine."))

    async def nobody(_):
        return None

    batch = await owner.start([JOB])
    await other.batch(batch.id, on_question=nobody)
    gate.set()
    await batch.wait()
    assert "nobody to ask" in model.requests[-1].results[0]


async def test_a_locked_journal_holds_up_no_other_project(project, model, owner, tmp_path):
    await owner.run([JOB])
    [path] = (tmp_path / "state").rglob("*.db")
    elsewhere = Project(tmp_path / "elsewhere", model.url)
    with closing(sqlite3.connect(path)) as suspended:
        suspended.execute("BEGIN IMMEDIATE")
        async with open_orchestra(elsewhere.root, journal=True) as orchestra:
            [outcome] = await orchestra.run([JOB])
    assert (outcome.reason, outcome.warnings) == ("done", ())


def owners_of(tmp_path):
    """The ids of the detached processes that use this test's state directory."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            command, environ = ((process / name).read_bytes() for name in ("cmdline", "environ"))
        except OSError:
            continue
        if b"_orchestra.detached" in command and os.fsencode(tmp_path) in environ:
            found.append(int(process.name))
    return found


async def test_a_detached_batch_outlives_its_caller_under_its_limits(
    project, model, tmp_path, monkeypatch
):
    monkeypatch.setenv("OPENAI_API_KEY", key := "sk-test-0123456789abcdef")
    monkeypatch.chdir(project.root)
    project.write("trio.py", "raise SystemExit('the project was imported')")
    project.configure(mcps=[ASKING])
    gate = threading.Event()
    model.script = turns(call("coding__bash", command="touch made").when(gate), LIST)
    async with open_orchestra(project.root, journal=True, limits=Limits(max_turns=3)) as orchestra:
        batch_id = (await orchestra.start([JOB], detach=True)).id
    gate.set()

    async def approve(_):
        return Answer("accept", {"decision": "allow"})

    async with open_orchestra(project.root, journal=True) as orchestra:
        batch = await orchestra.batch(batch_id)
        await until(lambda: "person's answer" in batch.snapshot()[0].activity)
        await orchestra.batch(batch_id, on_question=approve)
        [outcome] = await batch.wait()
    assert (outcome.reason, (project.root / "made").exists()) == ("max_turns", True)
    await until(lambda: not owners_of(tmp_path))
    files = (path for path in (tmp_path / "state").rglob("*") if path.is_file())
    assert not any(key.encode() in path.read_bytes() for path in files)


@pytest.mark.skipif(not Path("/proc/self").exists(), reason="finds the process in /proc")
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
async def test_a_detached_batch_whose_process_ends_is_retried(model, owner, tmp_path, number):
    model.script = turns(LIST, hang())
    batch = await owner.start([JOB], detach=True)
    await until(lambda: len(model.requests) == 2)
    [pid] = owners_of(tmp_path)
    os.kill(pid, number)
    assert [each.reason for each in await batch.wait()] == ["interrupted"]
    model.script = turns(report("Fine."))
    [outcome] = await (await owner.retry(batch.id)).wait()
    assert (outcome.reason, outcome.usage.turns) == ("done", 2)


async def test_what_cannot_be_detached_is_refused(project, model, owner):
    with pytest.raises(UsageError, match="maxChildren"):
        await owner.start([JOB, JOB], limits=Limits(max_children=1), detach=True)
    async with open_orchestra(project.root) as orchestra:
        with pytest.raises(UsageError, match="needs a journal"):
            await orchestra.start([JOB], detach=True)
    agents = [Agent("coded", "In code.", model="llamacpp:scripted")]
    async with open_orchestra(project.root, agents=agents, journal=True) as orchestra:
        with pytest.raises(UsageError, match="defined in Python"):
            await orchestra.start([JOB], detach=True)
    assert not model.requests
