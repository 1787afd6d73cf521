"""Deleting old batches, in steps small enough for a disk that is full."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import islice
from sqlite3 import Connection
from typing import TypeVar

from aether_orchestra._core.errors import JournalError
from aether_orchestra._journal.files import JournalFile, JournalPaths
from aether_orchestra._journal.owners import Owners
from aether_orchestra._journal.reading import is_live

T = TypeVar("T")

_MOST_BATCHES = 128  # in one step, so that other processes' writes get a turn
_ENTRIES_PER_BATCH = 32
_PAGES_PER_BATCH = 32
_RESERVE_BYTES = 1 << 20

_OLD = """SELECT * FROM batches WHERE outer_id IS NULL AND root = coalesce(:root, root)
    AND coalesce(ended, created) <= :before AND (ended IS NOT NULL OR NOT EXISTS (
        SELECT 1 FROM slots JOIN entries USING (child_id)
        WHERE slots.batch_id = batches.id AND at > :before))"""
# A child keeps its whole history while any batch still has it.
_UNUSED_ENTRIES = """DELETE FROM entries WHERE id IN (SELECT id FROM entries
    WHERE child_id NOT IN (SELECT child_id FROM slots) LIMIT ?)"""
_UNUSED_CONTEXTS = """DELETE FROM contexts WHERE digest NOT IN (
    SELECT context FROM batches WHERE context IS NOT NULL
    UNION SELECT context FROM entries WHERE context IS NOT NULL)"""


def keep_reserve(paths: JournalPaths) -> None:
    """Set aside the room that deleting needs, as SQLite logs a change before it makes it."""
    with suppress(OSError):
        reserve = paths.reserve()
        if reserve and not (reserve.exists() and reserve.stat().st_size == _RESERVE_BYTES):
            reserve.touch(0o600)
            reserve.write_bytes(os.urandom(_RESERVE_BYTES))  # which no file system can compress


def use_reserve(paths: JournalPaths) -> None:
    with suppress(OSError):
        if reserve := paths.reserve():
            reserve.unlink()


async def prune(file: JournalFile, before: float, root: str | None) -> list[str]:
    """Forget the batches that have been still since then, and return their ids."""
    gone = await _in_steps(file, partial(_forget, file.owners, before, root))
    await shrink(file, forgot=bool(gone))
    return gone


async def shrink(file: JournalFile, *, forgot: bool) -> None:
    """Delete what no batch has any more, and give its room back."""
    if await _in_steps(file, _free) or forgot:
        await file.database.write(lambda db: db.execute(_UNUSED_CONTEXTS).rowcount)
        await _in_steps(file, _free)


async def _in_steps(file: JournalFile, step: Callable[[int, Connection], list[T]]) -> list[T]:
    """Steps grow while there is room for them. The last is one that finds nothing to do."""
    done: list[T] = []
    size, most = 1, _MOST_BATCHES
    while True:
        try:
            if not (some := await file.database.write(partial(step, size))):
                return done
            done += some
            size = min(2 * size, most)
        except JournalError:
            if size == 1:
                raise
            size = most = size // 2
        # Only a checkpoint shrinks the files, and it cannot run inside a transaction.
        await file.database.read(
            lambda db: db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
        )


def _forget(
    owners: Owners, before: float, root: str | None, size: int, db: Connection
) -> list[str]:
    rows = db.execute(_OLD, {"root": root, "before": before}).fetchall()
    old = list(islice((row["id"] for row in rows if not is_live(row, owners)), size))
    db.executemany("DELETE FROM batches WHERE id = ?", [(each,) for each in old])
    owners.sweep()
    return old


def _free(size: int, db: Connection) -> list[int]:
    deleted = db.execute(_UNUSED_ENTRIES, (size * _ENTRIES_PER_BATCH,)).rowcount
    # Pages last: cutting the file's end moves those in use, which takes room in the log.
    free = 0 if deleted else db.execute("PRAGMA freelist_count").fetchone()[0]
    for _ in range(min(free, size * _PAGES_PER_BATCH)):
        db.execute("PRAGMA incremental_vacuum(1)").fetchall()
    cut = free and free - db.execute("PRAGMA freelist_count").fetchone()[0]
    return [deleted + cut] if deleted or cut else []
