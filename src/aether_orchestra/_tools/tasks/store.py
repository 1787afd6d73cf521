"""Where a board is kept between calls."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import trio

from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.errors import ToolError
from aether_orchestra._tools.coding.disk import file_size, open_file, replace
from aether_orchestra._tools.tasks.board import MAX_FILE_BYTES, Board
from aether_orchestra._util.locks import locked
from aether_orchestra._util.text import one_line

T = TypeVar("T")

_LOCK_SECONDS = 30


class MemoryStore:
    """One child's own list."""

    def __init__(self) -> None:
        self._files: dict[str, bytes] = {}

    async def use(self, work: Callable[[Board], T], context: ChildContext, *, write: bool) -> T:
        board = Board(self._files)
        result = work(board)
        self._files |= board.changed
        return result


class FolderStore:
    """A list on disk, read afresh for each call, since other processes may share it.

    Writers take turns. Readers need not, because a file is replaced whole.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._turn = trio.Lock()  # siblings queue here, so that only one polls the folder's lock

    async def use(self, work: Callable[[Board], T], context: ChildContext, *, write: bool) -> T:
        skipped: list[str] = []

        def run() -> T:
            board = Board(self._read(skipped))
            skipped.extend(board.damaged)
            result = work(board)
            for name, data in board.changed.items():
                replace(self._path / name, data)
            return result

        try:
            if not write:
                return await trio.to_thread.run_sync(run)
            self._path.mkdir(parents=True, exist_ok=True)
            # The folder itself is locked, which leaves no file behind.
            async with self._turn, locked(self._path, _LOCK_SECONDS):
                return await trio.to_thread.run_sync(run)
        except TimeoutError:
            raise ToolError(
                f"Another process kept {self._path} locked for {_LOCK_SECONDS} s."
            ) from None
        except OSError as error:
            raise ToolError(
                f"The tasks in {self._path} cannot be used: {error.strerror}."
            ) from None
        finally:
            if skipped:
                places = one_line(", ".join(skipped), 400)
                context.warn(f"Unreadable tasks in {self._path} were left as they are: {places}")

    def _read(self, skipped: list[str]) -> dict[str, bytes]:
        files = {}
        for path in sorted(self._path.iterdir()) if self._path.exists() else ():
            if path.suffix != ".jsonl":
                continue
            files[path.name] = b""  # its name is taken, even if it cannot be read
            try:
                if file_size(path, path.name) > MAX_FILE_BYTES:
                    raise ToolError("too large")
                with open_file(path) as file:
                    files[path.name] = file.read()
            except (OSError, ToolError):
                skipped.append(path.name)
        return files
