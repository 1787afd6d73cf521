"""The SQLite journal, which several processes can share."""

import math
import time
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from datetime import timedelta
from functools import partial
from pathlib import Path
from sqlite3 import Connection
from typing import TypeVar

import trio

from aether_orchestra._core.actions import Action
from aether_orchestra._core.batch_state import BatchState
from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.errors import JournalError, UsageError
from aether_orchestra._core.journal import BatchOptions, ChildProgress, Closed, Entry, Opened
from aether_orchestra._core.messages import Message
from aether_orchestra._core.outcomes import Job
from aether_orchestra._core.transcript import without_result
from aether_orchestra._journal import pruning, reading
from aether_orchestra._journal.codec import load
from aether_orchestra._journal.files import JournalFile, JournalFiles, JournalPaths, open_file
from aether_orchestra._journal.moving import move_batches
from aether_orchestra._journal.owners import Owners
from aether_orchestra._journal.reading import LastRun, StoredBatch, StoredEntry, find
from aether_orchestra._journal.reopening import Reopened, reopen, reopen_spawned
from aether_orchestra._journal.requests import Requests
from aether_orchestra._journal.restore import resumed
from aether_orchestra._journal.summaries import BatchSummary, newest
from aether_orchestra._journal.updates import Cursor, Update, read_first, read_update
from aether_orchestra._journal.writing import Writer
from aether_orchestra._util.secrets import Secrets

T = TypeVar("T")

RETENTION = timedelta(days=30)
_PRUNE_EVERY_SECONDS = 3600
_RETRY_SECONDS = 1


class SqliteJournal:
    """One project's use of a journal. Any project's batches can be read, by id."""

    def __init__(self, files: JournalFiles, writer: Writer) -> None:
        self.paths = files.paths
        self.requests = Requests(files.own, writer)  # those for its own batches
        self._files = files
        self._database = files.own.database
        self._writer = writer
        self._owners = writer.owners
        self._pruned_at = -math.inf
        self._recording_ends = trio.Lock()
        self._behind = trio.Event()

    def hide(self, secrets: Secrets) -> None:
        """Keep these out of all that is written from now on."""
        self._writer.hide(secrets)

    # What a running batch needs.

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
            await self._tidy()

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

    async def reopen(self, batch_id: str, *, retry: bool, model: str | None) -> Reopened | None:
        await self.require_own(batch_id)
        await self._record_ends()
        return await self._database.write(partial(reopen, self._writer, batch_id, retry, model))

    async def reopen_spawned(
        self, parent: ChildContext, outer: BatchState, jobs: Sequence[Job], asked: BatchOptions
    ) -> BatchState | None:
        """The batch with these jobs whose result a resumed child never got, ready to go on."""
        # A program's runner makes no calls, and starts afresh: it has had none of its results.
        calls = {asked.call_id, *without_result(parent.transcript.messages)}
        again = {batch.id for batch in outer.slot(parent.child_id).nested}
        await self._record_ends()
        reopened = await self._database.write(
            partial(
                reopen_spawned, self._writer, parent.child_id, outer.id, jobs, asked, calls, again
            )
        )
        return resumed(reopened, parent.state.secrets, outer) if reopened else None

    # Reading, by id.

    async def entries(self, child_id: str) -> tuple[StoredEntry, ...]:
        """A child's entries, across its follow-ups."""

        def read(db: Connection, _: Owners) -> tuple[StoredEntry, ...]:
            find(db, child_id)
            return reading.read_entries(db, child_id)

        return await self._read(child_id, read)

    async def batch_id(self, key: str) -> str:
        """`key` if it is a batch's id, or the latest batch of the child with that id."""
        return await self._read(key, lambda db, _: str(find(db, key)["id"]))

    async def has(self, child_id: str) -> bool:
        return await self._read(child_id, lambda db, _: reading.has(db, child_id))

    async def require_own(self, key: str) -> None:
        """Raises `UsageError` unless this project can go on with that batch or child."""
        row = await self._read(key, lambda db, _: find(db, key))
        self._writer.require_root(row["root"], f"{'batch' if row['id'] == key else 'child'} {key}")
        if not await self._database.read(lambda db: reading.has(db, key)):
            for path in self.paths.shared():
                await move_batches(path, self._files.own, self._writer.root)
            if not await self._database.read(lambda db: reading.has(db, key)):
                raise UsageError(
                    f"an earlier version recorded {key}, and is still running a batch of this "
                    "project; wait for that to end, or stop its process"
                )

    async def complete(self, start: str) -> str:
        """The whole id, for people to type less. Callers over a network must know all of it."""
        if start == "last":
            if not (latest := await self.batches(1)):
                raise UsageError("this project has no batches yet, so there is no `last`")
            return latest[0].id
        look = partial(reading.starting_with, start=start)
        found = await self._database.read(look) or (await self._files.search(look) or (0, []))[1]
        if len(found) > 1:
            some = ", ".join(found[:5]) + ", …" * (len(found) > 5)
            raise UsageError(f"several ids start with {start!r}: {some}")
        return found[0] if found else start  # for `find` to refuse

    async def spawned(self, child_id: str, batch_id: str | None) -> list[StoredBatch]:
        """The batches that a child spawned: in this batch of its own, or in any."""
        return await self._read(
            child_id, lambda db, owners: reading.read_spawned(db, owners, child_id, batch_id)
        )

    async def batch(self, key: str, *, whole: bool = False) -> StoredBatch:
        return await self._read(
            key, lambda db, owners: reading.read_batch(db, owners, find(db, key), whole=whole)
        )

    async def follow(self, batch_id: str) -> tuple[StoredBatch, Cursor]:
        return await self._read(batch_id, partial(read_first, batch_id=batch_id))

    async def update(self, since: Cursor, known: Collection[str]) -> Update:
        return await self._read(since.top, partial(read_update, since=since, known=known))

    async def last_run(self, child_id: str) -> LastRun:
        return await self._read(child_id, lambda db, _: reading.read_last_run(db, child_id))

    async def requests_for(self, batch_id: str) -> Requests:
        return Requests(await self._files.holding(batch_id), self._writer)

    async def _read(self, key: str, read: Callable[[Connection, Owners], T]) -> T:
        file = await self._files.holding(key)
        return await file.database.read(lambda db: read(db, file.owners))

    # Whole files.

    async def batches(self, limit: int | None, *, everywhere: bool = False) -> list[BatchSummary]:
        """The project's latest batches, newest first."""
        root = None if everywhere else self._writer.root
        found: dict[str, BatchSummary] = {}
        for path in (*self._other_paths(everywhere), None):  # In both, its own is the later.
            async with self._opened(path) as file:
                read = partial(newest, owners=file.owners, root=root, limit=limit)
                found |= {batch.id: batch for batch in await file.database.read(read)}
        return sorted(found.values(), key=lambda batch: batch.created_at, reverse=True)[:limit]

    async def prune(self, age: timedelta, *, everywhere: bool = False) -> list[str]:
        before, root = time.time() - age.total_seconds(), None if everywhere else self._writer.root
        gone: list[str] = []
        pruning.use_reserve(self.paths)
        for path in (None, *self._other_paths(everywhere)):
            async with self._opened(path) as file:
                gone += await pruning.prune(file, before, root)
        return list(dict.fromkeys(gone))

    async def _tidy(self) -> None:
        """New work does not depend on it. A project that is in use prunes its own file."""
        before = time.time() - RETENTION.total_seconds()
        pruning.keep_reserve(self.paths)
        for path in (None, *self.paths.others()):
            with suppress(JournalError, OSError):
                if path is None or path.stat().st_mtime < before:
                    async with self._opened(path) as file:
                        await pruning.prune(file, before, None)

    def _other_paths(self, everywhere: bool) -> list[Path]:
        return self.paths.others() if everywhere else self.paths.shared()

    def _opened(self, path: Path | None) -> AbstractAsyncContextManager[JournalFile]:
        return open_file(path) if path else nullcontext(self._files.own)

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
    paths: JournalPaths, root: Path, model: str | None = None
) -> AsyncIterator[SqliteJournal]:
    """With no path, the journal is a temporary one that ends with the block."""
    async with open_file(paths.own, own=True) as own, trio.open_nursery() as nursery:
        files = JournalFiles(paths, own, nursery)
        journal = SqliteJournal(files, Writer(own.owners, str(root), model))
        nursery.start_soon(journal.retry_ends)
        yield journal
        nursery.cancel_scope.cancel()
