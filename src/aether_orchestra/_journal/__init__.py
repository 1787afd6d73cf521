"""The SQLite journal, which several processes can share."""

import math
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from functools import partial
from pathlib import Path
from sqlite3 import Connection

import trio

from aether_orchestra._core.actions import Action
from aether_orchestra._core.errors import JournalError
from aether_orchestra._core.journal import ChildProgress, Closed, Entry, Opened
from aether_orchestra._core.messages import Message
from aether_orchestra._journal.codec import load
from aether_orchestra._journal.database import Database, open_database
from aether_orchestra._journal.owners import Owners
from aether_orchestra._journal.reading import (
    BatchSummary,
    LastRun,
    StoredBatch,
    StoredEntry,
    complete,
    find,
    read_batch,
    read_entries,
    read_last_run,
    read_spawned,
    summarize,
)
from aether_orchestra._journal.writing import Writer
from aether_orchestra._util.secrets import Secrets

RETENTION = timedelta(days=30)
_PRUNE_EVERY_SECONDS = 3600
_RETRY_SECONDS = 1


class SqliteJournal:
    """One project's use of a journal. Any project's batches can be read, by id."""

    def __init__(self, database: Database, writer: Writer) -> None:
        self._database = database
        self._writer = writer
        self._owners = writer.owners
        self._pruned_at = -math.inf
        self._recording_ends = trio.Lock()
        self._behind = trio.Event()

    def hide(self, secrets: Secrets) -> None:
        """Keep these out of all that is written from now on."""
        self._writer.hide(secrets)

    async def append(self, entry: Entry, /) -> None:
        try:
            await self._database.write(partial(self._writer.write, entry))
        except JournalError:
            if isinstance(entry, Closed):
                # Else the batch would pass for running as long as this process lives.
                self._owners.left[entry.batch_id] = entry
                self._behind.set()
            raise
        if isinstance(entry, Opened) and time.time() > self._pruned_at + _PRUNE_EVERY_SECONDS:
            self._pruned_at = time.time()
            with suppress(JournalError):  # new work does not depend on it
                await self.prune(RETENTION, everywhere=True)

    async def transcript(self, child_id: str, /) -> tuple[Message, ...]:
        return tuple(
            message for entry in await self.entries(child_id) for message in entry.messages
        )

    async def actions(self, child_id: str, but: str, /) -> tuple[Action, ...]:
        def read(db: Connection) -> tuple[Action, ...]:
            query = "SELECT tally FROM entries WHERE child_id = ? AND batch_id != ? ORDER BY id"
            rows = db.execute(query, (child_id, but)).fetchall()
            return tuple(
                action for (progress,) in rows for action in load(progress, ChildProgress).actions
            )

        return await self._database.read(read)

    async def entries(self, child_id: str) -> tuple[StoredEntry, ...]:
        """A child's entries, across its follow-ups."""

        def read(db: Connection) -> tuple[StoredEntry, ...]:
            find(db, child_id)
            return read_entries(db, child_id)

        return await self._database.read(read)

    async def batch_id(self, key: str) -> str:
        """`key` if it is a batch's id, or the latest batch of the child with that id."""
        return await self._database.read(lambda db: str(find(db, key)["id"]))

    async def has(self, child_id: str) -> bool:
        query = "SELECT 1 FROM slots WHERE child_id = ?"
        return bool(await self._database.read(lambda db: db.execute(query, (child_id,)).fetchall()))

    async def complete(self, start: str) -> str:
        """The whole id, for people to type less. Callers over a network must know all of it."""
        return await self._database.read(lambda db: complete(db, start))

    async def spawned(self, child_id: str, batch_id: str | None) -> list[StoredBatch]:
        """The batches that a child spawned: in this batch of its own, or in any."""
        return await self._database.read(
            lambda db: read_spawned(db, self._owners, child_id, batch_id)
        )

    async def batch(self, key: str, *, whole: bool = False) -> StoredBatch:
        return await self._database.read(
            lambda db: read_batch(db, self._owners, find(db, key), whole=whole)
        )

    async def last_run(self, child_id: str) -> LastRun:
        return await self._database.read(lambda db: read_last_run(db, child_id))

    async def batches(self, limit: int | None, *, everywhere: bool = False) -> list[BatchSummary]:
        """The project's latest batches, newest first."""

        def read(db: Connection) -> list[BatchSummary]:
            query = """SELECT * FROM batches WHERE outer_id IS NULL AND (? OR root = ?)
                ORDER BY created DESC LIMIT ?"""
            rows = db.execute(query, (everywhere, self._writer.root, limit or -1)).fetchall()
            return [summarize(db, self._owners, row) for row in rows]

        return await self._database.read(read)

    async def take_over(self, batch_id: str) -> tuple[StoredBatch, set[str]]:
        await self._record_ends()
        return await self._database.write(partial(self._writer.take_over, batch_id))

    async def prune(self, age: timedelta, *, everywhere: bool = False) -> list[str]:
        step = partial(self._writer.prune, time.time() - age.total_seconds(), everywhere=everywhere)
        gone: list[str] = []
        while some := await self._database.write(step):
            gone += some
        if gone:
            # Only a checkpoint shrinks the files, and it cannot run inside a transaction.
            checkpoint = "PRAGMA wal_checkpoint(TRUNCATE)"
            await self._database.read(lambda db: db.execute(checkpoint).fetchall())
        return gone

    async def _record_ends(self) -> None:
        async with self._recording_ends:
            for entry in list(self._owners.left.values()):
                await self._database.write(partial(self._writer.write, entry))
                del self._owners.left[entry.batch_id]

    async def retry_ends(self) -> None:
        """Tell other processes of the batches that ended while the storage was failing."""
        while True:
            await self._behind.wait()
            self._behind = trio.Event()
            while self._owners.left:
                await trio.sleep(_RETRY_SECONDS)
                with suppress(JournalError):
                    await self._record_ends()


@asynccontextmanager
async def open_journal(
    path: Path | None, root: Path, model: str | None = None
) -> AsyncIterator[SqliteJournal]:
    """With no path, the journal is a temporary one that ends with the block."""
    # Resolved, so that processes which name the file differently still see each other's locks.
    path = path and path.resolve()
    owners = Owners(path and path.with_name(f"{path.name}-owners"))
    try:
        async with open_database(path) as database, trio.open_nursery() as nursery:
            journal = SqliteJournal(database, Writer(owners, str(root), model))
            nursery.start_soon(journal.retry_ends)
            yield journal
            nursery.cancel_scope.cancel()
    finally:
        owners.close()
