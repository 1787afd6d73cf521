"""What another process has added to a tree of batches since it was last read."""

from collections.abc import Collection
from datetime import datetime
from sqlite3 import Connection

from attrs import evolve, frozen

from aether_orchestra._core.outcomes import Job, Outcome
from aether_orchestra._journal.codec import load
from aether_orchestra._journal.owners import Owners
from aether_orchestra._journal.reading import (
    TREE,
    StoredBatch,
    StoredEntry,
    entry_of,
    find,
    is_live,
    moment,
    read_batch,
)

_ASKING = f"""{TREE} SELECT child_id FROM requests
    WHERE kind = 'question' AND reply IS NULL AND batch_id IN tree"""


@frozen
class Cursor:
    """The tree's last rows that have been read, and the owner that wrote them."""

    top: str
    owner: str
    entry: int
    slot: int


@frozen
class NewItem:
    batch_id: str
    task_child_id: str
    child_id: str
    job: Job
    item: str


@frozen
class NewEntry:
    """`outcome` comes with a child's last one."""

    batch_id: str
    child_id: str
    entry: StoredEntry
    outcome: Outcome | None


@frozen(kw_only=True)
class Update:
    """`spawned` has each new nested batch with the id of its outer one."""

    cursor: Cursor
    live: bool
    cancelled: bool
    ended_at: datetime | None
    items: tuple[NewItem, ...] = ()
    entries: tuple[NewEntry, ...] = ()
    spawned: tuple[tuple[str, StoredBatch], ...] = ()
    asking: frozenset[str] = frozenset()  # children whose questions are open


def read_first(db: Connection, owners: Owners, batch_id: str) -> tuple[StoredBatch, Cursor]:
    row = find(db, batch_id)
    live = is_live(row, owners)  # before the snapshot: an owner found dead has written all it will
    db.execute("BEGIN")
    row = find(db, batch_id)
    stored = evolve(read_batch(db, owners, row, whole=False), live=live)
    return stored, _cursor(db, Cursor(row["id"], row["owner"], 0, 0))


def read_update(db: Connection, owners: Owners, since: Cursor, known: Collection[str]) -> Update:
    """`known` has the ids of the tree's batches that the reader follows."""
    row = find(db, since.top)
    live = is_live(row, owners) and row["owner"] == since.owner
    db.execute("BEGIN")
    row = find(db, since.top)
    given = {"top": since.top, "entry": since.entry, "slot": since.slot}
    # The plus has SQLite go by the row's id, and so skip all that is old.
    query = f"{TREE} SELECT * FROM entries WHERE id > :entry AND +batch_id IN tree ORDER BY id"
    rows = db.execute(query, given).fetchall()
    last = {(each["batch_id"], each["child_id"]): each["id"] for each in rows}
    query = f"{TREE} SELECT * FROM slots WHERE id > :slot AND +batch_id IN tree ORDER BY id"
    slots = db.execute(query, given).fetchall()

    def outcome(batch_id: str, child_id: str, entry_id: int) -> Outcome | None:
        query = "SELECT outcome FROM slots WHERE batch_id = ? AND child_id = ? AND reason NOT NULL"
        is_last = last[batch_id, child_id] == entry_id
        found = db.execute(query, (batch_id, child_id)).fetchall() if is_last else ()
        return load(found[0][0], Outcome) if found else None

    touched = dict.fromkeys(each["batch_id"] for each in (*slots, *rows))
    fresh = [find(db, batch_id) for batch_id in touched if batch_id not in known]
    return Update(
        cursor=evolve(
            since,
            entry=rows[-1]["id"] if rows else since.entry,
            slot=slots[-1]["id"] if slots else since.slot,
        ),
        live=live,
        asking=frozenset(child_id for (child_id,) in db.execute(_ASKING, given).fetchall()),
        cancelled=bool(row["cancelled"]),
        ended_at=row["ended"] and moment(row["ended"]),
        items=tuple(
            NewItem(
                each["batch_id"],
                each["each_of"],
                each["child_id"],
                load(each["job"], Job),
                load(each["item"], str),
            )
            for each in slots
            if each["batch_id"] in known and each["each_of"]
        ),
        entries=tuple(
            NewEntry(
                each["batch_id"],
                each["child_id"],
                entry_of(db, each),
                outcome(each["batch_id"], each["child_id"], each["id"]),
            )
            for each in rows
            if each["batch_id"] in known
        ),
        spawned=tuple(
            (each["outer_id"], read_batch(db, owners, each, whole=True))
            for each in fresh
            if each["outer_id"] in known
        ),
    )


def _cursor(db: Connection, start: Cursor) -> Cursor:
    query = f"""{TREE} SELECT coalesce(max(slots.id), 0), coalesce(max(
        (SELECT max(id) FROM entries WHERE child_id = slots.child_id)), 0)
        FROM slots WHERE batch_id IN tree"""
    slot, entry = db.execute(query, {"top": start.top}).fetchone()
    return evolve(start, entry=entry, slot=slot)
