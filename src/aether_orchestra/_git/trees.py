"""From files to commits. Nothing here touches the user's index, branch or files."""

import os
import re
import shutil
import stat
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import trio
from attrs import evolve, field, frozen

from aether_orchestra._core.errors import WorktreeError
from aether_orchestra._git.command import Git, Repository, find_repository, is_passing
from aether_orchestra._git.objects import Objects
from aether_orchestra._util.text import one_line

SUBMODULE = "160000"
_DATE = "2000-01-01T00:00:00Z"


@frozen
class Scan:
    """The files of a working tree, as a git tree that `git` can read.

    `ids` has each file's blob, and `absent` the files that a sparse checkout leaves out. The tree
    has the files of the `filled` repositories, but not those of `submodules`, nor what `trouble`
    names.
    """

    git: Git
    tree: str
    ids: Mapping[str, str] = field(repr=False)
    absent: frozenset[str] = field(repr=False)
    submodules: tuple[str, ...]
    trouble: str
    filled: Mapping[str, Repository] = field(factory=dict)


async def scan(git: Git, index: Path, forced: Sequence[str] = ()) -> Scan:
    """Every file that is in `index` or `forced`, or is not ignored. `index` is not written."""
    # Installed packages and bytecode are no part of a project, even where git has not been told so.
    installed = [each.parent.name for each in git.directory.glob("*/pyvenv.cfg")]
    patterns = (f"[{name[0]}]" + re.sub(r"([*?[\\])", r"\\\1", name[1:]) for name in installed)
    left_out = (f":(exclude,glob){each}/**" for each in (*patterns, "**/__pycache__"))
    add = ("add", "--all", "--ignore-errors", ":/", *left_out)
    with scratch_index(git) as scanning:
        copy = Path(scanning.variables["GIT_INDEX_FILE"])
        with suppress(FileNotFoundError):
            # With its time, by which git tells which of the cached states to trust.
            await trio.to_thread.run_sync(copy_index, index, copy)
        if forced:
            await scanning("update-index", "--add", "--replace", "-z", "--stdin", stdin=forced)
        added = await scanning.run(*add, ok=(0, 1))
        entries = await scanning.fields("ls-files", "--stage", "-v", "-z")
        # assume-unchanged and skip-worktree, which `add` passes over
        flagged = [entry for entry in entries if entry[0] != "H" and entry[2:8] != SUBMODULE]
        if unseen := await trio.to_thread.run_sync(_unseen, git.directory, flagged):
            await scanning("update-index", "-z", "--index-info", stdin=unseen)
            added = await scanning.run(*add, ok=(0, 1))
            entries = await scanning.fields("ls-files", "--stage", "-v", "-z")
        trouble = one_line(added.stderr.text(), 600) if added.exit_code else ""
        if is_passing(trouble):
            raise WorktreeError(f"git add failed: {trouble}")
        tree = await scanning("write-tree", "--missing-ok")
    ids, absent, submodules = {}, [], []
    for entry in entries:
        about, _, path = entry.partition("\t")
        ids[path] = about[9:-2]
        if about[2:8] == SUBMODULE:
            submodules.append(path)
        elif about[0] in "Ss":
            absent.append(path)
    return Scan(git, tree, ids, frozenset(absent), tuple(submodules), trouble)


def _unseen(top: Path, flagged: Sequence[str]) -> list[str]:
    present = (e for e in flagged if e[0] == "h" or os.path.lexists(top / e.partition("\t")[2]))
    return [entry[2:] for entry in present]


async def scan_project(
    repository: Repository, objects: Objects, also: Collection[str] = ()
) -> Scan:
    """The user's files, those of submodules and inner repositories as if they were its own.

    It has whatever is at the paths `also`, or in their way, even if git ignores that.
    """
    top = repository.top
    forced = [path for path in files_at(top, also) if not _is_in_repository(top, path)]
    found = await scan(objects.beside(repository.git, repository.common), repository.index, forced)
    trees, filled, ids, absent = {}, {}, dict(found.ids), set(found.absent)
    for path in (each for each in found.submodules if (top / each / ".git").exists()):
        with suppress(WorktreeError):  # a broken one stays empty, as it is to git
            if (inner := await find_repository(top / path, repository.git.environ)).top != top:
                filled[path] = inner
        if path in filled:
            below = [each[len(path) + 1 :] for each in also if each.startswith(f"{path}/")]
            its = await scan_project(filled[path], objects, below)
            trees[path] = its.tree
            filled |= {f"{path}/{name}": each for name, each in its.filled.items()}
            ids |= {f"{path}/{name}": blob for name, blob in its.ids.items()}
            absent |= {f"{path}/{name}" for name in its.absent}
    if not trees:
        return found
    git = objects.beside(repository.git, *(each.common for each in (repository, *filled.values())))
    tree = await graft(git, found.tree, trees)
    return evolve(found, git=git, tree=tree, ids=ids, absent=frozenset(absent), filled=filled)


def _is_in_repository(top: Path, path: str) -> bool:
    return any(os.path.lexists(top / folder / ".git") for folder in Path(path).parents[:-1])


def files_at(top: Path, paths: Collection[str]) -> list[str]:
    """The readable file or the link that is at each path, or where a folder of it would be."""
    found: dict[str, None] = {}
    for path in map(Path, paths):
        for each in (*reversed(path.parents[:-1]), path):
            if (top / each).is_symlink() or (
                os.access(top / each, os.R_OK) and (top / each).is_file()
            ):
                found[str(each)] = None
                break
    return list(found)


async def graft(git: Git, tree: str, inner: Mapping[str, str]) -> str:
    """`tree`, with these trees in place of its submodules."""
    with scratch_index(git) as git:
        await git("read-tree", tree)
        await git("update-index", "--force-remove", "-z", "--stdin", stdin=inner)
        for path, each in inner.items():
            await git("read-tree", "-i", f"--prefix={path}/", each)
        return await git("write-tree", "--missing-ok")


async def replace_paths(git: Git, tree: str, source: str, paths: Collection[str]) -> str:
    """`tree`, with these paths as they are in `source`."""
    with scratch_index(git) as git:
        await git("read-tree", tree)
        options = ("--no-refresh", "--pathspec-from-file=-", "--pathspec-file-nul")
        await git("reset", "-q", *options, source, stdin=(f":(literal){path}" for path in paths))
        return await git("write-tree", "--missing-ok")


@contextmanager
def scratch_index(git: Git) -> Iterator[Git]:
    with TemporaryDirectory(prefix="aether-orchestra-") as scratch:
        yield git.using(GIT_INDEX_FILE=Path(scratch, "index"))


def copy_index(index: Path, copy: Path) -> None:
    with index.open("rb") as source:  # one open file, as git replaces an index whole
        copy.write_bytes(source.read())
        changed = os.fstat(source.fileno()).st_mtime_ns
    os.utime(copy, ns=(changed, changed))


async def commit(git: Git, tree: str, parent: str | None, message: str) -> str:
    """Undated, so that the same files give the same commit."""
    parents = ("-p", parent) if parent else ()
    git = git.using(GIT_AUTHOR_DATE=_DATE, GIT_COMMITTER_DATE=_DATE)
    return await git("commit-tree", "--no-gpg-sign", *parents, "-m", message, f"{tree}^{{tree}}")


async def known(git: Git, commits: Sequence[str]) -> list[str]:
    """Those of the commits that are there."""
    found = map(str.split, await git.lines("cat-file", "--batch-check", stdin=commits))
    return [line[0] for line in found if line[1] == "commit"]


def remove_tree(path: Path) -> None:
    """Read-only folders too, such as Go's module cache has."""
    shutil.rmtree(path, ignore_errors=True)
    if path.is_symlink() or path.is_file():
        path.unlink()
    elif path.exists():
        path.chmod(stat.S_IRWXU)
        for parent, folders, _ in os.walk(path):
            for folder in (Path(parent, name) for name in folders):
                if not folder.is_symlink():
                    folder.chmod(stat.S_IRWXU)
        shutil.rmtree(path)
