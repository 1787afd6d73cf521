"""Children that do not end well, and what is kept of them for how long."""

import json
import os
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest
import trio

from aether_orchestra import Changes, UsageError, list_batches, open_orchestra, prune_batches
from support.model_server import call, fail, turns
from support.project import CLI
from support.repository import commit_all, git, leftovers, shell
from support.waiting import until


def worktree_has(name):
    return any(Path(os.environ["AETHER_ORCHESTRA_STATE"]).glob(f"worktrees/*/*/{name}"))


async def test_cancelled_and_failed_children_keep_their_changes_until_applied(repo, model):
    async with open_orchestra(repo.root, journal=True) as orchestra:
        batch = await orchestra.start([shell("touch half; sleep 600")])
        await until(lambda: worktree_has("half"))
        await prune_batches(repo.root, older_than=timedelta(0))
        batch.cancel()
        [cancelled] = await batch.wait()
        model.script = turns(call("coding__bash", command="touch some"), fail(400))
        [failed] = await orchestra.run([shell("Try.")])
        assert (cancelled.reason, failed.reason) == ("cancelled", "provider_error")
        assert leftovers(repo.root) == []
        assert await prune_batches(repo.root) == []
        assert len(await prune_batches(repo.root, older_than=timedelta(0))) == 2
        for child, name in ((cancelled, "half"), (failed, "some")):
            assert child.changes.files == (await orchestra.apply(child.child_id)).files == (name,)
        await prune_batches(repo.root, older_than=timedelta(0))
        with pytest.raises(UsageError, match="no changes are saved"):
            await orchestra.apply(failed.child_id)
    assert git(repo.root, "for-each-ref", "--format=%(refname)") == "refs/heads/main"
    assert list(Path(os.environ["AETHER_ORCHESTRA_STATE"]).glob("changes/[!.]*")) == []
    assert list(Path(os.environ["AETHER_ORCHESTRA_STATE"]).glob("objects/*/*/*")) == []


async def test_a_killed_childs_changes_are_recovered_and_it_resumes_with_them(repo, model):
    repo.orchestra_json(agents={"worker": {"isolation": "worktree"}})
    command = [CLI, "run", "--dir", repo.root, "-t", "worker", "echo one > a; touch b; sleep 600"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:  # noqa: ASYNC220
        try:
            await until(lambda: worktree_has("b"))
            async with open_orchestra(repo.root):
                assert worktree_has("b")  # its owner lives
        finally:
            process.kill()
    [summary] = await list_batches(repo.root)
    async with open_orchestra(repo.root, journal=True) as orchestra:
        assert leftovers(repo.root) == []
        [child] = await (await orchestra.batch(summary.id)).wait()
        assert (child.reason, child.changes.files) == ("interrupted", ("a", "b"))
        assert (await orchestra.apply(child.child_id)).files == ("a", "b")
        model.script = turns(None, call("coding__bash", command="echo two >> a"), fail(400))
        [child] = await (await orchestra.resume(summary.id)).wait()
        assert (await orchestra.apply(child.child_id)).files == ("a",)
    assert (repo.root / "a").read_text() == "one\ntwo\n"


def test_200_kills_of_apply_lose_nothing(repo):
    for name in ("old/a", "old/b", "old/deep/c", "file", "folder/inner"):
        repo.write(name, f"{name}\n" * 5)
    commit_all(repo.root)
    for name in ("old/a", "lines.txt", "old/untracked"):
        repo.write(name, "uncommitted\n" * 5)
    edits = (
        "mv old new",
        "echo more >> lines.txt; rm -r file folder; mkdir file; touch folder file/x",
    )
    done = repo.cli("run", "--worktree", "--json", *(w for e in edits for w in ("-t", "worker", e)))
    command = "-m", "support.killed_apply", repo.root, json.loads(done.stdout)["batchId"], "200"
    done = subprocess.run(
        [sys.executable, *command], cwd=Path(__file__).parents[1], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-2000:]
    assert set(done.stdout.split()) == {"applied", "undone"}
    assert (repo.root / "new/untracked").read_text() == "uncommitted\n" * 5


def limited(repo, limit, *arguments):
    command = "bash", "-c", f'ulimit {limit}; exec "$@"', "bash", CLI, *arguments
    return subprocess.run(command, cwd=repo.root, capture_output=True, text=True, timeout=600)


def test_a_wide_batch_queues_under_a_low_limit_on_open_files(repo):
    task = {"agentName": "worker", "prompt": "touch {item}", "isolation": "worktree", "each": 120}
    repo.write("tasks.json", json.dumps({"tasks": [task]}))
    assert "120 of 120 succeeded" in limited(repo, "-n 96", "run", "--tasks", "tasks.json").stdout
    assert len(json.loads(limited(repo, "-n 96", "apply", "last", "--json").stdout)["files"]) == 120


@pytest.mark.parametrize("when", ["made", "saved"])
def test_a_child_whose_worktree_finds_no_room_is_resumed(repo, when):
    large = "head -c 3000000 /dev/urandom > large"
    if when == "made":
        subprocess.run(large, shell=True, cwd=repo.root, check=True)
    work = "touch large2" if when == "made" else f"ulimit -Sf unlimited; {large}2"
    done = limited(repo, "-Sf 1024", "run", "--json", "--worktree", "-t", "worker", work)
    assert json.loads(done.stdout)["results"][0]["reason"] == "interrupted"
    assert repo.cli("resume", "last").returncode == 0
    assert repo.cli("apply", "last").stdout == "Applied:\n  large2\n"


async def test_a_cancellation_at_any_moment_leaves_nothing_and_invents_no_changes(repo):
    repo.orchestra_json(agents={"worker": {"setup": "touch lock"}})
    async with open_orchestra(repo.root) as orchestra:
        [child] = await orchestra.run([shell("touch a")])
        for step in range(12):
            batch = await orchestra.start([shell("true"), shell("true", resume=child.child_id)])
            await trio.sleep(step * child.usage.seconds / 12)
            batch.cancel()
            new, old = await batch.wait()
            assert new.changes in (None, Changes())
            assert old.changes in (None, child.changes)
            assert (new.warnings, old.warnings, leftovers(repo.root)) == ((), (), [])
        assert (await orchestra.apply(child.child_id)).files == ("a",)
