"""What outlives a process, under the state directory.

- `worktrees/CHILD/` exists while a child works. Whoever uses it holds its lock, so one that can be
  locked was left by a crash.
- `changes/BATCH/CHILD.json` names the child's commits, which refs in its repository keep from
  `git gc`. BATCH is the child's first, and the folder is locked while that runs.
"""

import json
import logging
import os
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from pathlib import Path

import trio
from attrs import astuple, evolve, field, fields, frozen

from aether_orchestra._core.errors import WorktreeError
from aether_orchestra._core.outcomes import Changes
from aether_orchestra._git.command import Git
from aether_orchestra._git.landing import is_crlf
from aether_orchestra._git.merging import (
    ABSENT,
    ChangeSet,
    count_lines,
    differences,
    may_collide,
    merge,
)
from aether_orchestra._git.trees import SUBMODULE, Scan, Worktree, commit, remove_tree
from aether_orchestra._settings.state import state_directory
from aether_orchestra._util.locks import try_lock
from aether_orchestra._util.text import one_line, well_formed

logger = logging.getLogger("aether_orchestra")

_REFS = "refs/aether-orchestra"
_CLAIM_SECONDS = 60
# A record's keys, in the order of `Saved`'s fields. A released spelling never changes.
_KEYS = (
    *("child_id", "batch_id", "root", "origin", "common", "name", "prefix", "base", "result"),
    *("applied", "open", "paths", "crlf", "insertions", "deletions", "conflicts_with"),
)


@frozen(kw_only=True)
class Saved:
    """One child's work. `paths` are from the repository's top, and `prefix` is the project's.

    `origin` is the directory that it was copied from, and `applied` the `result` last applied.
    While `open`, the worktree's files are the truth, and `result` may be behind them.
    """

    child_id: str
    batch_id: str
    root: str
    origin: str
    common: str
    name: str
    prefix: str
    base: str
    result: str = ""
    applied: str = ""
    open: bool = False
    paths: list[str] = field(factory=list)
    crlf: list[str] = field(factory=list)
    insertions: int = 0
    deletions: int = 0
    conflicts_with: list[str] = field(factory=list)

    @property
    def changes(self) -> Changes:
        files = self.shown(self.paths)
        return Changes(files, self.insertions, self.deletions, tuple(self.conflicts_with))

    def shown(self, paths: list[str]) -> tuple[str, ...]:
        """Paths as results give them: from the project's root."""
        return tuple(well_formed(os.path.relpath(f"/{p}", f"/{self.prefix}")) for p in paths)


class Store:
    def __init__(self, environ: Mapping[str, str]) -> None:
        self.environ = environ
        self._worktrees = state_directory(environ) / "worktrees"
        self._changes = state_directory(environ) / "changes"

    def load(self, child_id: str) -> Saved | None:
        found = self._changes.glob(f"*/{child_id}.json") if child_id.isalnum() else ()
        return next(filter(None, map(_read, found)), None)

    def ids(self) -> list[str]:
        return [path.stem for path in self._changes.glob("*/*.json")]

    def of_batch(self, batch_id: str) -> Iterator[Saved]:
        return filter(None, map(_read, sorted((self._changes / batch_id).glob("*.json"))))

    def save(self, saved: Saved) -> Saved:
        path = self.folder(saved.batch_id) / f"{saved.child_id}.json"
        record = dict(zip(_KEYS, astuple(saved), strict=True))
        path.with_suffix(".new").write_text(json.dumps(record))
        path.with_suffix(".new").replace(path)
        return saved

    def folder(self, batch_id: str) -> Path:
        return _made(self._changes, batch_id)

    def git(self, saved: Saved) -> Git:
        return Git(Path(saved.common), self.environ).using(GIT_DIR=Path(saved.common))

    def worktree(self, saved: Saved) -> Worktree:
        """At the same place in every run of a child, as its history has paths into it."""
        home = self._worktrees / saved.child_id
        return Worktree(self.git(saved), home / saved.name, home / f"{saved.name}.index")

    async def pin(self, saved: Saved, target: str, kind: str = "work") -> None:
        """Keep a commit from `git gc`, or with no `target` let it go."""
        ref = f"{_REFS}/{kind}/{saved.child_id}"
        await self.git(saved)("update-ref", *((ref, target) if target else ("-d", ref)))

    @asynccontextmanager
    async def claim(self, child_id: str, *, wait: float = _CLAIM_SECONDS) -> AsyncIterator[None]:
        """Be the only one to use a child's worktree and record."""
        deadline = trio.current_time() + wait
        while (descriptor := self._try_claim(child_id)) is None:
            if trio.current_time() >= deadline:
                raise WorktreeError(f"child {child_id} is still running; wait for it, or cancel it")
            await trio.sleep(0.02)
        try:
            yield
        finally:
            with suppress(OSError):  # it stays if it holds work that could not be saved
                (self._worktrees / child_id).rmdir()
            os.close(descriptor)

    def _try_claim(self, child_id: str) -> int | None:
        with suppress(FileNotFoundError):  # its last holder has just removed it
            home = _made(self._worktrees, child_id)
            if (descriptor := try_lock(home)) is not None:
                with suppress(FileNotFoundError):
                    if os.path.samestat(os.fstat(descriptor), home.stat()):
                        return descriptor
                os.close(descriptor)
        return None

    async def close(self, saved: Saved, warn: Callable[[str], None] = logger.warning) -> Saved:
        """Save a claimed worktree's changes, and only then remove it. It can be run again."""
        worktree = self.worktree(saved)
        if saved.open and worktree.path.is_dir():
            found = await worktree.scan()
            saved, stranded = await self.capture(saved, worktree, found)
            if stranded:
                kept = self.folder(saved.batch_id) / f"{saved.child_id}-{secrets.token_hex(4)}"
                worktree.path.rename(kept)
                warn(f"Some of its work cannot be applied, and is kept in {kept}: {stranded}")
        elif saved.open:
            warn("Its worktree was deleted, with whatever had been changed there")
        saved = self.save(evolve(saved, open=False))
        if saved.paths:
            saved = self.save(evolve(saved, conflicts_with=await self._conflicts(saved)))
        await self.remove(saved)
        return saved

    async def settled(self, child_id: str) -> Saved | None:
        """A claimed child's record, with whatever a crash left in its worktree taken in."""
        saved = self.load(child_id)
        if saved is not None and (saved.open or any((self._worktrees / child_id).iterdir())):
            return await self.close(saved)
        return saved

    async def recover(self) -> None:
        """Save and remove the worktrees of processes that have died."""
        for home in self._worktrees.glob("[!.]*"):
            try:
                async with self.claim(home.name, wait=0):
                    await self.settled(home.name)
            except (WorktreeError, OSError) as error:
                logger.debug("the worktree %s stays: %s", home, error)

    async def prune(
        self, age: timedelta, root: Path | None, wanted: Callable[[str], Awaitable[bool]]
    ) -> None:
        """Drop the changes this old of a project, or of all, but those of `wanted` children."""
        for folder in self._changes.glob("[!.]*"):
            with suppress(OSError):
                if folder.stat().st_mtime > time.time() - age.total_seconds():
                    continue
                if (descriptor := try_lock(folder)) is None:
                    continue
                try:
                    for saved in self.of_batch(folder.name):
                        if root in (None, Path(saved.root)) and not await wanted(saved.child_id):
                            with suppress(WorktreeError):
                                await self.drop(saved)
                    folder.rmdir()
                finally:
                    os.close(descriptor)

    async def drop(self, saved: Saved) -> None:
        async with self.claim(saved.child_id, wait=0):
            if any((self._worktrees / saved.child_id).iterdir()):
                await self.remove(saved)
            if Path(saved.common, "HEAD").exists():
                refs = (f"delete {_REFS}/{kind}/{saved.child_id}\0" for kind in ("work", "applied"))
                await self.git(saved)("update-ref", "-z", "--stdin", stdin=refs)
            folder = self._changes / saved.batch_id
            for kept in folder.glob(f"{saved.child_id}-*"):
                await trio.to_thread.run_sync(remove_tree, kept)
            for path in folder.glob(f"{saved.child_id}.*"):
                path.unlink()

    async def remove(self, saved: Saved) -> None:
        await self.worktree(saved).remove()
        for path in (self._worktrees / saved.child_id).iterdir():
            if path.is_dir():  # a command may have written beside the worktree
                await trio.to_thread.run_sync(remove_tree, path)
            else:
                path.unlink()

    async def capture(self, saved: Saved, worktree: Worktree, found: Scan) -> tuple[Saved, str]:
        """The record with the worktree's changes, and what they leave out."""
        git, tree = self.git(saved), found.tree
        changed = await differences(git, saved.base, tree)
        inner = [step for step in changed if SUBMODULE in (step.old, step.new)]
        if inner:
            tree = await worktree.without(tree, saved.base, [step.path for step in inner])
            changed = await differences(git, saved.base, tree)
        used = {step.path for step in inner} | set(await worktree.edited(found.submodules))
        names = one_line(", ".join(saved.shown(sorted(used))), 400)
        stranded = names and f"it changed a submodule or an inner repository ({names})"
        result, lines = "", (0, 0)
        if changed or saved.applied:
            result = await commit(git, tree, saved.base, f"Changes of child {saved.child_id}")
            lines = await count_lines(git, saved.base, result)
        await self.pin(saved, result)
        new = [step.path for step in changed if step.old == ABSENT and step.new[:3] == "100"]
        crlf = await trio.to_thread.run_sync(
            lambda: [path for path in new if is_crlf((worktree.path / path).read_bytes())]
        )
        return evolve(
            saved,
            result=result,
            paths=[step.path for step in changed],
            crlf=crlf,
            insertions=lines[0],
            deletions=lines[1],
            conflicts_with=[],
        ), "; ".join(filter(None, [stranded, found.trouble]))

    async def _conflicts(self, saved: Saved) -> list[str]:
        """The siblings whose changes do not merge with these.

        Each child saves its own before it looks, so of any two at least one sees the other.
        """

        def near() -> list[Saved]:
            others = (s for s in self.of_batch(saved.batch_id) if s.child_id != saved.child_id)
            return [other for other in others if may_collide(saved.paths, other.paths)]

        if not (others := await trio.to_thread.run_sync(near)):
            return []
        works = [ChangeSet(other.base, other.result) for other in others]
        merges = await merge(self.git(saved), saved.result, works, base=saved.base)
        return [other.child_id for other, m in zip(others, merges, strict=True) if not m.clean]


def _made(parent: Path, name: str) -> Path:
    if not parent.is_dir():
        parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        parent.mkdir(mode=0o700, exist_ok=True)
        (parent / ".gitignore").write_text("/*\n")  # the state may be inside a repository
    (parent / name).mkdir(exist_ok=True)
    return parent / name


def _read(path: Path) -> Saved | None:
    try:
        names = dict(zip(_KEYS, (each.name for each in fields(Saved)), strict=True))
        return Saved(**{names[key]: v for key, v in json.loads(path.read_bytes()).items()})
    except (OSError, ValueError, TypeError, LookupError, AttributeError) as error:
        logger.debug("%s cannot be read: %s", path, error)
        return None
