"""Comparing and merging commits, in git's object store alone."""

import os
import re
from collections.abc import Collection, Sequence
from pathlib import PurePosixPath

from attrs import frozen

from aether_orchestra._core.errors import WorktreeError
from aether_orchestra._git.command import Git
from aether_orchestra._git.trees import commit

ABSENT = "000000"


@frozen
class Difference:
    """One path, with its git modes before and after."""

    path: str
    old: str
    new: str


@frozen
class ChangeSet:
    """`result` is a commit whose only parent is `base`."""

    base: str
    result: str


@frozen
class Merged:
    tree: str
    clean: bool
    conflicts: tuple[str, ...]


async def differences(git: Git, old: str, new: str) -> list[Difference]:
    """A rename is two of them."""
    found = await git.fields("diff-tree", "-r", "-z", "--ignore-submodules=none", old, new)
    pairs = zip(found[::2], found[1::2], strict=True)
    return [Difference(path, modes[1:7], modes[8:14]) for modes, path in pairs]


async def renames(git: Git, old: str, new: str) -> dict[str, str]:
    """The old path of each renamed file, by its new one."""
    only = ("-M", "--diff-filter=R", "--name-status")
    found = await git.fields("diff-tree", "-r", "-z", *only, old, new)
    return dict(zip(found[2::3], found[1::3], strict=True))


async def count_lines(git: Git, old: str, new: str) -> tuple[int, int]:
    """Insertions and deletions. A binary file or a plain rename has none."""
    text = await git("diff-tree", "-r", "-M", "--numstat", old, new)
    counts = re.findall(r"^(\d+)\t(\d+)\t", text, re.MULTILINE)
    return sum(int(plus) for plus, _ in counts), sum(int(minus) for _, minus in counts)


async def merge(git: Git, onto: str, works: Sequence[ChangeSet], *, base: str = "") -> list[Merged]:
    """Each work by itself, merged three-way into a tree, or into a commit on top of `base`."""
    sides = {base: onto}
    for work in works:
        if work.base not in sides:
            sides[work.base] = await commit(git, f"{onto}^{{tree}}", work.base, "The other side")
    pairs = "".join(f"{sides[work.base]} {work.result}\n" for work in works)
    options = ("--stdin", "--name-only", "--no-messages")
    done = await git.run("merge-tree", *options, stdin=pairs.encode(), ok=(0, 129))
    if done.exit_code:
        raise WorktreeError("merging needs git 2.39 or later; upgrade it")
    merges = []
    for record in os.fsdecode(done.stdout.data).split("\0\0")[:-1]:
        status, tree, *paths = record.split("\0")
        # Where a file meets a folder, git names the file after its commit.
        names = {re.sub(r"~[0-9a-f]{40,64}$", "", path) for path in paths}
        merges.append(Merged(tree, status == "1", tuple(sorted(names))))
    return merges


def may_collide(ours: Collection[str], theirs: Collection[str]) -> bool:
    """Whether they share a path, or a file of one is a folder of the other."""

    def reach(paths: Collection[str]) -> set[str]:
        return {*paths, *(str(folder) for path in paths for folder in PurePosixPath(path).parents)}

    return not (reach(ours).isdisjoint(theirs) and reach(theirs).isdisjoint(ours))
