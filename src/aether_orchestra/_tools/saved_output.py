"""Where output goes that is too long to show a model."""

import os
import shutil
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from itertools import count
from pathlib import Path

import trio
from attrs import frozen

from aether_orchestra._core.batch_state import BatchState
from aether_orchestra._process import Capture
from aether_orchestra._settings.state import state_directory
from aether_orchestra._tools.toolset import ToolEnvironment
from aether_orchestra._util import locks

KEEP_BYTES = 25_000
_PREFIX = "spill-"
_SECONDS_TO_LOCK = 60


class SavedOutput:
    """A private folder, made on first use and removed when the orchestra closes.

    It stays locked until then, which is how one that a dead process left is known. Each file
    in it is deleted when the batch that saved it ends.
    """

    def __init__(self, environment: ToolEnvironment) -> None:
        self._environment = environment
        self._numbers = count(1)
        self._files: dict[str, list[Path]] = {}  # by batch

    @cached_property
    def directory(self) -> Path:
        parent = state_directory(self._environment.environ) / "output"
        parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        parent.mkdir(mode=0o700, exist_ok=True)
        directory = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
        lock = os.open(directory, os.O_RDONLY)
        self._environment.nursery.start_soon(_remove_at_exit, directory, lock)
        locks.lock(lock, shared=True, wait=True)
        return directory

    def holds(self, path: Path) -> bool:
        """Whether a resolved path is one of these files. Asking makes no folder."""
        return "directory" in vars(self) and path.is_relative_to(self.directory)

    def new_file(self, batch_id: str) -> Path:
        path = self.directory / f"{next(self._numbers)}.txt"
        # A worker knows no batch. It has an environment for each child, whose folder goes with it.
        if batch := self._environment.live.get(batch_id):
            if batch_id not in self._files:
                self._environment.nursery.start_soon(self._free_after, batch_id, batch)
            self._files.setdefault(batch_id, []).append(path)
        return path

    async def _free_after(self, batch_id: str, batch: BatchState) -> None:
        await batch.wait()
        for path in self._files.pop(batch_id):
            with suppress(OSError):  # most were never needed
                path.unlink()


@frozen
class BatchOutput:
    """Saves the output of one batch's children."""

    _environment: ToolEnvironment
    _batch_id: str

    def new_file(self) -> Path:
        return self._environment.shared(SavedOutput).new_file(self._batch_id)

    def spare_file(self) -> Path | None:
        """An unwritable state directory costs the copy, not the work."""
        try:
            return self.new_file()
        except OSError:
            return None

    def capture(self, head: int, tail: int) -> Capture:
        """Keeps the two ends of an output, and saves a longer one here."""
        return Capture(head, tail, self.spare_file(), self._environment.secrets)

    async def shorten(self, text: str) -> str:
        """The head and tail of a long text, around a note of where the whole is."""
        text = self._environment.secrets.hide(text)  # before a cut can halve a key
        data = text.encode()
        if len(data) <= 2 * KEEP_BYTES:
            return text
        try:
            path = self.new_file()
            await trio.Path(path).write_bytes(data.replace(b"\0", "\ufffd".encode()))
            where = f"the whole is in {path}"
        except OSError as error:
            where = f"it could not be saved: {error}"
        head, tail = (
            part.decode(errors="ignore") for part in (data[:KEEP_BYTES], data[-KEEP_BYTES:])
        )
        return f"{head}\n[{len(data) - 2 * KEEP_BYTES} bytes omitted; {where}]\n{tail}"


async def _remove_at_exit(directory: Path, lock: int) -> None:
    try:
        await trio.sleep_forever()
    finally:
        shutil.rmtree(directory, ignore_errors=True)
        os.close(lock)


def remove_abandoned(environ: Mapping[str, str]) -> None:
    """Remove the folders whose processes have died."""
    for directory in (state_directory(environ) / "output").glob(f"{_PREFIX}*"):
        with suppress(OSError):  # it has just gone
            new = time.time() - directory.stat().st_mtime < _SECONDS_TO_LOCK
            if new and not any(directory.iterdir()):
                continue  # its maker may be about to lock it
            if (lock := locks.try_lock(directory)) is None:
                continue
            try:
                shutil.rmtree(directory)
            finally:
                os.close(lock)
