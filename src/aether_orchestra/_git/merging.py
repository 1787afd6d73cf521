"""Comparing and merging commits, in git's object store alone."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Sequence

from attrs import frozen

from aether_orchestra._core.errors import WorktreeError
from aether_orchestra._git.command import Git
from aether_orchestra._git.trees import commit

ABSENT = "000000"
_OLD_GIT = "merging needs git 2.39 or later; upgrade it"
# Each merge needs the last one's tree. In one shell, a child costs no supervisor of its own.
# `NAME-gCOMMIT` is a way to name a commit, and labels its side of a conflict.
_IN_TURN = r"""!f() {
    tree=$1 markers=$2
    while read -r base result child; do
        side=$(git commit-tree --no-gpg-sign -p "$base" -m "The other side" "$tree") || exit 128
        ours=current-g${side%????????????????????????????}
        theirs=child-$child-g${result%????????????????????????????}
        out=$(git merge-tree --write-tree --name-only --no-messages "$ours" "$theirs")
        status=$? made=${out%%[!0-9a-f]*}
        [ "$status" = 129 ] && exit 129
        [ "$status" -le 1 ] && [ -n "$made" ] || exit 128
        echo "$status $made $side"
        if [ "$status" = 0 ] || [ "$markers" = yes ]; then tree=$made; fi
    done
}; f"""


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
            sides[work.base] = await commit(git, onto, work.base, "The other side")
    return await _merge_pairs(git, [(sides[work.base], work.result) for work in works])


async def merge_in_turn(
    git: Git, tree: str, works: Sequence[tuple[str, ChangeSet]], *, markers: bool
) -> list[Merged]:
    """Each child's work, merged into the tree that the last one left.

    One that conflicts leaves the tree as it was, or with `markers` leaves its own.
    """
    lines = "".join(f"{work.base} {work.result} {child[:8]}\n" for child, work in works)
    script = ("-c", f"alias.merge-in-turn={_IN_TURN}", "merge-in-turn")
    done = await git.run(*script, tree, "yes" * markers, stdin=lines.encode(), ok=(0, 129))
    if done.exit_code:
        raise WorktreeError(_OLD_GIT)
    rows = [line.split() for line in done.stdout.data.decode().splitlines()]
    both = zip(rows, works, strict=True)
    failed = [(side, work.result) for (status, _, side), (_, work) in both if status != "0"]
    named = iter(await _merge_pairs(git, failed) if failed else ())
    return [
        Merged(made, status == "0", () if status == "0" else next(named).conflicts or (".",))
        for status, made, _ in rows
    ]


async def rebased(git: Git, work: ChangeSet, earlier: str) -> ChangeSet:
    """What is new in the work since one of its earlier results."""
    return ChangeSet(earlier, await commit(git, work.result, earlier, "What is new"))


async def _merge_pairs(git: Git, pairs: Sequence[tuple[str, str]]) -> list[Merged]:
    lines = "".join(f"{ours} {theirs}\n" for ours, theirs in pairs)
    options = ("--stdin", "--name-only", "--no-messages")
    done = await git.run("merge-tree", *options, stdin=lines.encode(), ok=(0, 129))
    if done.exit_code:
        raise WorktreeError(_OLD_GIT)
    merges = []
    for record in os.fsdecode(done.stdout.data).split("\0\0")[:-1]:
        status, tree, *paths = record.split("\0")
        # Where a file meets a folder, git names the file after its commit.
        names = {re.sub(r"~[0-9a-f]{40,64}$", "", path) for path in paths}
        merges.append(Merged(tree, status == "1", tuple(sorted(names))))
    return merges


def may_collide(ours: Collection[str]) -> Callable[[Collection[str]], bool]:
    """Tests whether other paths share one with these, or one's file is the other's folder."""

    def reach(paths: Iterable[str]) -> Iterable[str]:
        for path in paths:
            while path:
                yield path
                path = path.rpartition("/")[0]

    files, reached = set(ours), set(reach(ours))
    return lambda theirs: not (reached.isdisjoint(theirs) and files.isdisjoint(reach(theirs)))


async def with_markers(
    git: Git, tree: str, paths: Collection[str], child_id: str = ""
) -> list[str]:
    """Those of the paths whose files have a marker that we left, or one of this child's."""
    sides = f">{{7,}} child-{child_id[:8]}" if child_id else "<{7,} current|>{7,} child-[0-9a-f]+"
    search = ("grep", "-l", "-z", "-E", "-e", f"^({sides})-g[0-9a-f]{{12}}", tree, "--")
    done = await git.run(*search, *(f":(top,literal){path}" for path in paths), ok=(0, 1))
    return [name.partition(":")[2] for name in os.fsdecode(done.stdout.data).split("\0")[:-1]]
