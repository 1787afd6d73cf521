"""The journal's changes. Each runs inside a write transaction."""

import time
from sqlite3 import Connection

from attrs import evolve

from aether_orchestra._core.errors import UsageError
from aether_orchestra._core.journal import (
    Appended,
    ChildProgress,
    Closed,
    Entry,
    Expanded,
    Filled,
    Opened,
)
from aether_orchestra._core.messages import UserMessage
from aether_orchestra._core.outcomes import Job, Outcome
from aether_orchestra._journal.codec import Messages, dump, load
from aether_orchestra._journal.contexts import store_context
from aether_orchestra._journal.owners import Owners
from aether_orchestra._journal.reading import find, is_live
from aether_orchestra._util.secrets import Secrets
from aether_orchestra._util.text import well_formed


class Writer:
    """Writes for one orchestra: its project, its `--model` and the keys to keep out."""

    def __init__(self, owners: Owners, root: str, model: str | None) -> None:
        self.owners = owners
        self.root = dump(root)  # JSON, as a path need not be valid UTF-8
        self.model = model and well_formed(model)
        self._secrets = Secrets()

    def hide(self, secrets: Secrets) -> None:
        self._secrets = secrets

    def write(self, entry: Entry, db: Connection) -> None:
        match entry:
            case Opened():
                self._open(db, entry)
            case Expanded():
                self._expand(db, entry)
            case Appended(batch_id, child_id, messages, progress):
                self._add(db, batch_id, child_id, messages, progress)
            case Filled(batch_id, outcome, progress):
                self._add(db, batch_id, outcome.child_id, (), progress)
                query = """UPDATE slots SET reason = ?, outcome = ?, inputs = ?
                    WHERE child_id = ? AND batch_id = ?"""
                ending = outcome.reason, self.stored(outcome, Outcome), progress.inputs
                db.execute(query, (*ending, outcome.child_id, batch_id))
            case Closed(batch_id, cancelled):
                db.execute(
                    "UPDATE batches SET ended = ?, cancelled = ? WHERE id = ?",
                    (time.time(), cancelled, batch_id),
                )

    def own(self, db: Connection, batch_id: str) -> None:
        """Become the owner of a batch that nobody runs. What was asked of its last one lapses."""
        query = """UPDATE batches SET owner = ?, model = coalesce(?, model), ended = NULL,
            cancelled = 0 WHERE id = ?"""
        db.execute(query, (self.owners.claim(), self.model, batch_id))
        db.execute("DELETE FROM requests WHERE batch_id = ?", (batch_id,))

    def stored(self, value: object, kind: object = None) -> str:
        return dump(value, kind, self._secrets)

    def _open(self, db: Connection, entry: Opened) -> None:
        for _, job in entry.children:
            if job.resume is not None:
                self._require_ended(db, job.resume, job.agent_name)
        slots = [(entry.batch_id, child_id, self.stored(job)) for child_id, job in entry.children]
        db.execute(
            "INSERT INTO batches VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, NULL, 0, ?)",
            (
                *(entry.batch_id, entry.outer_id, entry.parent_id),
                *(self.root, self.model, self.owners.claim()),
                *map(self.stored, (evolve(entry.options, context=None), entry.warnings)),
                entry.at.timestamp(),
                store_context(db, entry.options.context, self._secrets),
            ),
        )
        db.executemany("INSERT INTO slots (batch_id, child_id, job) VALUES (?, ?, ?)", slots)

    def _expand(self, db: Connection, entry: Expanded) -> None:
        query = "INSERT INTO slots (batch_id, each_of, child_id, job, item) VALUES (?, ?, ?, ?, ?)"
        slots = [
            (entry.batch_id, entry.task_child_id, child_id, self.stored(job), self.stored(item))
            for child_id, job, item in entry.children
        ]
        db.executemany(query, slots)

    def _add(
        self,
        db: Connection,
        batch_id: str,
        child_id: str,
        messages: Messages,
        progress: ChildProgress,
    ) -> None:
        digest, short = None, list(messages)
        for index, each in enumerate(messages):
            if isinstance(each, UserMessage) and each.shared:
                digest = store_context(db, each.shared, self._secrets)
                short[index] = evolve(each, shared="*")
        texts = self.stored(tuple(short), Messages), self.stored(progress, ChildProgress)
        db.execute(
            "INSERT INTO entries VALUES (NULL, ?, ?, ?, ?, ?, ?)",
            (child_id, batch_id, time.time(), *texts, digest),
        )

    def _require_ended(self, db: Connection, child_id: str, agent_name: str) -> None:
        row = find(db, child_id)
        query = "SELECT job, reason FROM slots WHERE child_id = ? AND batch_id = ?"
        if (slot := db.execute(query, (child_id, row["id"])).fetchone()) is None:
            raise UsageError(f"{child_id} is a batch; name one of its children")
        self.require_root(row["root"], f"child {child_id}")
        if slot["reason"] is None and is_live(row, self.owners):
            raise UsageError(f"child {child_id} is still running; send it a message instead")
        if (was := load(slot["job"], Job).agent_name) != agent_name:
            raise UsageError(f"child {child_id} is a {was!r} agent, not a {agent_name!r} one")

    def require_root(self, root: str, what: str) -> None:
        if root != self.root:
            raise UsageError(f"{what} belongs to the project at {load(root, str)}; go on there")
