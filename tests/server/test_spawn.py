"""`spawn_subagent` as a host sees it."""

import json

import pytest

from support.processes import wait_for_pids, wait_until_gone
from support.project import SERVER, agent
from support.wire import MODERN, TASKS_EXTENSION, RpcError, WireClient, task_id

SPAWN = "spawn_subagent"


def spawn(client, arguments, **options):
    """The tool's result, by way of a Task if that is what the client gets."""
    answer = client.call_tool(SPAWN, arguments, **options)
    return client.await_task(task_id(answer)).result if task_id(answer) else answer


def progress(client, token):
    return [p for p in client.notified("notifications/progress") if p["progressToken"] == token]


def test_each_era_is_offered_only_its_own_tasks(client):
    capabilities = client.server["capabilities"]
    tool = client.list_tools()[0]
    if client.modern:
        assert capabilities["extensions"] == {TASKS_EXTENSION: {}}
        assert "tasks" not in capabilities
        assert "execution" not in tool
    else:
        assert capabilities["tasks"] == {"cancel": {}, "requests": {"tools": {"call": {}}}}
        assert "extensions" not in capabilities
        assert tool["execution"] == {"taskSupport": "optional"}


def test_invocable_agents_are_in_the_instructions_and_the_schema(client):
    tool = client.list_tools()[0]
    assert tool["name"] == SPAWN
    assert tool["annotations"] == {
        "readOnlyHint": False,
        "destructiveHint": True,
        "idempotentHint": False,
        "openWorldHint": True,
    }
    for text in client.server["instructions"], json.dumps(tool["inputSchema"], ensure_ascii=False):
        assert "scout" in text
        assert "Findet Dateien, 探す." in text
        assert "private" not in text


def test_results_keep_input_order_and_failures_stay_in_their_items(client, stage):
    arguments = stage.batch("read fact.txt", "fail", "say 完了")
    arguments["tasks"] += [{"agent_name": name, "prompt": "say x"} for name in ("nope", "private")]
    result = spawn(client, arguments)
    batch = result["structuredContent"]
    items = batch["results"]
    assert [(item["taskId"], item["status"], item["reason"]) for item in items] == [
        ("task_0", "success", "done"),
        ("task_1", "error", "provider_error"),
        ("task_2", "success", "done"),
        ("task_3", "error", "unknown_agent"),
        ("task_4", "error", "unknown_agent"),
    ]
    assert "4417" in items[0]["report"]["summary"]
    assert items[2]["report"]["summary"] == "完了"
    assert (items[0]["error"], items[3]["output"]) == (None, None)
    assert (batch["successCount"], batch["errorCount"]) == (2, 3)
    assert result["isError"] is False
    assert [json.loads(block["text"]) for block in result["content"]] == [batch]
    assert result["_meta"]["display"] == {"title": "Spawn agent", "value": "worker (2/5)"}


def test_an_empty_batch_has_no_results_and_no_display(client):
    result = spawn(client, {"tasks": []})
    batch = result["structuredContent"]
    assert (batch["results"], batch["successCount"], batch["errorCount"]) == ([], 0, 0)
    assert "display" not in result.get("_meta", {})


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({}, "tasks"),
        ({"tasks": 7}, "tasks"),
        ({"tasks": [{"agentName": "worker", "prompt": "say x"}, {"agentName": "a"}]}, "prompt"),
        ({"tasks": [], "runInBackground": "maybe"}, "runInBackground"),
    ],
)
def test_malformed_arguments_are_named_and_nothing_starts(client, stage, arguments, named):
    if client.tasks and not client.modern:
        with pytest.raises(RpcError, match=f"-32602: .*{named}"):
            client.call_tool(SPAWN, arguments)
    else:
        result = client.call_tool(SPAWN, arguments)
        assert result["isError"]
        assert named in result["content"][0]["text"]
    assert stage.model.requests == []


def test_an_unknown_tool_is_a_protocol_error(client):
    with pytest.raises(RpcError, match="-32602: Unknown tool 'spawn'"):
        client.call_tool("spawn")


def test_lines_that_are_not_requests_do_not_end_the_connection(plain):
    for line in "", "not json", "[]", '{"jsonrpc": "2.0"}':
        plain.send_line(line)
    assert len(plain.list_tools()) == 6


def test_progress_is_readable_and_increasing(client, stage):
    spawn(client, stage.batch("read fact.txt", "fail"), progress_token="lines")
    notes = progress(client, "lines")
    assert [note["progress"] for note in notes] == list(range(len(notes)))
    lines = [note["message"] for note in notes]
    first = [line for line in lines if line.startswith("task_0 worker: ")]
    assert (first[0], first[-1]) == ("task_0 worker: started", "task_0 worker: done")
    assert any("coding__read_file" in line for line in first)
    assert any(line.startswith("task_1 worker: provider_error") for line in lines)
    assert not any("\n" in line or "summary" in line for line in lines)


def test_there_is_no_progress_without_a_token(client, stage):
    before = len(client.notifications)
    spawn(client, stage.batch("say x"))
    assert len(client.notifications) == before


@pytest.mark.parametrize("background", [False, True])
def test_aether_gets_progress_in_its_own_form(shared_client, stage, monkeypatch, background):
    client, token = shared_client(MODERN, True), f"aether {background}"
    monkeypatch.setitem(client.info, "name", "aether")
    arguments = stage.batch("read fact.txt", "read absent.txt", "fail", runInBackground=background)
    spawn(client, arguments, progress_token=token)
    notes = [json.loads(note["message"]) for note in progress(client, token)]
    assert {note["agent_name"] for note in notes} == {"worker"}
    good, missing, failed = (
        [note["event"] for note in notes if note["task_id"] == f"task_{i}"] for i in range(3)
    )
    assert good[0] == {"category": "turn", "event": {"type": "started", "content": []}}
    assert good[1]["event"]["request"]["name"] == "coding__read_file"
    assert "4417" in good[2]["event"]["result"]["result"]
    assert good[3]["event"] == {"type": "ended", "outcome": {"status": "completed"}}
    assert "absent.txt" in missing[2]["event"]["error"]["error"]
    assert failed[-1]["event"]["outcome"]["status"] == "failed"


def test_cancelling_a_call_stops_its_children_and_no_others(client, stage, tmp_path):
    other = client.start_tool(SPAWN, stage.batch("gated spared"), as_task=False)
    arguments = stage.batch("hang", f"bash echo $$ >> '{tmp_path}/pids'; sleep 600")
    request = client.start_tool(SPAWN, arguments, as_task=False)
    pids = wait_for_pids(tmp_path / "pids")
    stage.until(lambda: stage.model.in_flight == 2)
    client.cancel_request(request)
    wait_until_gone(*pids)
    stage.until(lambda: stage.model.in_flight == 1)
    stage.gate.set()
    assert client.wait(other)["structuredContent"]["successCount"] == 1
    assert request not in client.responses


def test_without_usable_agents_only_an_empty_batch_is_accepted(project, stage):
    project.configure(agent(model="no-provider"))
    with WireClient([SERVER], cwd=project.root) as client:
        with pytest.raises(RpcError, match="-32602: No agent-invocable sub-agents"):
            client.call_tool(SPAWN, stage.batch("say x", runInBackground=True))
        assert spawn(client, {"tasks": []})["structuredContent"]["results"] == []
    assert "$.agents[0].model" in client.stderr
