"""Opening and replacing files without hanging on them or damaging them."""

import hashlib
import os
import secrets
import stat
from collections.abc import Callable, Hashable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, TypeVar

import trio

from aether_orchestra._core.errors import ToolError

T = TypeVar("T")

SMALL_BYTES = 64 * 1024
_SNIFF_BYTES = 8192
_KINDS = {
    stat.S_IFREG: "file",
    stat.S_IFDIR: "directory",
    stat.S_IFLNK: "symlink",
    stat.S_IFIFO: "pipe",
    stat.S_IFSOCK: "socket",
}


async def run_sized(size: int, work: Callable[[], T]) -> T:
    """Do work on `size` bytes: here if a thread would cost more, else off the event loop.

    A cancellation waits for the thread, so `work` must be bounded.
    """
    return work() if size <= SMALL_BYTES else await trio.to_thread.run_sync(work)


def kind_of(status: os.stat_result) -> str:
    return _KINDS.get(stat.S_IFMT(status.st_mode), "device")


def file_size(path: Path, given: str) -> int:
    """The size of a regular file. Anything else is refused before it is opened."""
    status = path.stat()
    if (kind := kind_of(status)) != "file":
        raise ToolError(f"{given} is a {kind}, not a regular file.")
    return status.st_size


def open_file(path: Path) -> BinaryIO:
    """Open a resolved path. The flags cover a pipe or a symlink put there since it was checked."""
    extra = os.O_NONBLOCK | os.O_NOFOLLOW
    return open(path, "rb", opener=lambda name, flags: os.open(name, flags | extra))


def refuse_binary(file: BinaryIO, given: str) -> None:
    if b"\0" in file.read(_SNIFF_BYTES):
        raise ToolError(f"{given} is binary, or text in UTF-16; file tools work on UTF-8 text.")
    file.seek(0)


def version_of(file: BinaryIO) -> Hashable:
    """A value that changes when the file does.

    Small files are hashed, since they can change twice within one tick of the file clock.
    """
    status = os.fstat(file.fileno())
    if status.st_size > SMALL_BYTES:
        return status.st_ino, status.st_size, status.st_mtime_ns
    return hashlib.sha256(os.pread(file.fileno(), SMALL_BYTES, 0)).digest()


def replace(path: Path, data: bytes) -> Hashable:
    """Put `data` at a resolved path, whole or not at all, and return its version.

    An existing file's mode stays, and its owner where we may set one.
    """
    old = path.stat() if path.exists() else None
    if old is None:
        path.parent.mkdir(parents=True, exist_ok=True)
    elif not os.access(path, os.W_OK):
        # A rename would go through regardless.
        raise PermissionError(0, "the file is read-only")
    draft = path.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("x+b") as file:
            if old is not None:
                with suppress(PermissionError):
                    os.fchown(file.fileno(), old.st_uid, old.st_gid)
                os.fchmod(file.fileno(), stat.S_IMODE(old.st_mode))
            file.write(data)
            file.flush()
            version = version_of(file)
        draft.replace(path)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise
    return version
