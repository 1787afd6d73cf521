"""Telling a live owner of batches from a dead one.

An owner holds a lock on a file named after it. The kernel frees the lock however the process
ends, and unlike a process id it cannot be reused or belong to another namespace.
"""

import os
import secrets
from pathlib import Path

from aether_orchestra._core.journal import Closed
from aether_orchestra._util import locks


def process_id(name: str) -> int | None:
    """That of the owner with this name, for people to read."""
    first, dash, _ = name.partition("-")
    return int(first) if dash else None


class Owners:
    """Without a folder the journal is private, and has no owner but this one.

    `left` holds the batches that this owner has ended, but could not record as ended.
    """

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self.name = f"{os.getpid()}-{secrets.token_hex(16)}"
        self._lock: int | None = None
        self.left: dict[str, Closed] = {}

    def claim(self) -> str:
        """This owner's name, alive from now until `close`. Call it in a write transaction."""
        if self._folder is not None and self._lock is None:
            self._folder.mkdir(mode=0o700, exist_ok=True)
            self._lock = os.open(self._folder / self.name, os.O_CREAT | os.O_RDWR, 0o600)
            locks.lock(self._lock, wait=True)
        return self.name

    def alive(self, name: str) -> bool:
        if name == self.name or self._folder is None:
            return name == self.name
        try:
            with (self._folder / name).open("rb") as file:
                return not locks.lock(file.fileno(), shared=True)
        except FileNotFoundError:
            return False

    def sweep(self) -> None:
        """Remove dead owners' files. In a write transaction, no owner is half way to its lock."""
        for path in self._folder.glob("*") if self._folder else ():
            if not self.alive(path.name):
                path.unlink(missing_ok=True)

    def close(self) -> None:
        if self._folder is not None and self._lock is not None:
            (self._folder / self.name).unlink(missing_ok=True)
            os.close(self._lock)
