"""Finding a project's source files, and which of them have changed."""

import time
from collections.abc import Iterable
from pathlib import Path

import trio

from aether_orchestra._tools.coding import ripgrep
from aether_orchestra._tools.coding.workspace import Workspace

CREATED, CHANGED, DELETED = 1, 2, 3  # as the protocol numbers them
DEPENDENCIES = ("node_modules", "site-packages", ".venv")
_SKIPPED = ("--no-require-git", *(f"--glob=!{name}" for name in DEPENDENCIES))
_TICK_NS = 20_000_000


async def sources(
    workspace: Workspace, globs: Iterable[str], word: str | None = None
) -> tuple[list[Path], bool]:
    """The files with such names, or those of them that have `word`, and whether that is all."""
    flags = [*_SKIPPED, *(f"--type-add=wanted:{glob}" for glob in globs), "--type=wanted"]
    flags += (
        ["--files-with-matches", "--fixed-strings", f"--regexp={word}"] if word else ["--files"]
    )
    found = await ripgrep.run(flags, ["."], workspace.root, workspace.environment.environ)
    return [workspace.root / name for name in found.files()], found.shortfall is None


def globs_of(suffixes: Iterable[str]) -> list[str]:
    return [f"*{suffix}" for suffix in suffixes]


async def stamps(paths: Iterable[Path]) -> dict[Path, tuple[object, ...]]:
    """For each file that exists, a value that changes when it does."""

    def stamp() -> dict[Path, tuple[object, ...]]:
        found: dict[Path, tuple[object, ...]] = {}
        for path in paths:
            try:
                status = path.stat()
            except OSError:
                continue
            # A second write within one tick of the file clock would leave no trace.
            unsure = object() if abs(time.time_ns() - status.st_ctime_ns) < _TICK_NS else None
            found[path] = (status.st_ino, status.st_size, status.st_ctime_ns, unsure)
        return found

    return await trio.to_thread.run_sync(stamp, abandon_on_cancel=True)


def changes(
    old: dict[Path, tuple[object, ...]], new: dict[Path, tuple[object, ...]]
) -> dict[Path, int]:
    return dict.fromkeys(old.keys() - new.keys(), DELETED) | {
        path: CHANGED if path in old else CREATED for path in new if old.get(path) != new[path]
    }
