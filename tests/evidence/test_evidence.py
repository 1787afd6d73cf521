import json
import os
import signal
import sqlite3
import subprocess
import time
from contextlib import closing

import pytest
import trio

from aether_orchestra import (
    Command,
    Evidence,
    Job,
    batch_result,
    fit_result,
    open_orchestra,
)
from support.external import attach, raw_server
from support.model_server import call, report, turns
from support.project import CLI, agent

pytestmark = pytest.mark.usefixtures("files")


@pytest.fixture
def files(project):
    for name in ("a.txt", "b.txt", "src/api.py", "src/deep/c.py", "old/d.py", "ré sumé: 1.md"):
        project.write(name, f"text of {name}\n")
    time.sleep(0.02)  # past the tick of the files' clock


def claiming(*claims):
    """Each claim is a relation and a path."""
    pairs = (claim.split(" ", 1) for claim in claims)
    return report("done", artifacts=[{"relation": r, "path": path} for r, path in pairs])


def read(path):
    return call("coding__read_file", filePath=path)


def write(path):
    return call("coding__write_file", filePath=path, content="new")


def bash(command, **options):
    return call("coding__bash", command=command, **options)


def servers(**named):
    inline = {name: {"type": "in-memory", "args": args} for name, args in named.items()}
    return [{"type": "inline", "servers": inline}]


def accused(outcome):
    found = {claim.path: claim.why for claim in outcome.evidence.unsupported_claims}
    changes = {each.path for each in outcome.report.artifacts if each.relation == "modified"}
    assert outcome.reason == ("unsupported_claim" if changes & found.keys() else "done"), outcome
    return found


def test_what_worked_is_recorded_and_what_failed_is_not(project, model):
    edit = {"filePath": "a.txt", "edits": [{"oldString": "text", "newString": "word"}]}
    model.script = turns(
        read("./a.txt"),
        read("missing.txt"),
        call("coding__edit_file", **edit),
        write("b.txt"),  # refused: it has not been read
        write(str(project.root / "new/e.txt")),
        call("coding__grep", pattern="of src/api"),
        bash("exit 3"),
        bash("sleep 60", timeout=50),
        bash("sleep 61", runInBackground=True),
        report("done"),
    )
    assert project.run().evidence == Evidence(
        files_read=("a.txt", "src/api.py"),
        files_changed=("a.txt", "new/e.txt"),
        commands=(Command("exit 3", 3), Command("sleep 60", -1), Command("sleep 61", -1)),
    )


def test_a_child_without_tool_calls_supports_only_what_it_discovered(project, model):
    model.script = turns(
        claiming("read a.txt", "modified b.txt", "discovered src/api.py", "discovered ghost.py")
    )
    assert accused(project.run()) == {
        "a.txt": "said to be read, but the child used no tool",
        "b.txt": "said to be modified, but the child used no tool",
        "ghost.py": "it does not exist",
    }


def test_file_tools_support_exactly_what_they_touched(project, model):
    true = ["read a.txt", "modified e.txt", "read e.txt", "read src/deep/c.py", "read old"]
    false = ["modified a.txt", "read b.txt", "modified src/", "read a.txt.bak"]
    grep = call("coding__grep", pattern="nothing", path="src")
    model.script = turns(read("a.txt"), write("e.txt"), grep, claiming(*true, *false))
    assert list(accused(project.run())) == ["a.txt", "b.txt", "src/", "a.txt.bak"]


def test_every_spelling_of_a_true_path_is_accepted(project, model):
    project.configure(mcps=servers(coding=["--root-dir", "src"]))
    (project.root / "link").symlink_to("src")
    whole = project.root / "src/né: 2.py"
    spellings = [
        *("né: 2.py", "./né: 2.py", "src/né: 2.py", "link/né: 2.py", "deep/../né: 2.py", whole),
        *("né: 2.py:12", "né: 2.py:3-9", "né: 2.py:3:7", "né: 2.py#L4", "né: 2.py::test_it"),
        *("`né: 2.py`", "né: 2.py (lines 1-2)", "ne\u0301: 2.py", f"file://{whole}"),
        *("src", "src/", ".", "src/*.py", "https://example.com/a.py"),
    ]
    model.script = turns(write("né: 2.py"), claiming(*(f"modified {s}" for s in spellings)))
    outcome = project.run()
    assert (accused(outcome), outcome.evidence.files_changed) == ({}, ("src/né: 2.py",))


def test_paths_that_no_file_can_have_are_listed_without_a_crash(project, model):
    odd = ["a\0b", "x" * 300, "y/" * 3000, "a.txt/inside", "~nobody-here/x", "\ud800"]
    model.script = turns(claiming(*(f"read {path}" for path in odd)))
    assert list(accused(project.run()).values()) == ["it does not exist"] * len(odd)


def test_after_a_command_only_what_the_disk_contradicts_is_listed(project, model):
    command = "echo x >> a.txt; touch -d 2001-01-01 a.txt new; rm src/api.py"
    true = ["modified a.txt", "modified src/api.py", "modified new"]
    true += ["read b.txt", "read src/api.py", "modified src"]
    false = ["modified b.txt:3", "modified src/deep/ghost.py", "read src/deep/phantom.py"]
    model.script = turns(bash(command), claiming(*true, *false))
    assert accused(project.run()) == {
        "b.txt:3": "said to be modified, but it has not changed since the child began",
        "src/deep/ghost.py": "it does not exist",
        "src/deep/phantom.py": "it does not exist",
    }


@pytest.mark.parametrize("command", ["m''v old moved", "mv old moved; touch moved/other"])
def test_a_file_in_a_moved_folder_counts_as_changed(project, model, command):
    claims = claiming("modified moved/d.py", "modified old/d.py", "modified b.txt")
    model.script = turns(bash(command), claims)
    assert list(accused(project.run())) == ["b.txt"]


def test_a_worktrees_exact_changes_complete_the_record(project, model):
    project.write(".gitignore", "*.log\n")
    git = "git init -q && git add . && git -c user.name=A -c user.email=a@example.com commit -qm A"
    subprocess.run(git, shell=True, cwd=project.root, check=True)
    project.orchestra_json(agents={"worker": {"isolation": "worktree"}})
    true = ["modified a.txt", "modified old/d.py", "modified x.log", "modified e.txt"]
    true += [f"modified {project.root}/a.txt"]
    model.script = turns(
        write("e.txt"),
        bash("echo x >> a.txt; rm -r old; echo x > x.log").after(0.02),
        claiming(*true, "modified b.txt", "modified ghost.py"),
    )
    outcome = project.run()
    assert outcome.evidence.files_changed == ("a.txt", "e.txt", "old/d.py")
    assert list(accused(outcome)) == ["b.txt", "ghost.py"]


def test_a_tool_that_keeps_no_record_may_have_read_and_changed_files(project, model):
    project.configure(mcps=servers(plan=[]))
    written = call("plan__write_plan", planName="next", content="Do it.")

    def script(seen):
        if not seen.results:
            return written
        [plan] = project.root.rglob("next*.md")
        return claiming(f"modified {plan}", "read a.txt", "modified b.txt")

    model.script = script
    assert list(accused(project.run())) == ["b.txt"]


def test_an_external_tool_may_have_read_any_file(project, model):
    attach(project, model, raw_server())
    claims = claiming("read a.txt", "read src/remote.py", "modified b.txt", "read src/ghost.py")
    model.script = turns(call("ext__echo", say="src/remote.py"), claims)
    assert list(accused(project.run())) == ["b.txt", "src/ghost.py"]


def test_a_file_that_a_command_showed_from_elsewhere_need_not_exist(project, model):
    model.script = turns(bash("echo lib/gone.py"), claiming("read lib/gone.py", "read lib/no.py"))
    assert list(accused(project.run())) == ["lib/no.py"]


def test_the_prompts_files_count_as_read(project, model):
    project.configure(prompts=["a.txt"])
    model.script = turns(claiming("read a.txt", "read b.txt"))
    assert list(accused(project.run())) == ["b.txt"]


def test_what_a_check_changed_counts_for_the_next_attempt(project, model):
    project.orchestra_json(
        checks={"tidy": "grep -q tidy a.txt || { echo tidy > a.txt; false; }"},
        agents={"worker": {"check": "tidy"}},
    )
    model.script = turns(report("done"), claiming("modified a.txt", "modified b.txt"))
    assert list(accused(project.run())) == ["b.txt"]


async def test_descendants_count_now_and_in_a_follow_up(project, model):
    project.configure(agent(), agent("lead", mcps=servers(subagents=[])))
    spawn = call("subagents__spawn_subagent", tasks=[{"agentName": "worker", "prompt": "Inner"}])
    outer = turns(spawn, claiming("modified e.txt", "read a.txt", "modified b.txt"))
    inner = turns(read("a.txt"), write("e.txt"), claiming("modified ghost"))
    model.script = lambda seen: (inner if seen.prompt.startswith("Inner") else outer)(seen)
    async with open_orchestra(project.root) as orchestra:
        [first] = await orchestra.run([Job("lead", "Lead")])
        [told] = json.loads(model.requests[-1].results[0])["results"]
        [second] = await (await orchestra.message(first.child_id, "Again")).wait()
    assert (first.evidence.files_read, first.evidence.files_changed) == (("a.txt",), ("e.txt",))
    assert list(accused(first)) == list(accused(second)) == ["b.txt"]
    assert told["evidence"]["unsupportedClaims"] == [{"path": "ghost", "why": "it does not exist"}]


async def test_a_follow_up_lists_its_own_deeds_and_is_judged_on_all(project, model):
    claims = claiming("read a.txt", "modified e.txt", "read b.txt", "read src/api.py")
    model.script = turns(read("a.txt"), write("e.txt"), report("done"), read("b.txt"), claims)
    async with open_orchestra(project.root, journal=True) as orchestra:
        [first] = await orchestra.run([Job("worker", "Work")])
    async with open_orchestra(project.root, journal=True) as orchestra:
        [second] = await (await orchestra.message(first.child_id, "More")).wait()
    assert list(accused(second)) == ["src/api.py"]
    assert (second.evidence.files_read, second.evidence.files_changed) == (("b.txt",), ())


async def test_a_running_and_a_cancelled_child_have_their_evidence(project, model):
    model.script = turns(write("e.txt"), bash("sleep 60"))
    async with open_orchestra(project.root) as orchestra:
        batch = await orchestra.start([Job("worker", "Work")])
        with trio.fail_after(30):
            while not batch.snapshot()[0].evidence.commands:  # noqa: ASYNC110
                await trio.sleep(0.01)
        running = batch_result(batch)["results"][0]["evidence"]
        batch.cancel()
        [outcome] = await batch.wait()
        assert (await orchestra.batch(batch.id)).snapshot()[0].evidence == outcome.evidence
    assert running == {
        "filesRead": [],
        "filesChanged": ["e.txt"],
        "commands": [{"command": "sleep 60", "exitCode": None}],
        "unsupportedClaims": [],
    }
    assert outcome.evidence == Evidence(
        files_changed=("e.txt",), commands=(Command("sleep 60", -1),)
    )


def test_evidence_survives_a_kill_and_a_resume(project, model):
    command = "echo x >> a.txt; touch started; sleep 60"
    claims = claiming("modified e.txt", "modified a.txt", "modified b.txt")
    model.script = turns(write("e.txt"), bash(command), claims)
    argv = [CLI, "run", "--dir", project.root, "-t", "worker", "Work"]
    with subprocess.Popen(argv, stderr=subprocess.PIPE, text=True) as process:
        batch_id = process.stderr.readline().split()[1]
        deadline = time.monotonic() + 60
        while not (project.root / "started").exists() and time.monotonic() < deadline:
            time.sleep(0.02)
        os.kill(process.pid, signal.SIGKILL)
    shown = project.cli("resume", batch_id).stdout
    assert "seen to change: e.txt\n" in shown
    assert f"seen to run: {command} (no exit seen)\n" in shown
    [line] = [line.strip() for line in shown.splitlines() if "UNSUPPORTED" in line]
    assert line.startswith("UNSUPPORTED: b.txt: said to be modified")


def test_the_journal_holds_each_deed_once(project, model, tmp_path):
    names = [f"out/file-{n}-" for n in range(20)]
    model.script = turns(*map(write, names), report("done"))
    project.run(journal=tmp_path / "journal.db")
    with closing(sqlite3.connect(tmp_path / "journal.db")) as db:
        tallies = "".join(tally for (tally,) in db.execute("SELECT tally FROM entries"))
    assert [tallies.count(name) for name in names] == [1] * len(names)


async def test_shortening_never_hides_that_a_claim_is_unsupported(project, model):
    model.script = turns(claiming(*(f"modified src/{'long' * 20}{n}.py" for n in range(50))))
    async with open_orchestra(project.root) as orchestra:
        batch = await orchestra.start([Job("worker", "Work")])
        await batch.wait()
    [item] = fit_result(batch_result(batch), 600)["results"]
    assert item["truncated"]
    assert [c["why"] for c in item["evidence"]["unsupportedClaims"]] == ["it does not exist"]
