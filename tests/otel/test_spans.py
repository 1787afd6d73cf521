"""What arrives at a collector, through the real exporter."""

import json

import pytest
import trio
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes as conventions
from opentelemetry.semconv._incubating.metrics import gen_ai_metrics

from aether_orchestra import Job, Limits, open_orchestra, run_sync
from support.collector import attributes
from support.model_server import call, calls, fail, hang, report, turns
from support.project import agent
from support.waiting import until

KEY = "sk-very-secret-0123456789"
WHERE = {
    "systemInstructions": ["You are a test agent."],
    "inputMessages": ["the-prompt", "the-path", "the-contents"],
    "outputMessages": ["the-path", "the-answer"],
    "toolDefinitions": ["oldString"],
    "toolCalls": ["the-path", "the-contents"],
}
EVERYTHING = dict.fromkeys(WHERE, True)


def lineage(span, spans):
    parent = next((each for each in spans if each.id == span.parent), None)
    return [*(lineage(parent, spans) if parent else ()), span.name]


@pytest.mark.filterwarnings("ignore:The attribute gen_ai:DeprecationWarning")  # They have moved.
def test_spans_and_metrics_follow_the_conventions(project, model, collector, traced):
    traced(agent(modelSettings={"temperature": 0, "maxTokens": 99}), content=EVERYTHING)
    project.write("a.txt", "text")
    model.script = turns(
        call("coding__read_file", filePath="a.txt").using(100, 7, 60, 30),
        report("done").using(200, 9),
    )
    outcome = project.run()

    spans = collector.spans()
    first, tool, second, child, batch = spans
    above = ["invoke_workflow batch", "invoke_agent worker"]
    assert lineage(tool, spans) == [*above, "execute_tool coding__read_file"]
    assert lineage(first, spans) == lineage(second, spans) == [*above, "chat scripted"]
    assert {(s.trace, s.error, s.service) for s in spans} == {
        (batch.trace, None, "aether-orchestra")
    }
    assert first.attributes.items() >= {
        ("gen_ai.provider.name", "llamacpp"),
        ("gen_ai.request.model", "scripted"),
        ("gen_ai.request.temperature", 0.0),
        ("gen_ai.request.max_tokens", 99),
        ("gen_ai.usage.input_tokens", 100),
        ("gen_ai.usage.output_tokens", 7),
        ("gen_ai.usage.cache_read.input_tokens", 60),
        ("gen_ai.usage.cache_write.input_tokens", 30),
        ("gen_ai.conversation.id", outcome.child_id),
    }
    assert first.attributes["gen_ai.response.finish_reasons"] == ["tool_call"]
    assert child.attributes["gen_ai.usage.input_tokens"] == 300
    assert tool.attributes["gen_ai.tool.call.id"] == "call_0_0"
    assert json.loads(tool.attributes["gen_ai.tool.call.arguments"]) == {"filePath": "a.txt"}
    history = json.loads(second.attributes["gen_ai.input.messages"])
    assert [m["parts"][0]["type"] for m in history] == ["text", "tool_call", "tool_call_response"]

    official = {value for name, value in vars(conventions).items() if name.startswith("GEN_AI")}
    used = {name for span in spans for name in span.attributes}
    official.add("gen_ai.usage.cache_write.input_tokens")  # Renamed since the package froze them.
    assert {name for name in used if not name.startswith("aether_orchestra.")} <= official
    for span in spans:
        assert conventions.GenAiOperationNameValues(span.attributes["gen_ai.operation.name"])

    metrics = collector.metrics()
    tokens = metrics[gen_ai_metrics.GEN_AI_CLIENT_TOKEN_USAGE]
    assert {attributes(p)["gen_ai.token.type"]: p.sum for p in tokens} == {
        "input": 300,
        "output": 16,
    }
    assert [p.count for p in metrics[gen_ai_metrics.GEN_AI_CLIENT_OPERATION_DURATION]] == [2]


def test_nested_children_hang_under_their_own_tool_call(project, model, collector, traced):
    servers = {"type": "inline", "servers": {"subagents": {"type": "in-memory"}}}
    traced(agent("lead", mcps=[servers]), agent("a"), agent("b"))
    spawns = [
        ("subagents__spawn_subagent", {"tasks": [{"agentName": name, "prompt": "leaf"}]})
        for name in "ab"
    ]
    model.script = lambda seen: (
        report("done") if seen.turn or seen.prompt.startswith("leaf") else calls(*spawns)
    )
    project.run(agent_name="lead")

    by_id = {span.id: span for span in collector.spans()}
    for index, name in enumerate("ab"):
        [leaf] = collector.spans(f"invoke_agent {name}")
        tool = by_id[by_id[leaf.parent].parent]
        assert tool.attributes["gen_ai.tool.call.id"] == f"call_0_{index}"
        assert by_id[tool.parent].name == "invoke_agent lead"


def test_failures_have_their_status_and_no_message(project, model, collector, traced):
    def script(seen):
        if seen.prompt.startswith("fail"):
            return fail(400, "it quoted private-words")
        if seen.turn:
            return report("done")
        return calls(("coding__read_file", {"filePath": "private-words"}), ("private-words", {}))

    model.script = script
    jobs = [Job("worker", "fail"), Job("worker", "misuse tools"), Job("nobody", "x")]
    run_sync(jobs, root=project.root)

    children = {s.attributes["aether_orchestra.task.id"]: s for s in collector.spans("invoke_a")}
    assert [children[f"task_{n}"].error for n in range(3)] == [
        "provider_error",
        None,
        "unknown_agent",
    ]
    assert {s.error for s in collector.spans("chat")} == {"fatal", None}
    assert {s.error for s in collector.spans("execute_tool")} == {"tool_error", "unknown_tool"}
    assert [s.error for s in collector.spans("invoke_workflow")] == ["child_failed"]
    assert all(s.attributes.get("error.type") == s.error for s in collector.spans())
    assert b"private-words" not in collector.everything


def test_each_attempt_is_a_span(project, model, collector, traced):
    replies = iter([fail(500, headers={"retry-after": "0"}), report("done")])
    model.script = lambda _: next(replies)
    project.run()
    assert [s.error for s in collector.spans()] == ["transient", None, None, None]


@pytest.mark.parametrize("how", ["batch", "caller", "close"])
async def test_stopped_work_says_why(how, project, model, collector, traced):
    model.script = turns(hang())
    async with open_orchestra(project.root) as orchestra, trio.open_nursery() as nursery:
        if how == "caller":
            nursery.start_soon(orchestra.run, [Job("worker", "x")])
        else:
            batch = await orchestra.start([Job("worker", "x")])
        await until(lambda: model.in_flight)
        if how == "batch":
            batch.cancel()
        nursery.cancel_scope.cancel()
    whole = "interrupted" if how == "close" else "cancelled"
    assert [s.error for s in collector.spans()] == ["cancelled", "cancelled", whole]


def test_a_timeout_is_not_a_cancellation(project, model, collector, traced):
    model.script = turns(hang())
    project.run(limits=Limits(timeout_seconds=0.2))
    assert [s.error for s in collector.spans("invoke_agent")] == ["timeout"]


@pytest.mark.parametrize("kind", [None, *WHERE])
def test_only_the_content_asked_for_is_sent(kind, project, model, collector, traced):
    traced(content={kind: True} if kind else {})
    project.write("the-path", "the-contents")
    model.script = turns(call("coding__read_file", filePath="the-path"), report("the-answer"))
    project.run("the-prompt")
    marks = {mark for each in WHERE.values() for mark in each}
    sent = {mark for mark in marks if mark.encode() in collector.everything}
    assert len(collector.spans()) == 5
    assert sent == marks & set(WHERE.get(kind, ()))


def test_keys_never_leave_and_odd_text_loses_no_span(
    project, model, collector, traced, monkeypatch
):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("COLLECTOR", "collector-token-1234")
    otlp = {"endpoint": collector.url, "headers": {"Authorization": "Bearer $COLLECTOR"}}
    traced(content=EVERYTHING, otlp=otlp)
    escaped = f'{{"filePath": "\\u0073{KEY[1:]} \\ud800"}}'
    model.script = turns(calls(("coding__read_file", escaped), (KEY, {})), fail(400, f"bad {KEY}"))
    project.run(f"探す collector-token-1234 {'x' * 15_970}{KEY}{'y' * 100_000}")

    assert len(collector.spans()) == 6
    assert "bad [hidden key]" in collector.spans("invoke_agent")[0].error
    for part in (KEY[:8], KEY[-10:], "collector-token", "y" * 1000):
        assert part.encode() not in collector.everything
    assert "探す".encode() in collector.everything
    assert {h["authorization"] for _, h, _ in collector.requests} == {"Bearer collector-token-1234"}
