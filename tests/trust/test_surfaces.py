"""Giving, keeping and withdrawing approval: in Python, at a terminal and in a host."""

import asyncio
import json

import pytest

from aether_orchestra import Job, TrustError, UsageError, aio, open_orchestra
from support.project import CLI, SERVER
from support.window import open_window
from support.wire import LEGACY, MODERN, WireClient

JOBS = [Job("worker", "Go.")]
SPAWN = {"tasks": [{"agentName": "worker", "prompt": "Go."}]}


@pytest.fixture(autouse=True)
def _one_power(clone):
    clone.orchestra_json(checks={"tests": "make test"})


def approve(clone):
    with pytest.raises(TrustError) as raised:
        clone.run()
    raised.value.approve()


def test_trust_in_python_is_for_that_block_alone(clone, monkeypatch):
    async def on_asyncio():
        async with aio.open_orchestra(clone.root, trust=True) as orchestra:
            return await orchestra.run(JOBS)

    assert clone.run(trust=True).reason == asyncio.run(on_asyncio())[0].reason == "done"
    with pytest.raises(UsageError, match="trust"):
        clone.run(trust="false")
    monkeypatch.setenv("AETHER_ORCHESTRA_TRUST", "1")
    assert clone.run().reason == "done"
    monkeypatch.setenv("AETHER_ORCHESTRA_TRUST", "0")
    with pytest.raises(aio.TrustError):
        aio.run_sync(JOBS, root=clone.root)


def test_only_a_change_of_power_is_asked_again(clone, monkeypatch):
    def provider(**entry):
        lab = {"url": "http://127.0.0.1:9", "headers": {"X-Key": "$LAB"}} | entry
        clone.orchestra_json(providers={"lab": lab}, limits={"maxTurns": 5})

    provider()
    before = sorted(clone.root.rglob("*"))
    approve(clone)
    assert sorted(clone.root.rglob("*")) == before
    monkeypatch.setenv("LAB", "a-new-key-0123456789")
    path = clone.root / ".aether/orchestra.json"
    path.write_text(json.dumps(json.loads(path.read_text()), indent=3, sort_keys=True))
    assert clone.asks() == []
    provider(headers={"X-Key": "$HOME"})
    assert len(clone.asks()) == 1


def test_an_approval_is_for_one_folder(clone):
    approve(clone)
    clone.root = clone.root.rename(clone.root.with_name("another"))
    assert len(clone.asks()) == 1


async def test_an_edit_while_open_needs_approval_and_an_answer_covers_what_was_shown(clone):
    async with open_orchestra(clone.root) as orchestra:
        with pytest.raises(TrustError) as first:
            await orchestra.run(JOBS)
        clone.orchestra_json(checks={"tests": "make test", "other": "make other"})
        first.value.approve()
        with pytest.raises(TrustError, match="make other") as second:
            await orchestra.run(JOBS)
        assert "make test" not in second.value.question
        second.value.approve()
        [outcome] = await orchestra.run(JOBS)
        clone.orchestra_json(checks={"tests": "make again"})
        with pytest.raises(TrustError):
            await orchestra.message(outcome.child_id, "Go on.")


def test_the_commands_with_no_terminal(clone, model):
    ran = clone.cli("run", "-t", "worker", "Go.")
    assert (ran.returncode, model.requests) == (2, [])
    assert "make test" in ran.stderr
    assert "aether-orchestra trust" in ran.stderr
    assert clone.cli("trust", stdin="y\n").returncode == 2
    assert "make test" in clone.cli("trust", "--yes").stdout
    assert 'approved: .aether/orchestra.json: run the command "make' in clone.cli("check").stdout
    assert clone.run().reason == "done"
    assert clone.cli("trust", "--revoke").returncode == 0
    assert len(clone.asks()) == 1


def test_a_worker_is_refused_before_it_connects(clone):
    clone.orchestra_json(temporal={"address": "127.0.0.1:9"})
    ended = clone.cli("worker")
    assert ended.returncode == 2
    assert "aether-orchestra trust" in ended.stderr


def test_init_approves_only_what_it_writes(clone):
    (clone.root / ".aether/settings.json").unlink()
    assert clone.cli("init", "--model", "acp:claude").returncode == 0
    [power] = clone.asks()
    assert "make test" in power


@pytest.mark.parametrize(("answer", "code"), [("yes", 0), ("no", 2)])
def test_a_terminal_asks(clone, model, answer, code):
    with open_window([CLI, "run", "-t", "worker", "Go."], clone.root, TERM="dumb") as window:
        assert "make test" in window.until("[yes/no]")
        window.type(f"{answer}\n")
        assert window.finish() == code
    assert (bool(model.requests), bool(clone.asks())) == (not code, bool(code))


@pytest.mark.parametrize("protocol", [LEGACY, MODERN])
def test_a_host_with_elicitation_asks(clone, model, protocol):
    def spawn(**answer):
        sent = client.start_tool("spawn_subagent", SPAWN)
        if client.modern:
            asked = client.wait(sent)
            [(key, question)] = asked["inputRequests"].items()
            extra = {"requestState": asked["requestState"], "inputResponses": {key: answer}}
            sent = client.start_tool("spawn_subagent", SPAWN, extra=extra)
        else:
            client.respond(question := client.next_request(), result=answer)
        assert "make test" in question["params"]["message"]
        return client.wait(sent)

    with WireClient([SERVER], cwd=clone.root, protocol=protocol, elicitation={}) as client:
        assert spawn(action="cancel")["isError"]
        assert spawn(action="accept", content={})["isError"]
        assert spawn(action="accept", content={"decision": "deny"})["isError"]
        assert not model.requests
        assert not spawn(action="accept", content={"decision": "allow"}).get("isError")
    assert (len(model.requests), clone.asks()) == (1, [])


def test_any_other_host_is_refused_until_the_user_approves(clone):
    with WireClient([SERVER], cwd=clone.root) as client:
        result = client.call_tool("spawn_subagent", SPAWN)
        assert result["isError"]
        assert "aether-orchestra trust" in result["content"][0]["text"]
        approve(clone)
        assert not client.call_tool("spawn_subagent", SPAWN).get("isError")


def test_a_dry_run_shows_the_tasks_and_says_that_they_need_approval(clone):
    ended = clone.cli("run", "--dry-run", "-t", "worker", "Go.")
    assert (ended.returncode, "Go." in ended.stdout) == (1, True)
    assert "aether-orchestra trust" in ended.stderr
