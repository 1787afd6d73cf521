import threading

import pytest

from aether_orchestra import Job, Limits, SettingsError, UsageError, open_orchestra
from support.histories import assert_paired
from support.model_server import call, hang, report, turns
from support.project import agent
from support.waiting import until

LIST = call("coding__list_files")
JOB = Job("worker", "Do the task.")


def only_child(batch):
    [child] = batch.snapshot()
    return child.child_id


async def test_every_child_gets_the_context_before_its_prompt(project, model):
    async with open_orchestra(project.root) as orchestra:
        await orchestra.run([Job("worker", "One."), Job("worker", "Two.")], context="Shared.")
    assert sorted(seen.prompt[:13] for seen in model.requests) == [
        "Shared.\n\nOne.",
        "Shared.\n\nTwo.",
    ]


@pytest.mark.parametrize("turn", [LIST, report("too soon")], ids=["working", "reporting"])
async def test_a_message_reaches_a_running_child_before_its_next_turn(project, model, turn):
    gate = threading.Event()
    model.script = lambda seen: report(seen.last_user) if seen.turn else turn.when(gate)
    async with open_orchestra(project.root) as orchestra:
        batch = await orchestra.start([JOB])
        await until(lambda: model.requests)
        assert await orchestra.message(only_child(batch), "Go left.") is batch
        gate.set()
        [outcome] = await batch.wait()
    assert outcome.report.summary == "Go left."
    assert_paired(model.requests[-1])


async def test_a_message_that_comes_while_the_report_is_mended_is_not_lost(project, model):
    gate = threading.Event()
    model.script = turns(report(""), report("mended").when(gate), report("turned left"))
    async with open_orchestra(project.root) as orchestra:
        batch = await orchestra.start([JOB])
        await until(lambda: len(model.requests) == 2)
        await orchestra.message(only_child(batch), "Go left.")
        gate.set()
        [outcome] = await batch.wait()
    assert outcome.report.summary == "turned left"
    assert model.requests[-1].last_user.startswith("Go left.")


async def test_a_child_that_ends_before_reading_a_message_says_so(project, model):
    model.script = turns(hang())
    async with open_orchestra(project.root) as orchestra:
        batch = await orchestra.start([JOB])
        await until(lambda: model.requests)
        await orchestra.message(only_child(batch), "Go left.")
        batch.cancel(only_child(batch))
        outcome = await batch.wait_for(only_child(batch))
    assert outcome.warnings == ("It ended before it read this message: Go left.",)


async def test_a_follow_up_has_the_history_and_leaves_the_first_result_alone(project, model):
    model.script = turns(LIST, report("first"), report("second"))
    async with open_orchestra(project.root) as orchestra:
        batch = await orchestra.start([JOB])
        [first] = await batch.wait()
        [second] = await orchestra.run([Job("worker", "Go deeper.", resume=first.child_id)])
        assert await (await orchestra.batch(batch.id)).wait() == [first]
        assert await (await orchestra.batch(first.child_id)).wait() == [second]
    assert (second.child_id, second.report.summary) == (first.child_id, "second")
    assert second.usage.turns == 1
    assert model.requests[-1].history[:4] == model.requests[-2].history


async def test_a_cancelled_child_is_followed_up_after_a_restart_within_its_limits(project, model):
    model.script = turns(call("coding__bash", command="touch began; sleep 600"), LIST)
    async with open_orchestra(project.root, journal=True) as orchestra:
        batch = await orchestra.start([JOB], limits=Limits(max_turns=4))
        await until((project.root / "began").exists)
        batch.cancel()
    async with open_orchestra(project.root, journal=True) as orchestra:
        assert (await orchestra.batch(batch.id)).cancelled
        [outcome] = await (await orchestra.message(only_child(batch), "Go on.")).wait()
    assert (outcome.reason, outcome.usage.turns) == ("max_turns", 4)
    assert "interrupted" in model.requests[1].results[0]
    assert_paired(model.requests[1])


async def test_follow_ups_that_cannot_be_are_refused_before_anything_starts(project, model):
    project.configure(agent(), agent("other"))
    model.script = lambda seen: hang() if seen.prompt.startswith("Hang") else report("done")
    async with open_orchestra(project.root) as orchestra:
        batch = await orchestra.start([JOB, Job("worker", "Hang.")])
        ended, running = (child.child_id for child in batch.snapshot())
        await batch.wait_for(ended)
        for jobs, why in [
            ([Job("worker", "More.", resume="nonesuch")], "no batch or child has the id"),
            ([Job("worker", "More.", resume="\ud800")], "no batch or child has the id"),
            ([Job("worker", "More.", resume=batch.id)], "is a batch"),
            ([Job("worker", "More.", resume=running)], "still running"),
            ([Job("other", "More.", resume=ended)], "is a 'worker' agent"),
            ([Job("worker", "More.", resume=ended)] * 2, "each once"),
        ]:
            with pytest.raises(UsageError, match=why):
                await orchestra.run([JOB, *jobs])
        with pytest.raises(UsageError, match="empty"):
            await orchestra.message(running, " ")
    assert len(model.requests) <= 2


async def test_closing_interrupts_and_resuming_keeps_to_the_budget(project, model):
    model.script = turns(LIST.using(4000, 10), hang())
    async with open_orchestra(project.root, journal=True) as orchestra:
        batch = await orchestra.start([JOB], limits=Limits(max_tokens=60_000))
        await until(lambda: len(model.requests) == 2)
    lost = model.requests[1].body["max_tokens"]
    model.script = turns(LIST.using(4000, 10))
    async with open_orchestra(project.root, journal=True) as orchestra:
        [stopped] = await (await orchestra.batch(batch.id)).wait()
        [outcome] = await (await orchestra.resume(batch.id)).wait()
    assert (stopped.reason, stopped.usage.input_tokens) == ("interrupted", 4000)
    assert outcome.reason == "budget"
    assert outcome.usage.input_tokens + outcome.usage.output_tokens + 4000 + lost <= 60_000


async def test_work_is_continued_only_in_its_own_project(project, model, tmp_path):
    model.script = turns(hang())
    async with open_orchestra(project.root, journal=True) as orchestra:
        batch = await orchestra.start([JOB])
    elsewhere = type(project)(tmp_path / "elsewhere", model.url)
    async with open_orchestra(elsewhere.root, journal=True) as orchestra:
        with pytest.raises(UsageError, match=r"belongs to the project at .*my project"):
            await orchestra.resume(batch.id)
        with pytest.raises(UsageError, match="belongs to the project"):
            await orchestra.message(only_child(batch), "Go on.")


async def test_resuming_leaves_out_a_child_that_has_been_followed_up(project, model):
    model.script = turns(hang())
    async with open_orchestra(project.root, journal=True) as orchestra:
        batch = await orchestra.start([JOB, JOB])
    model.script = turns(report("done"))
    async with open_orchestra(project.root, journal=True) as orchestra:
        await (await orchestra.message(batch.snapshot()[0].child_id, "Go on.")).wait()
        outcomes = await (await orchestra.resume(batch.id)).wait()
    assert [outcome.reason for outcome in outcomes] == ["interrupted", "done"]


@pytest.mark.parametrize(
    ("broken", "why"),
    [(agent("renamed"), "worker"), (agent(model="deepseek:deepseek-chat"), "DEEPSEEK_API_KEY")],
    ids=["no agent", "no key"],
)
async def test_a_resume_that_cannot_start_can_be_tried_again(project, model, broken, why):
    model.script = turns(LIST, hang())
    async with open_orchestra(project.root, journal=True) as orchestra:
        batch = await orchestra.start([JOB])
        await until(lambda: len(model.requests) == 2)
    model.script = turns(report("done"))
    project.configure(broken)
    async with open_orchestra(project.root, journal=True) as orchestra:
        [stuck] = await (await orchestra.resume(batch.id)).wait()
        project.configure()
        [outcome] = await (await orchestra.resume(batch.id)).wait()
    assert stuck.reason == "interrupted"
    assert why in stuck.error
    assert (outcome.reason, outcome.usage.turns) == ("done", 2)


async def test_an_edit_applies_to_the_next_batch_and_a_broken_one_to_none(project, model):
    gate = threading.Event()
    model.script = turns(LIST.when(gate), report("done"))
    async with open_orchestra(project.root) as orchestra:
        running = await orchestra.start([JOB])
        await until(lambda: model.requests)
        project.configure(agent(model="llamacpp:edited"))
        assert [await orchestra.refresh() for _ in range(2)] == [True, False]
        later = await orchestra.start([JOB])
        project.write(".aether/settings.json", '{"agents": [')
        with pytest.raises(SettingsError, match="not valid JSON"):
            await orchestra.start([JOB])
        gate.set()
        outcomes = [*await running.wait(), *await later.wait()]
    assert [(each.reason, each.model) for each in outcomes] == [
        ("done", "llamacpp:scripted"),
        ("done", "llamacpp:edited"),
    ]
