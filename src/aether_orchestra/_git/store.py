"""What outlives a process, under the state directory.

- `worktrees/CHILD/` exists while a child works. Whoever uses it holds its lock, so one that can be
  locked was left by a crash.
- `changes/BATCH/CHILD.json` is the child's record. BATCH is its first, and the folder is locked
  while that runs. Beside it, `.landed` says what has been applied, and `.former` is the record
  from before a conflict was given to the child.
- `objects/` has the commits, in a folder for each repository.
- `applying/` has the plans of applies that are being written.
"""

import hashlib
import logging
import os
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator, Mapping
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from functools import lru_cache, partial
from pathlib import Path

import trio
from attrs import evolve

from aether_orchestra._core.errors import WorktreeError
from aether_orchestra._git.capture import capture, conflicting, overlapping
from aether_orchestra._git.command import Git, Repository
from aether_orchestra._git.objects import Objects
from aether_orchestra._git.records import VERSION, Saved, read_landed, read_saved, write_whole
from aether_orchestra._git.transaction import Transactions
from aether_orchestra._git.trees import Scan, remove_tree, scan_project
from aether_orchestra._git.upgrade import release, upgraded
from aether_orchestra._git.worktree import Worktree
from aether_orchestra._settings.state import state_directory
from aether_orchestra._util.locks import try_lock

logger = logging.getLogger("aether_orchestra")

_CLAIM_SECONDS = 60
_GARBAGE = "garbage"  # in a folder of objects: some are no longer wanted


class Store:
    def __init__(self, environ: Mapping[str, str]) -> None:
        self.environ = environ
        self.directory = state_directory(environ)
        self.transactions = Transactions(self.directory / "applying")
        self._worktrees = self.directory / "worktrees"
        self._changes = self.directory / "changes"

    # Records.

    def load(self, child_id: str, batch_id: str = "") -> Saved | None:
        """`batch_id` says where to look first."""
        if not (child_id.isascii() and child_id.isalnum() and len(child_id) <= 64):
            return None
        likely = self._changes / batch_id / f"{child_id}.json"
        found = [likely] if likely.exists() else self._changes.glob(f"*/{child_id}.json")
        return next(filter(None, map(_with_landed, found)), None)

    def with_landed(self, saved: Saved) -> Saved:
        return evolve(saved, landed=read_landed(self.file(saved, "landed")))

    def ids(self) -> list[str]:
        return [path.stem for path in self._changes.glob("*/*.json")]

    def batch_ids(self) -> list[str]:
        return [folder.name for folder in self._changes.glob("[!.]*")]

    def of_batch(self, batch_id: str) -> Iterator[Saved]:
        return filter(None, map(_with_landed, sorted((self._changes / batch_id).glob("*.json"))))

    def save(self, saved: Saved) -> Saved:
        write_whole(self.file(saved, "json"), saved.as_text())
        return saved

    def file(self, saved: Saved, kind: str) -> Path:
        return self.folder(saved.batch_id) / f"{saved.child_id}.{kind}"

    def folder(self, batch_id: str) -> Path:
        return _made(self._changes, batch_id)

    # Commits and files.

    def objects(self, common: Path | str) -> Objects:
        name = hashlib.sha256(os.fsencode(common)).hexdigest()[:32]
        (path := _made(self.directory / "objects", name)).joinpath("pack").mkdir(exist_ok=True)
        return Objects(path, Path(common), self.environ)

    def git(self, saved: Saved) -> Git:
        return self.objects(saved.common).git

    def worktree(self, saved: Saved) -> Worktree:
        """At the same place in every run of a child, as its history has paths into it."""
        return Worktree(self.objects(saved.common), self._worktrees / saved.child_id / saved.name)

    def owner_of(self, directory: Path) -> Saved | None:
        """The child whose worktree a directory is in."""
        inside = directory.is_relative_to(self._worktrees) and directory != self._worktrees
        return self.load(directory.relative_to(self._worktrees).parts[0]) if inside else None

    async def scan(self, repository: Repository, also: Collection[str] = ()) -> Scan:
        """The files of the user's working tree, or of a child's."""
        objects = self.objects(repository.common)
        if self.owner_of(repository.top):
            return await Worktree(objects, repository.top).scan(also)
        return await scan_project(repository, objects, also)

    # Taking turns.

    @asynccontextmanager
    async def claim(self, name: str, *, wait: float = _CLAIM_SECONDS) -> AsyncIterator[None]:
        """Be the only one to use a child's worktree and record."""
        deadline = trio.current_time() + wait
        while (descriptor := self._try_claim(name)) is None:
            if trio.current_time() >= deadline:
                raise WorktreeError(f"child {name} is still running; wait for it, or cancel it")
            await trio.sleep(0.02)
        try:
            yield
        finally:
            with suppress(OSError):  # it stays if it holds work that could not be saved
                (self._worktrees / name).rmdir()
            os.close(descriptor)

    def is_claimed(self, saved: Saved) -> bool:
        """Or was, by a process that has died."""
        return (self._worktrees / saved.child_id).exists()

    def _try_claim(self, name: str) -> int | None:
        with suppress(FileNotFoundError):  # its last holder has just removed it
            home = _made(self._worktrees, name)
            if (descriptor := try_lock(home)) is not None:
                with suppress(FileNotFoundError):
                    if os.path.samestat(os.fstat(descriptor), home.stat()):
                        return descriptor
                os.close(descriptor)
        return None

    @asynccontextmanager
    async def scratch(self) -> AsyncIterator[Path]:
        """A folder beside the worktrees, which goes when the block ends, or after a crash."""
        async with self.claim(name := f"scratch-{secrets.token_hex(8)}"):
            try:
                yield self._worktrees / name
            finally:
                with trio.CancelScope(shield=True), suppress(OSError):  # bounded by its size
                    await self.remove(name)

    # The end of a worktree.

    async def close(self, saved: Saved, warn: Callable[[str], None] = logger.warning) -> Saved:
        """Save a claimed worktree's changes, and only then remove it. It can be run again."""
        worktree = self.worktree(saved)
        async with worktree.objects.held():
            if saved.open and worktree.path.is_dir():
                saved, stranded = await capture(saved, worktree, await worktree.scan())
                if stranded:
                    kept = self.folder(saved.batch_id) / f"{saved.child_id}-{secrets.token_hex(4)}"
                    stranded = (
                        f"Some of its work cannot be applied, and is kept in {kept}: {stranded}"
                    )
                    saved = self.save(evolve(saved, stranded=stranded))
                    worktree.path.rename(kept)
                    warn(stranded)
            elif saved.open and not saved.stranded:
                warn("Its worktree was deleted, with whatever had been changed there")
            saved = self.save(evolve(saved, open=False))
            # Each child saves its own before it looks, so of any two at least one sees the other.
            if saved.paths and (others := await trio.to_thread.run_sync(self._overlapping, saved)):
                found = await conflicting(worktree.objects.git, saved, others)
                saved = self.save(evolve(saved, conflicts_with=found))
        await self.remove(saved.child_id)
        return saved

    def _overlapping(self, saved: Saved) -> list[Saved]:
        with os.scandir(self.folder(saved.batch_id)) as found:
            files = [each for each in found if each.name.endswith(".json")]
        siblings = (_cached(f.path, f.inode(), f.stat().st_mtime_ns) for f in files)
        return overlapping(saved, filter(None, siblings))

    async def remove(self, name: str) -> None:
        """Empty a claimed folder. A command may have written beside the worktree."""
        for path in list((self._worktrees / name).iterdir()):
            await trio.to_thread.run_sync(remove_tree, path)

    async def settled(self, child_id: str, batch_id: str = "") -> Saved | None:
        """A claimed child's record, with whatever a crash left in its worktree taken in."""
        if (saved := self.load(child_id, batch_id)) and saved.version < VERSION:
            saved = await self._upgrade(saved)
        left = any((self._worktrees / child_id).iterdir())
        if saved is not None and (saved.open or left):
            return await self.close(saved)
        if left and child_id not in self.ids():
            await self.remove(child_id)
        return saved

    async def _upgrade(self, old: Saved) -> Saved:
        objects = self.objects(old.common)
        async with objects.held():
            saved = await upgraded(old, objects)
            if saved.landed.files:
                write_whole(self.file(saved, "landed"), saved.landed.as_text())
            self.save(saved)
        await release(saved, self.worktree(saved))
        return saved

    async def recover(self) -> None:
        """Finish what processes that have died left, and take in what the first release stored."""
        await trio.to_thread.run_sync(self.transactions.settle_all)
        names = [home.name for home in self._worktrees.glob("[!.]*")]
        upgrading = self._changes.is_dir() and not (done := self._changes / f".{VERSION}").exists()
        if upgrading:
            old = (s for batch in self.batch_ids() for s in self.of_batch(batch))
            names += (saved.child_id for saved in old if saved.version < VERSION)
        for name in names:
            try:
                async with self.claim(name, wait=0):
                    await self.settled(name)
            except (WorktreeError, OSError) as error:
                logger.debug("the worktree or the changes of %s stay: %s", name, error)
        if upgrading:  # What could not be taken in now is when it is next used.
            with suppress(OSError):
                done.touch()

    # Deleting.

    async def prune(
        self, age: timedelta, root: Path | None, wanted: Callable[[str], Awaitable[bool]]
    ) -> None:
        """Drop the records this old of a project, or of all, but those of `wanted` children.

        Changes that have not been applied always stay.
        """
        for folder in self._changes.glob("[!.]*"):
            with suppress(OSError):
                if folder.stat().st_mtime > time.time() - age.total_seconds():
                    continue
                if (descriptor := try_lock(folder)) is None:
                    continue
                try:
                    for saved in self.of_batch(folder.name):
                        spent = root in (None, Path(saved.root)) and not saved.is_wanted
                        if spent and saved.version == VERSION and not await wanted(saved.child_id):
                            with suppress(WorktreeError):
                                await self.drop(saved)
                    folder.rmdir()
                finally:
                    os.close(descriptor)
        await self.collect()

    async def drop(self, saved: Saved, *, keep_record: bool = False) -> None:
        """Delete a child's changes. Its record can stay, empty, to say that they were."""
        async with self.claim(saved.child_id, wait=0):
            await self.remove(saved.child_id)
            folder = self.folder(saved.batch_id)
            if keep_record:
                names = ("child_id", "batch_id", "root", "origin", "common", "name", "prefix")
                kept = {name: getattr(saved, name) for name in names}
                self.save(Saved(**kept, base="", discarded=True))
            for path in (*folder.glob(f"{saved.child_id}-*"), *folder.glob(f"{saved.child_id}.*")):
                if not (keep_record and path.suffix in (".json", ".landed")):
                    await trio.to_thread.run_sync(remove_tree, path)
            with suppress(OSError):  # Pruning must work on a full disk.
                (self.objects(saved.common).path / _GARBAGE).write_bytes(os.fsencode(saved.common))

    async def collect(self) -> None:
        """Delete the objects of changes that were dropped, unless a batch is using that folder."""
        for flag in self.directory.glob(f"objects/*/{_GARBAGE}"):
            with suppress(WorktreeError, OSError):
                if common := os.fsdecode(flag.read_bytes()):
                    wanted = partial(trio.to_thread.run_sync, self._commits, common)
                    await self.objects(common).collect(wanted)
                    flag.unlink()

    def _commits(self, common: str) -> set[str]:
        commits: set[str] = set()
        for path in (*self._changes.glob("*/*.json"), *self._changes.glob("*/*.former")):
            if (saved := read_saved(path)) is None:
                raise WorktreeError(f"{path} cannot be read, and may need any of the objects")
            if saved.common == common and saved.version == VERSION:
                commits.update(saved.commits if saved.result or saved.open else ())
        return commits


def _made(parent: Path, name: str) -> Path:
    if not parent.is_dir():
        parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        parent.mkdir(mode=0o700, exist_ok=True)
        (parent / ".gitignore").write_text("/*\n")  # the state may be inside a repository
    (parent / name).mkdir(exist_ok=True)
    return parent / name


def _with_landed(path: Path) -> Saved | None:
    saved = read_saved(path)
    return saved and evolve(saved, landed=read_landed(path.with_suffix(".landed")))


@lru_cache(maxsize=4096)
def _cached(path: str, *_version: int) -> Saved | None:
    """Each child of a batch looks at all the others."""
    return read_saved(Path(path))
