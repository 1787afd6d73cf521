"""Bubblewrap's command line for a confined process. It goes beneath the supervisor."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from attrs import frozen

TMP = Path("/tmp")

# Root keeps its capabilities unless told, and could then undo the mounts. There is no
# --die-with-parent or --new-session: the supervisor ends the tree, and has no terminal.
_BASE = "--unshare-all --cap-drop ALL --ro-bind / / --dev /dev --proc /proc"


@frozen(kw_only=True)
class Sandbox:
    """No network, and no writing but to `directory` and to `temporary`, which is seen as /tmp.

    `hidden` folders look empty but for what is `shown` or `protected` in them, and `masked` files
    cannot be opened. Those that are `replaced` show another file's contents. `protected` paths
    cannot be changed or moved. All paths are real.
    """

    program: str
    directory: Path
    temporary: Path
    hidden: frozenset[Path]
    shown: frozenset[Path]
    protected: frozenset[Path]
    masked: frozenset[Path]
    replaced: Mapping[Path, Path]
    writable: bool = True  # whether `directory` is

    def command(self, argv: Sequence[str], cwd: Path) -> list[str]:
        mounts = self._mounts()
        line = [self.program, *_BASE.split()]
        for path in sorted(mounts):  # a folder comes before what is in it
            line += [*mounts[path], str(path)]
        stand_ins = dict.fromkeys((*self.masked, *_sockets()), Path(os.devnull))
        for path, stand_in in {**self.replaced, **stand_ins}.items():
            if self._sees(path) and os.path.lexists(path):
                line += ["--ro-bind", str(stand_in), str(path)]
        for path in (path for path in mounts if mounts[path] == ["--tmpfs"]):
            line += ["--remount-ro", str(path)]
        return [*line, "--setenv", "TMPDIR", str(TMP), "--chdir", str(cwd), "--", *argv]

    def may_write(self, path: Path) -> bool:
        closed = (*self.protected, *self.masked, *self.replaced)
        inside = self.writable and path.is_relative_to(self.directory)
        return inside and not any(map(path.is_relative_to, closed))

    def _mounts(self) -> dict[Path, list[str]]:
        """How each place is mounted. Where two claim one place, the later wins."""
        covered = {TMP, *self.hidden}
        readable = {path for path in self.shown if covered.intersection(path.parents)}
        # A mount point cannot be renamed, so these keep each path leading where it did.
        kept = (*self.protected, *self.hidden, *self.masked)
        pinned = {above for path in kept for above in path.parents if self.may_write(above)}
        mounts = {path: ["--bind", str(path)] for path in filter(_unmoved, pinned)}
        for path in filter(_unmoved, readable | self.protected):
            mounts[path] = ["--ro-bind", str(path)]
        mounts |= {path: ["--tmpfs"] for path in self.hidden if path.is_dir()}
        mounts[TMP] = ["--bind", str(self.temporary)]
        mounts[self.directory] = ["--bind" if self.writable else "--ro-bind", str(self.directory)]
        # Bubblewrap makes the folders that lead to a mount, so these must not be the child's.
        for path in [path for path in mounts if TMP in path.parents]:
            mounts.setdefault(Path(*path.parts[:3]), ["--tmpfs"])
        return mounts

    def _sees(self, path: Path) -> bool:
        for place in (path, *path.parents):
            if place == self.directory:
                return True
            if place == TMP or place in self.hidden:
                return False
            if place in self.shown or place in self.protected:
                return True
        return True


def _unmoved(path: Path) -> bool:
    """Whether it is there, and no symlink has taken its place."""
    return os.path.realpath(path) == str(path) and os.access(path, os.F_OK)


def _sockets() -> Iterator[Path]:
    """Where Unix sockets are bound now. A read-only mount does not stop a connection to one."""
    rows = (line.split(maxsplit=7) for line in Path("/proc/net/unix").read_bytes().splitlines())
    for name in {row[7] for row in rows if row[7:] and row[7].startswith(b"/")}:
        path = os.path.realpath(os.fsdecode(name))
        if os.access(path, os.W_OK) and Path(path).is_socket():
            yield Path(path)
