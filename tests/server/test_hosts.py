"""The server as each host meets it. `tests/slow/test_real_hosts.py` runs the hosts themselves."""

import json

from support.model_server import report
from support.project import SERVER, Project, agent
from support.wire import LEGACY, MODERN, WireClient

SPAWN, WAIT = "spawn_subagent", "wait_subagents"
CODEX = "codex-mcp-client"


def use(client, tool, meta=None, **arguments):
    sent = client.start_tool(tool, arguments, extra={"_meta": meta or {}})
    result = client.wait(sent)
    assert not result["isError"], result
    return result["structuredContent"]


def test_a_known_host_gets_short_results_in_time(stage, tmp_path):
    with stage.connect(MODERN, "--host-timeout", "1", name=CODEX, cwd=tmp_path) as client:
        assert str(stage.project.root) in client.server["instructions"]
        early = use(client, SPAWN, **stage.batch("gated a"), wait_for_previous=True)
        assert (early["runningCount"], len(early["batchId"])) == (1, 8)
        assert (
            f"work in {stage.project.root}, but you are open in {tmp_path}" in early["warnings"][0]
        )
        assert use(client, WAIT)["batches"][0]["batchId"].startswith(early["batchId"])
        stage.gate.set()
        stage.until(lambda: use(client, WAIT, batchId=early["batchId"])["successCount"])

        turn = {
            "model": "m",
            "sandbox_mode": "read-only",
            "workspaces": {str(stage.project.root): {}},
        }
        extra = {"_meta": {"x-codex-turn-metadata": turn}}
        result = client.wait(client.start_tool(SPAWN, stage.batch("say MARK"), extra=extra))
        assert json.dumps(result).count("MARK") == 1
        [warning] = result["structuredContent"]["warnings"]
        assert "read-only" in warning
        assert "coding__bash" not in stage.model.requests[-1].tools

        left = use(client, SPAWN, **stage.batch("hang", runInBackground=True))
        assert f"{WAIT} with batchId {left['batchId']}" in left["next"]


def test_the_server_works_where_the_hosts_roots_are(project, model, tmp_path, protocol):
    model.script = lambda _: report("ok")
    other = Project(tmp_path / "other 探", model.url)
    other.configure(agent("theirs"))
    roots = {"roots": [{"uri": other.write("src/a.py", "").parent.as_uri()}]}
    arguments = {"tasks": [{"agentName": "theirs", "prompt": "Go."}]}
    with WireClient([SERVER], protocol=protocol, cwd=project.root, roots=True) as client:
        sent = client.start_tool(SPAWN, arguments)
        if protocol == LEGACY:
            client.respond(client.next_request(), result=roots)
        else:
            asked = client.wait(sent)
            answers = dict.fromkeys(asked["inputRequests"], roots)
            extra = {"inputResponses": answers, "requestState": asked["requestState"]}
            sent = client.start_tool(SPAWN, arguments, extra=extra)
        assert client.wait(sent)["structuredContent"]["successCount"] == 1
        assert str(other.root) in model.requests[0].prompt + model.requests[0].system
        assert "**theirs**" in json.dumps(client.list_tools())


def test_a_detached_batch_outlives_its_host(stage, shared_client):
    with stage.connect(LEGACY) as client:
        batch = use(client, SPAWN, **stage.batch("gated a", detach=True))["batchId"]
    stage.gate.set()
    assert use(shared_client(LEGACY, False), WAIT, batchId=batch)["successCount"] == 1


def test_the_definitions_of_a_new_project_are_under_6_kb(project):
    (project.root / ".aether/settings.json").unlink()
    assert project.cli("init", "--model", "llamacpp:scripted").returncode == 0
    project.orchestra_json(checks={"tests": "true"}, modelAliases={"fast": "llamacpp:fast"})
    with WireClient([SERVER], protocol=LEGACY, cwd=project.root) as client:
        tools = client.list_tools()
    assert len(tools) == 6
    assert len(json.dumps(tools, separators=(",", ":")).encode()) < 6000
