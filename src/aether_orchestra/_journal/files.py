"""The journal's files. Each project writes its own, so that none can lock another out.

Version 1 had one file for all. A project moves its batches out of that to go on with any of them.
"""

import hashlib
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from sqlite3 import Connection
from typing import TypeVar

import trio
from attrs import frozen

from aether_orchestra._core.errors import JournalError
from aether_orchestra._journal import schema
from aether_orchestra._journal.database import Database
from aether_orchestra._journal.owners import Owners
from aether_orchestra._journal.reading import has
from aether_orchestra._util.groups import unwrapped

T = TypeVar("T")

_OTHERS_BUSY_SECONDS = 2


@frozen
class JournalPaths:
    """`state` is the directory that has every project's file. A file that is named stands alone."""

    own: Path | None = None
    state: Path | None = None

    @classmethod
    def in_state(cls, state: Path, root: Path) -> "JournalPaths":
        name = hashlib.sha256(os.fsencode(root)).hexdigest()[:16]
        return cls(state / "journals" / f"{name}.db", state)

    def reserve(self) -> Path | None:
        return self.state and self.state / "journals" / "reserve"

    def shared(self) -> list[Path]:
        """Version 1's file, if it is there."""
        return list(self.state.glob("journal.db")) if self.state else []

    def others(self) -> list[Path]:
        projects = self.state.glob("journals/*.db") if self.state else ()
        return [*self.shared(), *sorted(path for path in projects if path != self.own)]


@frozen
class JournalFile:
    database: Database
    owners: Owners


@asynccontextmanager
async def open_file(path: Path | None, *, own: bool = False) -> AsyncIterator[JournalFile]:
    """With no path, a temporary one. Leaving the block commits what still waits."""
    # Resolved, so that processes which name the file differently still see each other's locks.
    path = path and path.resolve()
    owners = Owners(path and path.with_name(f"{path.name}-owners"))
    database = Database(path, schema.BUSY_SECONDS if own else _OTHERS_BUSY_SECONDS)
    try:
        with unwrapped():
            async with trio.open_nursery() as nursery:
                nursery.start_soon(database.serve)
                try:
                    yield JournalFile(database, owners)
                finally:
                    database.close()
    finally:
        owners.close()


class JournalFiles:
    """A project's file, and the others' as its callers name their ids."""

    def __init__(self, paths: JournalPaths, own: JournalFile, nursery: trio.Nursery) -> None:
        self.paths = paths
        self.own = own
        self._nursery = nursery
        self._open: dict[Path, JournalFile] = {}

    async def holding(self, key: str) -> JournalFile:
        """The file that has this batch or child, or else the project's own."""
        if self.paths.state is None:
            return self.own
        for file in (self.own, *self._open.values()):
            if await file.database.read(lambda db: has(db, key)):
                return file
        found = await self.search(lambda db: has(db, key))
        if found is None:
            return self.own
        if (path := found[0]) not in self._open:
            self._open[path] = await self._nursery.start(_hold, path)
        return self._open[path]

    async def search(self, look: Callable[[Connection], T]) -> tuple[Path, T] | None:
        """The first other file in which `look` finds anything. One that fails has nothing."""
        for path in self.paths.others():
            with suppress(JournalError):
                async with open_file(path) as file:
                    if found := await file.database.read(look):
                        return path, found
        return None


async def _hold(path: Path, task_status: trio.TaskStatus[JournalFile]) -> None:
    async with open_file(path) as file:
        task_status.started(file)
        await trio.sleep_forever()
