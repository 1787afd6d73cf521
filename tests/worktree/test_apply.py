"""Merging children's changes into a tree that has moved on."""

import errno
import json
import shutil
from pathlib import Path

import pytest
import trio

from aether_orchestra import Applied, Job, UsageError, WorktreeError, batch_result, open_orchestra
from support.project import SERVER
from support.repository import commit_all, files, git, git_state, shell
from support.wire import MODERN, WireClient


def line(number, text):
    return f"perl -pi -e 's/^line {number}$/{text}/' lines.txt"


@pytest.mark.parametrize("conversion", ["none", "input", "true", "attributes"])
async def test_every_kind_of_change_survives(repo, tmp_path, conversion):
    if conversion == "attributes":
        repo.write(".gitattributes", "* text=auto\n")
    elif conversion != "none":
        git(repo.root, "config", "core.autocrlf", conversion)
    repo.write("dos.txt", "one\r\ntwo\r\n")
    repo.write("unix.txt", "one\ntwo\n").chmod(0o600)
    repo.write("old dos", "moved\r\n")
    repo.write("old unix", "private\n").chmod(0o600)
    for name in ("image", "gone/deep/file", "run", "to folder", "to file/inner", "to link"):
        repo.write(name, f"\0{name}")
    commit_all(repo.root)
    edits = (
        r"perl -pi -e s/two/three/ dos.txt unix.txt; printf 'a\r\n' > new.bat; "
        r"mv 'old dos' 'new dos'; mv 'old unix' 'new unix'; "
        r"printf '\0\377\r\n' > image; mv image 'ä b'; rm -r gone to*; chmod +x run; "
        r"mkdir 'to folder'; touch 'to folder/*' 'to file' -- $'odd\nname'; ln -s run 'to link'"
    )
    expected = shutil.copytree(repo.root, tmp_path / "expected")
    await trio.run_process(["bash", "-c", edits], cwd=expected)
    before = git_state(repo.root)
    async with open_orchestra(repo.root) as orchestra:
        [child] = await orchestra.run([shell(edits)])
        assert await orchestra.apply(child.child_id) == Applied(True, child.changes.files)
        assert await orchestra.apply(child.child_id) == Applied(True)
    assert files(repo.root) == files(expected)
    assert git_state(repo.root) == before


async def test_conflicts_are_known_beforehand_and_change_nothing(repo):
    jobs = [line(1, "first"), f"{line(1, 'second')}; touch extra", line(20, "far"), "touch d"]
    jobs += ["mkdir d; touch d/e"]
    async with open_orchestra(repo.root, journal=True) as orchestra:
        batch = await orchestra.start(map(shell, jobs))
        ids = [child.child_id for child in await batch.wait()]
    async with open_orchestra(repo.root, journal=True) as orchestra:
        for each in (batch, await orchestra.batch(batch.id)):
            found = [item["changes"]["conflictsWith"] for item in batch_result(each)["results"]]
            assert found == [[ids[1]], [ids[0]], [], [ids[4]], [ids[3]]]
        git(repo.root, "mv", "lines.txt", "moved.txt")
        commit_all(repo.root)
        git(repo.root, "gc", "-q", "--prune=now")
        async with trio.open_nursery() as racing:
            for index in (0, 2, 3, 0):
                racing.start_soon(orchestra.apply, ids[index])
        before = files(repo.root)
        assert await orchestra.apply(ids[1]) == Applied(False, conflicts=("moved.txt",))
        assert await orchestra.apply(ids[4]) == Applied(False, conflicts=("d",))
    assert files(repo.root) == before
    assert (repo.root / "moved.txt").read_text().splitlines()[::19] == ["first", "far"]


async def test_what_git_ignores_is_never_overwritten_or_written_through(repo, tmp_path):
    async with open_orchestra(repo.root) as orchestra:
        [child] = await orchestra.run([shell("mkdir out; touch a out/b; echo its > c")])
        repo.write(".git/info/exclude", "out\nc\n")
        repo.write("c", "mine")
        (tmp_path / "outside").mkdir()
        (repo.root / "out").symlink_to(tmp_path / "outside")
        before = files(repo.root)
        assert await orchestra.apply(child.child_id) == Applied(False, conflicts=("c", "out"))
    assert (files(repo.root), files(tmp_path / "outside")) == (before, {})


async def test_a_failure_half_way_is_undone(repo, monkeypatch):
    replace = Path.replace

    def failing(source, target):
        if target.name == "z":
            raise OSError(errno.ENOSPC, "No space left on device")
        return replace(source, target)

    async with open_orchestra(repo.root) as orchestra:
        [child] = await orchestra.run(
            [shell("rm lines.txt; mkdir a; touch a/b z; echo >.gitignore")]
        )
        before = files(repo.root)
        monkeypatch.setattr(Path, "replace", failing)
        with pytest.raises(WorktreeError, match=r"nothing was applied: .*No space"):
            await orchestra.apply(child.child_id)
    assert files(repo.root) == before


async def test_a_follow_up_goes_on_from_its_changes_even_once_they_are_applied(repo):
    async with open_orchestra(repo.root) as orchestra:
        [child] = await orchestra.run([shell("echo one > a; touch b")])
        [child] = await orchestra.run([Job("worker", "echo two >> a", resume=child.child_id)])
        assert (await orchestra.apply(child.child_id)).files == ("a", "b")
        batch = await orchestra.message(child.child_id, "perl -pi -e s/two/three/ a; rm b")
        [child] = await batch.wait()
        assert child.changes.files == ("a",)
        assert (await orchestra.apply(child.child_id)).files == ("a", "b")
        for unknown in ("0" * 32, "*", "../x", "", None):
            with pytest.raises(UsageError, match="no changes are saved"):
                await orchestra.apply(unknown)
    assert (repo.root / "a").read_text() == "one\nthree\n"
    assert not (repo.root / "b").exists()


def test_over_mcp_and_from_the_command_line(repo):
    tasks = [{"agentName": "worker", "prompt": line(1, n), "isolation": "worktree"} for n in "ab"]
    with WireClient([SERVER, "--dir", repo.root], protocol=MODERN) as client:
        items = client.call_tool("spawn_subagent", {"tasks": tasks})["structuredContent"]["results"]
        one, two = (item["childId"] for item in items)
        counts = {"files": ["lines.txt"], "insertions": 1, "deletions": 1}
        assert items[0]["changes"] == counts | {"conflictsWith": [two], "applied": False}
        assert repo.cli("apply", one[:8]).stdout == "Applied:\n  lines.txt\n"
        answer = client.call_tool("apply_subagent_changes", {"childId": two})
        assert client.call_tool("apply_subagent_changes", {"childId": 1})["isError"]
    child = {"applied": False, "conflicts": ["lines.txt"]}
    conflict = child | {"files": [], "children": [child | {"childId": two}], "check": None}
    assert (answer["isError"], answer["structuredContent"]) == (False, conflict)
    done = repo.cli("apply", two, "--json")
    assert (done.returncode, json.loads(done.stdout)) == (1, conflict)


async def test_what_a_follow_up_undid_conflicts_with_an_edit_made_since(repo):
    async with open_orchestra(repo.root) as orchestra:
        [child] = await orchestra.run([shell("echo one > a")])
        await orchestra.apply(child.child_id)
        repo.write("a", "one\nmine\n")
        await (await orchestra.message(child.child_id, "rm a")).wait()
        assert await orchestra.apply(child.child_id) == Applied(False, conflicts=("a",))
        # With the first apply discarded, all of its work merges in place of what is new.
        (repo.root / "a").unlink()
        await (await orchestra.message(child.child_id, "echo two > a")).wait()
        assert await orchestra.apply(child.child_id) == Applied(True, ("a",))
    assert (repo.root / "a").read_text() == "two\n"


async def test_a_file_with_an_ignored_name_is_kept_if_git_tracks_it(repo):
    repo.write("a.log", "kept\n")
    git(repo.root, "add", "-f", "a.log")
    edits = (
        "git mv a.log b.log; touch c.log gone.log noise.log; git add -f c.log gone.log; rm gone*"
    )
    async with open_orchestra(repo.root) as orchestra:
        [child] = await orchestra.run([shell(edits)])
        assert await orchestra.apply(child.child_id) == Applied(True, ("a.log", "b.log", "c.log"))
    assert (repo.root / "b.log").read_text() == "kept\n"


async def test_a_change_that_was_undone_is_applied_again_beside_later_edits(repo):
    lines = repo.root / "lines.txt"
    async with open_orchestra(repo.root) as orchestra:
        [child] = await orchestra.run([shell("sed -i.log 's/^line 2$/two/' lines.txt")])
        await orchestra.apply(child.child_id)
        git(repo.root, "reset", "-q", "--hard")
        lines.write_text(lines.read_text().replace("line 19", "nineteen"))
        assert (await orchestra.apply(child.child_id)).files == ("lines.txt",)
        assert {"two", "nineteen"} < set(lines.read_text().splitlines())

        lines.write_text(mine := lines.read_text().replace("two", "my two"))
        assert (await orchestra.apply(child.child_id)).files == ()
    assert lines.read_text() == mine
