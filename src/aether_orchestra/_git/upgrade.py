"""Taking in changes of version 1, which were under refs in the user's repository."""

from contextlib import suppress
from pathlib import Path

from attrs import evolve

from aether_orchestra._core.errors import WorktreeError
from aether_orchestra._git.command import Git
from aether_orchestra._git.objects import Objects
from aether_orchestra._git.records import VERSION, Landed, Saved
from aether_orchestra._git.trees import commit, remove_tree
from aether_orchestra._git.worktree import Worktree


async def upgraded(old: Saved, objects: Objects) -> Saved:
    """The record with commits of our own, which need none of the user's history."""
    git = objects.git
    if not (old.result or old.open):
        return evolve(old, version=VERSION)
    base = await commit(git, old.base, None, "The project's files")
    new = {
        each: await commit(git, each, base, f"Changes of child {old.child_id}: {each}")
        for each in filter(None, {old.result, old.applied})
    }
    await objects.keep(git, base, *new.values())
    applied = [new[old.applied]] if old.applied else []
    return evolve(
        old,
        version=VERSION,
        base=base,
        result=new.get(old.result, ""),
        applied="",
        history=applied,
        landed=Landed(str(old.top), {each: {} for each in applied}),
    )


async def release(saved: Saved, worktree: Worktree) -> None:
    """Take out of the user's repository the refs, and the entry for a linked worktree."""
    common = Path(saved.common)
    git = Git(common, worktree.objects.environ).using(GIT_DIR=common)
    refs = [f"refs/aether-orchestra/{kind}/{saved.child_id}" for kind in ("work", "applied")]
    with suppress(WorktreeError, OSError):  # The changes are safe without this.
        for ref in refs:
            (common / f"{ref}.lock").unlink(missing_ok=True)  # left by a kill
        await git("update-ref", "-z", "--stdin", stdin=(f"delete {ref}\0" for ref in refs))
        for entry in common.glob("worktrees/*/gitdir"):
            if entry.read_text().strip() == str(worktree.path / ".git"):
                remove_tree(entry.parent)
