"""`run`'s flags, and how it names tasks and ends."""

import json
import re
import shlex

import pytest

from support.model_server import fail, report
from support.project import agent
from support.repository import commit_all

PLAN = {"type": "array", "items": {"type": "string"}}
PIPELINE = [
    {"name": "plan", "agentName": "worker", "prompt": "plan", "outputSchema": PLAN},
    {"name": "move", "agentName": "worker", "prompt": "move {item}", "each": {"task": "plan"}},
    {"name": "review", "agentName": "worker", "prompt": "review", "after": ["move"]},
]


def test_one_line_runs_a_checked_child_in_a_worktree_for_each_match(repo, cli):
    for name in ("a.py", "b c.py", "other.txt"):
        repo.write(f"src/{name}", "old\n")
    repo.orchestra_json(checks={"not-b": "grep -q old 'src/b c.py'"})
    commit_all(repo.root)
    flags = "--each", "src/*.py", "--worktree", "--check", "not-b"
    done = cli("run", *flags, "-t", "worker", "echo new > '{item}'", code=1)
    assert "task_0[src/a.py] worker: success" in done.stdout
    assert "in its worktree (+1 -1): src/a.py" in done.stdout
    total, failure = done.stdout.splitlines()[-2:]
    assert total.startswith("1 of 2 succeeded")
    assert failure.startswith("  task_0[src/b c.py]: check_failed: Check 'not-b'")
    assert f"retry {done.stderr.split()[1]} --dir '{repo.root}'" in done.stderr
    assert (repo.root / "src/a.py").read_text() == "old\n"
    [command] = re.findall(r"To merge those that succeeded: aether-orchestra (.*)", done.stderr)
    cli(*shlex.split(command))
    assert (repo.root / "src/a.py").read_text() == "new\n"
    assert "To merge" not in cli("show", "last").stderr


def test_a_glob_with_no_match_says_so(project, cli):
    assert "no items to run" in cli("run", "--each", "*.rs", "-t", "worker", "Go.").stdout


def test_max_cost_holds_and_list_shows_what_was_spent(project, model, cli):
    price = {"inputUsdPerMtok": 2, "outputUsdPerMtok": 10}
    project.orchestra_json(models={"llamacpp:scripted": price})
    model.script = lambda seen: report("Fine.").using(1000, 100)
    assert "budget" in cli("run", "--max-cost", "1e-9", "-t", "worker", "Go.", code=1).stdout
    assert not model.requests
    cli("run", "--max-cost", "$5", "-t", "worker", "Go.")
    assert "$0.0030  1 done" in cli("list").stdout
    assert [each["costUsd"] for each in json.loads(cli("list", "--json").stdout)] == [0.003, 0]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_prompt_from_stdin_is_the_same_however_it_was_saved(project, model, cli, encoding):
    text = "Map 日本語.\r\nThen report.\r\n".encode(encoding)
    cli("run", "-t", "worker", "-", "-t", "worker", "-", input=text)
    assert [seen.prompt[:23] for seen in model.requests] == ["Map 日本語.\nThen report.\n\n"] * 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-t", "worker", "-"], "the prompt is empty"),
        (["-t", "worker", "-", "--tasks", "-"], "not both"),
        (["--tasks", "-", "--worktree"], "are for -t tasks"),
        (["-t", "worker", "Go.", "--each", "a.py", "b.py"], "'b.py' belongs to no option"),
        (["-t", "worker", "Go.", "--each", "../*"], "must stay inside the project"),
        (["-t", "worker", "Go.", "--max-cost", "nan"], "not an amount above 0"),
        (["-t", "worker", "Go.", "--check", "a", "--check", "b"], "only once"),
        (["-t", "worker", "Go.", "--check", ""], "it is empty"),
        (["-t", "worker", "Go.", "--max-cost", "0"], "not an amount above 0"),
    ],
)
def test_bad_flags_are_refused_before_any_request(project, model, cli, arguments, message):
    assert message in cli("run", *arguments, code=2).stderr
    assert not model.requests


def test_a_dry_run_shows_the_tasks_and_the_cap_and_runs_nothing(project, model, cli):
    project.orchestra_json(checks={"tests": "true"}, limits={"maxCostUsd": 3, "maxChildren": 9})
    project.write("a.py", "")
    file = project.write("tasks.json", json.dumps({"tasks": PIPELINE}))
    flags = "--dry-run", "--tasks", file, "--each", "*.py", "--worktree", "-t", "worker", "Fix."
    shown = cli("run", *flags, "--check", "tests", "--max-cost", "2.5").stdout
    assert "review worker: llamacpp:scripted, after move" in shown
    assert "each item that plan reports" in shown
    assert "task_3 worker: llamacpp:scripted, worktree, check tests\n  | Fix.\n" in shown
    assert "\n    a.py\n" in shown
    assert "3 children, and one for each reported item, capped at $2.5" in shown
    result = json.loads(cli("run", *flags, "--check", "test", "--json", code=1).stdout)
    assert (result["maxCostUsd"], result["tasks"][3]["items"]) == (3, ["a.py"])
    assert "tests" in result["tasks"][3]["error"]
    assert "did you mean" in cli("run", "--dry-run", "-t", "wroker", "Go.", code=1).stdout
    wide = json.dumps({"tasks": [PIPELINE[1] | {"each": 10}]})
    assert "'move'" in cli("run", "--dry-run", "--tasks", "-", input=wide, code=2).stderr
    assert not model.requests
    assert "no batches" in cli("list").stderr


def test_retry_repeats_only_the_failures_and_show_keeps_their_attempts(project, model, cli):
    def script(seen):
        task = seen.prompt.partition("\n")[0]
        if task == "move b" and seen.body["model"] == "scripted":
            return fail(400, "too hard")
        return report(f"Did {task}.", **({"data": ["a", "b"]} if task == "plan" else {}))

    project.configure(agent(), mcps=[])
    model.script = script
    ran = cli("run", "--tasks", "-", input=json.dumps({"tasks": PIPELINE}), code=1)
    assert "move[a] worker: started (child " in ran.stderr
    assert "3 of 4 succeeded" in ran.stdout
    result = json.loads(cli("show", "last", "--json").stdout)
    steps = sum(task["usage"]["seconds"] for task in result["results"])
    assert result["usage"]["seconds"] == pytest.approx(steps, abs=0.03)
    first = result["results"][1]["items"][1]["childId"]
    model.requests.clear()
    again = cli("retry", "last", "--model", "llamacpp:big")
    assert [seen.body["model"] for seen in model.requests] == ["big", "big"]  # b, then the review
    assert "move[b] worker: success\n  | Did move b." in again.stdout
    assert "4 of 4 succeeded" in again.stdout
    assert "nothing to retry" in cli("retry", "last").stderr

    shown = cli("show", "last").stdout
    assert "\n    move[b] worker: success" in shown
    assert "\n        move[b] worker: provider_error\n          attempt 1, " in shown
    assert "\n  after move\n" in shown
    attempt = cli("show", first[:8]).stdout
    assert "too hard" in attempt
    assert "| move b" in attempt
    assert "success" not in attempt
