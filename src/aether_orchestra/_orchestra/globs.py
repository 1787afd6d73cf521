"""The items of `each` with a glob."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath

import trio

from aether_orchestra._core.errors import SetupError, WorktreeError
from aether_orchestra._git.command import Git
from aether_orchestra._util.text import one_line

_SECONDS = 60


async def matching_paths(environ: Mapping[str, str], directory: Path, pattern: str) -> list[str]:
    """What a shell would match inside `directory`, sorted. Raises `SetupError`.

    Folders count only if no file matches, and what git ignores only if nothing else does.
    """
    what = f"the glob {one_line(pattern, 200)!r}"
    pattern = pattern.removeprefix(f"{directory}/")
    if pattern.startswith(("/", "~")) or ".." in pattern.split("/") or "\0" in pattern:
        raise SetupError(f"{what} must stay inside the project; write it from the project's root")
    with trio.move_on_after(_SECONDS):
        ignored = await _ignored(environ, directory)
        return await trio.to_thread.run_sync(
            _match, directory, pattern, ignored, what, abandon_on_cancel=True
        )
    raise SetupError(f"{what} took over {_SECONDS} s; begin it with a folder")


async def _ignored(environ: Mapping[str, str], directory: Path) -> set[PurePosixPath]:
    with suppress(WorktreeError):  # It is no repository.
        listing = "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"
        return set(map(PurePosixPath, await Git(directory, environ).fields(*listing)))
    return set()


def _match(directory: Path, pattern: str, ignored: set[PurePosixPath], what: str) -> list[str]:
    from wcmatch import glob

    try:
        names = glob.glob(pattern, root_dir=directory, flags=glob.GLOBSTAR | glob.BRACE)
    except Exception as error:  # wcmatch's own class is private
        raise SetupError(f"{what} cannot be used: {error}") from None
    root = os.path.realpath(directory)
    found = [
        path
        for path in map(PurePosixPath, names)
        if Path(os.path.realpath(directory / path)).is_relative_to(root)
    ]
    found = [path for path in found if ignored.isdisjoint((path, *path.parents))] or found
    found = [path for path in found if not (directory / path).is_dir()] or found
    return sorted({str(path) for path in found})
