"""An installed coding agent is a child like any other."""

import json
import signal
import subprocess

import pytest
import trio

from aether_orchestra import Command, Job, Limits, ToolStarted, open_orchestra, run_sync
from support.acp import DEAF, HANG, closes, costs, error, read, run, says, tool, write
from support.model_server import fail, report, turns
from support.processes import wait_for_pids, wait_until_gone
from support.project import CLI
from support.repository import commit_all
from support.waiting import block_until


def test_its_calls_are_its_evidence_and_its_reports_its_usage(project, acp):
    project.write("a.txt", "A")
    commit_all(project.root)
    steps = read("a.txt"), write("b.txt"), run("touch c.txt; exit 3"), run("touch d", asks=False)
    acp.play([says("Looking."), *steps, closes("Did it.", "b.txt", "c.txt"), costs(0.25)])
    outcome = project.run("Fix it.")
    assert (outcome.reason, outcome.model, outcome.warnings) == ("done", "acp:scripted", ())
    evidence, usage = outcome.evidence, outcome.usage
    assert (evidence.files_read, evidence.files_changed) == (("a.txt",), ("b.txt", "c.txt", "d"))
    assert evidence.commands == (Command("touch c.txt; exit 3", 3), Command("touch d", 0))
    assert (usage.turns, usage.input_tokens, usage.cached_tokens) == (5, 150, 50)
    assert usage.cost_usd == 0.25
    assert acp.answers == ["allow_once"] * 3
    assert acp.prompts[0].index("You are a test agent.") < acp.prompts[0].index("Fix it.")


def test_what_it_does_not_report_is_null(project, acp):
    acp.play([closes("Done."), {"result": {"stopReason": "end_turn"}}])
    usage = project.run().usage
    assert (usage.input_tokens, usage.output_tokens, usage.cost_usd) == (None, None, None)


def test_a_check_and_a_schema_send_it_back_in_its_session(project, acp):
    acp.configure(orchestra={"checks": {"ok": "grep -q right a.txt"}})
    commit_all(project.root)
    acp.play(
        [write("a.txt", "wrong"), closes("Tried.", data="one")],
        [write("late.txt"), closes("Tried.", data=1)],
        [write("a.txt", "right"), closes("Fixed.", "a.txt", data=2)],
    )
    job = Job("worker", "Go.", isolation="worktree", check="ok", output_schema={"type": "integer"})
    [outcome] = run_sync([job], root=project.root)
    assert (outcome.reason, outcome.report.data, outcome.changes.files) == ("done", 2, ("a.txt",))
    assert not (project.root / "a.txt").exists()
    assert "failed the check" in acp.prompts[2]
    assert "Go." not in acp.prompts[2]
    assert len(acp.log("start")) == 1


def test_only_a_false_claim_fails_it(project, acp):
    project.write("a.txt", "A")
    acp.play([tool("think", "touch unseen.txt", asks=False), closes("Done.", "unseen.txt")])
    assert project.run().reason == "done"
    acp.play([read("a.txt"), closes("Done.", "a.txt")])
    assert project.run().reason == "unsupported_claim"


async def test_a_follow_up_loads_its_conversation(project, acp):
    acp.play([closes("First."), costs(1)], [closes("Second."), costs(1.5)])
    async with open_orchestra(project.root) as orchestra:
        [first] = await orchestra.run([Job("worker", "One.")])
        [second] = await orchestra.run([Job("worker", "Two.", resume=first.child_id)])
        acp.play([closes("Third.")], answers={"session/load": error("gone")})
        [third] = await orchestra.run([Job("worker", "Three.", resume=first.child_id)])
    assert (second.report.summary, second.usage.cost_usd) == ("Second.", 0.5)
    assert "REPLAYED" not in second.output
    assert "One." not in acp.prompts[1]
    assert all(word in acp.prompts[2] for word in ("test agent", "One.", "Second.", "Three."))
    assert "could not load" in third.warnings[0]


def test_resume_after_a_kill_goes_on_in_its_session(project, acp, tmp_path):
    pids = tmp_path / "pids"
    acp.play([run(f"echo $$ > {pids}; exec sleep 300", hangs=True)], [closes("Went on.")])
    with subprocess.Popen(
        [CLI, "run", "--dir", project.root, "-t", "worker", "Go."], stderr=subprocess.DEVNULL
    ) as process:
        running = wait_for_pids(pids)
        process.send_signal(signal.SIGKILL)
    wait_until_gone(*running, acp.log("start")[0]["pid"])
    [child] = json.loads(project.cli("resume", "last", "--json").stdout)["results"]
    assert (child["report"]["summary"], child["usage"]["inputTokens"]) == ("Went on.", None)
    assert "sleep 300" in child["evidence"]["commands"][0]["command"]
    assert (len(acp.log("session/new")), len(acp.log("session/load"))) == (1, 1)
    assert "interrupted" in acp.prompts[1]


@pytest.mark.parametrize("hears", [True, False])
async def test_a_cancel_leaves_nothing_behind(project, acp, tmp_path, hears):
    pids = tmp_path / "pids"
    detached = run(f"setsid sleep 300 >/dev/null 2>&1 & echo $! > {pids}")
    acp.play([detached, run("sleep 300", hangs=True) if hears else DEAF])
    async with open_orchestra(project.root) as orchestra:
        batch = await orchestra.start([Job("worker", "Go.")])
        running = await trio.to_thread.run_sync(wait_for_pids, pids)
        batch.cancel()
        [outcome] = await batch.wait()
        wait_until_gone(*running, acp.log("start")[0]["pid"])
    assert outcome.reason == "cancelled"


async def test_a_message_reaches_it_between_turns(project, acp, tmp_path):
    go = tmp_path / "go"
    acp.play([run(f"until [ -e {go} ]; do sleep 0.02; done"), HANG], [closes("Steered.")])
    async with open_orchestra(project.root) as orchestra:
        batch = await orchestra.start([Job("worker", "Go.")])
        async with batch.watch() as events:
            async for started in events:
                if isinstance(started, ToolStarted):
                    break
        await orchestra.message(started.child_id, "Use tabs.")
        go.touch()
        [outcome] = await batch.wait()
    assert (started.name, outcome.report.summary) == ("acp__execute", "Steered.")
    assert acp.prompts[1] == "Use tabs."


def test_at_its_last_turn_it_reports_and_does_no_more(project, acp):
    acp.play([run("true"), run("true"), HANG], [write("late.txt"), closes("Half.")])
    outcome = project.run(limits=Limits(max_turns=3))
    assert (outcome.reason, outcome.report.summary) == ("max_turns", "Half.")
    assert not (project.root / "late.txt").exists()


def test_one_that_hangs_times_out(project, acp):
    acp.play([HANG])
    assert project.run(limits=Limits(timeout_seconds=1)).reason == "timeout"


async def test_few_run_at_once_and_the_rest_queue(project, acp, tmp_path):
    go = tmp_path / "go"
    acp.play([run(f"until [ -e {go} ]; do sleep 0.02; done"), closes("Done.")])
    async with open_orchestra(project.root) as orchestra:
        batch = await orchestra.start([Job("worker", "Go.")] * 6)
        await trio.to_thread.run_sync(block_until, lambda: len(acp.answers) >= 4)
        assert len(acp.log("start")) == 4
        go.touch()
        assert [outcome.reason for outcome in await batch.wait()] == ["done"] * 6


@pytest.mark.parametrize(
    ("steps", "reason", "words"),
    [
        ([error("Authentication required", -32000)], "setup_failed", "run `codex login`"),
        ([error("You've hit your usage limit.")], "quota", "`aether-orchestra retry last`"),
        ([says("unexpected status 500")], "provider_error", "unexpected status 500"),
        ([{"exit": "out of memory"}], "provider_error", "exited with status 1"),
        ([{"print": "<html>"}, HANG], "provider_error", "no ACP message: '<html>'"),
        ([{"result": {"stopReason": "refusal"}}], "refused", "refused"),
        ([closes("Half."), {"result": {"stopReason": "max_tokens"}}], "incomplete", "short"),
        ([closes("Done."), {"result": []}], "provider_error", "ended its work early"),
    ],
)
def test_each_failure_has_its_reason(project, acp, steps, reason, words):
    acp.configure("codex")
    acp.play(steps)
    outcome = project.run()
    assert outcome.reason == reason
    assert words in outcome.error


def test_updates_of_the_wrong_shape_are_passed_over(project, acp):
    odd = [None, 7, "x", [], [7], {"a": None}, "\ud83d\0"]
    keys = ["toolCallId", "kind", "title", "content", "locations", "rawInput", "rawOutput", "cost"]
    kinds = ("tool_call", "tool_call_update", "agent_message_chunk", "usage_update", "unheard_of")
    steps = [
        {"update": kind, "fields": dict.fromkeys(keys, value) | {"status": "completed"}}
        for kind in kinds
        for value in odd
    ]
    acp.play([*steps, tool("edit", locations=[{"path": odd[-1]}]), closes("Done.")])
    assert project.run().reason == "done"


def test_a_coding_agent_and_a_model_fall_back_to_each_other(project, acp, model):
    model.script = turns(report("By the model."))
    fallbacks = {"worker": {"fallbackModels": ["acp:absent", "anthropic:x"]}}
    acp.configure(orchestra={"agents": fallbacks})
    acp.play([run("echo begun"), error("usage limit")])
    outcome = project.run()
    assert (outcome.report.summary, outcome.model) == ("By the model.", "anthropic:x")
    assert "begun" in json.dumps(model.requests[0].body)

    model.script = turns(fail(401))
    fallbacks = {"worker": {"fallbackModels": ["acp:scripted"]}}
    acp.configure(model="llamacpp:x", orchestra={"agents": fallbacks})
    acp.play([closes("By the agent.")])
    assert project.run().report.summary == "By the agent."
