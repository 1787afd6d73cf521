"""From files to commits and back. Nothing here touches the user's index, branch or files."""

import os
import shutil
import stat
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import trio
from attrs import evolve, frozen

from aether_orchestra._core.errors import WorktreeError
from aether_orchestra._git.command import GIT_SECONDS, Git, Repository
from aether_orchestra._util.locks import locked
from aether_orchestra._util.text import one_line

SUBMODULE = "160000"


@frozen
class Scan:
    """The files of a working tree, as a git tree.

    It lacks what is in `submodules`, repositories inside this one, and what `trouble` names.
    """

    tree: str
    submodules: tuple[str, ...]
    trouble: str


async def scan(git: Git, index: Path, forced: Sequence[str] = ()) -> Scan:
    """Every file that is in `index` or `forced`, or is not ignored. `index` is not written."""
    with TemporaryDirectory(prefix="aether-orchestra-") as scratch:
        copy = Path(scratch, "index")
        with suppress(FileNotFoundError):
            # With its time, by which git tells which of the cached states to trust.
            await trio.to_thread.run_sync(_copy_index, index, copy)
        git = git.using(GIT_INDEX_FILE=copy)
        if forced:
            await git("update-index", "--add", "--replace", "-z", "--stdin", stdin=forced)
        added = await git.run("add", "--all", "--ignore-errors", ok=(0, 1))
        submodules, unseen = [], []
        for entry in await git.fields("ls-files", "--stage", "-v", "-z"):
            if entry[2:8] == SUBMODULE:
                submodules.append(entry.partition("\t")[2])
            elif entry[0] != "H":  # assume-unchanged or skip-worktree, which `add` passes over
                path = git.directory / entry.partition("\t")[2]
                unseen += [entry[2:]] if entry[0] == "h" or os.path.lexists(path) else []
        if unseen:
            await git("update-index", "-z", "--index-info", stdin=unseen)
            added = await git.run("add", "--all", "--ignore-errors", ok=(0, 1))
        trouble = one_line(added.stderr.text(), 600) if added.exit_code else ""
        return Scan(await git("write-tree"), tuple(submodules), trouble)


def _copy_index(index: Path, copy: Path) -> None:
    with index.open("rb") as source:  # one open file, as git replaces an index whole
        copy.write_bytes(source.read())
        changed = os.fstat(source.fileno()).st_mtime_ns
    os.utime(copy, ns=(changed, changed))


async def commit(git: Git, tree: str, parent: str | None, message: str) -> str:
    parents = ("-p", parent) if parent else ()
    return await git("commit-tree", "--no-gpg-sign", *parents, "-m", message, tree)


async def snapshot(repository: Repository) -> tuple[str, Scan]:
    """A commit of the working tree as it is now: HEAD, or a child of it that no branch has."""
    git = repository.git
    async with locked(repository.top, GIT_SECONDS, shared=True):  # never half of an apply
        found = await scan(git, repository.index)
    head = (await git("rev-parse", "--revs-only", "HEAD", "HEAD^{tree}")).split()
    if head[1:] == [found.tree]:
        return head[0], found
    return await commit(git, found.tree, head[0] if head else None, "Uncommitted work"), found


@frozen
class Worktree:
    """A linked worktree at `path`, of the repository whose git directory `git` runs in.

    `index` is ours, and so is the way to the repository: whatever is done to the worktree's own
    HEAD, index or `.git`, its changes are how its files differ.
    """

    git: Git
    path: Path
    index: Path

    @property
    def _files(self) -> Git:
        inside = evolve(self.git, directory=self.path)
        return inside.using(GIT_DIR=self.git.directory, GIT_WORK_TREE=self.path)

    async def create(self, start: str) -> None:
        # git fails if it meets another worktree that is half made.
        async with locked(self.git.directory, GIT_SECONDS):
            add = ("worktree", "add", "--quiet", "--force", "--detach", "--no-checkout")
            await self.git(*add, self.path, start)
        await self.check_out(start)
        await trio.to_thread.run_sync(_copy_index, self.index, self._own_index())

    def _own_index(self) -> Path:
        """The one that git uses for commands in the worktree."""
        link = os.fsdecode((self.path / ".git").read_bytes())
        return self.path / link.removeprefix("gitdir: ").removesuffix("\n") / "index"

    async def check_out(self, tree: str) -> None:
        """Make the files those of `tree`. To git in the worktree, they are unstaged edits."""
        await self._files.using(GIT_INDEX_FILE=self.index)("read-tree", "--reset", "-u", tree)

    async def scan(self) -> Scan:
        return await scan(self._files, self.index, await self._forced())

    async def _forced(self) -> list[str]:
        """Files with ignored names that git tracks in the worktree, as after a `git mv`."""
        with suppress(OSError, ValueError, WorktreeError):  # its own git may be broken
            if not (self.path / ".git").is_file():
                return []
            if (own := self._own_index()).stat().st_mtime_ns == self.index.stat().st_mtime_ns:
                return []
            git = self._files.using(GIT_INDEX_FILE=own)
            names = await git.fields("ls-files", "-z", "-c", "--ignored", "--exclude-standard")
            top = self.path.resolve()
            paths = ((name, top / name) for name in names)
            return [
                name
                for name, path in paths
                if (path.is_symlink() or (path.is_file() and os.access(path, os.R_OK)))
                and os.path.realpath(path.parent) == str(path.parent)
            ]
        return []

    async def edited(self, submodules: Sequence[str]) -> list[str]:
        """Those of the submodules with files that were written after the last `check_out`."""
        since = self.index.stat().st_mtime_ns

        def is_edited(submodule: str) -> bool:
            for parent, folders, names in os.walk(self.path / submodule):
                folders[:] = set(folders) - {".git", "__pycache__"}
                if any(Path(parent, name).lstat().st_mtime_ns > since for name in names):
                    return True
            return False

        return await trio.to_thread.run_sync(lambda: list(filter(is_edited, submodules)))

    async def without(self, tree: str, base: str, paths: Sequence[str]) -> str:
        """`tree`, with these paths as they are in `base`."""
        with TemporaryDirectory(prefix="aether-orchestra-") as scratch:
            git = self._files.using(GIT_INDEX_FILE=Path(scratch, "index"))
            await git("read-tree", tree)
            await git("reset", "-q", base, "--", *(f":(literal){path}" for path in paths))
            return await git("write-tree")

    async def remove(self) -> None:
        await trio.to_thread.run_sync(remove_tree, self.path)
        if self.git.directory.is_dir():
            async with locked(self.git.directory, GIT_SECONDS):
                # 128: it was never registered, or the user has pruned it.
                await self.git.run("worktree", "remove", "-f", "-f", self.path, ok=(0, 128))


def remove_tree(path: Path) -> None:
    """Read-only folders too, such as Go's module cache has."""
    shutil.rmtree(path, ignore_errors=True)
    if path.is_symlink():
        path.unlink()
    elif path.exists():
        path.chmod(stat.S_IRWXU)
        for parent, folders, _ in os.walk(path):
            for folder in (Path(parent, name) for name in folders):
                if not folder.is_symlink():
                    folder.chmod(stat.S_IRWXU)
        shutil.rmtree(path)
