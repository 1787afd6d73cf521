"""Locks on files and folders, which the kernel frees however their process ends."""

import fcntl
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import trio

_POLL_SECONDS = 0.01


def lock(descriptor: int, *, shared: bool = False, wait: bool = False) -> bool:
    """Take or change an open file's lock. False if another holds it."""
    kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    try:
        fcntl.flock(descriptor, kind if wait else kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def try_lock(path: Path, *, shared: bool = False) -> int | None:
    """A descriptor that holds the path's lock until it is closed, or None if another holds it."""
    descriptor, held = os.open(path, os.O_RDONLY), False
    try:
        held = lock(descriptor, shared=shared)
    finally:
        if not held:
            os.close(descriptor)
    return descriptor if held else None


@asynccontextmanager
async def locked(path: Path, seconds: float, *, shared: bool = False) -> AsyncIterator[None]:
    """Take turns, among tasks and processes alike. Raises `TimeoutError` after `seconds`."""
    deadline = trio.current_time() + seconds
    while (descriptor := try_lock(path, shared=shared)) is None:
        if trio.current_time() > deadline:
            raise TimeoutError(f"another process has kept {path} locked for {seconds:g} s")
        await trio.sleep(_POLL_SECONDS)
    try:
        yield
    finally:
        os.close(descriptor)
