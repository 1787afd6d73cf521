"""The `telemetry` setting, and what happens when it or its collector is wrong."""

import json
import subprocess
import sys
import threading

import pytest

from aether_orchestra import Job, Succeeded, check, open_orchestra
from support.waiting import block_until, until

JOBS = [Job("worker", "x")]


def paths(collector):
    return {path for path, _, _ in collector.requests}


def test_off_imports_nothing(project, collector, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
    code = (
        "import sys, aether_orchestra as o;"
        "print(o.run_sync([o.Job('worker', 'x')], root=sys.argv[1])[0].reason,"
        "[m for m in sys.modules "
        "if m.startswith(('opentelemetry', 'aether_orchestra._telemetry.'))])"
    )
    assert subprocess.check_output([sys.executable, "-c", code, project.root]) == b"done []\n"
    assert collector.requests == []


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"traces": {"enabled": False}}, {"/v1/metrics"}),
        ({"metrics": {"enabled": False}}, {"/v1/traces"}),
        ({"sampleRatio": 0}, {"/v1/metrics"}),
        ({"enabled": False}, set()),
    ],
)
def test_switches(fields, expected, project, collector, traced):
    traced(**fields)
    project.run()
    assert paths(collector) == expected


def test_the_layers_merge_field_by_field(project, collector, tmp_path):
    otlp = {"endpoint": f"{collector.url}/base/", "headers": {"X-A": "user", "X-B": "user"}}
    users = {"serviceName": "mine", "captureContent": True, "otlp": otlp}
    (tmp_path / "home").mkdir()
    (tmp_path / "home/settings.json").write_text(json.dumps({"agents": [], "telemetry": users}))
    otlp = {"tracesEndpoint": f"{collector.url}/traces", "headers": {"x-b": "project"}}
    project.configure(telemetry={"content": {"inputMessages": False}, "otlp": otlp})
    project.run()
    assert paths(collector) == {"/traces", "/base/v1/metrics"}
    assert {(h["x-a"], h["x-b"]) for _, h, _ in collector.requests} == {("user", "project")}
    [chat] = collector.spans("chat")
    assert chat.service == "mine"
    assert "gen_ai.output.messages" in chat.attributes
    assert "gen_ai.input.messages" not in chat.attributes


def test_the_standard_variable_completes_the_setting(project, collector, monkeypatch):
    project.configure(telemetry={})
    [problem] = check(project.root)
    assert "there is no collector" in problem.message
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
    project.run()
    assert paths(collector) == {"/v1/traces", "/v1/metrics"}


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"sampleRatio": 2}, "sampleRatio: expected a number from 0 to 1"),
        ({"content": True}, "content: expected an object"),
        ({"content": {"toolCalls": "false"}}, "toolCalls: expected true or false"),
        ({"otlp": {"endpoint": "collector"}}, "endpoint: must be an http://"),
        ({"otlp": {"protocol": "grpc"}}, 'expected one of "http/protobuf"'),
        ({"otlp": {"headers": {"a": "$NOT_SET_HERE"}}}, "NOT_SET_HERE is not set"),
        ({"otlp": {"headers": {"a": "b\nc: d"}}}, "line break"),
    ],
)
def test_a_mistake_costs_only_the_telemetry(fields, complaint, project, collector, traced):
    traced(**fields)
    [problem] = check(project.root)
    assert problem.severity == "warning"
    assert complaint in problem.message
    assert isinstance(project.run(), Succeeded)
    assert collector.requests == []


def test_a_missing_extra_is_named(project, traced, monkeypatch):
    monkeypatch.setitem(sys.modules, "opentelemetry.sdk", None)
    [problem] = check(project.root)
    assert "aether-orchestra[otel]" in problem.message
    assert isinstance(project.run(), Succeeded)


async def test_an_edit_flushes_the_old_exporter(project, collector, traced):
    before = set(threading.enumerate())
    async with open_orchestra(project.root) as orchestra:
        await orchestra.run(JOBS)
        traced(serviceName="renamed")
        await orchestra.run(JOBS)
        await until(collector.spans)
    assert [s.service for s in collector.spans("chat")] == ["aether-orchestra", "renamed"]
    assert not [t for t in set(threading.enumerate()) - before if t.name.startswith("Otel")]


@pytest.mark.parametrize("status", [None, 503])
async def test_a_dead_collector_holds_up_neither_batches_nor_the_close(
    status, project, collector, traced, monkeypatch, caplog
):
    # An export outlasts the test's own time limit, so to wait for one is to fail.
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "1000")
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "1")
    monkeypatch.setattr("aether_orchestra._telemetry.export.CLOSE_SECONDS", 0.2)
    collector.status = status
    before = set(threading.enumerate())
    async with open_orchestra(project.root) as orchestra:
        await orchestra.run(JOBS)
        await until(lambda: collector.requests)
        [outcome] = await orchestra.run(JOBS)
    assert isinstance(outcome, Succeeded)
    assert "the rest is dropped" in caplog.text
    collector.release()
    block_until(lambda: not [t for t in set(threading.enumerate()) - before if "Otel" in t.name])


def test_a_wrong_variable_costs_only_the_telemetry(project, traced, monkeypatch, caplog):
    monkeypatch.setenv("OTEL_METRIC_EXPORT_INTERVAL", "-1")
    before = set(threading.enumerate())
    assert isinstance(project.run(), Succeeded)
    assert "telemetry is off" in caplog.text
    assert not [t for t in set(threading.enumerate()) - before if t.name.startswith("Otel")]
