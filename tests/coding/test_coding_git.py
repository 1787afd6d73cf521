"""The git tool shows history and changes, changes nothing, and starts no program."""

import os

import pytest

from aether_orchestra._rules import ChildRules
from aether_orchestra._rules.rules import AccessRules, Rule
from support.project import agent
from support.repository import commit_all, files, git


def run(*commands):
    return [("git", {"command": command}) for command in commands]


@pytest.fixture
def history(project):
    project.configure(agent(tools={"allow": [{"readOnly": True, "openWorld": False}]}))
    project.write("src/a.py", "one\ntwo\n")
    project.write("private/b.txt", "PRIVATE one\n")
    commit_all(project.root)
    git(project.root, "checkout", "-qb", "topic")
    project.write("src/a.py", "one\n2\n")
    project.write("private/b.txt", "PRIVATE two\n")
    git(project.root, "commit", "-qam", "Use a digit")
    project.write("src/a.py", "one\n2\nthree\n")
    project.write("private/b.txt", "PRIVATE three\n")
    project.write("src/né w.py", "new\n")


def test_a_reader_sees_changes_and_history_and_the_repository_stays_as_it_is(project, use, history):
    os.utime(project.root / ".aether/settings.json", (0, 0))  # git would refresh its index
    before = files(project.root / ".git")
    expected = {
        "git diff": "+three\n[Untracked, so in no diff: src/né w.py]",
        "diff main...HEAD src": "-two\n+2",
        "diff --cached": "No differences.",
        "--no-pager log --format=%s -n 1": "Use a digit\n",
        "log -S two --oneline -- '*.py'": "Start",
        "log -L 2,2:src/a.py": "-two\n+2",
        "show main:src/a.py": "one\ntwo\n",
        "show --stat": "src/a.py",
        "blame -L 2,2 -s src/a.py": "2) 2",
        "status -sb": "## topic",
        "branch": "  main\n* topic",
        "merge-base main HEAD": git(project.root, "rev-parse", "main"),
        "diff mian": "neither a commit nor a file",
        "log | head": "no shell",
    }
    for result, part in zip(use(*run(*expected)), expected.values(), strict=True):
        assert part in result
    assert files(project.root / ".git") == before


def test_what_would_write_or_leave_the_project_is_refused(project, use, history):
    outside = project.write("../outside.txt", "PRIVATE")
    before = files(project.root), git(project.root, "branch")
    blob = git(project.root, "rev-parse", "HEAD:private/b.txt")
    results = use(
        *run("commit -am x", "-c alias.x=log x", "diff --output=made", "log --outp=made"),
        *run("branch made", "branch -D main", f"diff {outside} /dev/null", f"show {blob}"),
        *run("diff --no-index ../outside.txt src/a.py", f"blame --contents {outside} src/a.py"),
    )
    assert "PRIVATE" not in "".join(results)
    assert (files(project.root), git(project.root, "branch")) == before


def test_no_configured_program_runs(project, use, history, monkeypatch):
    program = project.write("bin/git", f'#!/bin/sh\ntouch "{project.root}/ran"\ncat "$1"\n')
    program.chmod(0o755)
    project.write(".gitattributes", "* diff=x filter=a=b\n")
    keys = "diff.external diff.x.command diff.x.textconv filter.a=b.clean core.fsmonitor core.pager"
    for key in keys.split():
        git(project.root, "config", key, f"'{program}'")
    git(project.root, "config", "filter.a=b.required", "true")
    monkeypatch.setenv("PATH", f"{program.parent}:{os.environ['PATH']}")
    results = use(*run("diff", "log -p", "show", "blame src/a.py", "status"))
    assert all("src/a.py" in result or "three" in result for result in results)
    assert not (project.root / "ran").exists()


def test_a_file_that_a_rule_closes_is_left_out(project, use, history, monkeypatch):
    closed = AccessRules(((Rule("read", "deny", "private/**", "a test", "glob"),),))
    rules = ChildRules(closed, project.root, project.root)
    monkeypatch.setattr("aether_orchestra._tools.coding.child_rules", lambda *_: rules)
    shown = run("diff main", "log -p", "show", "show HEAD:src/a.py HEAD", "status", "log -1 --stat")
    refused = run("show HEAD:private/b.txt", "blame private/b.txt", "log -L1,1:private/b.txt")
    results = use(*shown, *refused)
    assert all("a.py" in each and "private" not in each.lower() for each in results[: len(shown)])
    assert all("You may not read" in each for each in results[len(shown) :])
    hints = use(("read_file", {"path": "b.txt"}), ("grep", {"pattern": "PRIVATE"}))
    assert hints == ["b.txt does not exist.", "No matches."]


def test_a_project_inside_a_repository_sees_only_its_own_files(project, use):
    project.write("../beside.txt", "PRIVATE\n")
    project.write("a.txt", "mine\n")
    commit_all(project.root.parent)
    project.write("../beside.txt", "PRIVATE too\n")
    log, own, *others = use(
        *run("log -p", "show HEAD:a.txt", "show HEAD:../beside.txt", "diff -- :/", "status")
    )
    assert "+++ b/a.txt" in log
    assert own == "mine\n"
    assert "PRIVATE" not in log + "".join(others)
    assert "beside" not in others[-1]


def test_without_a_repository_or_git_it_is_not_offered(project, model, use, monkeypatch):
    use()
    commit_all(project.root)
    monkeypatch.setenv("PATH", str(project.root))
    use()
    assert not any("coding__git" in seen.tools for seen in model.requests)
