"""Giving a working tree the files of a merge: all of them or none, and never the index."""

import os
import stat
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import trio

from aether_orchestra._core.errors import WorktreeError
from aether_orchestra._git.command import Git
from aether_orchestra._git.merging import ABSENT, Difference, differences, renames
from aether_orchestra._git.transaction import Transaction
from aether_orchestra._git.trees import SUBMODULE, Scan


async def land(
    transaction: Transaction,
    now: Scan,
    tree: str,
    crlf: Collection[str],
    notes: Callable[[Collection[str]], Mapping[Path, str]],
) -> tuple[list[str], list[str]]:
    """Go from `now` to `tree`. Returns the paths written, or else those that are blocked.

    `crlf` names new files that had CRLF before git normalised them. `notes` gives, for the paths
    that change, our own files that must be written if the user's are.
    """
    git, top, staging = now.git, transaction.top, transaction.staging
    plan = await differences(git, now.tree, tree)
    for step in plan:
        if SUBMODULE in (step.old, step.new) or ".git" in step.path.casefold().split("/"):
            raise WorktreeError(f"{step.path} is an empty submodule or git's own data")
    changed = [step.path for step in plan]
    # What a sparse checkout leaves out is new to the disk.
    plan = [Difference(s.path, ABSENT, s.new) if s.path in now.absent else s for s in plan]
    plan = [step for step in plan if (step.old, step.new) != (ABSENT, ABSENT)]
    written = [step.path for step in plan if step.new != ABSENT]
    if written:
        await _export(git, tree, written, staging / "new")
    ends = {step.path: True for step in plan if step.old == ABSENT and step.path in crlf}
    sources = await _sources(git, now.tree, tree, plan)
    ends |= await _own_line_ends(git, now.tree, sources, staging)

    def write() -> list[str]:
        going = {top / step.path for step in plan if step.new == ABSENT}
        if blocked := [s.path for s in plan if _is_blocked(now, s, going, transaction.began)]:
            return blocked
        for step in plan:
            if step.new.startswith("100"):
                source = top / sources[step.path] if step.path in sources else None
                _match(staging / "new" / step.path, source, step, ends.get(step.path))
        gone = [step.path for step in plan if step.new == ABSENT]
        transaction.write(written, gone, notes(changed))
        return []

    # A cancellation waits for the thread, and then comes too late to hide what it did.
    await trio.lowlevel.checkpoint_if_cancelled()
    with trio.CancelScope(shield=True):
        blocked = await trio.to_thread.run_sync(write)
    return ([], blocked) if blocked else (changed, [])


async def _sources(git: Git, old: str, new: str, plan: Sequence[Difference]) -> dict[str, str]:
    """The plain file that each plain file of `new` was in `old`, renamed or not."""
    were = {step.path for step in plan if step.old[:3] == "100"}
    written = [step.path for step in plan if step.new[:3] == "100"]
    moved = await renames(git, old, new) if any(step.new == ABSENT for step in plan) else {}
    return {path: source for path in written if (source := moved.get(path, path)) in were}


def is_crlf(data: bytes) -> bool:
    return b"\0" not in data and 0 < data.count(b"\n") == data.count(b"\r\n")


async def _own_line_ends(
    git: Git, tree: str, sources: Mapping[str, str], staging: Path
) -> dict[str, bool]:
    """Whether each file has CRLF, of those whose line ends are not what git would give them."""

    def compare() -> dict[str, bool]:
        ends = {}
        for path, source in sources.items():
            with suppress(OSError):  # it has just been changed, which `_is_blocked` reports
                own = is_crlf((git.directory / source).read_bytes())
                if own != is_crlf((staging / "old" / source).read_bytes()):
                    ends[path] = own
        return ends

    def has_crlf() -> bool:
        copies = [git.directory / source for source in sources.values()]
        copies += (staging / "new" / path for path in sources)
        return any(copy.is_file() and is_crlf(copy.read_bytes()) for copy in copies)

    if not await trio.to_thread.run_sync(has_crlf):
        return {}
    await _export(git, tree, list(sources.values()), staging / "old")
    return await trio.to_thread.run_sync(compare)


async def _export(git: Git, tree: str, paths: Sequence[str], to: Path) -> None:
    """Write some files of a tree as a checkout would, through the repository's filters."""
    git = git.using(GIT_INDEX_FILE=to.with_suffix(".index"))
    await git("read-tree", tree)
    await git("checkout-index", f"--prefix={to}/", "-z", "--stdin", stdin=paths)


def _is_blocked(now: Scan, step: Difference, going: Collection[Path], began: int) -> bool:
    """By what the merge did not see: an ignored file or link, or an edit made since it began."""
    top = now.git.directory
    path = top / step.path
    for name in reversed(Path(step.path).parents[:-1]):
        if (folder := top / name) in going:
            return False
        is_foreign = os.path.lexists(folder / ".git") and str(name) not in now.filled
        if folder.is_symlink() or folder.is_file() or is_foreign:
            return True
    if not os.path.lexists(path):
        return step.old != ABSENT
    if step.old != ABSENT:
        return path.lstat().st_ctime_ns > began or not (
            path.is_symlink() or os.access(path, os.R_OK)
        )
    if path.is_symlink() or not path.is_dir():
        # Where case does not count, a file that is renamed to another case is in its own way.
        twins = (each for each in going if str(each).casefold() == str(path).casefold())
        return not any(os.path.samestat(each.lstat(), path.lstat()) for each in twins)
    inside = (each for each in path.rglob("*") if each.is_symlink() or not each.is_dir())
    return any(each not in going for each in inside)


def _match(new: Path, old: Path | None, step: Difference, crlf: bool | None) -> None:
    """Keep what git does not record: a file's permissions, and line ends that it normalises."""
    if crlf is not None and b"\0" not in (data := new.read_bytes()):
        new.write_bytes(data.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n" if crlf else b"\n"))
    if old is not None:
        mode = stat.S_IMODE(old.stat().st_mode)
        if step.old != step.new:
            mode = mode | (mode & 0o444) >> 2 if step.new == "100755" else mode & ~0o111
        new.chmod(mode)
