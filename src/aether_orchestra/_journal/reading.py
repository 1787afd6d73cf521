"""Batches and transcripts as the journal has them."""

from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from sqlite3 import Connection, Row
from typing import final

from attrs import frozen

from aether_orchestra._core.errors import UsageError
from aether_orchestra._core.journal import BatchOptions, ChildProgress
from aether_orchestra._core.limits import Limits, lowest
from aether_orchestra._core.messages import Message
from aether_orchestra._core.outcomes import Job, Outcome
from aether_orchestra._journal.codec import DamagedRecord, Messages, load
from aether_orchestra._journal.owners import Owners


@frozen
class StoredEntry:
    """One entry of a child's. One that marks a command's start, or its end, has no messages."""

    at: datetime
    messages: tuple[Message, ...]
    progress: ChildProgress


@frozen(kw_only=True)
class StoredChild:
    """`entries` are those of this batch, and `batches` the ones that the child spawned in it."""

    child_id: str
    job: Job
    outcome: Outcome | None
    entries: tuple[StoredEntry, ...] = ()
    batches: tuple["StoredBatch", ...] = ()


@frozen(kw_only=True)
class StoredBatch:
    """`live` says that its owner is still running it. `model` is that owner's override."""

    id: str
    parent_id: str | None
    root: Path
    model: str | None
    options: BatchOptions
    warnings: tuple[str, ...]
    created_at: datetime
    ended_at: datetime | None
    cancelled: bool
    live: bool
    children: tuple[StoredChild, ...]


@frozen(kw_only=True)
class LastRun:
    """Where a child last worked. `limits` are its call's and those of the calls above it.

    `ancestors` are children's ids. It was `prompted` if its job's prompt reached its transcript.
    """

    limits: Limits
    context: str | None
    ancestors: tuple[str, ...]
    prompted: bool
    job: Job


@final
@frozen(kw_only=True)
class BatchSummary:
    """A batch in brief. `reasons` counts its children by how they ended, or as `running`.

    `model` is what replaced every agent's model in it, if anything did.
    """

    id: str
    root: Path
    created_at: datetime
    model: str | None
    agent_names: tuple[str, ...]
    first_prompt: str
    reasons: dict[str, int]


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def is_live(batch: Row, owners: Owners) -> bool:
    return (
        batch["ended"] is None and batch["id"] not in owners.left and owners.alive(batch["owner"])
    )


def find(db: Connection, key: str) -> Row:
    """The batch with this id, or the latest batch of the child with this id."""
    query = """SELECT * FROM batches WHERE id = coalesce(
        (SELECT batch_id FROM slots WHERE child_id = :key ORDER BY id DESC LIMIT 1), :key)"""
    row: Row | None = db.execute(query, {"key": key}).fetchone() if key.isascii() else None
    if row is None:
        raise UsageError(
            f"no batch or child has the id {key[:80]!r}; it may have been pruned, or run with "
            "another journal or none"
        )
    return row


def complete(db: Connection, start: str) -> str:
    """The one id that starts this way. With none, `start` itself, for `find` to refuse."""
    query = """SELECT id FROM batches WHERE id BETWEEN :start AND :start || '~'
        UNION SELECT child_id FROM slots WHERE child_id BETWEEN :start AND :start || '~' LIMIT 6"""
    rows = db.execute(query, {"start": start}).fetchall() if start and start.isascii() else []
    if len(rows) > 1:
        some = ", ".join(row[0] for row in rows[:5]) + ", …" * (len(rows) > 5)
        raise UsageError(f"several ids start with {start!r}: {some}")
    return str(rows[0][0]) if rows else start


def read_last_run(db: Connection, child_id: str) -> LastRun:
    row = find(db, child_id)
    query = "SELECT 1 FROM entries WHERE child_id = ? AND batch_id = ? AND messages != '[]' LIMIT 1"
    prompted = bool(db.execute(query, (child_id, row["id"])).fetchall())
    query = "SELECT job FROM slots WHERE child_id = ? AND batch_id = ?"
    if (slot := db.execute(query, (child_id, row["id"])).fetchone()) is None:
        raise UsageError(f"{child_id} is a batch; name one of its children")
    options: BatchOptions = load(row["terms"], BatchOptions)
    limits, ancestors = options.limits, []
    while row["outer_id"] is not None:
        ancestors.append(row["parent_id"])
        row = find(db, row["outer_id"])
        limits = lowest(limits, load(row["terms"], BatchOptions).limits)
    return LastRun(
        limits=limits,
        context=options.context,
        ancestors=tuple(ancestors),
        prompted=prompted,
        job=load(slot["job"], Job),
    )


def read_spawned(
    db: Connection, owners: Owners, child_id: str, batch_id: str | None
) -> list[StoredBatch]:
    query = """SELECT * FROM batches WHERE parent_id = :child AND outer_id IN (SELECT batch_id
        FROM slots WHERE child_id = :child AND batch_id = coalesce(:batch, batch_id))
        ORDER BY created"""
    rows = db.execute(query, {"child": child_id, "batch": batch_id}).fetchall()
    return [read_batch(db, owners, row, whole=False) for row in rows]


def read_batch(db: Connection, owners: Owners, row: Row, *, whole: bool) -> StoredBatch:
    """Unless `whole`, the entries and batches of children that have an outcome are left out."""
    # Before the slots are read: an owner found dead can have filled none since.
    live = is_live(row, owners)
    inner: dict[str, list[Row]] = {}
    for nested in db.execute("SELECT * FROM batches WHERE outer_id = ?", (row["id"],)):
        inner.setdefault(nested["parent_id"], []).append(nested)

    def child(slot: Row) -> StoredChild:
        child_id, deep = slot["child_id"], whole or slot["outcome"] is None
        nested = inner.get(child_id, ()) if deep else ()
        return StoredChild(
            child_id=child_id,
            job=load(slot["job"], Job),
            outcome=slot["outcome"] and load(slot["outcome"], Outcome),
            entries=read_entries(db, child_id, row["id"]) if deep else (),
            batches=tuple(read_batch(db, owners, each, whole=True) for each in nested),
        )

    slots = db.execute("SELECT * FROM slots WHERE batch_id = ? ORDER BY id", (row["id"],))
    rows = slots.fetchall()
    return StoredBatch(
        id=row["id"],
        parent_id=row["parent_id"],
        root=load(row["root"], Path),
        model=row["model"],
        options=load(row["terms"], BatchOptions),
        warnings=load(row["warnings"], tuple[str, ...]),
        created_at=moment(row["created"]),
        ended_at=row["ended"] and moment(row["ended"]),
        cancelled=bool(row["cancelled"]),
        live=live,
        children=tuple(map(child, rows)),
    )


def read_entries(
    db: Connection, child_id: str, batch_id: str | None = None
) -> tuple[StoredEntry, ...]:
    query = """SELECT at, messages, tally FROM entries
        WHERE child_id = ? AND batch_id = coalesce(?, batch_id) ORDER BY id"""
    # All at once: a cursor that a damaged row left open would pin this connection to the past.
    rows = db.execute(query, (child_id, batch_id)).fetchall()
    return tuple(
        StoredEntry(moment(at), load(m, Messages), load(t, ChildProgress)) for at, m, t in rows
    )


def summarize(db: Connection, owners: Owners, row: Row) -> BatchSummary:
    unfinished = "running" if is_live(row, owners) else "interrupted"
    counts = "SELECT coalesce(reason, ?), count(*) FROM slots WHERE batch_id = ? GROUP BY 1"
    names = """SELECT json_extract(job, '$.agent_name') FROM slots
        WHERE batch_id = ? AND json_valid(job) ORDER BY id"""
    first = "SELECT job FROM slots WHERE batch_id = ? ORDER BY id LIMIT 1"
    root, agents, prompt = Path(), [], "(a damaged record)"
    with suppress(DamagedRecord):  # one bad row must not hide the other batches
        root = load(row["root"], Path)
        agents = [str(name) for (name,) in db.execute(names, (row["id"],)) if name is not None]
        prompt = "".join(load(job, Job).prompt for (job,) in db.execute(first, (row["id"],)))
    return BatchSummary(
        id=row["id"],
        root=root,
        model=row["model"],
        created_at=moment(row["created"]),
        agent_names=tuple(dict.fromkeys(agents)),
        first_prompt=prompt,
        reasons=dict(db.execute(counts, (unfinished, row["id"]))),
    )
