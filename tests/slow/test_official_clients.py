"""The TypeScript SDK and the Inspector drive the real server. tests/http has the Python client."""

import json
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from support.asking import GATED, script
from support.http_server import serving
from support.model_server import ModelServer
from support.node import npm_program
from support.processes import wait_for_pids, wait_until_gone
from support.project import SERVER, Project, agent

TOKEN = "token-of-the-official-clients"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    with ModelServer(script) as model:
        project = Project(tmp_path_factory.mktemp("clients") / "my project", model.url)
        project.configure(agent(), agent("careful", mcps=[GATED]))
        yield project


@pytest.fixture(scope="module")
def url(project):
    env = {"AETHER_ORCHESTRA_TOKEN": TOKEN}
    with serving(SERVER, "--dir", project.root, "--http", "0", env=env) as served:
        yield served.url


@contextmanager
def typescript(url, scenario, *prompts):
    """Start a scenario. Calling what this yields lets it cancel, and returns what it saw."""
    modules = Path(npm_program("mcp-inspector")).parents[1]
    with subprocess.Popen(
        ["node", Path(__file__).with_name("typescript_client.cjs"), url, scenario, *prompts],
        env=os.environ | {"NODE_PATH": str(modules), "TOKEN": TOKEN},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as node:

        def finish():
            node.stdin.close()
            return json.loads(node.stdout.readline())

        try:
            yield finish
        finally:
            node.kill()


def assert_echoed(result, *words):
    items = result["structuredContent"]["results"]
    for item, word in zip(items, words, strict=True):
        assert item["status"] == "success"
        assert word in item["report"]["summary"]


def test_typescript_foreground(url):
    with typescript(url, "foreground", "bash echo eins", "bash echo 二") as finish:
        seen = finish()
    assert_echoed(seen["result"], "eins", "二")
    assert "task_1 worker: started" in seen["progress"]


def test_typescript_background(url):
    with typescript(url, "background", "bash echo later") as finish:
        created, *_, last = finish()
    assert (created["type"], last["type"]) == ("taskCreated", "result")
    assert last["result"]["structuredContent"]["batchId"] == created["task"]["taskId"]
    assert_echoed(last["result"], "later")


def test_typescript_answers_a_tasks_question(url):
    with typescript(url, "question", "bash echo $((6*7))") as finish:
        seen = finish()
    [question] = seen["questions"]
    assert "6*7" in question
    assert_echoed(seen["result"], "42")


def test_typescript_cancels_a_call(url, tmp_path):
    with typescript(url, "cancel-call", f"bash echo $$ >'{tmp_path}/pid'; sleep 600") as finish:
        pids = wait_for_pids(tmp_path / "pid")
        seen = finish()
        wait_until_gone(*pids)
    assert "no longer needed" in seen["error"]
    assert seen["ping"] == {}


def test_typescript_cancels_a_task(url, tmp_path):
    with typescript(url, "cancel-task", f"bash echo $$ >'{tmp_path}/pid'; sleep 600") as finish:
        pids = wait_for_pids(tmp_path / "pid")
        seen = finish()
    wait_until_gone(*pids)
    assert seen["task"]["status"] == "cancelled"
    [item] = seen["result"]["structuredContent"]["results"]
    assert item["reason"] == "cancelled"


def inspect(target, era, *arguments, home, cwd=None):
    command = [npm_program("mcp-inspector"), "--cli", target, "--protocol-era", era]
    command += ["--connect-timeout", "60000", "--format", "json", *arguments]
    if target == SERVER:  # It passes on only a few of its own variables.
        command += ["-e", "AETHER_ORCHESTRA_TRUST=1"]
    else:
        command += ["--stored-auth-only", "--header", f"Authorization: Bearer {TOKEN}"]
    env = os.environ | {"HOME": str(home)}  # it keeps files there
    done = subprocess.run(command, capture_output=True, text=True, env=env, cwd=cwd, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout), done.stderr


@pytest.mark.parametrize("era", ["legacy", "modern"])
def test_the_inspectors_strict_check_finds_nothing_in_any_schema(url, tmp_path, era):
    output, remarks = inspect(url, era, "--method", "tools/list", "--strict", home=tmp_path)
    names = {tool["name"] for tool in output["result"]["tools"]}
    assert names >= {"spawn_subagent", "wait_subagents", "cancel_subagents", "message_subagent"}
    assert (list(output), remarks) == (["result"], "")


@pytest.mark.parametrize(
    ("transport", "era", "background"),
    [("http", "legacy", False), ("http", "modern", True), ("stdio", "modern", True)],
)
def test_the_inspector_runs_a_batch(url, project, tmp_path, transport, era, background):
    tasks = [{"agentName": "worker", "prompt": "bash echo inspected"}]
    arguments = json.dumps({"tasks": tasks, "runInBackground": background})
    call = [
        "--method",
        "tools/call",
        "--tool-name",
        "spawn_subagent",
        "--tool-args-json",
        arguments,
    ]
    target = url if transport == "http" else SERVER
    output, _ = inspect(target, era, *call, home=tmp_path, cwd=project.root)
    assert_echoed(output["result"], "inspected")
