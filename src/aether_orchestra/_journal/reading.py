"""Batches and transcripts as the journal has them."""

from datetime import UTC, datetime
from pathlib import Path
from sqlite3 import Connection, Row

from attrs import evolve, frozen

from aether_orchestra._core.errors import UsageError
from aether_orchestra._core.journal import BatchOptions, ChildProgress
from aether_orchestra._core.limits import Limits, lowest
from aether_orchestra._core.messages import Message, UserMessage
from aether_orchestra._core.outcomes import Job, Outcome
from aether_orchestra._journal.codec import Messages, load
from aether_orchestra._journal.contexts import load_context
from aether_orchestra._journal.owners import Owners, process_id

# Begins a query, in which `tree` has the ids of the batch `:top` and of all below it.
TREE = """WITH RECURSIVE tree (id) AS (SELECT :top UNION ALL
    SELECT batches.id FROM batches JOIN tree ON outer_id = tree.id) """


@frozen
class StoredEntry:
    """One entry of a child's. One that marks a command's start, or its end, has no messages."""

    at: datetime
    messages: tuple[Message, ...]
    progress: ChildProgress


@frozen(kw_only=True)
class StoredChild:
    """`entries` are those of this batch, and `batches` the ones that the child spawned in it.

    `previous` is its success from before a retry, while that may yet be outdated.
    """

    child_id: str
    job: Job
    outcome: Outcome | None
    entries: tuple[StoredEntry, ...] = ()
    batches: tuple["StoredBatch", ...] = ()
    previous: Outcome | None = None
    item: str | None = None
    items: tuple["StoredChild", ...] = ()
    earlier_attempts: tuple["StoredChild", ...] = ()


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
    process_id: int | None = None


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


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def is_live(batch: Row, owners: Owners) -> bool:
    return (
        batch["ended"] is None and batch["id"] not in owners.left and owners.alive(batch["owner"])
    )


def has(db: Connection, key: str) -> bool:
    """Whether a batch or a child has this id."""
    query = """SELECT 1 FROM batches WHERE id = :key
        UNION ALL SELECT 1 FROM slots WHERE child_id = :key LIMIT 1"""
    return key.isascii() and bool(db.execute(query, {"key": key}).fetchall())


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


def starting_with(db: Connection, start: str) -> list[str]:
    """Some of the ids that start this way."""
    query = """SELECT id FROM batches WHERE id BETWEEN :start AND :start || '~'
        UNION SELECT child_id FROM slots WHERE child_id BETWEEN :start AND :start || '~' LIMIT 6"""
    rows = db.execute(query, {"start": start}).fetchall() if start and start.isascii() else []
    return [row[0] for row in rows]


def top_of(db: Connection, key: str) -> Row:
    """The batch at the top of the tree that this batch or child is in."""
    row = find(db, key)
    while row["outer_id"] is not None:
        row = find(db, row["outer_id"])
    return row


def read_options(db: Connection, batch: Row) -> BatchOptions:
    options: BatchOptions = load(batch["terms"], BatchOptions)
    digest = batch["context"]
    return evolve(options, context=load_context(db, digest)) if digest else options


def read_last_run(db: Connection, child_id: str) -> LastRun:
    row = find(db, child_id)
    query = "SELECT 1 FROM entries WHERE child_id = ? AND batch_id = ? AND messages != '[]' LIMIT 1"
    prompted = bool(db.execute(query, (child_id, row["id"])).fetchall())
    query = "SELECT job FROM slots WHERE child_id = ? AND batch_id = ?"
    if (slot := db.execute(query, (child_id, row["id"])).fetchone()) is None:
        raise UsageError(f"{child_id} is a batch; name one of its children")
    options = read_options(db, row)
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

    query = "SELECT * FROM slots WHERE batch_id = ? ORDER BY id"
    slots = {slot["child_id"]: slot for slot in db.execute(query, (row["id"],)).fetchall()}
    successors = {slot["replaced_by"] for slot in slots.values()}
    firsts: dict[str | None, list[Row]] = {}
    for child_id, slot in slots.items():
        if child_id not in successors:
            firsts.setdefault(slot["each_of"], []).append(slot)

    def children(task: str | None, deep: bool) -> tuple[StoredChild, ...]:
        return tuple(latest(slot, deep) for slot in firsts.get(task, ()))

    def latest(first: Row, deep: bool) -> StoredChild:
        attempts = [first]
        while attempts[-1]["replaced_by"]:
            attempts.append(slots[attempts[-1]["replaced_by"]])
        deep = deep or attempts[-1]["reason"] is None
        earlier = tuple(child(slot, deep) for slot in attempts[:-1])
        return child(attempts[-1], deep, earlier)

    def child(slot: Row, deep: bool, earlier: tuple[StoredChild, ...] = ()) -> StoredChild:
        child_id = slot["child_id"]
        entries = read_entries(db, child_id, row["id"]) if deep else ()
        outcome = slot["outcome"] and load(slot["outcome"], Outcome)
        outdated = entries and entries[-1].progress.inputs != slot["inputs"]
        nested = inner.get(child_id, ()) if deep else ()
        return StoredChild(
            child_id=child_id,
            job=load(slot["job"], Job),
            outcome=outcome if slot["reason"] else None,
            previous=None if slot["reason"] or outdated else outcome,
            entries=entries,
            batches=tuple(read_batch(db, owners, each, whole=True) for each in nested),
            item=slot["item"] and load(slot["item"], str),
            items=children(child_id, deep),
            earlier_attempts=earlier,
        )

    return StoredBatch(
        id=row["id"],
        parent_id=row["parent_id"],
        root=load(row["root"], Path),
        model=row["model"],
        options=read_options(db, row),
        warnings=load(row["warnings"], tuple[str, ...]),
        created_at=moment(row["created"]),
        ended_at=row["ended"] and moment(row["ended"]),
        cancelled=bool(row["cancelled"]),
        live=live,
        process_id=process_id(row["owner"]),
        children=children(None, whole),
    )


def read_entries(
    db: Connection, child_id: str, batch_id: str | None = None
) -> tuple[StoredEntry, ...]:
    query = """SELECT * FROM entries
        WHERE child_id = ? AND batch_id = coalesce(?, batch_id) ORDER BY id"""
    # All at once: a cursor that a damaged row left open would pin this connection to the past.
    return tuple(entry_of(db, row) for row in db.execute(query, (child_id, batch_id)).fetchall())


def entry_of(db: Connection, row: Row) -> StoredEntry:
    messages: Messages = load(row["messages"], Messages)
    if row["context"]:
        text = load_context(db, row["context"])
        messages = tuple(
            evolve(each, shared=text) if isinstance(each, UserMessage) and each.shared else each
            for each in messages
        )
    return StoredEntry(moment(row["at"]), messages, load(row["tally"], ChildProgress))
