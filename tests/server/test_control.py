"""Work that outlives its call, on hosts without Tasks."""

import json

import pytest

from support.wire import LEGACY, task_id

SPAWN, WAIT = "spawn_subagent", "wait_subagents"
CANCEL, MESSAGE = "cancel_subagents", "message_subagent"


def use(client, tool, **arguments):
    result = client.call_tool(tool, arguments, as_task=False)
    assert not result["isError"], result
    assert json.loads(result["content"][0]["text"]) == result["structuredContent"]
    return result["structuredContent"]


def leave(client, stage, *prompts):
    """Start a batch; return its id and its children's."""
    batch = use(client, SPAWN, **stage.batch(*prompts, waitSeconds=0))
    return batch["batchId"], *(item["childId"] for item in batch["results"])


def statuses(batch):
    return [item["status"] for item in batch["results"]]


def test_the_rest_go_on_and_show_what_they_are_doing(plain, stage):
    batch, quick, busy, _ = leave(plain, stage, "say a", "bash sleep 600", "gated c")
    one = use(plain, WAIT, batchId=batch, childId=quick)
    assert (statuses(one), one["successCount"]) == (["success"], 1)

    def in_its_tool():
        [item] = use(plain, WAIT, batch_id=batch, child_id=busy, wait_seconds=0.1)["results"]
        return item if item["activity"] == "coding__bash" and item["idleSeconds"] > 0 else None

    item = stage.until(in_its_tool)
    assert (item["taskId"], item["status"], item["usage"]["turns"]) == ("task_1", "running", 1)
    stopped = use(plain, CANCEL, batchId=batch, childId=busy)
    assert statuses(stopped) == ["success", "cancelled", "running"]
    stage.gate.set()
    assert statuses(use(plain, WAIT, batchId=batch)) == ["success", "cancelled", "success"]


def test_cancelling_a_wait_or_a_steering_call_stops_no_child(plain, stage):
    batch, child = leave(plain, stage, "gated a")
    stage.until(lambda: stage.model.in_flight == 1)
    waiting = plain.start_tool(WAIT, {"batchId": batch})
    steering = plain.start_tool(MESSAGE, {"childId": child, "message": "Be brief."})
    use(plain, WAIT, batchId=batch, waitSeconds=0.3)
    plain.cancel_request(waiting)
    plain.cancel_request(steering)
    assert statuses(use(plain, WAIT, batchId=batch, waitSeconds=0.1)) == ["running"]
    stage.gate.set()
    assert statuses(use(plain, WAIT, batchId=batch)) == ["success"]
    assert stage.model.requests[-1].last_user.endswith("Be brief.")


def test_a_follow_up_has_the_history_and_a_batch_of_its_own(plain, stage):
    first = use(plain, SPAWN, **stage.batch("Go.", "Go.", context="say shared"))
    assert [seen.prompt[:15] for seen in stage.model.requests] == ["say shared\n\nGo."] * 2
    child = first["results"][1]["childId"]
    second = use(plain, MESSAGE, childId=child, message="And then?")
    assert [(i["childId"], i["status"]) for i in second["results"]] == [(child, "success")]
    assert second["batchId"] != first["batchId"]
    seen = stage.model.requests[-1]
    assert (seen.turn, seen.last_user[:9]) == (1, "And then?")


def test_cancelling_a_follow_up_stops_it(plain, stage):
    batch, child = leave(plain, stage, "hang")
    stage.until(lambda: stage.model.in_flight == 1)
    assert statuses(use(plain, CANCEL, batchId=batch)) == ["cancelled"]
    stage.until(lambda: stage.model.in_flight == 0)
    sent = plain.start_tool(MESSAGE, {"childId": child, "message": "Again."})
    stage.until(lambda: stage.model.in_flight == 1)
    plain.cancel_request(sent)
    stage.until(lambda: stage.model.in_flight == 0)


def test_a_child_is_stopped_in_its_follow_up_even_by_its_first_batchs_id(plain, stage):
    batch, child = leave(plain, stage, "hang")
    use(plain, CANCEL, batchId=batch)
    again = use(plain, MESSAGE, childId=child, message="Again.", waitSeconds=0)["batchId"]
    assert use(plain, CANCEL, batchId=batch, childId=child)["batchId"] == again
    assert statuses(use(plain, WAIT, batchId=again, waitSeconds=0)) == ["cancelled"]
    assert use(plain, CANCEL, batchId=batch, childId=child)["batchId"] == batch


def test_cancel_subagents_cancels_the_task_too(tasker, stage):
    task = task_id(tasker.call_tool(SPAWN, stage.batch("hang", runInBackground=True)))
    assert statuses(use(tasker, CANCEL, batchId=task)) == ["cancelled"]
    assert tasker.await_task(task).status == "cancelled"


def test_a_host_that_makes_every_call_a_task_gets_wait_seconds_too(shared_client, stage):
    client = shared_client(LEGACY, True)
    task = task_id(client.call_tool(SPAWN, stage.batch("gated a", waitSeconds=0.1)))
    outcome = client.await_task(task)
    assert outcome.polls[-1]["statusMessage"] == "0 of 1 succeeded, 1 running"
    stage.gate.set()
    assert statuses(use(client, WAIT, batchId=task)) == ["success"]


def test_bad_arguments_are_named_and_stop_nothing(plain, stage):
    batch, child = leave(plain, stage, "gated a")
    for tool, arguments, named in [
        (SPAWN, stage.batch("hang", waitSeconds=-1), "$.waitSeconds"),
        (SPAWN, stage.batch("hang", waitSeconds=True), "$.waitSeconds"),
        (SPAWN, stage.batch("hang", context=["x"]), "$.context"),
        (CANCEL, {}, '"batchId" is missing'),
        (WAIT, {"batchId": "absent"}, "no batch or child"),
        (WAIT, {"batchId": batch, "childId": ""}, "has no child"),
        (WAIT, {"batchId": batch, "offset": 0.5}, "$.offset"),
        (WAIT, {"batchId": batch, "waitSeconds": "soon"}, "$.waitSeconds"),
        (CANCEL, {"batchId": batch, "childID": child}, '"childID"; did you mean "childId"'),
        (CANCEL, {"batchId": child}, f"its batchId is {batch}"),
        (MESSAGE, {"childId": batch, "message": "Hi."}, "is a batch"),
        (MESSAGE, {"childId": child, "message": " "}, "empty"),
    ]:
        result = plain.call_tool(tool, arguments)
        assert result["isError"]
        assert named in result["content"][0]["text"]
    stage.gate.set()
    assert statuses(use(plain, WAIT, batchId=batch)) == ["success"]


@pytest.mark.parametrize("protocol", [LEGACY])
def test_a_long_result_is_paged_and_one_child_comes_whole(plain, stage):
    text = "語" * 30_000
    arguments = stage.batch(f"say {text}")
    arguments["tasks"] += [{"agentName": "nobody", "prompt": "x"}] * 200
    pages = [use(plain, SPAWN, **arguments)]
    batch, long = pages[0]["batchId"], pages[0]["results"][0]
    while offset := pages[-1].get("nextOffset"):
        pages.append(use(plain, WAIT, batchId=batch, offset=offset))
    assert len(pages) > 1
    assert all(len(json.dumps(page, ensure_ascii=False)) <= 45_000 for page in pages)
    assert {page["errorCount"] for page in pages} == {200}
    places = [item["taskId"] for page in pages for item in page["results"]]
    assert places == [f"task_{i}" for i in range(201)]
    [whole] = use(plain, WAIT, batchId=batch, childId=long["childId"])["results"]
    assert long["truncated"]
    assert (whole["report"]["summary"], "truncated" in whole) == (text, False)
