"""Moving a project's batches from version 1's shared file to its own.

They are copied in one transaction and deleted in a later one. So a kill leaves them in the old
file or in both, and the next try goes on from there.
"""

from functools import partial
from pathlib import Path
from sqlite3 import Connection

from aether_orchestra._journal.files import JournalFile, open_file
from aether_orchestra._journal.owners import Owners
from aether_orchestra._journal.pruning import shrink
from aether_orchestra._journal.reading import is_live

_NEW = "SELECT id FROM old.batches WHERE root = :root AND id NOT IN (SELECT id FROM main.batches)"
# The batches go last, as they say what is new. Row ids are given afresh, in their old order.
_COPY = (
    f"""INSERT INTO main.slots SELECT NULL, batch_id, child_id, job, reason, outcome, each_of, item,
        replaced_by, inputs FROM old.slots WHERE batch_id IN ({_NEW}) ORDER BY id""",
    f"""INSERT INTO main.entries SELECT NULL, child_id, batch_id, at, messages, tally, context
        FROM old.entries AS theirs WHERE child_id IN
            (SELECT child_id FROM old.slots WHERE batch_id IN ({_NEW}))
        AND NOT EXISTS (SELECT 1 FROM main.entries
            WHERE child_id = theirs.child_id AND batch_id = theirs.batch_id) ORDER BY id""",
    f"INSERT INTO main.batches SELECT * FROM old.batches WHERE id IN ({_NEW})",
    """INSERT OR IGNORE INTO main.contexts SELECT * FROM old.contexts WHERE digest IN
        (SELECT context FROM main.batches UNION SELECT context FROM main.entries)""",
)


async def move_batches(shared: Path, own: JournalFile, root: str) -> None:
    """While any of them runs they all stay, since a follow-up shares its child's history."""
    async with open_file(shared) as old:
        if ids := await old.database.read(partial(_idle, old.owners, root)):
            await own.database.read(partial(_copy, shared, root))
            delete = "DELETE FROM batches WHERE id = ?"
            await old.database.write(lambda db: db.executemany(delete, ids).rowcount)
            await shrink(old, forgot=True)


def _idle(owners: Owners, root: str, db: Connection) -> list[tuple[str]]:
    rows = db.execute("SELECT * FROM batches WHERE root = ?", (root,)).fetchall()
    return [] if any(is_live(row, owners) for row in rows) else [(row["id"],) for row in rows]


def _copy(shared: Path, root: str, db: Connection) -> None:
    db.execute("ATTACH ? AS old", (str(shared),))
    try:
        db.execute("PRAGMA main.synchronous = FULL")  # Even a power cut must leave one copy.
        with db:
            db.execute("BEGIN")  # Not IMMEDIATE, which would lock the old file too.
            db.execute("DELETE FROM main.requests WHERE 0")  # Takes this file's lock.
            db.execute("PRAGMA defer_foreign_keys = ON")
            for statement in _COPY:
                db.execute(statement, {"root": root})
    finally:
        db.execute("PRAGMA main.synchronous = NORMAL")
        db.execute("DETACH old")
