"""What must carry over when a child is steered, followed up or resumed."""

import sqlite3
import threading
from contextlib import closing

import pytest
import trio

from aether_orchestra import ChildEnded, Job, Limits, UsageError, open_orchestra
from support.model_server import call, hang, report, turns
from support.project import CODING, agent
from support.waiting import until

JOB = Job("worker", "Do the task.")
NESTING = [CODING, {"type": "inline", "servers": {"subagents": {"type": "in-memory"}}}]
UNREAD = "It ended before it read this message: Go left."


def only_child(batch):
    [child] = batch.snapshot()
    return child.child_id


def spawn(*prompts):
    tasks = [{"agentName": "worker", "prompt": prompt} for prompt in prompts]
    return call("subagents__spawn_subagent", tasks=tasks)


async def grandchild(batch):
    async with batch.watch() as events:
        [found] = {event.child_id async for event in events if event.parent_id}
    return found


@pytest.mark.parametrize("stopped", ["killed", "closed"])
async def test_an_unread_message_outlives_its_process(project, model, tmp_path, stopped):
    model.script = turns(hang())
    async with open_orchestra(project.root, journal=tmp_path / "closed") as orchestra:
        batch = await orchestra.start([JOB])
        await until(lambda: model.requests)
        await orchestra.message(only_child(batch), "Go left.")
        with (
            closing(sqlite3.connect(tmp_path / "closed")) as live,
            closing(sqlite3.connect(tmp_path / "killed")) as copy,
        ):
            live.backup(copy)
    model.script = lambda seen: report(seen.last_user[-8:])
    async with open_orchestra(project.root, journal=tmp_path / stopped) as orchestra:
        [before] = await (await orchestra.batch(batch.id)).wait()
        [after] = await (await orchestra.resume(batch.id)).wait()
    assert (before.reason, before.warnings) == ("interrupted", (UNREAD,))
    assert (after.report.summary, after.warnings, after.usage.turns) == ("Go left.", (), 1)


async def test_messages_sent_at_once_to_an_ended_child_make_one_follow_up(project, model):
    async with open_orchestra(project.root, journal=True) as orchestra:
        [first] = await orchestra.run([JOB])
        batches = []

        async def send(text):
            batches.append(await orchestra.message(first.child_id, text))

        async with trio.open_nursery() as nursery:
            nursery.start_soon(send, "Go left.")
            nursery.start_soon(send, "Be brief.")
        for batch in batches:
            await batch.wait()
    history = str(model.requests[-1].history)
    assert (history.count("Go left."), history.count("Be brief.")) == (1, 1)


async def test_a_follow_up_to_a_child_that_never_began_brings_its_task(project, model):
    model.script = turns(report("done", data={"n": 1}))
    job = Job("worker", "Count.", output_schema={"type": "object", "required": ["n"]})
    async with open_orchestra(project.root) as orchestra:
        batch = await orchestra.start([job], context="Shared.")
        batch.cancel()
        await batch.wait()
        again = await orchestra.message(only_child(batch), "Go on.")
        again.cancel()
        await again.wait()
        [outcome] = await (await orchestra.message(only_child(batch), "Now.")).wait()
    [seen] = model.requests
    assert seen.prompt.startswith("Shared.\n\nCount.\n\nGo on.\n\nNow.\n\n")
    assert outcome.report.data == {"n": 1}


async def test_a_nested_childs_follow_up_keeps_the_limits_of_the_call_above(project, model):
    project.configure(mcps=NESTING)

    def script(seen):
        if seen.last_user.startswith("More"):
            return call("coding__list_files")
        return spawn("Inner.") if seen.prompt.startswith("Do") and not seen.turn else report("ok")

    model.script = script
    async with open_orchestra(project.root) as orchestra:
        inner = await grandchild(await orchestra.start([JOB], limits=Limits(max_turns=3)))
        outcomes = [await (await orchestra.message(inner, "More.")).wait() for _ in range(2)]
    assert [(each.reason, each.usage.turns) for [each] in outcomes] == [("max_turns", 3)] * 2


async def test_a_follow_up_cannot_take_a_nested_child_out_of_its_parents_worktree(repo, model):
    repo.configure(agent(), mcps=NESTING)
    model.script = lambda seen: (
        spawn("Inner.") if seen.prompt.startswith("Do") and not seen.turn else report("ok")
    )
    async with open_orchestra(repo.root) as orchestra:
        batch = await orchestra.start([Job("worker", "Do it.", isolation="worktree")])
        inner = await grandchild(batch)
        with pytest.raises(UsageError, match=f"worktree of {only_child(batch)}"):
            await orchestra.message(inner, "Write more.")
        with pytest.raises(UsageError, match="worktree of"):
            await orchestra.run([Job("worker", "Write more.", resume=inner)])


async def test_descendants_from_before_a_resume_count_against_max_children(project, model):
    project.configure(mcps=NESTING)
    outer = [spawn("Inner.", "Inner."), hang()]
    model.script = lambda seen: outer[seen.turn] if seen.prompt.startswith("Do") else report("ok")
    async with open_orchestra(project.root, journal=True) as orchestra:
        batch = await orchestra.start([JOB], limits=Limits(max_children=3))
        await until(lambda: len(model.requests) == 4)
    outer[1:] = spawn("Inner."), report("done")
    async with open_orchestra(project.root, journal=True) as orchestra:
        await (await orchestra.resume(batch.id)).wait()
    assert "maxChildren is 3" in model.requests[-1].results[-1]


async def test_a_cancel_after_the_last_child_has_ended_changes_nothing(project, model):
    async with open_orchestra(project.root, journal=True) as orchestra:
        batch = await orchestra.start([JOB])
        await batch.wait_for(only_child(batch))
        batch.cancel()  # while its end is being recorded
        await batch.wait()
        stored = await orchestra.batch(batch.id)
    assert (batch.cancelled, stored.cancelled) == (False, False)
    assert stored.created_at == batch.created_at


async def test_a_late_message_is_still_unread_while_the_worktree_is_made_again(repo, model):
    gate, again = threading.Event(), repo.root / "again"
    setup = f"test ! -e '{again}' || {{ rm '{again}'; sleep 600; }}"
    repo.orchestra_json(agents={"worker": {"isolation": "worktree", "setup": setup}})
    model.script = turns(report(""), report("mended").when(gate))
    async with open_orchestra(repo.root) as orchestra:
        batch = await orchestra.start([JOB])
        await until(lambda: len(model.requests) == 2)
        await orchestra.message(only_child(batch), "Go left.")
        again.touch()
        gate.set()
        await until(lambda: not again.exists())
        batch.cancel()
        [outcome] = await batch.wait()
    assert outcome.warnings == (UNREAD,)


async def test_a_parent_is_not_idle_while_its_children_work(project, model):
    project.configure(mcps=NESTING)
    gate = threading.Event()
    inner = [call("coding__list_files").when(gate), hang()]
    model.script = lambda seen: spawn("In.") if seen.prompt.startswith("Do") else inner[seen.turn]
    async with open_orchestra(project.root) as orchestra:
        batch = await orchestra.start([JOB])
        await until(lambda: len(model.requests) == 2)
        before_its_step = trio.current_time()
        gate.set()
        await until(lambda: len(model.requests) == 3)
        [parent] = batch.snapshot()
        assert parent.idle_seconds < trio.current_time() - before_its_step


@pytest.mark.parametrize("ending", ["closed", "cancelled"])
async def test_a_whole_tree_goes_on_and_the_parent_gets_its_reports(project, model, ending):
    project.configure(mcps=NESTING)
    slow = turns(call("coding__bash", command="echo slow >> log"), hang())

    def script(seen):
        if (job := seen.prompt.split()[0]) == "quick":
            return turns(call("coding__bash", command="echo quick >> log"), report("Q."))(seen)
        if job == "slow":
            return slow(seen)
        return report(seen.results[0]) if seen.turn else spawn("quick", "slow")

    model.script = script
    async with open_orchestra(project.root, journal=True) as orchestra:
        batch = await orchestra.start([JOB])
        async with batch.watch() as events:
            while not isinstance(await anext(events), ChildEnded):
                pass
        await until(lambda: len(model.requests) == 5)
        if ending == "cancelled":
            batch.cancel()
    slow = turns(report("S."))
    async with open_orchestra(project.root, journal=True) as orchestra:
        go_on = orchestra.resume if ending == "closed" else orchestra.retry
        [parent] = await (await go_on(batch.id)).wait()
    assert sorted((project.root / "log").read_text().split()) == ["quick", "slow"]
    assert "Q." in parent.report.summary
    assert "S." in parent.report.summary
    assert (len(model.requests), parent.usage.turns) == (7, 6)
