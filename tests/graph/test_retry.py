import json
import threading

import pytest

from aether_orchestra import Job, Limits, UsageError, list_batches, open_orchestra
from support.model_server import call, fail, hang, report, turns
from support.waiting import until

LIST = call("coding__list_files")
GRAPH = [
    Job("worker", "Build {item}.", name="build", each=["good", "bad"]),
    Job("worker", "Review.", name="review", after=["build"]),
    Job("worker", "Other.", name="other"),
]


def jobs_asked(requests):
    return sorted(seen.prompt.split("\n")[0] for seen in requests)


def failing(seen):
    return turns(LIST, fail(400))(seen) if "Build bad" in seen.prompt[:9] else report("Fine.")


async def first_run(project, model, jobs=GRAPH):
    model.script = failing
    async with open_orchestra(project.root, journal=True) as orchestra:
        batch = await orchestra.start(jobs)
        outcomes = await batch.wait()
    model.requests.clear()
    return batch.id, outcomes


async def test_only_what_failed_and_what_depends_on_it_run_again(project, model):
    price = {"inputUsdPerMtok": 1000, "outputUsdPerMtok": 0}
    project.orchestra_json(models={"llamacpp:scripted": price, "llamacpp:better": price})
    batch_id, (built, _, other) = await first_run(project, model)
    model.script = turns(report("Mended."))
    async with open_orchestra(project.root, journal=True) as orchestra:
        batch = await orchestra.retry(batch_id, model="llamacpp:better")
        outcomes = rebuilt, review, same = await batch.wait()
        assert len(await orchestra.transcript(built.items[1].child_id)) == 3
        assert await (await orchestra.retry(batch_id)).wait() == outcomes
    assert batch.id == batch_id
    assert jobs_asked(model.requests) == ["Build bad.", "Review."]
    assert {seen.body["model"] for seen in model.requests} == {"better"}
    assert (rebuilt.reason, rebuilt.items[0], same) == ("done", built.items[0], other)
    mended = rebuilt.items[1]
    assert (mended.item, mended.earlier_attempts) == ("bad", (built.items[1].child_id,))
    assert (mended.usage.turns, review.usage.turns) == (2, 2)
    assert "Mended." in model.requests[-1].last_user
    [listed] = await list_batches(project.root)
    assert (listed.reasons, listed.cost_usd) == ({"done": 4}, pytest.approx(0.06))


async def test_a_failure_that_fails_again_outdates_nothing(project, model):
    batch_id, (_, review, _) = await first_run(project, model)
    async with open_orchestra(project.root, journal=True) as orchestra:
        built, kept, _ = await (await orchestra.retry(batch_id)).wait()
    assert set(jobs_asked(model.requests)) == {"Build bad."}
    assert (built.reason, kept) == ("provider_error", review)


async def test_a_cancelled_child_goes_on_from_its_history(project, model):
    model.script = turns(LIST, hang())
    jobs = [Job("worker", "A.", name="a"), Job("worker", "B.", after=["a"])]
    async with open_orchestra(project.root, journal=True) as orchestra:
        batch = await orchestra.start(jobs)
        await until(lambda: len(model.requests) == 2)
        with pytest.raises(UsageError, match="still running"):
            await orchestra.retry(batch.id)
        batch.cancel(batch.snapshot()[0].child_id)
        before = await batch.wait()
        model.script = turns(report("Fine."))
        after = await (await orchestra.retry(batch.id)).wait()
    assert [each.reason for each in before + after] == ["cancelled", "skipped", "done", "done"]
    assert [each.child_id for each in before] == [each.child_id for each in after]
    assert model.requests[2].turn == 1


async def test_a_follow_up_that_succeeded_is_not_repeated(project, model):
    jobs = [Job("worker", "Build bad.", name="a"), Job("worker", "Next.", after=["a"])]
    batch_id, (failed, skipped) = await first_run(project, model, jobs)
    model.script = turns(report("Mended by hand."))
    async with open_orchestra(project.root, journal=True) as orchestra:
        with pytest.raises(UsageError, match="retry its batch"):
            await orchestra.message(skipped.child_id, "Go.")
        await (await orchestra.message(failed.child_id, "Try this.")).wait()
        mended, after = await (await orchestra.retry(batch_id)).wait()
    assert (mended.child_id, mended.reason, after.reason) == (failed.child_id, "done", "done")
    assert len(model.requests) == 2
    assert "Mended by hand." in model.requests[1].prompt


async def test_earlier_attempts_count_against_the_budget(project, model):
    model.script = turns(LIST.using(1000, 30_000), fail(400))
    async with open_orchestra(project.root, journal=True) as orchestra:
        batch = await orchestra.start([Job("worker", "Go.")], limits=Limits(max_tokens=60_000))
        reasons = [(await batch.wait())[0].reason]
        for _ in range(2):
            reasons += [(await (await orchestra.retry(batch.id)).wait())[0].reason]
    assert reasons == ["provider_error", "budget", "budget"]


async def test_a_follow_up_stays_on_the_model_of_the_retry(project, model):
    batch_id, _ = await first_run(project, model)
    model.script = turns(report("Mended."))
    async with open_orchestra(project.root, journal=True) as orchestra:
        built, *_ = await (await orchestra.retry("last", model="llamacpp:better")).wait()
        assert (await orchestra.resume(batch_id[:8])).id == batch_id
        [more] = await (await orchestra.message(built.items[1].child_id[:8], "More.")).wait()
    assert (more.reason, more.model) == ("done", "llamacpp:better")


async def test_a_message_reaches_a_success_that_waits_to_be_kept(project, model):
    batch_id, (_, review, _) = await first_run(project, model)
    gate = threading.Event()
    model.script = lambda seen: failing(seen).when(gate)
    async with open_orchestra(project.root, journal=True) as orchestra:
        batch = await orchestra.retry(batch_id)
        await orchestra.message(review.child_id, "Mind the tests.")
        gate.set()
        _, review, _ = await batch.wait()
    assert review.reason == "done"
    assert "Mind the tests." in model.requests[-1].last_user


async def test_work_that_was_done_again_outdates_its_review_whatever_it_reports(project, model):
    jobs = [*GRAPH[:2], Job("worker", "Judge.", after=["review"])]
    batch_id, _ = await first_run(project, model, jobs)
    model.script = turns(report("Fine."))
    async with open_orchestra(project.root, journal=True) as orchestra:
        await (await orchestra.retry(batch_id)).wait()
    assert jobs_asked(model.requests) == ["Build bad.", "Judge.", "Review."]


def test_items_that_a_new_plan_leaves_out_are_neither_run_nor_counted(project, model):
    def script(seen, plan, broken):
        if any(seen.prompt.startswith(each) for each in broken):
            return fail(400)
        return report("Fine.", data=plan) if seen.prompt.startswith("Plan") else report("Fine.")

    tasks = [
        {"name": "look", "prompt": "Look {item}.", "each": 2},
        {"name": "plan", "prompt": "Plan.", "after": ["look"], "outputSchema": {"type": "array"}},
        {"prompt": "Move {item}.", "each": {"task": "plan"}},
    ]
    model.script = lambda seen: script(seen, ["kept", "old", "bad"], ["Look 2", "Move bad"])
    given = json.dumps({"tasks": [{"agentName": "worker", **each} for each in tasks]})
    assert project.cli("run", "--tasks", "-", stdin=given).returncode == 1
    model.requests.clear()
    model.script = lambda seen: script(seen, ["kept", "new"], ["Move bad"])
    retried = project.cli("retry", "last")
    assert retried.returncode == 0
    assert "5 of 5 succeeded" in retried.stdout
    assert "To run again" not in retried.stderr
    moved = json.loads(project.cli("retry", "last", "--json").stdout)["results"][2]
    assert jobs_asked(model.requests) == ["Look 2.", "Move new.", "Plan."]
    assert {each["item"]: each["reason"] for each in moved["items"]} == {
        "kept": "done",
        "old": "skipped",
        "bad": "skipped",
        "new": "done",
    }
