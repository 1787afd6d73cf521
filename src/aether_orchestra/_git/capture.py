"""Turning a worktree into a record of its changes."""

from collections.abc import Iterable
from pathlib import Path

import trio
from attrs import evolve

from aether_orchestra._git.command import Git
from aether_orchestra._git.landing import is_crlf
from aether_orchestra._git.merging import (
    ABSENT,
    ChangeSet,
    count_lines,
    differences,
    may_collide,
    merge,
    rebased,
)
from aether_orchestra._git.objects import reading
from aether_orchestra._git.records import Saved
from aether_orchestra._git.trees import SUBMODULE, Scan, commit, replace_paths, scratch_index
from aether_orchestra._git.worktree import Worktree
from aether_orchestra._util.text import one_line


async def capture(saved: Saved, worktree: Worktree, found: Scan) -> tuple[Saved, str]:
    """The record with the worktree's changes, and what they leave out."""
    git, tree = worktree.git, found.tree
    changed = await differences(git, saved.base, tree)
    inner = [step.path for step in changed if SUBMODULE in (step.old, step.new)]
    if inner:
        tree = await replace_paths(git, tree, saved.base, inner)
        changed = await differences(git, saved.base, tree)
    used = {*inner, *await worktree.edited(found.submodules)}
    names = one_line(", ".join(saved.shown(sorted(used))), 400)
    stranded = names and f"it changed a repository that your files do not have ({names})"
    new = [step.path for step in changed if step.old == ABSENT and step.new[:3] == "100"]
    written = set(worktree.noted("written")).intersection(new)
    ignored = {*saved.ignored, *(await worktree.ignored(written) if written else ())}
    if ignored and not saved.history:
        saved = evolve(saved, base=await _with_originals(saved, worktree, ignored))
    result, lines = "", (0, 0)
    if saved.result and not await differences(git, saved.result, tree):
        result = saved.result
    elif changed or saved.history:
        message = f"Changes of child {saved.child_id}, run {len(saved.history) + 1}"
        result = await commit(git, tree, saved.base, message)
    if result:
        lines = await count_lines(git, saved.base, result)
    crlf = await trio.to_thread.run_sync(
        lambda: [path for path in new if is_crlf((worktree.path / path).read_bytes())]
    )
    return evolve(
        saved,
        result=result,
        paths=[step.path for step in changed],
        ignored=[step.path for step in changed if step.path in ignored],
        crlf=crlf,
        insertions=lines[0],
        deletions=lines[1],
        conflicts_with=[],
    ), "; ".join(filter(None, [stranded, found.trouble]))


async def _with_originals(saved: Saved, worktree: Worktree, ignored: Iterable[str]) -> str:
    """`base`, with the ignored files that the child was given and has edited, such as `.env`.

    One that the user has changed since is left out, and so will conflict.
    """
    top = saved.top
    given = set(map(Path, worktree.noted("copied")))
    originals = [
        path
        for path in ignored
        if given.intersection((Path(path), *Path(path).parents))
        and (top / path).resolve() == top / path
        and (top / path).is_file()
        and (top / path).stat().st_ctime_ns <= worktree.made_ns
    ]
    if not originals:
        return saved.base
    theirs = evolve(reading(worktree.git), directory=top).using(GIT_WORK_TREE=top)
    with scratch_index(theirs) as git:
        await git("read-tree", saved.base)
        await git("update-index", "--add", "-z", "--stdin", stdin=originals)
        return await commit(git, await git("write-tree", "--missing-ok"), saved.base, "Originals")


def overlapping(saved: Saved, siblings: Iterable[Saved]) -> list[Saved]:
    """The siblings that touch the same files, unless one of the two was made on the other."""
    collides = may_collide(saved.paths)
    return [
        other
        for other in siblings
        if other.child_id not in (saved.child_id, *saved.sources)
        and saved.child_id not in other.sources
        and not (saved.resolved_at or other.resolved_at)
        and collides(other.paths)
    ]


async def conflicting(git: Git, saved: Saved, others: list[Saved]) -> list[str]:
    """Those of the others whose changes do not merge with these."""
    works = []
    for other in others:
        # Two that started from the same child's changes differ only in what came after.
        shared = [each for each in other.results if each in saved.history]
        work = ChangeSet(other.base, other.result)
        works.append(await rebased(git, work, shared[-1]) if shared else work)
    merges = await merge(git, saved.result, works, base=saved.base)
    return [other.child_id for other, m in zip(others, merges, strict=True) if not m.clean]
