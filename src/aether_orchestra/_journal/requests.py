"""What other processes ask of a batch's owner, and what it asks of those who watch.

Each is a row, which its reader answers in `reply`. Both sides poll, so there is no daemon.
"""

from collections.abc import Awaitable, Callable
from sqlite3 import Connection
from typing import Literal

from attrs import field, frozen

from aether_orchestra._core.questions import Answer, Question
from aether_orchestra._journal.codec import load
from aether_orchestra._journal.files import JournalFile
from aether_orchestra._journal.reading import find, is_live, top_of
from aether_orchestra._journal.writing import Writer

Kind = Literal["cancel", "message", "question", "watcher"]


@frozen
class ControlRequest:
    """To cancel a batch or a child, or to give a child the message `text`."""

    id: int
    kind: Kind
    batch_id: str
    child_id: str | None
    text: str = field(kw_only=True)


@frozen
class Requests:
    """Those in one file."""

    _file: JournalFile
    _writer: Writer

    def send(
        self, kind: Kind, batch_id: str, child_id: str | None, text: str = ""
    ) -> Callable[[], Awaitable[int]]:
        """It is sent whether or not anybody awaits its id."""
        body = self._writer.stored(text)
        return self._file.database.write_soon(lambda db: _add(db, kind, batch_id, child_id, body))

    async def pending(self) -> list[ControlRequest]:
        """Those for the batches that this process runs, oldest first."""
        query = """SELECT requests.id, kind, batch_id, child_id, body FROM requests
            JOIN batches ON batches.id = batch_id WHERE kind IN ('cancel', 'message')
            AND reply IS NULL AND owner = ? ORDER BY requests.id"""

        def read(db: Connection) -> list[ControlRequest]:
            rows = db.execute(query, (self._file.owners.name,)).fetchall()
            return [ControlRequest(*row[:4], text=load(row["body"], str)) for row in rows]

        return await self._file.database.read(read)

    async def reply(self, request_id: int, value: str | Answer) -> None:
        """The first reply stands."""
        query = "UPDATE requests SET reply = ? WHERE id = ? AND reply IS NULL"
        given = self._writer.stored(value), request_id
        await self._file.database.write(lambda db: db.execute(query, given).rowcount)

    async def reply_to(self, request_id: int, batch_id: str) -> str | None:
        """None while it may yet come. It is empty if the owner has gone without giving one."""

        def read(db: Connection) -> str | None:
            live = is_live(find(db, batch_id), self._file.owners)  # first, as a reply may follow
            rows = db.execute("SELECT reply FROM requests WHERE id = ?", (request_id,)).fetchall()
            if rows and rows[0]["reply"] is not None:
                return str(load(rows[0]["reply"], str))
            return None if live and rows else ""

        return await self._file.database.read(read)

    def withdraw(self, request_id: int) -> None:
        query = "DELETE FROM requests WHERE id = ?"
        self._file.database.write_soon(lambda db: db.execute(query, (request_id,)).rowcount)

    # Questions belong to the batch at the top of their tree.

    async def ask(self, question: Question) -> int:
        body, child_id = self._writer.stored(question), question.child_id
        return await self._file.database.write(
            lambda db: _add(db, "question", top_of(db, child_id)["id"], child_id, body)
        )

    async def answer_to(self, request_id: int) -> tuple[Answer | None, bool]:
        """The answer, if there is one, and whether anybody who could give it is watching."""
        watchers = """SELECT body FROM requests WHERE kind = 'watcher'
            AND batch_id = (SELECT batch_id FROM requests WHERE id = ?)"""

        def read(db: Connection) -> tuple[Answer | None, bool]:
            names = db.execute(watchers, (request_id,)).fetchall()
            rows = db.execute("SELECT reply FROM requests WHERE id = ?", (request_id,)).fetchall()
            answer = load(rows[0]["reply"], Answer) if rows and rows[0]["reply"] else None
            return answer, any(self._file.owners.alive(name) for (name,) in names)

        return await self._file.database.read(read)

    async def watch(self, batch_id: str) -> int:
        """Offer to answer a tree's questions, until that is withdrawn or this process ends."""
        return await self._file.database.write(
            lambda db: _add(
                db, "watcher", top_of(db, batch_id)["id"], None, self._file.owners.claim()
            )
        )

    async def questions(self, watcher_id: int) -> dict[int, Question]:
        """The open ones, by id."""
        query = """SELECT id, body FROM requests WHERE kind = 'question' AND reply IS NULL
            AND batch_id = (SELECT batch_id FROM requests WHERE id = ?) ORDER BY id"""

        def read(db: Connection) -> dict[int, Question]:
            rows = db.execute(query, (watcher_id,)).fetchall()
            return {row["id"]: load(row["body"], Question) for row in rows}

        return await self._file.database.read(read)


def _add(db: Connection, kind: Kind, batch_id: str, child_id: str | None, body: str) -> int:
    find(db, batch_id)  # It may have been pruned.
    query = "INSERT INTO requests VALUES (NULL, ?, ?, ?, ?, NULL)"
    return db.execute(query, (batch_id, kind, child_id, body)).lastrowid or 0
