"""The kinds of repository that a project can be in."""

from pathlib import Path

import pytest

from aether_orchestra import Applied, Changes, open_orchestra, run_sync
from support.project import Project
from support.repository import commit_all, git, leftovers, run_the_prompt, shell


@pytest.mark.parametrize(
    "kind", ["no commit", "linked", "bare", "submodule", "below the top", "state inside", "sparse"]
)
async def test_kinds_of_project(project, model, tmp_path, monkeypatch, kind):
    model.script = run_the_prompt
    project.write("a.txt", "a\n")
    if kind == "no commit":
        git(project.root, "init", "-q")
    else:
        commit_all(project.root)
    if kind == "linked":
        git(project.root, "worktree", "add", "-q", tmp_path / "linked")
        project = Project(tmp_path / "linked", model.url)
    elif kind == "bare":
        git(tmp_path, "clone", "-q", "--bare", project.root, "bare.git")
        git(tmp_path / "bare.git", "worktree", "add", "-q", tmp_path / "linked")
        project = Project(tmp_path / "linked", model.url)
    elif kind == "submodule":
        git(
            project.root,
            "-c",
            "protocol.file.allow=always",
            "submodule",
            "add",
            project.root,
            "sub",
        )
        project = Project(project.root / "sub", model.url)
    elif kind == "below the top":
        project = Project(project.root / "deep" / "ünder", model.url)
    elif kind == "state inside":
        monkeypatch.setenv("AETHER_ORCHESTRA_STATE", str(project.root / "state"))
    elif kind == "sparse":
        git(project.root, "sparse-checkout", "set", "--sparse-index", "absent")
        project.configure()
    project.write("a.txt", "b\n")
    async with open_orchestra(project.root) as orchestra:
        [child] = await orchestra.run([shell("cp a.txt copy.txt")])
        assert child.changes == Changes(("copy.txt",), 1, 0)
        assert (await orchestra.apply(child.child_id)).files == ("copy.txt",)
    assert (project.root / "copy.txt").read_text() == "b\n"
    assert leftovers(project.root) == []


def test_it_says_why_there_can_be_no_worktree(project, model, tmp_path):
    def error(root=project.root):
        [child] = run_sync([shell("true")], root=root)
        assert (child.reason, child.changes) == ("setup_failed", None)
        return child.error

    assert "is not in a git repository" in error()
    project.write(".gitignore", "hidden\n")
    commit_all(project.root)
    assert "git ignores every file" in error(Project(project.root / "hidden", model.url).root)
    project.orchestra_json(agents={"worker": {"setup": "echo no network; exit 3"}})
    assert "exited with status 3\nno network" in error()
    assert (model.requests, leftovers(project.root)) == ([], [])


async def test_edits_to_a_submodule_apply_and_a_new_repository_is_kept(repo, model, tmp_path):
    commit_all(Project(tmp_path / "lib", model.url).root)
    git(repo.root, "-c", "protocol.file.allow=always", "submodule", "-q", "add", tmp_path / "lib")
    commit_all(repo.root)
    inner = "git clone -q lib c; touch c/d"
    jobs = shell("touch a; git -C lib log --format=%s > lib/b"), shell(f"touch e; {inner}")
    async with open_orchestra(repo.root) as orchestra:
        editor, cloner = await orchestra.run(jobs)
        on_branch = await orchestra.apply(editor.child_id, branch="work")
        assert (on_branch.applied, on_branch.files) == (False, ("a",))
        assert "lib/b" in on_branch.warnings[0]
        assert await orchestra.apply(editor.child_id) == Applied(True, ("a", "lib/b"))
        partly = await orchestra.apply(cloner.child_id)
    assert (repo.root / "lib/b").read_text() == "Start\n"
    assert partly == Applied(False, ("e",))
    assert Path(partly.warnings[0].partition("kept in ")[2].partition(": ")[0], "c/d").exists()
