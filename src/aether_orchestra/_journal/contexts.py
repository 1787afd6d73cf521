"""Text that siblings share. It is stored once, under its digest, and read into memory once."""

import hashlib
from functools import lru_cache
from sqlite3 import Connection

from aether_orchestra._journal.codec import DamagedRecord, dump, load
from aether_orchestra._util.secrets import Secrets

_KEPT = 8


def store_context(db: Connection, text: str | None, secrets: Secrets) -> str | None:
    """Returns what to store in its place."""
    if not text:
        return None
    digest = _digest(text)
    if not db.execute("SELECT 1 FROM contexts WHERE digest = ?", (digest,)).fetchall():
        db.execute("INSERT INTO contexts VALUES (?, ?)", (digest, dump(text, str, secrets)))
    return digest


def load_context(db: Connection, digest: str) -> str:
    rows = db.execute("SELECT text FROM contexts WHERE digest = ?", (digest,)).fetchall()
    if not rows:
        raise DamagedRecord("a batch's context is missing")
    return _loaded(rows[0][0])


@lru_cache(_KEPT)
def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


@lru_cache(_KEPT)
def _loaded(stored: str) -> str:
    text: str = load(stored, str)
    return text
