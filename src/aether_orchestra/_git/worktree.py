"""One child's files, and how they have changed."""

import os
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import trio
from attrs import evolve, frozen

from aether_orchestra._core.errors import WorktreeError
from aether_orchestra._git.command import Git, Repository
from aether_orchestra._git.objects import Objects, reading
from aether_orchestra._git.trees import Scan, files_at, scan, scratch_index


@frozen
class Worktree:
    """A checkout at `path`, with our notes on it beside it.

    We read it with the user's settings and an index of our own, and never through its `.git`.
    Whatever is done to that, its changes are how its files differ.
    """

    objects: Objects
    path: Path

    @property
    def git(self) -> Git:
        return evolve(self.objects.git, directory=self.path).using(GIT_WORK_TREE=self.path)

    @property
    def repository(self) -> Repository:
        return Repository(self.git, self.objects.common, self._beside("index"))

    def _beside(self, kind: str) -> Path:
        return self.path.with_name(f"{self.path.name}.{kind}")

    async def check_out(self, tree: str, sparse: Repository | None = None) -> None:
        """Make the files those of `tree`, but for those that `sparse` leaves out."""
        self.path.mkdir(exist_ok=True)
        git = self.git.using(GIT_INDEX_FILE=self._beside("index"))
        if sparse:
            git = git.using(GIT_DIR=sparse.index.parent)
        options = ("-c", "core.sparseCheckout=true") if sparse else ()
        await git(*options, "read-tree", "--reset", "-u", tree)

    async def bring_in(self, paths: Collection[str]) -> None:
        """Write files that a sparse checkout left out."""
        git = self.git.using(GIT_INDEX_FILE=self._beside("index"))
        await git("update-index", "--no-skip-worktree", "-z", "--stdin", stdin=paths)
        await git("checkout-index", "-f", "-u", "-z", "--stdin", stdin=paths)

    def note(self, kind: str, names: Iterable[str]) -> None:
        """Add to the list of the files `written` by tools, or `copied` in though ignored."""
        with self._beside(kind).open("ab") as file:
            file.write(os.fsencode("".join(f"{name}\0" for name in names)))

    def noted(self, kind: str) -> list[str]:
        with suppress(FileNotFoundError):
            return list(
                dict.fromkeys(os.fsdecode(self._beside(kind).read_bytes()).split("\0")[:-1])
            )
        return []

    @property
    def made_ns(self) -> int:
        """When its files were last checked out."""
        return self._beside("index").stat().st_mtime_ns

    async def scan(self, also: Collection[str] = ()) -> Scan:
        """Its files, with those ignored ones that a tool wrote or that the child added to git."""
        wanted = {*self.noted("written"), *await self._added()}
        forced = {*wanted.intersection(files_at(self.path, wanted)), *files_at(self.path, also)}
        # Without the user's objects, so that all that is new is written to ours.
        alone = reading(self.git).using(GIT_NO_LAZY_FETCH="1")
        return evolve(await scan(alone, self._beside("index"), sorted(forced)), git=self.git)

    async def _added(self) -> list[str]:
        """Files with ignored names that the child's own index has, as after a `git mv`."""
        with suppress(OSError, WorktreeError):  # its own git may be broken
            if (own := self.path / ".git" / "index").stat().st_mtime_ns <= self.made_ns:
                return []
            git = self.git.using(GIT_INDEX_FILE=own)
            return await git.fields("ls-files", "-z", "-c", "--ignored", "--exclude-standard")
        return []

    async def ignored(self, paths: Collection[str]) -> list[str]:
        """Those of the paths that git ignores."""
        with scratch_index(self.git) as git:
            listed = os.fsencode("".join(f"./{path}\0" for path in paths))
            done = await git.run("check-ignore", "-z", "--stdin", stdin=listed, ok=(0, 1))
        return [path[2:] for path in os.fsdecode(done.stdout.data).split("\0")[:-1]]

    async def edited(self, submodules: Sequence[str]) -> list[str]:
        """Those of the submodules with files that were written after the last `check_out`."""
        since = self.made_ns

        def is_edited(submodule: str) -> bool:
            for parent, folders, names in os.walk(self.path / submodule):
                folders[:] = set(folders) - {".git", "__pycache__"}
                if any(Path(parent, name).lstat().st_mtime_ns > since for name in names):
                    return True
            return False

        if not submodules:
            return []
        return await trio.to_thread.run_sync(lambda: list(filter(is_edited, submodules)))
