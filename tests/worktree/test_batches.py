"""Reading, checking and applying a whole batch's changes."""

import re
import subprocess

import pytest

from aether_orchestra import Job, UsageError, batch_result, open_orchestra
from support.model_server import call, report
from support.repository import commit_all, files, git, git_state, leftovers, run_the_prompt, shell

KEEP_BOTH = "perl -ni -e 'print unless /^[<=>]{7}/' lines.txt"


def resolving(command):
    """A script whose children answer a conflict with this command."""

    def script(seen):
        if seen.history[-1]["role"] == "user" and "conflict" in seen.last_user:
            return call("coding__bash", command=command)
        return run_the_prompt(seen)

    return script


async def ended(orchestra, *jobs):
    batch = await orchestra.start(jobs)
    return batch, *(each.child_id for each in await batch.wait())


def standing(result):
    return [(child.applied, child.conflicts) for child in result.children]


async def test_a_batch_stands_for_its_successes_and_names_what_it_leaves_out(repo):
    repo.orchestra_json(checks={"never": "false"})
    async with open_orchestra(repo.root) as orchestra:
        batch, _, second, failed = await ended(
            orchestra,
            shell("echo {item} > {item}; echo {item} > shared", each=["a", "b"]),
            shell("touch c"),
            shell("touch bad", check="never"),
        )
        assert re.findall(r"^diff --git a/(\w+)", await orchestra.diff("last"), re.M) == [
            *("a", "shared", "b", "shared", "c")
        ]
        result = await orchestra.apply(batch.id[:8])
        assert (result.applied, result.files) == (False, ("a", "c", "shared"))
        assert standing(result) == [(True, ()), (False, ("shared",)), (True, ())]
        assert [failed in each and "left out" in each for each in result.warnings] == [True]
        items, *others = batch_result(batch)["results"]
        applied = [each["changes"]["applied"] for each in (*items["items"], *others)]
        assert applied == [True, False, True, False]

        named = await orchestra.apply([failed, second])
        assert (named.applied, named.files) == (True, ("bad",))
        assert named.warnings == (f"child {failed} did not succeed (check_failed)",)

        assert len(await orchestra.discard(batch.id)) == 4
        with pytest.raises(UsageError, match="discarded"):
            await orchestra.apply(failed)
        assert await orchestra.diff(batch.id) == ""
    assert (repo.root / "c").exists()


async def test_changes_that_pass_alone_are_not_written_if_they_fail_together(repo):
    repo.write("old.sh", "true\n")
    repo.orchestra_json(checks={"tests": "sh -c 'for f in *.sh; do sh $f || exit 3; done'"})
    jobs = (shell(each, check="tests") for each in ("mv old.sh new.sh", "echo . ./old.sh > use.sh"))
    before = files(repo.root)
    async with open_orchestra(repo.root) as orchestra:
        batch, rename, _ = await ended(orchestra, *jobs)
        result = await orchestra.apply(batch.id, check="tests")
        assert (result.applied, result.check.exit_code, files(repo.root)) == (False, 3, before)
        assert standing(result) == [(False, ())] * 2
        with pytest.raises(UsageError, match="tests"):
            await orchestra.apply(batch.id, check="test")
        result = await orchestra.apply(rename, check="tests")
    assert (result.applied, result.check.exit_code, leftovers(repo.root)) == (True, 0, [])


async def test_three_children_that_each_add_a_line_land_by_resolving(repo, model):
    async with open_orchestra(repo.root) as orchestra:
        batch, _, second, _ = await ended(
            orchestra, *(shell(f"echo {n} >> lines.txt; touch {n}") for n in "abc")
        )
        own = await orchestra.diff(second)
        model.script = resolving("true")
        result = await orchestra.apply([batch.id], resolve=True)
        assert standing(result) == [(True, ()), *[(False, ("lines.txt",))] * 2]
        assert "kept leaving markers" in result.warnings[0]
        assert await orchestra.diff(second) == own

        model.script = resolving(KEEP_BOTH)
        result = await orchestra.apply("last", resolve=True)
        assert (result.applied, result.files) == (True, ("b", "c", "lines.txt"))
        assert (await orchestra.apply(batch.id)).files == ()
    assert (repo.root / "lines.txt").read_text().endswith("line 20\na\nb\nc\n")


async def test_markers_leave_a_conflict_for_the_user_once(repo):
    async with open_orchestra(repo.root) as orchestra:
        batch, *_, deleter = await ended(
            orchestra, *(shell(f"echo {n} >> lines.txt") for n in "ab"), shell("rm lines.txt")
        )
        result = await orchestra.apply(batch.id, markers=True)
        assert (result.applied, [c.applied for c in result.children]) == (
            False,
            [True, True, False],
        )
        assert deleter in result.warnings[0]
        text = (repo.root / "lines.txt").read_text()
        assert re.search(r"\n<{7} .*\na\n={7}\nb\n>{7} child-.*\n$", text)
        repo.write("lines.txt", "settled by hand\n")
        await orchestra.discard(deleter)
        assert (await orchestra.apply(batch.id)).applied
    assert (repo.root / "lines.txt").read_text() == "settled by hand\n"


async def test_a_branch_has_a_commit_for_each_child_and_none_of_the_users_own_work(repo, model):
    git(repo.root, "config", "user.name", "The User")
    repo.write("private", "mine\n")
    model.script = lambda seen: (
        report(f"Did {seen.prompt[:7]}") if seen.turn else run_the_prompt(seen)
    )
    before = files(repo.root), git_state(repo.root)[:2]
    async with open_orchestra(repo.root) as orchestra:
        batch, *_ = await ended(orchestra, *map(shell, ("touch a", "touch b", "echo >> private")))
        result = await orchestra.apply(batch.id, branch="team/work")
        assert standing(result) == [(True, ()), (True, ()), (False, ("private",))]
        for name in ("team/work", "team", "a..b", "-f", ""):
            with pytest.raises(UsageError, match="branch"):
                await orchestra.apply(batch.id, branch=name)
        assert (files(repo.root), git_state(repo.root)[:2]) == before
        assert (await orchestra.apply(batch.id)).files == ("a", "b", "private")
        await orchestra.discard(batch.id)
    git(repo.root, "fsck", "--strict")
    log = git(repo.root, "log", "--format=%an: %s", "--name-only", "main..team/work")
    assert log.split("\n") == ["The User: Did touch b", "", "b", "The User: Did touch a", "", "a"]


async def test_tasks_that_start_from_each_other_apply_in_any_order_and_once(repo):
    async with open_orchestra(repo.root) as orchestra:
        batch, left, first, right = await ended(
            orchestra,
            Job("worker", "echo left >> made; rm scrap", start_from="first"),
            shell("echo first > made; touch scrap", name="first"),
            Job("worker", "cp made copy", start_from="first"),
        )
        changes = [each.changes for each in await batch.wait()]
        assert [c.files for c in changes] == [
            ("made",),
            ("made", "scrap"),
            ("copy", "made", "scrap"),
        ]
        assert not any(each.conflicts_with for each in changes)
        patch = (await orchestra.diff(batch.id)).encode()
        subprocess.run(["git", "apply"], input=patch, cwd=repo.root, check=True)  # noqa: ASYNC221
        expected = files(repo.root)
        assert (expected["made"][0], "scrap" in expected) == (b"first\nleft\n", False)
        for order in ([batch.id], [left, right], [first, right, left]):
            git(repo.root, "clean", "-qf")
            for each in (*order, batch.id):
                assert (await orchestra.apply(each)).applied
            assert files(repo.root) == expected
        commit_all(repo.root)
        _, later = await ended(orchestra, Job("worker", "echo later >> made", start_from=left[:8]))
        assert (await orchestra.apply(later)).files == ("made",)
    assert (repo.root / "made").read_text() == "first\nleft\nlater\n"


async def test_a_task_sees_what_an_earlier_one_wrote_without_a_worktree(repo):
    async with open_orchestra(repo.root) as orchestra:
        *_, last = await orchestra.run(
            [
                shell("true", name="early"),
                Job("worker", "echo planned > plan", name="plan", after=["early"]),
                shell("cp plan done", after=["plan"]),
            ]
        )
    assert last.changes.files == ("done",)


def test_the_commands_and_the_page(repo, monkeypatch):
    monkeypatch.setenv("DEPLOY_TOKEN", secret := "made-up-token-0123456789")
    edit = r"printf '\0' > bin; echo \<b\>$DEPLOY_TOKEN >> lines.txt"
    assert repo.cli("run", "--worktree", "-t", "worker", edit).returncode == 0
    patch = repo.cli("diff", "last").stdout
    subprocess.run(["git", "apply", "--check"], input=patch.encode(), cwd=repo.root, check=True)
    page = repo.cli("show", "last", "--html").stdout
    assert '<span class="good">+&lt;b&gt;' in page
    assert secret not in page
    repo.write("lines.txt", "mine\n")
    done = repo.cli("apply", "last")
    assert (done.returncode, done.stdout.splitlines()[0]) == (1, "Nothing was changed.")
    assert "--resolve, or with --markers" in done.stderr
