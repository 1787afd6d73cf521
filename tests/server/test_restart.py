"""Tasks and children beyond the server that began them."""

import signal

import pytest

from support.wire import LEGACY, MODERN, RpcError, task_id

SPAWN = "spawn_subagent"


def start(client, stage, *prompts):
    return task_id(client.call_tool(SPAWN, stage.batch(*prompts, runInBackground=True)))


def reasons(result):
    return [item["reason"] for item in result["structuredContent"]["results"]]


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM, None], ids=str)
def test_another_server_answers_for_one_that_has_gone(stage, shared_client, stop):
    others = [shared_client(protocol, True) for protocol in (LEGACY, MODERN)]
    with stage.connect(MODERN if stop else LEGACY, tasks=True) as first:
        dropped = start(first, stage, "hang")
        first.cancel_task(dropped)
        task = start(first, stage, "say kept", "hang")
        stage.until(lambda: "1 of 2 ended" in first.get_task(task)["statusMessage"])
        assert others[0].get_task(task)["status"] == "working"
        first.start_tool(SPAWN, stage.batch("gated foreground"), as_task=False)
        stage.until(lambda: any("foreground" in seen.prompt for seen in stage.model.requests))
        if stop:
            first.process.send_signal(stop)
            first.process.wait(60)
    assert "Traceback" not in first.stderr
    for other in others:  # one was following the Task, and one meets it only now
        outcome = other.await_task(task)
        assert (outcome.status, reasons(outcome.result)) == ("completed", ["done", "interrupted"])
        assert outcome.polls[-1]["statusMessage"] == "1 of 2 succeeded, 1 interrupted"
        kept = outcome.result["structuredContent"]["results"][0]
        assert kept["report"]["summary"] == "kept"
        outcome = other.await_task(dropped)
        assert (outcome.status, reasons(outcome.result)) == ("cancelled", ["cancelled"])
    latest = stage.project.cli("list", "--json").stdout.partition(task)[0]
    assert "foreground" in latest
    assert "interrupted" in latest
    asked = others[1].call_tool(
        "message_subagent", {"childId": kept["childId"], "message": "More?"}
    )
    assert (reasons(asked), stage.model.requests[-1].turn) == (["done"], 1)
    with pytest.raises(RpcError, match="-32602: No task"):
        others[1].get_task(kept["childId"])


def test_a_second_server_follows_steers_and_stops_a_task(stage, shared_client, tasker):
    owner = shared_client(LEGACY if tasker.modern else MODERN, True)
    task = start(owner, stage, "gated a", "hang", "hang")
    state = tasker.get_task(task)
    assert state["status"] == "working"
    assert state["statusMessage"].startswith("0 of 3 ended; task_")

    def use(tool, **arguments):
        return tasker.call_tool(tool, arguments, as_task=False)

    now = use("wait_subagents", batchId=task, waitSeconds=0)["structuredContent"]
    first, second, _ = (item["childId"] for item in now["results"])
    stage.until(lambda: stage.model.in_flight == 3)
    use("message_subagent", childId=first, message="Be brief.", waitSeconds=0)
    stopped = use("cancel_subagents", batchId=task, childId=second)
    assert reasons(stopped) == [None, "cancelled", None]
    stage.gate.set()
    assert reasons(use("wait_subagents", childId=first)) == ["done"]
    assert stage.model.requests[-1].last_user.endswith("Be brief.")
    tasker.cancel_task(task)
    assert owner.await_task(task).status == "cancelled"
    assert reasons(use("wait_subagents", batchId=task)) == ["done", "cancelled", "cancelled"]


def test_a_task_that_ended_at_wait_seconds_has_ended_for_every_server(stage, shared_client):
    owner, other = shared_client(LEGACY, True), shared_client(MODERN, True)
    brief, patient = (
        task_id(owner.call_tool(SPAWN, stage.batch("gated a", waitSeconds=seconds)))
        for seconds in (0.1, 1e300)
    )
    ended = owner.await_task(brief).polls[-1]
    seen = other.get_task(brief)
    assert (seen["status"], reasons(seen["result"])) == ("completed", [None])
    assert (seen["taskId"], seen["createdAt"]) == (brief, ended["createdAt"])
    assert other.get_task(patient)["status"] == "working"
    owner.call_tool("cancel_subagents", {"batchId": brief}, as_task=False)
    stage.gate.set()
    assert reasons(other.await_task(patient).result) == ["done"]
    assert other.get_task(brief)["status"] == "completed"


def test_a_cancel_that_finds_the_batch_finished_is_too_late(stage, shared_client):
    """The Task ends after its batch here, as its progress waits for a client that does not read."""
    other = shared_client(MODERN, True)
    with stage.connect(LEGACY, tasks=True, name="aether") as owner:
        stage.project.write("big.txt", ("x" * 99 + "\n") * 300)
        arguments = stage.batch("gated a", *["read big.txt"] * 12, runInBackground=True)
        task = task_id(owner.call_tool(SPAWN, arguments, progress_token=1))
        owner.reading.clear()
        stage.gate.set()
        assert other.await_task(task).status == "completed"
        sent = owner.start("tasks/cancel", {"taskId": task})
        owner.reading.set()
        with pytest.raises(RpcError, match="-32602: The task is already completed"):
            owner.wait(sent)
        assert owner.get_task(task)["status"] == "completed"
