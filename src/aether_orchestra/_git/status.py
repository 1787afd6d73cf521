"""Looking at a working tree without changing it, and without running the project's code."""

import os
import stat
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import trio
from attrs import frozen

from aether_orchestra._core.errors import WorktreeError
from aether_orchestra._core.versions import ABSENT, blob_id
from aether_orchestra._git.command import Git

_SCAN_SECONDS = 20
_MAX_READ_BYTES = 4 << 20
_MAX_FILES_READ = 2000
_MAX_INNER_TREES = 8  # Each costs every command two more runs of git.
_STATUS = (
    "status --porcelain=v2 -z --branch --no-ahead-behind --no-renames --untracked-files=all "
    "--ignore-submodules=all"
)
_FIELDS_BEFORE_PATH = {"1": 8, "u": 10, "?": 1}


class Content(NamedTuple):
    """A file as it stood. `blob` is None if it was not read."""

    stamp: tuple[int, ...]
    blob: str | None
    executable: bool = False

    def same_as(self, other: "Content") -> bool:
        return self.stamp == other.stamp or (self.blob is not None and self[1:] == other[1:])


@frozen
class Status:
    """`dirty` has each file that git does not find as in `head`, and `committed` its blob there."""

    head: str
    dirty: Mapping[Path, Content]
    committed: Mapping[Path, str]


def top_of(directory: Path) -> Path | None:
    """The top of the working tree that holds a directory."""
    return next((d for d in (directory, *directory.parents) if os.path.lexists(d / ".git")), None)


def branch_of(top: Path) -> str | None:
    """None if HEAD is detached, or not in a file."""
    with suppress(OSError, ValueError):
        folder = top / ".git"
        if folder.is_file():
            folder = top / folder.read_text().removeprefix("gitdir:").strip()
        _, found, name = (read_small(folder / "HEAD", 1024) or b"").partition(b"ref: refs/heads/")
        if found and name.strip() != b".invalid":
            return name.decode().strip()
    return None


def read_small(path: Path, most: int = _MAX_READ_BYTES) -> bytes | None:
    """None if there is no such file. Raises `OSError` unless it is regular and small."""
    try:
        status = path.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    if not stat.S_ISREG(status.st_mode) or status.st_size > most:
        raise OSError(f"{path} is not a small regular file")
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
        return file.read(most)


def content_of(path: Path, known: Content | None = None, *, read: bool = True) -> Content:
    try:
        status = path.lstat()
    except OSError:
        return Content((), ABSENT)
    stamp = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    if known and known.stamp == stamp:
        return known
    with suppress(OSError):
        if read:
            return Content(stamp, blob_id(read_small(path)), bool(status.st_mode & stat.S_IXUSR))
    return Content(stamp, None)


class WorkingTree:
    """Its methods raise `WorktreeError`. Those who ask for the status at once share one scan."""

    def __init__(self, top: Path, environ: Mapping[str, str]) -> None:
        self.top = top
        self._git = Git(top, environ, {"GIT_OPTIONAL_LOCKS": "0", "GIT_NO_LAZY_FETCH": "1"})
        self._without_filters: list[str] | None = None
        self._environ = environ
        self._submodules: list[Path] | None = None
        self._inner: dict[Path, WorkingTree] = {}
        self._turn = trio.Lock()
        self._begun = self._finished = 0
        self._latest = Status("", {}, {})
        self._too_slow = False

    async def status(self) -> Status:
        """From a scan that began after this call did."""
        begun = self._begun
        async with self._turn:
            if self._finished <= begun and not self._too_slow:
                self._begun += 1
                with trio.move_on_after(_SCAN_SECONDS) as patience:
                    self._latest = await self._scan()
                    self._finished = self._begun
                self._too_slow = patience.cancelled_caught
            if self._too_slow:
                raise WorktreeError(f"git status took over {_SCAN_SECONDS} s")
            return self._latest

    async def committed_between(self, old: str, new: str) -> set[Path]:
        if old == new:
            return set()
        if "(initial)" in (old, new):
            listing = ["ls-tree", new if old == "(initial)" else old]
        else:
            listing = ["diff-tree", "--no-renames", "--ignore-submodules=all", old, new]
        names = await self._git.fields(listing[0], "-r", "-z", "--name-only", *listing[1:])
        return {self.top / name for name in names}

    async def seen_by_status(self, paths: Iterable[Path]) -> set[Path]:
        """Those of these real paths where any change would show."""
        names = {str(p.relative_to(self.top)) for p in paths if top_of(p) == self.top != p}
        names = {name for name in names if ".git" not in Path(name).parts}
        if not names:
            return set()
        given = os.fsencode("".join(f"./{name}\0" for name in names))
        done = await self._git.run("check-ignore", "-z", "--stdin", stdin=given, ok=(0, 1))
        names -= {name.removeprefix("./") for name in os.fsdecode(done.stdout.data).split("\0")}
        if names:
            listed = await self._git.fields("--literal-pathspecs", "ls-files", "-vz", "--", *names)
            names -= {row[2:] for row in listed if row[0] != "H"}  # assumed unchanged, say
        return {self.top / name for name in names}

    async def _scan(self) -> Status:
        if self._without_filters is None:
            keys = await self._git.fields("config", "-z", "--list", "--name-only")
            drivers = {key.rpartition(".")[0] for key in keys if key.startswith("filter.")}
            off = (f"{d}.{key}=" for d in drivers for key in ("clean", "process", "required"))
            self._without_filters = [part for setting in off for part in ("-c", setting)]
        rows = await self._git.fields(*self._without_filters, *_STATUS.split())
        own = await trio.to_thread.run_sync(self._read, rows, abandon_on_cancel=True)
        dirty, committed = dict(own.dirty), dict(own.committed)
        for top in await self._inner_tops(rows):
            with suppress(WorktreeError):
                inner = await self._inner.setdefault(top, WorkingTree(top, self._environ)).status()
                dirty |= inner.dirty
                committed |= inner.committed
        return Status(own.head, dirty, committed)

    async def _inner_tops(self, rows: list[str]) -> list[Path]:
        """Submodules and other repositories inside, which git does not look into."""
        if self._submodules is None:
            self._submodules = []
            if (self.top / ".gitmodules").exists():
                entries = await self._git.fields("ls-files", "-z", "--stage")
                links = (row.partition("\t")[2] for row in entries if row.startswith("160000"))
                self._submodules = [self.top / name for name in links]
        others = (self.top / row[2:] for row in rows if row[0] == "?" and row.endswith("/"))
        tops = [top for top in (*self._submodules, *others) if top_of(top) == top]
        return tops[:_MAX_INNER_TREES]

    def _read(self, rows: list[str]) -> Status:
        head, dirty, committed = "", {}, {}
        for row in rows:
            if row.startswith("# branch.oid "):
                head = row.split()[2]
            elif count := _FIELDS_BEFORE_PATH.get(row[0]):
                *fields, name = row.split(" ", count)
                path = self.top / name
                known = self._latest.dirty.get(path)
                dirty[path] = content_of(path, known, read=len(rows) <= _MAX_FILES_READ)
                if row[0] == "1":
                    committed[path] = fields[6] if fields[6].strip("0") else ABSENT
                elif row[0] == "?":
                    committed.setdefault(path, ABSENT)
        return Status(head, dirty, committed)
