"""The secrets in a project's `.env` files. What git tracks is public, and is left as it is."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import trio

from aether_orchestra._core.errors import WorktreeError
from aether_orchestra._git.command import Git
from aether_orchestra._tools.toolset import ToolEnvironment
from aether_orchestra._tools.walk import walk
from aether_orchestra._util.credentials import add_variable, random_parts

_MAX_BYTES = 1 << 20
_NAME = re.compile(r"\.env(?:rc)?(?:[._-].*)?|.*\.env|\.dev\.vars(?:\..*)?", re.IGNORECASE)
_EXAMPLE = re.compile(r"example|sample|template|\.dist", re.IGNORECASE)
# A line that is commented out counts too: it often holds the other account's key.
_ASSIGNMENT = re.compile(
    r"""^[ \t#]*(?:export[ \t]+)?(?P<name>[A-Za-z_][\w.-]*)[ \t]*[=:][ \t]*
    (?:(?P<quote>["'`])(?P<quoted>(?:\\.|(?!(?P=quote))[^\\])*+)(?P=quote)|(?P<bare>[^\n]*))
    [^\n]*""",
    re.MULTILINE | re.VERBOSE | re.DOTALL,
)


def is_env_file(path: str | Path) -> bool:
    return bool(_NAME.fullmatch(os.fspath(path).rpartition("/")[2]))


class EnvFiles:
    """Adds to the orchestra's secrets, as files are found and as they change."""

    def __init__(self, environment: ToolEnvironment) -> None:
        self._environment = environment
        self._stamps: dict[Path, tuple[int, ...]] = {}
        self._public: set[tuple[str, str]] = set()
        self._reading = trio.Lock()

    async def find(self) -> None:
        """Look in the project, and above it as far as the top of its repository."""
        root = self._environment.settings.root
        found = [Path(entry.path) for entry in await walk(root) if is_env_file(entry.name)]
        above = (root, *root.parents)
        top = next((n for n, folder in enumerate(above) if (folder / ".git").exists()), 0)
        await self.refresh([*found, *(p for f in above[1 : top + 1] for p in f.glob(".env*"))])

    async def refresh(self, met: Iterable[Path] = ()) -> None:
        """Read the files that have changed, and any `.env` files among those that a tool `met`."""
        paths = {*self._stamps, *filter(is_env_file, met)}
        if paths and self._changed(paths):
            async with self._reading:
                if changed := self._changed(paths):
                    await self._read(changed)

    def _changed(self, paths: Iterable[Path]) -> dict[Path, tuple[int, ...]]:
        stamps: dict[Path, tuple[int, ...]] = {}
        for path in paths:
            with suppress(OSError, ValueError):
                status = path.stat()
                stamp = (status.st_ino, status.st_size, status.st_ctime_ns)
                if stamp != self._stamps.get(path) and path.is_file():
                    stamps[path] = stamp
        return stamps

    async def _read(self, changed: dict[Path, tuple[int, ...]]) -> None:
        tracked = await self._tracked(list(changed))
        for path in tracked:
            # These are an example's placeholders, which its copy may still have.
            self._public.update((name, value) for name, value, _ in _assignments(path))
        for path in changed.keys() - tracked:
            for name, value, line in _assignments(path):
                placeholder = (name, value) in self._public or _EXAMPLE.search(path.name)
                if not placeholder or any(random_parts(value)):
                    add_variable(self._environment.secrets, name, value, line)
        # Those of worktrees that have gone are forgotten.
        self._stamps = {
            path: stamp for path, stamp in self._stamps.items() if path.exists()
        } | changed

    async def _tracked(self, paths: list[Path]) -> set[Path]:
        by_repository: dict[Path, list[Path]] = {}
        for path in paths:
            if top := next((each for each in path.parents if (each / ".git").exists()), None):
                by_repository.setdefault(top, []).append(path)
        tracked: set[Path] = set()
        for top, own in by_repository.items():
            git, names = Git(top, self._environment.environ), (f":(literal){p}" for p in own)
            with suppress(WorktreeError):  # Then none is known to be public.
                tracked.update(top / n for n in await git.fields("ls-files", "-z", "--", *names))
        return tracked


def _assignments(path: Path) -> Iterator[tuple[str, str, str]]:
    """Each name, its value as written and as loaded, and its line."""
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(_MAX_BYTES)
    except OSError:
        return
    for found in _ASSIGNMENT.finditer(text):
        written = found["quoted"] if found["quote"] else re.split(r"(?:^|\s)#", found["bare"])[0]
        loaded = re.sub(r"\\(.)", lambda escape: escape[1].replace("n", "\n"), written)
        for value in {written, loaded}:
            yield found["name"], value.strip(), found[0]
