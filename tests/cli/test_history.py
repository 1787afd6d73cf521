import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from aether_orchestra import Job, run_sync
from support.model_server import call, hang, report, turns
from support.project import CLI
from support.waiting import block_until


@contextmanager
def running(project, *arguments, before=()):
    """A real `run`, and the batch id that it tells."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = [*before, CLI, "run", *arguments]
    with subprocess.Popen(command, cwd=project.root, stdin=subprocess.DEVNULL, **pipes) as process:
        try:
            yield process, next(x for x in process.stderr if x.startswith("batch ")).split()[1]
        finally:
            process.kill()


def reasons(text):
    return [item["reason"] for item in json.loads(text)["results"]]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_work_whose_process_is_told_to_end_resumes_with_its_model(project, model, cli, number):
    model.script = lambda seen: report("Quick.") if seen.prompt.startswith("quick") else hang()
    tasks = ("-t", "worker", "quick", "-t", "worker", "slow")
    with running(project, "--json", "--model", "llamacpp:other", *tasks) as (process, batch_id):
        next(line for line in process.stderr if "task_0 worker: done" in line)
        block_until(lambda: len(model.requests) == 2)
        process.send_signal(number)
        assert reasons(process.stdout.read()) == ["done", "interrupted"]
        assert f"resume {batch_id}" in process.stderr.read()
        assert process.wait() == 130
    model.script = turns(report("Late."))
    assert reasons(cli("resume", "--json", batch_id[:8]).stdout) == ["done", "done"]
    assert "nothing to resume" in cli("resume", batch_id).stderr
    assert [seen.body["model"] for seen in model.requests] == ["other"] * 3


def test_running_work_is_seen_from_outside_and_spared_until_it_dies(project, model, cli, tmp_path):
    model.script = turns(
        call("coding__bash", command="seq 100000"),
        call("coding__bash", command="touch began; sleep 600"),
        report("Fine."),
    )
    output = tmp_path / "state" / "output"
    with running(project, "-t", "worker", "Count.", before=["nohup"]) as (process, batch_id):
        block_until((project.root / "began").exists)
        process.send_signal(signal.SIGHUP)
        shown = cli("show", batch_id).stdout
        assert "task_0 worker: running (coding__bash; idle " in shown
        assert "2 turns, 20 tokens in" in shown
        assert "still running" in cli("resume", batch_id, code=2).stderr
        assert "Pruned 0" in cli("prune", "--older-than", "0").stdout
        assert "1 running" in cli("list").stdout
        assert list(output.glob("*/*.txt"))
    (output / "not ours").mkdir()
    (output / "not ours" / "notes").touch()
    [listed] = json.loads(cli("list", "--json").stdout)
    assert (listed["batchId"], listed["reasons"]) == (batch_id, {"interrupted": 1})
    assert "Pruned 0" in cli("prune").stdout
    assert [folder.name for folder in output.iterdir()] == ["not ours"]
    assert "Fine." in cli("resume", batch_id, "--model", "llamacpp:new").stdout
    assert model.requests[-1].body["model"] == "new"
    assert json.loads(cli("prune", "--older-than", "0s", "--json").stdout) == {"pruned": [batch_id]}
    assert "no batches" in cli("list", "--all").stderr


def test_history_needs_no_settings_and_cannot_steer_the_terminal(project, model, cli):
    escape = "\x1b]0;title\x07\x9b2J\r"
    model.script = turns(call(f"tool{escape}").saying(escape), report(f"a{escape}b"))
    jobs = [Job("worker", f"日本語{escape}"), Job(escape, "Go.")]
    outcome, _ = run_sync(jobs, root=project.root, journal=True)
    project.write(".aether/settings.json", '{"agents": [')
    listing = cli("list").stdout
    child = cli("show", outcome.child_id[:10]).stdout
    batch = cli("show", listing.split()[0], "--transcripts").stdout
    for shown in (listing, child, batch):
        assert "日本語" in shown
        assert not set(shown) & set("\x1b\x07\x9b\r")
    assert "error of tool" in child
    assert "task_1" in batch
    assert "task_1" not in child
    assert reasons(cli("show", "--json", outcome.child_id).stdout) == ["done", "unknown_agent"]


def test_bad_ids_and_ages_are_explained(project, cli):
    outcomes = run_sync([Job("nonesuch", "Go.")] * 17, root=project.root, journal=True)
    starts = [outcome.child_id[0] for outcome in outcomes]
    assert "several ids" in cli("show", max(starts, key=starts.count), code=2).stderr
    for key in ("", "%", "nonesuch", "é\udcff"):
        assert "no batch or child" in cli("show", key, code=2).stderr
    assert "is a child; its batch is" in cli("resume", outcomes[0].child_id, code=2).stderr
    for age in ("-1", "soon", "nan", "9" * 30):
        assert "not an age" in cli("prune", f"--older-than={age}", code=2).stderr
    assert "Pruned 0" in cli("prune", "--older-than", "99999999w").stdout


def test_closing_the_terminal_leaves_the_work_resumable(project, model, cli):
    model.script = turns(hang())
    window, terminal = os.openpty()
    program = "import os; os.login_tty(0); from aether_orchestra._cli import main; main()"
    command = [sys.executable, "-c", program, "run", "-t", "worker", "Go."]
    with subprocess.Popen(command, cwd=project.root, stdin=terminal) as process:
        os.close(terminal)
        try:
            block_until(lambda: model.requests)
        finally:
            os.close(window)
        process.wait(60)
    [listed] = json.loads(cli("list", "--json").stdout)
    [child] = json.loads(cli("show", "--json", listed["batchId"]).stdout)["results"]
    assert child["reason"] == "interrupted"
    assert child["usage"]["seconds"] > 0
    model.script = turns(report("Late."))
    assert "Late." in cli("resume", listed["batchId"]).stdout


def test_a_state_directory_that_cannot_be_made_is_explained(project, model, cli, monkeypatch):
    monkeypatch.setenv("AETHER_ORCHESTRA_STATE", str(project.write("a file", "") / "state"))
    assert "set AETHER_ORCHESTRA_STATE" in cli("run", "-t", "worker", "Go.", code=2).stderr
    assert not model.requests
