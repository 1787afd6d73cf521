"""What a child in a worktree sees, and what it leaves alone."""

import json
import os
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from aether_orchestra import Changes, Job, UsageError, check, open_orchestra, parse_spawn, run_sync
from support import external
from support.model_server import call, report, turns
from support.project import CODING, agent
from support.repository import commit_all, files, git, git_state, leftovers, run_the_prompt, shell
from support.waiting import until


async def test_it_starts_from_the_tree_as_it_is_whatever_the_users_git_is_like(
    repo, tmp_path, monkeypatch
):
    for name in ("stashed", "gone", "assumed", "staged"):
        repo.write(name, "old\n")
    commit_all(repo.root)
    repo.write("stashed", "stashed\n")
    git(repo.root, "stash")
    git(repo.root, "update-index", "--assume-unchanged", "assumed")
    for name in ("staged", "assumed", "lines.txt", "new file", "ignored.log"):
        repo.write(name, f"{name} now\n")
    git(repo.root, "add", "staged")
    (repo.root / "gone").unlink()
    for hook in ("post-checkout", "reference-transaction", "post-index-change"):
        repo.write(f".git/hooks/{hook}", f"#!/bin/sh\ntouch {tmp_path}/hooked; false").chmod(0o755)
    config = "[commit]\ngpgSign=true\n[gpg]\nprogram=false\n[user]\nuseConfigOnly=true\n"
    (tmp_path / "config").write_text(config)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "config"))
    for name in ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE", "GIT_AUTHOR_DATE"):
        monkeypatch.setenv(name, str(tmp_path / "elsewhere"))
    before = files(repo.root), git_state(repo.root)

    async with open_orchestra(repo.root) as orchestra:
        look = "grep -h now *; ls; git -c core.hooksPath=x status --short; git rev-parse HEAD"
        one, two = await orchestra.run([shell(look), shell(f"{look}; echo x >> staged")])
        assert (files(repo.root), git_state(repo.root)) == before
        assert (await orchestra.apply(two.child_id)).files == ("staged",)
    *seen, head = one.report.summary.partition("output:")[2].strip().splitlines()
    assert set(seen) == {
        *(f"{name} now" for name in ("staged", "assumed", "lines.txt", "new file")),
        *("staged", "assumed", "lines.txt", "new file", "stashed"),
        *(" D gone", "M  staged", '?? "new file"', " M lines.txt"),
    }
    assert one.report == two.report
    assert head == git(repo.root, "rev-parse", "HEAD")
    assert (one.changes, two.changes) == (Changes(), Changes(("staged",), 1, 0))
    assert git_state(repo.root) == before[1]
    assert not (tmp_path / "hooked").exists()
    assert leftovers(repo.root) == []


async def test_commits_branches_and_a_broken_link_to_git_lose_nothing(repo):
    commit = "git add -A; git -c user.name=a -c user.email=a@b commit -qm x"
    async with open_orchestra(repo.root) as orchestra:
        children = await orchestra.run(
            [
                shell(f"git switch -qc mine; touch a; {commit}; touch b"),
                shell("rm .git; mkdir -p ro.log/x; chmod 500 ro.log; touch a b"),
            ]
        )
    assert [(c.changes.files, c.warnings) for c in children] == [(("a", "b"), ())] * 2
    assert git(repo.root, "log", "--format=%s") == "Start"
    assert leftovers(repo.root) == []


def test_a_misspelt_isolation_is_refused(project):
    with pytest.raises(UsageError, match='isolation: expected "worktree"'):
        parse_spawn({"tasks": [{"agentName": "a", "prompt": "b", "isolation": "tree"}]})
    for options in ({"isolation": "tree"}, {"isolaton": "worktree"}):
        project.orchestra_json(agents={"worker": options})
        assert check(project.root)[0].severity == "error"


def test_file_tools_and_stdio_servers_work_in_the_worktree(repo, model):
    # It records its argument and its variable, then becomes an MCP server.
    wrapper = 'echo "$0" "$PLACE" > "$0/told"; exec "$@"'.replace("$", "$$")
    args = ["-c", wrapper, "${WORKSPACE}", sys.executable, "-I", "-S", external.RAW]
    servers = {
        "ext": {"command": "sh", "args": args, "env": {"PLACE": "--at=${WORKSPACE}/x"}},
        "coding": {"type": "in-memory", "args": ["--root-dir", "${WORKSPACE}"]},
    }
    repo.configure(mcps=[{"type": "inline", "servers": servers}])
    repo.orchestra_json(agents={"worker": {"isolation": "worktree", "setup": "touch lock"}})
    model.script = turns(
        call("coding__write_file", filePath="new.txt", content="needle\n"),
        call("coding__grep", pattern="needle"),
        call("coding__write_file", filePath=str(repo.root / "b.txt"), content="x"),
        call("coding__write_file", filePath=".git", content="x"),
        call("coding__bash", command="cat lock told starts"),
        report("done"),
    )
    before = files(repo.root)
    child = repo.run(f"Work in {repo.root}.")
    _, found, _, protected, told = model.requests[-1].results
    tree = Path(os.environ["AETHER_ORCHESTRA_STATE"], "worktrees", child.child_id, repo.root.name)
    assert f"You work in {tree}," in model.requests[0].prompt
    assert "protected" in protected
    assert "new.txt" in found
    assert f"\n{tree} --at={tree}/x\n" in told
    with pytest.raises(ProcessLookupError):
        os.kill(int(told.split()[-1]), 0)
    assert child.changes.files == ("b.txt", "new.txt", "starts", "told")
    assert files(repo.root) == before


def test_a_language_server_works_in_the_worktree(repo, model, tmp_path, monkeypatch):
    server = Path(external.RAW).with_name("language_server.py")
    repo.write("bin/ty", f"#!/bin/sh\npwd > where; exec {sys.executable} -IS {server} {tmp_path}\n")
    (repo.root / "bin/ty").chmod(0o755)
    (tmp_path / "faults.json").write_text("{}")
    monkeypatch.setenv("PATH", f"{repo.root}/bin:{os.environ['PATH']}")
    repo.write("a.py", "old = 1\n")
    rename = call("coding__lsp_rename", filePath="a.py", symbol="old", newName="new")
    model.script = turns(rename, report("done"))
    before = files(repo.root)
    [child] = run_sync([shell("Rename it.")], root=repo.root)
    assert (child.changes.files, files(repo.root)) == (("a.py", "where"), before)


@pytest.mark.parametrize("style", ["path", "finder"])
def test_a_check_sees_the_childs_edits_to_an_editable_install(repo, monkeypatch, style):
    repo.write("src/shop/__init__.py", "PRICE = 1\n")
    environment = repo.root / ".venv"
    venv.create(environment, symlinks=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": environment}))
    if style == "path":  # as hatch, flit and uv write it
        (site / "_shop.pth").write_text(f"{repo.root}/src\n")
    else:  # as setuptools does
        (site / "__editable__.shop.pth").write_text("import __editable___shop_finder\n")
        (site / "__editable___shop_finder.py").write_text(
            f"MAPPING: dict[str, str] = {{'shop': '{repo.root}/src/shop'}}\n"
            "import sys; sys.path.append(MAPPING['shop'] + '/..')\n"
        )
    monkeypatch.setenv("VIRTUAL_ENV", str(environment))
    monkeypatch.setenv("PATH", f"{environment}/bin:{os.environ['PATH']}")
    price = "python -Bc 'import shop; print(shop.PRICE)'"
    repo.orchestra_json(checks={"price": price})
    edit = "echo PRICE = 2 > src/shop/__init__.py; echo in ${VIRTUAL_ENV:-none}"
    jobs = [shell(edit, check="price"), Job("worker", "true", check="price")]
    isolated, shared = run_sync(jobs, root=repo.root)
    assert (isolated.check.output.strip(), shared.check.output.strip()) == ("2", "1")
    assert f"{isolated.child_id}/{repo.root.name}/.venv" in isolated.report.summary


async def test_nested_children_share_the_worktree_or_get_one_made_from_it(repo, model):
    spawning = {"type": "inline", "servers": {"subagents": {"type": "in-memory"}}}
    repo.configure(agent(), agent("lead", mcps=[CODING, spawning]))
    tasks = [
        {"agentName": "worker", "prompt": "touch shared"},
        {"agentName": "worker", "prompt": "cp plan own", "isolation": "worktree"},
    ]

    def script(seen):
        if not seen.prompt.startswith("Lead."):
            return run_the_prompt(seen)
        if seen.turn == 2:
            own = json.loads(seen.results[1])["results"][1]
            assert own["changes"]["files"] == ["own"]
            return call("subagents__apply_subagent_changes", childId=own["childId"])
        return {
            0: call("coding__bash", command="echo the plan > plan"),
            1: call("subagents__spawn_subagent", tasks=tasks),
            3: report("done", artifacts=[{"path": "own", "relation": "modified"}]),
        }[seen.turn]

    model.script = script
    async with open_orchestra(repo.root) as orchestra:
        [lead] = await orchestra.run([Job("lead", "Lead.", isolation="worktree")])
        assert lead.changes.files == ("own", "plan", "shared")
        assert lead.evidence.unsupported_claims == ()
        assert not (repo.root / "own").exists()
        await orchestra.apply(lead.child_id)
    assert (repo.root / "own").read_text() == "the plan\n"
    assert leftovers(repo.root) == []


async def test_a_resumed_child_is_checked_on_its_changes_which_can_then_be_applied(repo, model):
    repo.orchestra_json(checks={"tests": "ls made; false"})
    state = Path(os.environ["AETHER_ORCHESTRA_STATE"])
    async with open_orchestra(repo.root, journal=True) as orchestra:
        batch = await orchestra.start([shell("touch made; sleep 60", check="tests")])
        await until(lambda: any(state.glob("worktrees/*/*/made")))
    model.script = lambda seen: report("done", artifacts=[{"path": "made", "relation": "modified"}])
    async with open_orchestra(repo.root, journal=True) as orchestra:
        [child] = await (await orchestra.resume(batch.id)).wait()
        assert (child.reason, child.check.output) == ("check_failed", "made\n")
        assert child.evidence.unsupported_claims == ()
        assert (await orchestra.apply(child.child_id)).files == ("made",)
    assert leftovers(repo.root) == []


@pytest.mark.parametrize(
    ("command", "why"),
    [
        ("CI=1 no-such-program -q", "no-such-program is not on PATH"),
        (".venv/bin/pytest && true", ".venv/bin/pytest does not exist"),
        ("./lines.txt", "./lines.txt is not executable"),
        ("echo 'unclosed", "unexpected EOF"),
        ("./built.log", "./built.log does not exist"),  # in a worktree
        ("no-such-program || true", None),
    ],
)
def test_a_check_that_cannot_start_costs_nothing(repo, model, command, why):
    repo.write("built.log", "true").chmod(0o755)
    repo.orchestra_json(checks={"tests": command})
    jobs = [Job("worker", "true", name="plan")] * ("built" not in command)
    outcomes = run_sync([*jobs, shell("true", check="tests")], root=repo.root)
    assert {each.reason for each in outcomes} == {"setup_failed" if why else "done"}
    assert not why or (why in outcomes[0].error and not model.requests)


def test_checkouts_and_checks_wait_their_turn(repo, tmp_path):
    alone = f"mkdir {tmp_path}/checking && sleep .05 && rmdir {tmp_path}/checking"
    repo.orchestra_json(checks={"alone": alone}, limits={"maxConcurrency": 2, "maxChecks": 1})
    [task] = run_sync([shell("ls ../.. | wc -l", check="alone", each=6)], root=repo.root)
    assert max(int(each.report.summary.split()[-1]) for each in task.items) <= 4
    assert {(each.reason, each.usage.turns) for each in task.items} == {("done", 2)}


def test_its_git_and_its_packages_are_its_own(repo):
    repo.write(".gitignore", "node_modules\n.env\n")
    repo.write("lines.txt", "stashed\n")
    git(repo.root, "stash", "-q", "--", "lines.txt")
    for name in ("node_modules/left-pad/index.js", ".env"):
        repo.write(name, "mine\n")
    repo.write(".worktreeinclude", ".env\n")
    before = files(repo.root), git_state(repo.root), (repo.root / ".git/config").read_text()
    commands = (
        "cat .env node_modules/*/*; echo its > node_modules/left-pad/index.js; git stash pop; "
        "git config user.name Child; git config user.email a@b; git commit -qam Its; git tag v1; "
        f"git checkout -qB main; touch '{repo.root}/made'"
    )
    [child] = run_sync([shell(commands)], root=repo.root)
    assert "mine\nmine\n" in child.report.summary
    assert (child.changes.files, git(repo.root, "tag")) == (("made",), "")
    assert before == (
        files(repo.root),
        git_state(repo.root),
        (repo.root / ".git/config").read_text(),
    )
