"""Taking over a batch that nobody runs, and choosing which of its slots run again.

Each function runs inside a write transaction, and returns None if it has changed nothing.
"""

from collections.abc import Callable, Collection, Sequence
from sqlite3 import Connection, Row

from attrs import evolve, frozen

from aether_orchestra._core.child import new_id
from aether_orchestra._core.errors import UsageError
from aether_orchestra._core.graph import dependents
from aether_orchestra._core.journal import BatchOptions
from aether_orchestra._core.outcomes import Job, Outcome, Succeeded
from aether_orchestra._journal.codec import load
from aether_orchestra._journal.reading import (
    StoredBatch,
    StoredChild,
    find,
    is_live,
    read_batch,
    read_options,
)
from aether_orchestra._journal.writing import Writer

_UNFINISHED = (None, "interrupted", "cancelled", "skipped")  # these keep their history


@frozen
class Reopened:
    """`running` has the ids of the slots that run, and `restarted` those whose prompt is resent."""

    batch: StoredBatch
    running: Collection[str]
    restarted: Collection[str]


def reopen(
    writer: Writer, batch_id: str, retry: bool, model: str | None, db: Connection
) -> Reopened | None:
    """For its interrupted children, or with `retry` for all that did not succeed.

    From now on, `model` replaces every child's.
    """
    row = find(db, batch_id)
    if row["id"] != batch_id:
        raise UsageError(f"{batch_id} is a child; its batch is {row['id']}")
    writer.require_root(row["root"], f"batch {batch_id}")
    if row["outer_id"] is not None:
        raise UsageError(f"batch {batch_id} is nested; go on with {row['outer_id']} instead")
    if is_live(row, writer.owners):
        raise UsageError(f"batch {batch_id} is still running")
    wanted = (lambda child: _reason(child) != "done") if retry else _interrupted
    reopening = _Reopening(db, writer, row, retry)
    if not reopening.choose(wanted):
        return None
    if model:
        _amend(db, writer, row, model=model)
    return reopening.finish()


def reopen_spawned(
    writer: Writer,
    parent_id: str,
    outer_id: str,
    jobs: Sequence[Job],
    asked: BatchOptions,
    calls: Collection[str | None],
    but: Collection[str],
    db: Connection,
) -> Reopened | None:
    """For the batch with these jobs that one of a child's calls spawned, and never reported."""
    same_jobs = [writer.stored(job) for job in jobs]
    query = "SELECT * FROM batches WHERE outer_id = ? AND parent_id = ? ORDER BY created"
    first_jobs = """SELECT job FROM slots WHERE batch_id = :id AND each_of IS NULL AND child_id
        NOT IN (SELECT replaced_by FROM slots WHERE batch_id = :id AND replaced_by IS NOT NULL)
        ORDER BY id"""
    for row in db.execute(query, (outer_id, parent_id)).fetchall():
        options = read_options(db, row)
        if (
            options.call_id in calls
            and row["id"] not in but
            and not is_live(row, writer.owners)
            and writer.stored(options.context or "") == writer.stored(asked.context or "")
            and [job for (job,) in db.execute(first_jobs, {"id": row["id"]})] == same_jobs
        ):
            reopening = _Reopening(db, writer, row, retry=False)
            reopening.choose(_stopped_with_parent)
            _amend(db, writer, row, call_id=asked.call_id)
            return reopening.finish()
    return None


def _amend(db: Connection, writer: Writer, batch: Row, **options: str | None) -> None:
    terms = writer.stored(evolve(load(batch["terms"], BatchOptions), **options))
    db.execute("UPDATE batches SET terms = ? WHERE id = ?", (terms, batch["id"]))


def _reason(child: StoredChild) -> str | None:
    return child.outcome.reason if child.outcome else None


def _interrupted(child: StoredChild) -> bool:
    return _reason(child) in (None, "interrupted")


def _stopped_with_parent(child: StoredChild) -> bool:
    unwanted = bool(child.entries) and child.entries[-1].progress.cancelled
    return _interrupted(child) or (_reason(child) == "cancelled" and not unwanted)


class _Reopening:
    def __init__(self, db: Connection, writer: Writer, row: Row, retry: bool) -> None:
        self._db, self._writer, self._id, self._retry = db, writer, row["id"], retry
        # First, as it may be damaged.
        self._tasks = read_batch(db, writer.owners, row, whole=True).children
        self._running: set[str] = set()
        self._restarted: set[str] = set()

    def choose(self, wanted: Callable[[StoredChild], bool]) -> bool:
        """Empty the wanted slots, then those that wait for them. False if there are none."""
        tasks = self._tasks
        changed = {index for index, task in enumerate(tasks) if self._reopen(task, wanted)}
        for index in dependents([task.job for task in tasks], changed):
            self._review(tasks[index])
        return bool(changed)

    def finish(self) -> Reopened:
        db, writer = self._db, self._writer
        writer.own(db, self._id)
        batch = read_batch(db, writer.owners, find(db, self._id), whole=True)
        return Reopened(batch, self._running, self._restarted)

    def _reopen(self, child: StoredChild, wanted: Callable[[StoredChild], bool]) -> bool:
        if child.job.each is not None:
            items = [self._reopen(item, wanted) for item in child.items]
            # Or for a cause of its own, such as too many items, or an end before its own entry.
            own = wanted(child) and not (child.outcome and any(map(wanted, child.items)))
            if changed := any(items) or own:
                self._empty(child)
            return changed
        if not wanted(child):
            return False
        if later := self._follow_up(child):  # Its history has moved on from this batch.
            return self._retry and self._after_follow_up(child, later)
        if _reason(child) in _UNFINISHED:
            self._empty(child, keep=child.previous is not None)
        elif child.job.resume:  # Its id is that of the history which it follows up.
            self._empty(child)
            self._restarted.add(child.child_id)
        else:
            self._replace(child)
        return True

    def _review(self, child: StoredChild) -> None:
        """What it waited for runs again, so its success stands only if that ends as before."""
        for item in child.items:
            self._review(item)
        if child.job.each is not None:
            self._empty(child)
        elif _reason(child) in ("done", "skipped") and not self._follow_up(child):
            self._empty(child, keep=_reason(child) == "done")

    def _follow_up(self, child: StoredChild) -> Row | None:
        query = "SELECT * FROM slots WHERE child_id = ? ORDER BY id DESC LIMIT 1"
        latest: Row = self._db.execute(query, (child.child_id,)).fetchone()
        return None if latest["batch_id"] == self._id else latest

    def _after_follow_up(self, child: StoredChild, later: Row) -> bool:
        """A follow-up that succeeded has done the job. One that still runs may yet."""
        if later["reason"] is None and is_live(find(self._db, child.child_id), self._writer.owners):
            return False
        if later["reason"] == "done":
            success: Succeeded = load(later["outcome"], Outcome)
            own = child.outcome or success  # The follow-up's cost is its own batch's.
            kept = evolve(success, name=child.job.name, item=child.item, usage=own.usage)
            self._set(child, "reason = 'done', outcome = ?", self._writer.stored(kept, Outcome))
        elif child.job.resume:
            return False
        else:
            self._replace(child)
        return True

    def _empty(self, child: StoredChild, *, keep: bool = False) -> None:
        self._set(child, "reason = NULL, outcome = CASE WHEN ? THEN outcome END", keep)
        self._running.add(child.child_id)

    def _replace(self, child: StoredChild) -> None:
        successor = new_id()
        query = """INSERT INTO slots (batch_id, child_id, job, each_of, item)
            SELECT batch_id, ?, job, each_of, item FROM slots WHERE child_id = ? AND batch_id = ?"""
        self._db.execute(query, (successor, child.child_id, self._id))
        self._set(child, "replaced_by = ?", successor)
        self._running.add(successor)

    def _set(self, child: StoredChild, columns: str, value: object) -> None:
        query = f"UPDATE slots SET {columns} WHERE child_id = ? AND batch_id = ?"
        self._db.execute(query, (value, child.child_id, self._id))
