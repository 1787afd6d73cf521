"""One connection, used by one worker, that commits whatever is waiting as a group.

- Work runs in the order that it came, writes before the reads of their group.
- A write may refuse by raising before it has changed anything. That fails it alone.
- An error of the storage rolls back and fails the whole group, and later groups try afresh.
"""

import errno
import sqlite3
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, TypeVar

import trio
from attrs import define, field

from aether_orchestra._core.errors import JournalError, OrchestraError
from aether_orchestra._journal.codec import DamagedRecord
from aether_orchestra._journal.schema import connect, version

T = TypeVar("T")

_ADVICE = {
    sqlite3.SQLITE_FULL: "free some disk space, then resume the work",
    sqlite3.SQLITE_IOERR: "check that its disk works and has room, then resume the work",
    sqlite3.SQLITE_BUSY: "another process keeps it locked; if it is suspended, continue or end it",
    **dict.fromkeys(
        (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR),
        "it is damaged and was left as it is; move it away to start a new one",
    ),
}


@define
class _Work:
    function: Callable[[sqlite3.Connection], Any]
    writes: bool
    done: trio.Event = field(factory=trio.Event)
    value: Any = None
    error: Exception | None = None

    async def result(self) -> Any:
        await self.done.wait()
        if self.error is not None:
            raise self.error
        return self.value


class Database:
    """Opens its file on first use."""

    def __init__(self, path: Path | None, busy_seconds: float) -> None:
        self._path = path
        self._busy_seconds = busy_seconds
        self._db: sqlite3.Connection | None = None
        self._waiting: list[_Work] = []
        self._wanted = trio.Event()
        self._closed = False
        self._threads = trio.CapacityLimiter(1)  # its own, so that busy tools cannot stall it

    async def read(self, function: Callable[[sqlite3.Connection], T]) -> T:
        """It runs outside any transaction, unless it begins one."""
        value: T = await self._submit(_Work(function, writes=False)).result()
        return value

    async def write(self, function: Callable[[sqlite3.Connection], T]) -> T:
        return await self.write_soon(function)()

    def write_soon(self, function: Callable[[sqlite3.Connection], T]) -> Callable[[], Awaitable[T]]:
        """It is committed whether or not anybody awaits its result."""
        return self._submit(_Work(function, writes=True)).result

    def close(self) -> None:
        self._closed = True
        self._wanted.set()

    def _submit(self, work: _Work) -> _Work:
        if self._closed:
            raise JournalError("the journal is closed; use it inside its `async with` block")
        self._waiting.append(work)
        self._wanted.set()
        return work

    async def serve(self) -> None:
        # Shielded: cancelled children still record how they ended. Closing ends the loop.
        with trio.CancelScope(shield=True):
            while self._waiting or not self._closed:
                if not self._waiting:
                    self._wanted = trio.Event()
                    await self._wanted.wait()
                group, self._waiting = self._waiting, []
                await self._aside(self._perform, group)
                for work in group:
                    work.done.set()
            if self._db is not None:
                await self._aside(self._db.close)

    async def _aside(self, function: Callable[..., None], *arguments: object) -> None:
        if self._path is None:  # A private database never waits for a lock or a flush.
            function(*arguments)
        else:
            await trio.to_thread.run_sync(function, *arguments, limiter=self._threads)

    def _perform(self, group: list[_Work]) -> None:
        if writes := [work for work in group if work.writes]:
            self._attempt(writes)
        for work in group:
            if not work.writes:
                self._attempt([work])

    def _attempt(self, group: list[_Work]) -> None:
        try:
            db = self._db = self._db or connect(self._path, self._busy_seconds)
            with db:
                if group[0].writes:
                    db.execute("BEGIN IMMEDIATE")
                    version(db, self._path)  # a newer release may have migrated it since
                for work in group:
                    try:
                        work.value = work.function(db)
                    except OrchestraError as refusal:
                        work.error = refusal
                    except DamagedRecord as damage:
                        work.error = JournalError(self._explain(damage))
        except Exception as error:
            for work in group:
                work.error = JournalError(self._explain(error))

    def _explain(self, error: Exception) -> str:
        if isinstance(error, JournalError):
            return str(error)
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            code = sqlite3.SQLITE_FULL
        if code or isinstance(error, OSError):
            advice = _ADVICE.get(code, "set AETHER_ORCHESTRA_STATE to a folder that you can write")
        else:
            advice = "a record in it is damaged, and was left as it is"
        where = f"the journal {self._path}" if self._path else "the temporary journal"
        return f"{where} cannot be used ({error}): {advice}"
