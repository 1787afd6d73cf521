"""Plan, 40 builders and a review, through all that can happen to a detached batch."""

import json
import os
import re
import signal
import threading
from collections import Counter

import pytest

from support.model_server import call, fail, hang, report, turns
from support.processes import is_alive, wait_for_pids, wait_until_gone
from support.project import CLI, agent
from support.repository import commit_all, git, leftovers
from support.waiting import block_until
from support.window import open_window

MODULES = [f"src/m{number:02}.py" for number in range(40)]
FAILING, (STEERED, CANCELLED, SLOW) = MODULES[3::8], MODULES[:3]
TASKS = [
    {
        "name": "plan",
        "agentName": "explorer",
        "prompt": "plan",
        "outputSchema": {"type": "array", "items": {"type": "string"}},
    },
    {
        "name": "move",
        "each": {"task": "plan"},
        "agentName": "builder",
        "prompt": "{item}",
        "isolation": "worktree",
        "check": "moved",
    },
    {"name": "review", "after": ["move"], "agentName": "reviewer", "prompt": "review"},
]


def task_of(seen):
    return seen.prompt.partition("\n")[0]


class Script:
    def __init__(self, pids):
        self.retrying, self.steered, self._pids = False, threading.Event(), pids

    def __call__(self, seen):
        task = task_of(seen)
        if task in ("plan", "review"):
            return report("Done.", **({"data": MODULES} if task == "plan" else {}))
        steps = [call("coding__bash", command=f"echo import httpx >> {task}"), report("Moved.")]
        if task == STEERED:
            steps[0] = steps[0].when(self.steered)
            if any(message["content"] == "Add a note." for message in seen.history):
                steps.insert(1, call("coding__bash", command=f"echo '# note' >> {task}"))
        elif task == SLOW:
            steps.insert(1, call("coding__bash", command=f"echo $$ > '{self._pids}'; sleep 600"))
        elif not self.retrying and task in (CANCELLED, *FAILING):
            steps[1] = hang() if task == CANCELLED else fail(400)
        return turns(*steps)(seen)


@pytest.mark.timeout(300)
def test_a_migration_outlives_its_terminal_and_its_owner(project, model, tmp_path, request):
    def cli(*arguments, code=0):
        done = project.cli(*arguments)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout

    def items(text):
        return {item["item"]: item for item in json.loads(text)["results"][1]["items"]}

    project.configure(agent("explorer"), agent("builder"), agent("reviewer"))
    project.orchestra_json(checks={"moved": "grep -rq httpx src"})
    project.write("tasks.json", json.dumps({"tasks": TASKS}))
    for name in MODULES:
        project.write(name, f"# {name}\n")
    commit_all(project.root)
    model.script = script = Script(tmp_path / "pids")
    request.addfinalizer(lambda: project.cli("cancel", "last"))

    with open_window(["/bin/sh", "-i"], project.root, PS1="ready> ", ENV="") as window:
        window.type(f"'{CLI}' run --tasks tasks.json --detach\n")
        window.until(lambda text: "To follow it" in text and text.endswith("ready>"))
    owner = int(re.search(r"running in process (\d+)", cli("show", "last"))[1])

    with open_window([CLI, "watch", "last"], project.root, columns=120, rows=30) as window:
        window.until("waiting for move")
        text = window.until("3 running, 1 waiting, 33 done, 5 failed", seconds=200)
        ids = dict(re.findall(r"└ (\S+) +running .* (\w{8})$", text, re.M))
        assert set(ids) == {STEERED, CANCELLED, SLOW}
        [sleeper] = wait_for_pids(tmp_path / "pids")
        block_until(lambda: Counter(map(task_of, model.requests))[CANCELLED] == 2)
        cli("message", ids[STEERED], "Add a note.")
        script.steered.set()
        cli("cancel", ids[CANCELLED])
        window.until("1 running, 1 waiting, 34 done, 5 failed, 1 stopped")
        assert is_alive(sleeper)
        os.kill(owner, signal.SIGKILL)
        assert window.finish() == 1
    wait_until_gone(owner, sleeper)
    assert "34 of 42 succeeded" in window.all_text
    assert "aether-orchestra retry" in window.text

    before = items(cli("show", "last", "--json"))
    script.retrying, asked = True, len(model.requests)
    after = items(cli("retry", "last", "--json"))
    again = Counter(map(task_of, model.requests[asked:]))
    assert again == dict.fromkeys(FAILING, 2) | {CANCELLED: 1, SLOW: 1, "review": 1}
    assert all(name in model.requests[-1].prompt for name in MODULES)
    for name in MODULES:
        was, now = before[name]["childId"], after[name]
        assert now.get("earlierAttempts", [now["childId"]]) == [was]
        assert ("earlierAttempts" in now) == (name in FAILING)

    assert git(project.root, "status", "--short") == ""
    assert json.loads(cli("apply", "last", "--json"))["files"] == MODULES
    for name in MODULES:
        note = "# note\n" * (name == STEERED)
        assert (project.root / name).read_text() == f"# {name}\nimport httpx\n{note}"
    assert not leftovers(project.root)
    assert len(json.loads(cli("list", "--json"))) == 1
