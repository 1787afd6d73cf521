"""The journal's changes. Each runs inside a write transaction."""

import time
from itertools import islice
from sqlite3 import Connection

from aether_orchestra._core.errors import UsageError
from aether_orchestra._core.journal import Appended, ChildProgress, Closed, Filled, Opened
from aether_orchestra._core.outcomes import Job, Outcome
from aether_orchestra._journal.codec import Messages, dump, load
from aether_orchestra._journal.owners import Owners
from aether_orchestra._journal.reading import StoredBatch, find, is_live, read_batch
from aether_orchestra._util.secrets import Secrets
from aether_orchestra._util.text import well_formed

_PRUNE_AT_ONCE = 100  # so that other processes' writes get a turn


class Writer:
    """Writes for one orchestra: its project, its `--model` and the keys to keep out."""

    def __init__(self, owners: Owners, root: str, model: str | None) -> None:
        self.owners = owners
        self.root = dump(root)  # JSON, as a path need not be valid UTF-8
        self.model = model and well_formed(model)
        self._secrets = Secrets()

    def hide(self, secrets: Secrets) -> None:
        self._secrets = secrets

    def write(self, entry: Opened | Appended | Filled | Closed, db: Connection) -> None:
        match entry:
            case Opened():
                self._open(db, entry)
            case Appended(batch_id, child_id, messages, progress):
                self._add(db, batch_id, child_id, messages, progress)
            case Filled(batch_id, outcome, progress):
                self._add(db, batch_id, outcome.child_id, (), progress)
                text = dump(outcome, Outcome, self._secrets)
                db.execute(
                    "UPDATE slots SET reason = ?, outcome = ? WHERE child_id = ? AND batch_id = ?",
                    (outcome.reason, text, outcome.child_id, batch_id),
                )
            case Closed(batch_id, cancelled):
                db.execute(
                    "UPDATE batches SET ended = ?, cancelled = ? WHERE id = ?",
                    (time.time(), cancelled, batch_id),
                )

    def take_over(self, batch_id: str, db: Connection) -> tuple[StoredBatch, set[str]]:
        """Own a batch that nobody runs. Returns it as it was, and the children to resume.

        With none to resume, nothing changes.
        """
        row = find(db, batch_id)
        if row["id"] != batch_id:
            raise UsageError(f"{batch_id} is a child; its batch is {row['id']}")
        self._require_root(row["root"], f"batch {batch_id}")
        if row["outer_id"] is not None:
            raise UsageError(f"batch {batch_id} is nested; resume {row['outer_id']} instead")
        if is_live(row, self.owners):
            raise UsageError(f"batch {batch_id} is still running")
        stored = read_batch(db, self.owners, row, whole=True)  # first, as it may be damaged
        # A child that has been followed up since has moved on from this batch.
        query = """UPDATE slots SET reason = NULL, outcome = NULL
            WHERE batch_id = ? AND coalesce(reason, 'interrupted') = 'interrupted' AND NOT EXISTS
            (SELECT 1 FROM slots AS later WHERE child_id = slots.child_id AND id > slots.id)
            RETURNING child_id"""
        if children := {child_id for (child_id,) in db.execute(query, (batch_id,))}:
            db.execute(
                """UPDATE batches SET owner = ?, model = coalesce(?, model), ended = NULL,
                    cancelled = 0 WHERE id = ?""",
                (self.owners.claim(), self.model, batch_id),
            )
        return stored, children

    def prune(self, before: float, db: Connection, *, everywhere: bool) -> list[str]:
        """Forget some of the batches that have been still since then, and return their ids."""
        query = """SELECT * FROM batches WHERE outer_id IS NULL AND (:everywhere OR root = :root)
            AND coalesce(ended, created) <= :before AND (ended IS NOT NULL OR NOT EXISTS (
                SELECT 1 FROM slots JOIN entries USING (child_id)
                WHERE slots.batch_id = batches.id AND at > :before))"""
        options = {"everywhere": everywhere, "root": self.root, "before": before}
        rows = db.execute(query, options).fetchall()
        idle = (row["id"] for row in rows if not is_live(row, self.owners))
        if old := list(islice(idle, _PRUNE_AT_ONCE)):
            db.executemany("DELETE FROM batches WHERE id = ?", [(each,) for each in old])
            # A child keeps its whole history while any batch still has it.
            db.execute("DELETE FROM entries WHERE child_id NOT IN (SELECT child_id FROM slots)")
            for _ in range(db.execute("PRAGMA freelist_count").fetchone()[0]):
                db.execute("PRAGMA incremental_vacuum(1)").fetchall()
        self.owners.sweep()
        return old

    def _open(self, db: Connection, entry: Opened) -> None:
        for _, job in entry.children:
            if job.resume is not None:
                self._require_ended(db, job.resume, job.agent_name)
        slots = [
            (entry.batch_id, child_id, dump(job, Job, self._secrets))
            for child_id, job in entry.children
        ]
        db.execute(
            "INSERT INTO batches VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, NULL, 0)",
            (
                *(entry.batch_id, entry.outer_id, entry.parent_id),
                *(self.root, self.model, self.owners.claim()),
                *(dump(each, None, self._secrets) for each in (entry.options, entry.warnings)),
                entry.at.timestamp(),
            ),
        )
        db.executemany("INSERT INTO slots (batch_id, child_id, job) VALUES (?, ?, ?)", slots)

    def _add(
        self,
        db: Connection,
        batch_id: str,
        child_id: str,
        messages: Messages,
        progress: ChildProgress,
    ) -> None:
        texts = (
            dump(messages, Messages, self._secrets),
            dump(progress, ChildProgress, self._secrets),
        )
        db.execute(
            "INSERT INTO entries VALUES (NULL, ?, ?, ?, ?, ?)",
            (child_id, batch_id, time.time(), *texts),
        )

    def _require_ended(self, db: Connection, child_id: str, agent_name: str) -> None:
        row = find(db, child_id)
        query = "SELECT job, reason FROM slots WHERE child_id = ? AND batch_id = ?"
        if (slot := db.execute(query, (child_id, row["id"])).fetchone()) is None:
            raise UsageError(f"{child_id} is a batch; name one of its children")
        self._require_root(row["root"], f"child {child_id}")
        if slot["reason"] is None and is_live(row, self.owners):
            raise UsageError(f"child {child_id} is still running; send it a message instead")
        if (was := load(slot["job"], Job).agent_name) != agent_name:
            raise UsageError(f"child {child_id} is a {was!r} agent, not a {agent_name!r} one")

    def _require_root(self, root: str, what: str) -> None:
        if root != self.root:
            raise UsageError(f"{what} belongs to the project at {load(root, str)}; go on there")
