"""A quick look at a project's own files, with no process and within a bound."""

import os
from collections import deque
from contextlib import suppress
from itertools import islice
from pathlib import Path

import trio

MAX_ENTRIES = 20_000
_NOT_ITS_OWN = frozenset({".git", "node_modules", "site-packages", "__pycache__"})
_MARKS = frozenset({"pyvenv.cfg", "CACHEDIR.TAG"})  # of a virtual environment, and of a cache


async def walk(root: Path) -> list[os.DirEntry[str]]:
    """The `MAX_ENTRIES` entries nearest to `root`. Links are listed, and not followed."""
    return await trio.to_thread.run_sync(_walk, root, abandon_on_cancel=True)


def _walk(root: Path) -> list[os.DirEntry[str]]:
    found: list[os.DirEntry[str]] = []
    folders = deque([str(root)])
    while folders and len(found) < MAX_ENTRIES:
        with suppress(OSError), os.scandir(folders.popleft()) as listing:
            entries = list(islice(listing, MAX_ENTRIES - len(found)))
            if found and not _MARKS.isdisjoint(entry.name for entry in entries):
                continue
            found += entries
            own = (entry for entry in entries if entry.name not in _NOT_ITS_OWN)
            folders += (entry.path for entry in own if entry.is_dir(follow_symlinks=False))
    return found
