"""`run --detach`, and `watch`, `cancel` and `message` from another process."""

import json
import re
import subprocess
import threading

import pytest

from support import asking
from support.model_server import call, hang, report, turns
from support.project import CLI
from support.waiting import block_until
from support.window import open_window


@pytest.fixture
def detach(project, cli):
    started = []

    def start(*tasks):
        given = json.dumps({"tasks": [{"agentName": "worker"} | task for task in tasks]})
        started.append(cli("run", "--detach", "--tasks", "-", input=given).stdout.strip())
        return started[-1]

    yield start
    for batch_id in started:
        cli("cancel", batch_id)


def test_a_watcher_sees_who_waits_and_others_steer_and_cancel(project, model, cli, detach):
    gate = threading.Event()
    scripts = {
        "a": turns(call("coding__list_files").when(gate), report("Steered.")),
        "b": turns(call("coding__bash", command="sleep 600")),
        "review": turns(report("Reviewed.")),
    }
    model.script = lambda seen: scripts[seen.prompt.split()[0]](seen)
    batch_id = detach(
        {"name": "move", "prompt": "{item}", "each": ["a", "b"]},
        {"name": "review", "prompt": "review", "after": ["move"]},
    )
    with open_window([CLI, "watch", "last"], project.root, rows=40) as window:
        text = window.until("bash: sleep 600")
        assert re.search(r"^move worker +running +2 running ", text, re.M)
        assert re.search(r"^review worker +waiting +waiting for move ", text, re.M)
        window.until(lambda text: re.search(r"^move worker .* [1-9]\d*s +\w{8}$", text, re.M))
        window.type("\x03")
        assert window.finish() == 130
        assert f"To stop it: aether-orchestra cancel {batch_id}" in window.text
    a, b = (re.search(rf"└ {item} +running .* (\w{{8}})$", text, re.M)[1] for item in "ab")
    assert "review worker: waiting for move" in cli("show", batch_id[:6]).stdout
    assert "name one of its children" in cli("message", "last", "Hello.", code=2).stderr

    assert "move[a]" in cli("message", a, "-", input="Mind the tests.").stdout
    project.write(".aether/settings.json", '{"agents": [')  # Neither of the others reads them.
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([CLI, "watch", batch_id, "--json"], cwd=project.root, **pipes) as watch:
        next(line for line in watch.stderr if "move[b] worker: coding__bash" in line)
        assert "has stopped: 1 cancelled" in cli("cancel", b).stdout
        gate.set()
        progress, result = watch.stderr.read(), json.loads(watch.stdout.read())
    assert watch.returncode == 1
    assert "move[a] worker: turn 2" in progress
    assert f"retry {batch_id}" in progress
    move, review = result["results"]
    assert [item["reason"] for item in (*move["items"], review)] == ["done", "cancelled", "done"]
    assert any(seen.last_user == "Mind the tests." for seen in model.requests)
    assert "already ended: 2 done, 1 cancelled" in cli("cancel", "last").stdout
    assert "Steered." in cli("watch", a).stdout


def test_a_watcher_of_one_child_answers_its_question_and_ends_with_it(project, model, cli, detach):
    project.configure(mcps=[asking.GATED])
    model.script = asking.script
    detach({"name": "make", "prompt": "bash touch made"}, {"prompt": "hang"})
    child_id = json.loads(cli("show", "last", "--json").stdout)["results"][0]["childId"]
    with open_window([CLI, "watch", child_id], project.root, rows=40) as window:
        assert "make worker asks" in window.until("decision [allow/deny]:")
        window.type("allow\n")
        assert window.finish() == 0
    assert (project.root / "made").exists()
    assert "1 of 1 succeeded" in window.text
    assert "has stopped: 1 done, 1 cancelled" in cli("cancel", "last").stdout


def test_a_message_follows_up_an_ended_child_on_its_batchs_model(project, model, cli):
    model.script = turns(report("First."), report("Second."))
    cli("run", "--model", "llamacpp:other", "-t", "worker", "Go.")
    assert "| Second." in cli("message", "last", "And then?").stdout
    assert [seen.body["model"] for seen in model.requests] == ["other", "other"]
    assert "the message is empty" in cli("message", "last", " ", code=2).stderr


def test_cancel_ends_a_run_in_another_terminal_which_prints_its_result(project, model, cli):
    model.script = turns(hang())
    with open_window([CLI, "run", "-t", "worker", "Go."], project.root) as window:
        block_until(lambda: model.requests)
        cli("cancel", "last")
        assert window.finish() == 1
    assert "task_0 worker: cancelled" in window.text


@pytest.mark.parametrize("command", [["watch"], ["cancel"], ["retry"], ["message", "Hello."]])
def test_unknown_ids_are_explained(project, cli, command):
    name, *rest = command
    assert "no batches yet" in cli(name, "last", *rest, code=2).stderr
    assert "no batch or child" in cli(name, "3f9c", *rest, code=2).stderr
