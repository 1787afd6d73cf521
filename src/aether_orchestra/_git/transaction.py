"""Writing many files as one, however the process ends.

- The new files, and copies of the old, wait in a folder inside the tree, so that a rename puts
  each in place. The plan is recorded before the first rename.
- `settle` ends every transaction, in its own process or the next: one that made every rename
  stands, and any other is undone. It can itself be killed and run again.
- A file that somebody has changed since is left as it is.
- The plan is under the state directory, where no clone or sandboxed child can leave one.
"""

import hashlib
import json
import logging
import os
import secrets
import shutil
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import trio
from attrs import frozen

from aether_orchestra._git.command import GIT_SECONDS
from aether_orchestra._git.merging import may_collide
from aether_orchestra._git.records import write_whole
from aether_orchestra._util.locks import locked, try_lock

logger = logging.getLogger("aether_orchestra")

_STAGING = ".aether-apply-"


@frozen
class Transaction:
    """New files go under `staging/new`. `began` is a time on the files' own clock."""

    top: Path
    staging: Path
    began: int
    _record: Path

    def write(self, new: Sequence[str], gone: Sequence[str], notes: Mapping[Path, str]) -> None:
        """Put the `new` files in place and delete the `gone`. `notes` are written if that is."""
        top, staging = self.top, self.staging
        # Deletions come last, unless they make room, so that a moved file is always in the tree.
        in_the_way = may_collide([path.casefold() for path in new])
        first = {path for path in gone if in_the_way([path.casefold()])}
        steps: list[tuple[str, list[int] | None, bool]] = [(path, None, True) for path in first]
        going = {path.casefold() for path in first}
        for path in new:
            cleared = may_collide([path.casefold()])(going)
            had = not cleared and _is_file(top / path)
            if had:
                shutil.copy2(top / path, staging / str(len(steps)), follow_symlinks=False)
            steps.append((path, _stamp(staging / "new" / path), had))
        steps += ((path, None, True) for path in gone if path not in first)
        folders = {each for path in new for each in Path(path).parents if not (top / each).is_dir()}
        plan = {
            "top": str(top),
            "staging": staging.name,
            "steps": steps,
            "folders": sorted(map(str, folders), reverse=True),
            "notes": {str(path): text for path, text in notes.items()},
        }
        write_whole(self._record, json.dumps(plan))
        for number, (path, stamp, _) in enumerate(steps):
            if stamp is None:
                (top / path).replace(staging / str(number))
            else:
                _move(staging / "new" / path, top / path)


@frozen
class Transactions:
    """`folder` has the plan of each that is unsettled."""

    folder: Path

    @asynccontextmanager
    async def open(self, top: Path) -> AsyncIterator[Transaction]:
        async with locked(top, GIT_SECONDS):
            await trio.to_thread.run_sync(self.settle, top)
            self.folder.mkdir(mode=0o700, exist_ok=True)
            record, staging = self._record(top), top / f"{_STAGING}{secrets.token_hex(4)}"
            write_whole(record, json.dumps({"top": str(top), "staging": staging.name}))
            try:
                staging.mkdir(mode=0o700)
                (staging / ".gitignore").write_text("*\n")
                yield Transaction(top, staging, staging.stat().st_ctime_ns, record)
            finally:
                # Shielded: half of an apply must not stay. It is a bounded number of renames.
                with trio.CancelScope(shield=True):
                    await trio.to_thread.run_sync(self.settle, top)

    def settle_all(self) -> None:
        """Those whose process has died."""
        for record in self.folder.glob("*.json"):
            try:
                top = Path(json.loads(record.read_bytes())["top"])
                if (descriptor := try_lock(top)) is not None:
                    try:
                        self.settle(top)
                    finally:
                        os.close(descriptor)
            except (OSError, ValueError) as error:
                logger.debug("the apply in %s is unsettled: %s", record, error)

    def settle(self, top: Path) -> None:
        """The caller holds the lock on `top` alone, so no transaction is running there."""
        if not (record := self._record(top)).exists():
            return
        plan = json.loads(record.read_bytes())
        staging = top / plan["staging"]
        if "steps" in plan and staging.is_dir():
            (_finish if _is_complete(plan, staging) else _undo)(plan, top, staging)
            # Or what is half deleted would pass for progress. A rename needs no room on the disk.
            staging.rename(staging.with_suffix(".done"))
        for folder in (staging, staging.with_suffix(".done")):
            shutil.rmtree(folder, ignore_errors=True)
        record.unlink()

    @asynccontextmanager
    async def reading(self, top: Path) -> AsyncIterator[None]:
        """Keep applies out of a tree, which then has no half of one."""
        while True:
            async with locked(top, GIT_SECONDS, shared=True):
                if not self._record(top).exists():
                    yield
                    return
            async with locked(top, GIT_SECONDS):
                await trio.to_thread.run_sync(self.settle, top)

    def _record(self, top: Path) -> Path:
        return self.folder / f"{hashlib.sha256(os.fsencode(top)).hexdigest()[:32]}.json"


def _is_complete(plan: Any, staging: Path) -> bool:
    return all(
        not os.path.lexists(staging / "new" / path) if stamp else os.path.lexists(staging / str(n))
        for n, (path, stamp, _) in enumerate(plan["steps"])
    )


def _finish(plan: Any, top: Path, _: Path) -> None:
    for path, text in plan["notes"].items():
        with suppress(OSError):  # The files are written, and applying again changes nothing.
            write_whole(Path(path), text)
    emptied = {each for path, stamp, _ in plan["steps"] if not stamp for each in Path(path).parents}
    for folder in sorted(emptied - {Path()}, reverse=True):
        with suppress(OSError):  # a folder that is not empty stays
            (top / folder).rmdir()


def _undo(plan: Any, top: Path, staging: Path) -> None:
    for number, (name, stamp, had) in reversed(list(enumerate(plan["steps"]))):
        path, old = top / name, staging / str(number)
        if stamp is None:
            if os.path.lexists(old) and not _is_file(path):
                try:
                    _move(old, path)
                except OSError:
                    if not any(map(_is_file, (*path.parents, *path.rglob("*")))):
                        raise  # Otherwise a file that somebody has since edited is in its way.
        elif _stamp(path) == stamp:
            if had:
                old.replace(path)
            else:
                path.unlink()
    for folder in plan["folders"]:
        with suppress(OSError):
            (top / folder).rmdir()


def _move(source: Path, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.is_dir() and not path.is_symlink():
        for folder, _, _ in os.walk(path, topdown=False):
            Path(folder).rmdir()
    source.replace(path)


def _is_file(path: Path) -> bool:
    return path.is_symlink() or path.is_file()


def _stamp(path: Path) -> list[int] | None:
    """What a rename keeps, and an edit does not."""
    with suppress(OSError):
        status = path.lstat()
        return [status.st_ino, status.st_mtime_ns, status.st_size]
    return None
