import json
import shutil
import sqlite3
from contextlib import closing

import pytest
import trio

from aether_orchestra import (
    Check,
    Job,
    Limits,
    UsageError,
    check,
    list_batches,
    open_orchestra,
    parse_spawn,
    run_sync,
)
from support.model_server import call, fail, report, turns
from support.project import CLI, agent
from support.waiting import until

NEEDS_FILE = "echo run >> runs; test -f fixed || { echo 'no file' >&2; exit 3; }"
FIX = call("coding__write_file", filePath="fixed", content="x")


def configure(project, command=NEEDS_FILE, **others):
    project.orchestra_json(
        checks={"tests": command} | others, agents={"worker": {"check": "tests"}}
    )


def runs(project):
    return len((project.root / "runs").read_text().split())


def test_a_child_is_shown_the_failure_and_mends_it(project, model):
    configure(project)
    model.script = turns(report("first"), FIX, report("second"))
    outcome = project.run()
    assert (outcome.reason, outcome.report.summary) == ("done", "second")
    assert (outcome.check, runs(project)) == (Check("tests", 0, ""), 2)
    assert "exit code 3" in model.requests[1].last_user
    assert model.requests[1].last_user.endswith("Output:\nno file\n")


def test_no_claim_outweighs_the_check(project, model):
    configure(project)
    model.script = lambda seen: report(f"All tests pass {seen.turn}")
    ran = project.cli("run", "-t", "worker", "Go.", "--json")
    result = json.loads(ran.stdout)
    [item] = result["results"]
    assert (ran.returncode, item["status"], item["reason"]) == (1, "error", "check_failed")
    assert item["check"] == {"name": "tests", "exitCode": 3, "output": "no file\n"}
    assert item["report"]["summary"] == "All tests pass 2"
    assert len(model.requests) == runs(project) == 3
    shown = project.cli("show", result["batchId"]).stdout
    assert "  check tests: failed with exit code 3\n  | no file\n" in shown


@pytest.mark.parametrize(
    ("own", "asked", "last"),
    [("false", "easy", "tests"), ("false", "", "tests"), ("true", "hard", "hard")],
)
def test_a_tasks_check_adds_to_its_agents(project, model, own, asked, last):
    configure(project, own, easy="true", hard="false")
    model.script = turns(report("done"))
    jobs = parse_spawn({"tasks": [{"agentName": "worker", "prompt": "Go.", "check": asked}]}).jobs
    [outcome] = run_sync(jobs, root=project.root)
    assert (outcome.reason, outcome.check.name) == ("check_failed", last)


def test_a_task_names_a_check_and_never_gives_one(project, model):
    configure(project)
    [outcome] = run_sync([Job("worker", "Go.", check="touch ran")], root=project.root)
    assert (outcome.reason, model.requests) == ("setup_failed", [])
    assert "use one of: tests" in outcome.error
    assert not (project.root / "ran").exists()
    with pytest.raises(UsageError, match=r"tasks\[0\].check: expected a string"):
        parse_spawn({"tasks": [{"agentName": "worker", "prompt": "Go.", "check": ["ls"]}]})


@pytest.mark.parametrize(
    ("checks", "options"),
    [
        ({"tests": "true"}, {"check": "test"}),
        ({"tests": "true"}, {"check": False}),
        ({"tests": "true"}, {"check": ""}),
        ({"tests": "true"}, {"checks": ["tests"]}),
        ({"tests": ["true"]}, {"check": "tests"}),
        ({"tests": " "}, {"check": "tests"}),
        ({"tests": "a\0"}, {"check": "tests"}),
    ],
)
def test_a_malformed_check_disables_its_agent_alone(project, model, tmp_path, checks, options):
    (tmp_path / "home").mkdir()
    (tmp_path / "home/orchestra.json").write_text('{"checks": {"tests": "true"}}')
    project.configure(agent(), agent("other"))
    project.orchestra_json(checks=checks, agents={"worker": options})
    model.script = turns(report("done"))
    outcomes = run_sync([Job("worker", "Go."), Job("other", "Go.")], root=project.root)
    assert [outcome.reason for outcome in outcomes] == ["setup_failed", "done"]
    assert any('disables "worker"' in problem.message for problem in check(project.root))


def test_a_check_has_bounded_output_and_no_keys(project, model, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-a-real-looking-key")
    project.write("leak", "sk-a-real-looking-key")
    configure(project, 'seq 200000; echo "[$OPENAI_API_KEY]"; cat leak')
    model.script = turns(report("done"))
    output = project.run().check.output
    assert output.endswith("200000\n[]\n[hidden key]")
    assert len(output) < 8100


def test_a_check_that_hangs_fails(project, model, monkeypatch):
    monkeypatch.setattr("aether_orchestra._runners.checks.TIMEOUT_SECONDS", 0.1)
    configure(project, "sleep 600")
    model.script = turns(report("done"))
    outcome = project.run()
    assert (outcome.reason, outcome.check.exit_code) == ("check_failed", -1)


@pytest.mark.parametrize(
    ("command", "limits", "then", "reason"),
    [
        ("false", Limits(max_turns=1), FIX, "max_turns"),
        ("false", Limits(max_tokens=50_000), FIX, "budget"),
        ("sleep 600", Limits(timeout_seconds=2), FIX, "timeout"),
        ("false", None, fail(400), "provider_error"),
    ],
)
def test_another_ending_keeps_its_reason_and_the_report(
    project, model, command, limits, then, reason
):
    configure(project, command)
    model.script = turns(report("first").using(49_900, 50), then)
    outcome = project.run(limits=limits)
    assert (outcome.reason, outcome.report.summary) == (reason, "first")


async def test_a_follow_up_is_checked_with_attempts_of_its_own(project, model):
    project.orchestra_json(checks={"tests": NEEDS_FILE})
    model.script = turns(report("done"))
    async with open_orchestra(project.root) as orchestra:
        [first] = await (await orchestra.start([Job("worker", "Go.", check="tests")])).wait()
        [second] = await (await orchestra.message(first.child_id, "Again.")).wait()
        batch = await orchestra.start([Job("worker", "Again.", resume=first.child_id)])
        [third] = await batch.wait()
    assert ({first.reason, second.reason, third.reason}, runs(project)) == ({"check_failed"}, 9)


async def test_a_kill_after_any_entry_gains_no_attempt_and_no_success(project, model, tmp_path):
    configure(project)
    model.script = turns(report("done"))
    whole, cut = tmp_path / "whole.db", tmp_path / "cut.db"
    async with open_orchestra(project.root, journal=whole) as orchestra:
        batch = await orchestra.start([Job("worker", "Go.")])
        await batch.wait()
    for entries in range(7):  # the prompt, three reports and the two failures between them
        await trio.to_thread.run_sync(shutil.copy, whole, cut)
        with closing(sqlite3.connect(cut)) as db, db:
            db.execute("DELETE FROM entries WHERE id > ?", (entries,))
            db.execute("UPDATE batches SET ended = NULL")
            db.execute("UPDATE slots SET reason = NULL, outcome = NULL")
        model.requests.clear()
        async with open_orchestra(project.root, journal=cut) as orchestra:
            [outcome] = await (await orchestra.resume(batch.id)).wait()
        assert (outcome.reason, outcome.usage.turns) == ("check_failed", 3)
        assert len(model.requests) == 3 - entries // 2


async def test_a_process_killed_during_a_check_resumes_with_the_attempts_left(project, model):
    configure(
        project, "echo run >> runs; test $(wc -l < runs) = 2 && touch held && sleep 60; false"
    )
    model.script = turns(report("done"))
    argv = [CLI, "run", "--dir", project.root, "-t", "worker", "Go."]
    process = await trio.lowlevel.open_process(argv)
    try:
        await until((project.root / "held").exists)
    finally:
        process.kill()
        await process.wait()
    [batch] = await list_batches(project.root)
    async with open_orchestra(project.root, journal=True) as orchestra:
        [found] = await (await orchestra.batch(batch.id)).wait()
        [outcome] = await (await orchestra.resume(batch.id)).wait()
    assert (found.reason, found.check.exit_code) == ("interrupted", 1)
    assert (outcome.reason, len(model.requests), runs(project)) == ("check_failed", 3, 4)


async def test_the_schema_offers_the_names_once_there_are_any(project):
    async def offered():
        async with open_orchestra(project.root) as orchestra:
            return orchestra.spawn_spec.parameters["properties"]["tasks"]["items"]["properties"]

    assert "check" not in await offered()
    configure(project, lint="true")
    assert (await offered())["check"]["description"].endswith("One of: tests, lint")
