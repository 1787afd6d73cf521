"""Merging a commit into a working tree's files: all of it or none, and never the index."""

import os
import shutil
import stat
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import trio

from aether_orchestra._core.errors import WorktreeError
from aether_orchestra._git.command import GIT_SECONDS, Git, Repository
from aether_orchestra._git.merging import (
    ABSENT,
    ChangeSet,
    Difference,
    Merged,
    differences,
    merge,
    renames,
)
from aether_orchestra._git.trees import SUBMODULE, scan
from aether_orchestra._util.locks import locked

_STAGING = ".aether-apply-"


async def land(
    repository: Repository, works: Sequence[ChangeSet], crlf: Collection[str] = ()
) -> tuple[list[str], list[str]]:
    """Apply the first of `works` that merges. Returns the paths written, or those in conflict.

    `crlf` names new files that had CRLF before git normalised them.
    """
    git, top = repository.git, repository.top
    async with locked(top, GIT_SECONDS):
        for left in top.glob(f"{_STAGING}*"):  # by an apply that was killed
            shutil.rmtree(left, ignore_errors=True)
        # Inside the tree, so that a rename can put each file in place.
        with TemporaryDirectory(prefix=_STAGING, dir=top) as folder:
            staging = Path(folder)
            (staging / ".gitignore").write_text("*\n")
            began = staging.stat().st_ctime_ns
            now = await scan(git, repository.index)
            if not (merged := await _choose(git, now.tree, works)).clean:
                return [], list(merged.conflicts) or ["."]
            plan = await differences(git, now.tree, merged.tree)
            for step in plan:
                if SUBMODULE in (step.old, step.new) or ".git" in step.path.casefold().split("/"):
                    raise WorktreeError(f"{step.path} is a submodule or git's own data")
            written = [step.path for step in plan if step.new != ABSENT]
            await _export(repository, merged.tree, written, staging / "new")
            ends = {step.path: True for step in plan if step.old == ABSENT and step.path in crlf}
            sources = await _sources(git, now.tree, merged.tree, plan)
            ends |= await _own_line_ends(repository, now.tree, sources, staging)
            blocked = await trio.to_thread.run_sync(
                _write, top, staging, plan, began, sources, ends
            )
            return ([], blocked) if blocked else ([step.path for step in plan], [])


async def _choose(git: Git, tree: str, works: Sequence[ChangeSet]) -> Merged:
    """The first work's merge; or, if that conflicts, a later one's that has the first in it.

    All of a child's work does not show what its follow-up undid, so it can merge and lack that.
    """
    first, *others = await merge(git, tree, works)
    for other in () if first.clean else others:
        if other.clean and (await merge(git, other.tree, works[:1]))[0].clean:
            return other
    return first


async def _sources(git: Git, old: str, new: str, plan: Sequence[Difference]) -> dict[str, str]:
    """The plain file that each plain file of `new` was in `old`, renamed or not."""
    were = {step.path for step in plan if step.old[:3] == "100"}
    written = [step.path for step in plan if step.new[:3] == "100"]
    moved = await renames(git, old, new) if any(step.new == ABSENT for step in plan) else {}
    return {path: source for path in written if (source := moved.get(path, path)) in were}


def is_crlf(data: bytes) -> bool:
    return b"\0" not in data and 0 < data.count(b"\n") == data.count(b"\r\n")


async def _own_line_ends(
    repository: Repository, tree: str, sources: Mapping[str, str], staging: Path
) -> dict[str, bool]:
    """Whether each file has CRLF, of those whose line ends are not what git would give them."""

    def compare() -> dict[str, bool]:
        ends = {}
        for path, source in sources.items():
            with suppress(OSError):  # it has just been changed, which `_is_blocked` reports
                own = is_crlf((repository.top / source).read_bytes())
                if own != is_crlf((staging / "old" / source).read_bytes()):
                    ends[path] = own
        return ends

    def has_crlf() -> bool:
        copies = [repository.top / source for source in sources.values()]
        copies += (staging / "new" / path for path in sources)
        return any(copy.is_file() and is_crlf(copy.read_bytes()) for copy in copies)

    if not await trio.to_thread.run_sync(has_crlf):
        return {}
    await _export(repository, tree, list(sources.values()), staging / "old")
    return await trio.to_thread.run_sync(compare)


async def _export(repository: Repository, tree: str, paths: Sequence[str], to: Path) -> None:
    """Write some files of a tree as a checkout would, through the repository's filters."""
    git = repository.git.using(GIT_INDEX_FILE=to.with_suffix(".index"))
    await git("read-tree", tree)
    await git("checkout-index", f"--prefix={to}/", "-z", "--stdin", stdin=paths)


def _write(
    top: Path,
    staging: Path,
    plan: Sequence[Difference],
    began: int,
    sources: Mapping[str, str],
    ends: Mapping[str, bool],
) -> list[str]:
    """Returns the paths that something stands in the way of, if it wrote nothing."""
    going = {top / step.path for step in plan if step.new == ABSENT}
    if blocked := [step.path for step in plan if _is_blocked(top, step, going, began)]:
        return blocked
    for number, step in enumerate(plan):
        old, new = top / step.path, staging / "new" / step.path
        if step.old != ABSENT:
            shutil.copy2(old, staging / str(number), follow_symlinks=False)
        if step.new.startswith("100"):
            source = top / sources[step.path] if step.path in sources else None
            _match(new, source, step, ends.get(step.path))
    with ExitStack() as undo:
        # Deletions first: they may make room for a folder or a file of the same name.
        for number, step in sorted(enumerate(plan), key=lambda pair: pair[1].new != ABSENT):
            path = top / step.path
            if step.new == ABSENT:
                path.unlink()
            else:
                _make_room(top, path, undo)
                (staging / "new" / step.path).replace(path)
            if step.old == ABSENT:
                undo.callback(path.unlink)
            else:
                undo.callback((staging / str(number)).replace, path)
        undo.pop_all()
    for path in going:
        with suppress(OSError):  # a folder that is not empty stays
            for folder in path.relative_to(top).parents[:-1]:
                (top / folder).rmdir()
    return []


def _is_blocked(top: Path, step: Difference, going: Collection[Path], began: int) -> bool:
    """By what the merge did not see: an ignored file or link, or an edit made since it began."""
    path = top / step.path
    for folder in (top / each for each in reversed(Path(step.path).parents[:-1])):
        if folder in going:
            return False
        if folder.is_symlink() or folder.is_file() or os.path.lexists(folder / ".git"):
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


def _make_room(top: Path, path: Path, undo: ExitStack) -> None:
    for folder in (top / each for each in reversed(path.relative_to(top).parents[:-1])):
        if not folder.is_dir():
            folder.mkdir()
            undo.callback(folder.rmdir)
    if path.is_dir() and not path.is_symlink():
        for name, _, _ in os.walk(path, topdown=False):
            Path(name).rmdir()
            undo.callback(Path(name).mkdir)
