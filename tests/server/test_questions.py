"""Questions in foreground calls and on Tasks, in both eras."""

import os
import sys
import time
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters, types

from support.asking import GATED, script
from support.model_server import ModelServer
from support.project import SERVER, Project
from support.waiting import block_until
from support.wire import LEGACY, MODERN, RpcError, WireClient, task_id

TOOL = "spawn_subagent"
ALLOW = {"action": "accept", "content": {"decision": "allow"}}
DENY = {"action": "accept", "content": {"decision": "deny"}}


@pytest.fixture(scope="module")
def model():
    with ModelServer() as server:
        server.script = script
        yield server


@pytest.fixture(scope="module")
def project(tmp_path_factory, model):
    project = Project(tmp_path_factory.mktemp("asking") / "my project", model.url)
    project.configure(mcps=[GATED])
    return project


@pytest.fixture(scope="module")
def connect(project):
    started = []
    with ExitStack() as stack:

        @cache
        def client(protocol):
            command = [SERVER, "--dir", project.root]
            wire = WireClient(command, protocol=protocol, elicitation={})
            started.append(stack.enter_context(wire))
            return wire

        yield client
    for each in started:
        assert (each.process.returncode, each.junk, each.requests) == (0, [], [])
        assert "Traceback" not in each.stderr


@pytest.fixture
def legacy(connect):
    return connect(LEGACY)


@pytest.fixture
def modern(connect):
    return connect(MODERN)


def batch(*prompts, **arguments):
    return {"tasks": [{"agentName": "worker", "prompt": p} for p in prompts], **arguments}


def summaries(result):
    return [item["report"]["summary"] for item in result["structuredContent"]["results"]]


def verdict(request):
    return ALLOW if "echo yes" in request["params"]["message"] else DENY


def again(client, arguments, asked, responses, **options):
    extra = {"requestState": asked["requestState"], "inputResponses": responses}
    return client.start_tool(TOOL, arguments, extra=extra, **options)


def poll(client, task, condition):
    block_until(lambda: condition(client.get_task(task)))
    return client.get_task(task)


THREE = ("bash echo yes", "bash echo no", "nest bash echo yes nested")


def check_three(result):
    allowed, denied, nested = summaries(result)
    assert "output:\nyes" in allowed
    assert "said no" in denied
    assert "yes nested" in nested


def test_legacy_call_has_several_questions_open_at_once(legacy):
    sent = legacy.start_tool(TOOL, batch(*THREE))
    requests = [legacy.next_request() for _ in THREE]
    assert {request["method"] for request in requests} == {"elicitation/create"}
    askers = sorted(request["params"]["message"].split()[0] for request in requests)
    assert askers == ["task_0", "task_1", "task_2/task_0"]
    for request in reversed(requests):
        legacy.respond(request, result=verdict(request))
    check_three(legacy.wait(sent))


@pytest.mark.parametrize(
    "reply", [{"error": {"code": -32603, "message": "no screen"}}, {"result": {"action": "yes"}}]
)
def test_legacy_reply_that_is_no_answer_refuses(legacy, reply):
    sent = legacy.start_tool(TOOL, batch("bash echo yes"))
    legacy.respond(legacy.next_request(), **reply)
    assert "nobody to ask" in summaries(legacy.wait(sent))[0]


def test_cancelling_a_legacy_call_withdraws_its_question(legacy, model):
    sent = legacy.start_tool(TOOL, batch("bash echo yes", "hang"))
    request = legacy.next_request()
    block_until(lambda: model.in_flight == 1)
    legacy.cancel_request(sent)
    legacy.wait_notification("notifications/cancelled", lambda p: p["requestId"] == request["id"])
    block_until(lambda: model.in_flight == 0)


def test_legacy_task_asks_while_its_result_is_awaited(legacy):
    task = task_id(legacy.call_tool(TOOL, batch(*THREE), as_task=True))
    poll(legacy, task, lambda state: state["status"] == "input_required")
    assert legacy.requests == []
    dropped = legacy.start("tasks/result", {"taskId": task})
    for _ in THREE:
        legacy.next_request()
    legacy.cancel_request(dropped)
    sent = legacy.start("tasks/result", {"taskId": task})
    for request in [legacy.next_request() for _ in THREE]:
        meta = request["params"]["_meta"]
        assert meta["io.modelcontextprotocol/related-task"] == {"taskId": task}
        legacy.respond(request, result=verdict(request))
    check_three(legacy.wait(sent))
    assert legacy.get_task(task)["status"] == "completed"


def test_modern_call_goes_on_across_rounds(modern, model):
    model.requests.clear()
    arguments = batch(*THREE)
    result = modern.call_tool(TOOL, arguments, progress_token="first")
    while result["resultType"] == "input_required":
        key, request = next(iter(result["inputRequests"].items()))  # the rest are asked again
        sent = again(modern, arguments, result, {key: verdict(request)}, progress_token="later")
        result = modern.wait(sent)
    check_three(result)
    assert sum(seen.turn == 0 for seen in model.requests) == 4
    assert "later" in {p["progressToken"] for p in modern.notified("notifications/progress")}


def test_a_wrong_retry_starts_nothing_and_loses_nothing(modern, model):
    model.requests.clear()
    arguments = batch("bash echo yes")
    asked = modern.call_tool(TOOL, arguments)
    answers = dict.fromkeys(asked["inputRequests"], ALLOW)

    def refused(sent):
        with pytest.raises(RpcError) as caught:
            modern.wait(sent)
        return caught.value.code == -32602

    assert refused(again(modern, batch("say other"), asked, answers))
    assert refused(again(modern, arguments, {"requestState": "made up"}, answers))
    assert refused(modern.start_tool(TOOL, arguments, extra={"inputResponses": answers}))
    assert "output:\nyes" in summaries(modern.wait(again(modern, arguments, asked, answers)))[0]
    assert refused(again(modern, arguments, asked, answers))
    assert len(model.requests) == 2


def test_cancelling_a_later_round_stops_the_batch(modern, model):
    arguments = batch("bash echo yes", "hang")
    asked = modern.call_tool(TOOL, arguments)
    model.requests.clear()
    sent = again(modern, arguments, asked, dict.fromkeys(asked["inputRequests"], ALLOW))
    block_until(lambda: any(seen.turn for seen in model.requests))
    modern.cancel_request(sent)
    block_until(lambda: model.in_flight == 0)


def test_a_batch_is_stopped_if_its_client_never_comes_back(project, model):
    impatient = (
        "import aether_orchestra_mcp as m, aether_orchestra_mcp.tasks.foreground as f;"
        "f._RETURN_SECONDS = 1; m.main()"
    )
    arguments = batch("bash touch late", "hang")
    command = [sys.executable, "-c", impatient, "--dir", project.root]
    with WireClient(command, elicitation={}) as client:
        asked = client.call_tool(TOOL, arguments)
        block_until(lambda: "did not come back" in client.stderr and model.in_flight == 0)
        answers = dict.fromkeys(asked["inputRequests"], ALLOW)
        with pytest.raises(RpcError, match="expired"):
            client.wait(again(client, arguments, asked, answers))
    assert not (project.root / "late").exists()


@pytest.mark.trio
async def test_the_official_client_gets_a_result_past_its_round_limit(project, model):
    async def allow(_context, _params):
        return types.ElicitResult(**ALLOW)

    server = StdioServerParameters(
        command=SERVER, args=["--dir", str(project.root)], env=dict(os.environ)
    )
    async with Client(server, elicitation_callback=allow) as client:
        result = await client.call_tool(TOOL, batch("repeat 11"))
    *allowed, last = model.requests[-1].results
    assert ["exitCode: 0" in each for each in allowed] == [True] * 10
    assert "nobody to ask" in last
    assert "10 rounds" in result.content[-1].text


def test_modern_task_lists_its_questions_until_each_is_answered(modern):
    task = task_id(modern.call_tool(TOOL, batch(*THREE, runInBackground=True), as_task=True))
    state = poll(modern, task, lambda state: len(state.get("inputRequests", ())) == 3)
    assert state["status"] == "input_required"
    answers = {key: verdict(request) for key, request in state["inputRequests"].items()}
    key, answer = answers.popitem()
    with pytest.raises(RpcError, match="still open"):
        modern.update_task(task, answers | {key: {"action": "yes"}})
    modern.update_task(task, {key: answer, "unknown": {"ignored": True}})
    assert modern.get_task(task)["inputRequests"].keys() == answers.keys()
    modern.update_task(task, answers)
    check_three(modern.await_task(task).result)


def test_cancelling_a_task_withdraws_its_questions(connect, protocol):
    client = connect(protocol)
    arguments = batch("bash echo yes", runInBackground=True)
    task = task_id(client.call_tool(TOOL, arguments, as_task=True))
    poll(client, task, lambda state: state["status"] == "input_required")
    client.cancel_task(task)
    state = client.get_task(task)
    assert (state["status"], "inputRequests" in state) == ("cancelled", False)


def test_a_tasks_status_counts_only_its_own_children(modern, model):
    model.requests.clear()
    arguments = batch("nest bash echo yes", "hang", runInBackground=True)
    task = task_id(modern.call_tool(TOOL, arguments, as_task=True))
    state = poll(modern, task, lambda state: "inputRequests" in state)
    block_until(lambda: any(seen.prompt.startswith("hang") for seen in model.requests))
    modern.update_task(task, dict.fromkeys(state["inputRequests"], ALLOW))
    state = poll(modern, task, lambda state: "; task_0 worker: done" in state["statusMessage"])
    modern.cancel_task(task)
    assert state["statusMessage"].startswith("1 of 2 ended")


@pytest.mark.parametrize(("protocol", "elicitation"), [(LEGACY, None), (MODERN, {"url": {}})])
def test_a_client_without_forms_gets_the_refusal(project, protocol, elicitation):
    command = [SERVER, "--dir", project.root]
    with WireClient(command, protocol=protocol, elicitation=elicitation) as client:
        waited = client.call_tool(TOOL, batch("bash echo yes"))
        handle = client.call_tool(TOOL, batch("bash echo yes", runInBackground=True), as_task=True)
        for result in (waited, client.await_task(task_id(handle)).result):
            assert "nobody to ask" in summaries(result)[0]
    assert client.requests == []


def test_any_tool_can_ask_before_and_during_a_task():
    def named(name):
        return {"action": "accept", "content": {"name": name}}

    command = [sys.executable, Path(__file__).with_name("other_tools.py")]
    with WireClient(command, tasks=True, elicitation={}) as client:
        asked = client.call_tool("ask_before_and_during")
        extra = {"requestState": asked["requestState"], "inputResponses": {"who": named("Ada")}}
        task = task_id(client.wait(client.start_tool("ask_before_and_during", extra=extra)))
        state = poll(client, task, lambda state: len(state.get("inputRequests", ())) == 2)
        requests = state["inputRequests"].items()
        client.update_task(task, {k: named(r["params"]["message"][-4:-1]) for k, r in requests})
        answers = client.await_task(task).result["structuredContent"]
    assert answers == {"Ada's cat?": "cat", "Ada's dog?": "dog"}


def test_a_legacy_question_passes_from_call_to_call(legacy):
    started = legacy.call_tool(TOOL, batch("bash echo yes", waitSeconds=0))["structuredContent"]
    wait = {"batchId": started["batchId"]}
    dropped = legacy.start_tool("wait_subagents", wait)
    first = legacy.next_request()
    legacy.cancel_request(dropped)
    legacy.wait_notification("notifications/cancelled", lambda p: p["requestId"] == first["id"])
    brief = legacy.call_tool("wait_subagents", wait | {"waitSeconds": 0.5})
    assert brief["structuredContent"]["results"][0]["activity"] == "waiting for a person's answer"
    legacy.requests.clear()
    sent = legacy.start_tool("wait_subagents", wait)
    legacy.respond(legacy.next_request(), result=ALLOW)
    assert "output:\nyes" in summaries(legacy.wait(sent))[0]


def test_a_modern_answer_counts_even_after_wait_seconds(modern):
    started = modern.call_tool(TOOL, batch("bash echo yes", waitSeconds=0))["structuredContent"]
    wait = {"batchId": started["batchId"], "waitSeconds": 0.2}
    while "inputRequests" not in (asked := modern.call_tool("wait_subagents", wait)):
        assert asked["structuredContent"]["results"][0]["status"] == "running"
    time.sleep(0.3)  # the person is slower than the wait
    answers = dict.fromkeys(asked["inputRequests"], ALLOW)
    extra = {"requestState": asked["requestState"], "inputResponses": answers}
    modern.wait(modern.start_tool("wait_subagents", wait, extra=extra))
    result = modern.call_tool("wait_subagents", wait | {"waitSeconds": 45})
    assert "output:\nyes" in summaries(result)[0]
