"""The journal's file: its tables, its version and how it is opened."""

import os
import sqlite3
import time
from contextlib import suppress
from pathlib import Path

from aether_orchestra._core.errors import JournalError
from aether_orchestra._journal.codec import decode

BUSY_SECONDS = 30
_APPLICATION_ID = 0x41654F72
_IDLE_LOG_BYTES = 8 << 20

# The nth takes a journal from version n to n + 1. Released ones never change.
MIGRATIONS = (
    (
        """CREATE TABLE batches (
            id TEXT PRIMARY KEY, outer_id TEXT REFERENCES batches ON DELETE CASCADE,
            parent_id TEXT, root TEXT NOT NULL, model TEXT, owner TEXT NOT NULL,
            terms TEXT NOT NULL, warnings TEXT NOT NULL,
            created REAL NOT NULL, ended REAL, cancelled INTEGER NOT NULL DEFAULT 0)""",
        "CREATE INDEX batches_by_outer ON batches (outer_id)",
        """CREATE TABLE slots (
            id INTEGER PRIMARY KEY, batch_id TEXT NOT NULL REFERENCES batches ON DELETE CASCADE,
            child_id TEXT NOT NULL, job TEXT NOT NULL, reason TEXT, outcome TEXT)""",
        "CREATE INDEX slots_by_batch ON slots (batch_id)",
        "CREATE UNIQUE INDEX slots_by_child ON slots (child_id, batch_id)",
        """CREATE TABLE entries (
            id INTEGER PRIMARY KEY, child_id TEXT NOT NULL, batch_id TEXT NOT NULL,
            at REAL NOT NULL, messages TEXT NOT NULL, tally TEXT NOT NULL)""",
        "CREATE INDEX entries_by_child ON entries (child_id)",
    ),
    (
        # An item's slot names the child of its task. A retried one names its successor.
        "ALTER TABLE slots ADD COLUMN each_of TEXT",
        "ALTER TABLE slots ADD COLUMN item TEXT",
        "ALTER TABLE slots ADD COLUMN replaced_by TEXT",
        # The fingerprint of the inputs that its outcome answers.
        "ALTER TABLE slots ADD COLUMN inputs TEXT NOT NULL DEFAULT ''",
        "CREATE TABLE contexts (digest TEXT PRIMARY KEY, text TEXT NOT NULL)",
        "ALTER TABLE batches ADD COLUMN context TEXT",
        "ALTER TABLE entries ADD COLUMN context TEXT",
        """CREATE TABLE requests (
            id INTEGER PRIMARY KEY AUTOINCREMENT,
            batch_id TEXT NOT NULL REFERENCES batches ON DELETE CASCADE,
            kind TEXT NOT NULL, child_id TEXT, body TEXT NOT NULL, reply TEXT)""",
    ),
)


def connect(path: Path | None, busy_seconds: float) -> sqlite3.Connection:
    """Open a journal at the present version. With no path it is private, and ends with us."""
    if path is not None:
        for folder in (path.parent.parent, path.parent):  # the state directory, and its own
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        # SQLite gives its side files this one's mode. Closing any descriptor of a database
        # drops the process's locks on it, so only a file that is new is opened here.
        with suppress(FileExistsError):
            os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
    db = sqlite3.connect(
        path or "", timeout=busy_seconds, isolation_level=None, check_same_thread=False
    )
    try:
        db.row_factory, db.text_factory = sqlite3.Row, decode
        if (found := version(db, path)) < len(MIGRATIONS):
            if path is not None and not found:
                path.chmod(0o600)  # it may be an empty file that the caller made
            _migrate(db, path)
        _use_wal(db, busy_seconds)
        # A commit then survives the process at once, and a power cut after a checkpoint.
        db.execute("PRAGMA synchronous = NORMAL")
        db.execute("PRAGMA foreign_keys = ON")
        db.execute(f"PRAGMA journal_size_limit = {_IDLE_LOG_BYTES}")
        # Freed pages are cut from the file. Zeroing them first would make pruning need their size.
        db.execute("PRAGMA secure_delete = FAST")
    except BaseException:
        db.close()
        raise
    return db


def version(db: sqlite3.Connection, path: Path | None) -> int:
    """The file's format. Raises if it is not one that this release may write to."""
    found, maker, tables = db.execute(
        "SELECT user_version, application_id, (SELECT count(*) FROM sqlite_master)"
        " FROM pragma_user_version, pragma_application_id"
    ).fetchone()
    if (tables or found or maker) and maker != _APPLICATION_ID:
        raise JournalError(f"{path} is another program's database, not a journal; it is untouched")
    if found > len(MIGRATIONS):
        raise JournalError(
            f"the journal {path} has format {found}, and this release reads up to "
            f"{len(MIGRATIONS)}; upgrade aether-orchestra"
        )
    return int(found)


def _migrate(db: sqlite3.Connection, path: Path | None) -> None:
    db.execute("PRAGMA auto_vacuum = INCREMENTAL")
    with db:
        db.execute("BEGIN IMMEDIATE")
        # Read again: another process may have got here first.
        for migration in MIGRATIONS[version(db, path) :]:
            for statement in migration:
                db.execute(statement)
        db.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
        db.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")


def _use_wal(db: sqlite3.Connection, busy_seconds: float) -> None:
    """This one statement can fail at once, without SQLite's own wait, if two processes race."""
    deadline = time.monotonic() + busy_seconds
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
        else:
            return
