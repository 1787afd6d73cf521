"""The user's project as it stood, from which worktrees are made."""

import os
import shutil
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path

import trio
from attrs import define, field

from aether_orchestra._core.errors import WorktreeError
from aether_orchestra._git import dependencies
from aether_orchestra._git.checkout import Checkout
from aether_orchestra._git.command import Git, Repository, find_repository
from aether_orchestra._git.environment import environment
from aether_orchestra._git.git_directory import (
    GLOBAL_CONFIG,
    GitDirectory,
    global_config,
    read_git_directory,
)
from aether_orchestra._git.merging import ABSENT, differences
from aether_orchestra._git.objects import Objects
from aether_orchestra._git.store import Store
from aether_orchestra._git.trees import commit, known
from aether_orchestra._git.worktree import Worktree
from aether_orchestra._util.groups import gather

_INCLUDE = ".worktreeinclude"


@define(kw_only=True)
class Origin:
    """`base` is a commit of the files, uncommitted work and all, and `head` the user's own.

    `prefix` is the project's folder in the repository. `copied` are the ignored files that each
    worktree gets. What it makes lasts as long as `stack`.
    """

    store: Store
    stack: AsyncExitStack
    repository: Repository
    objects: Objects
    prefix: str
    base: str
    head: str
    trouble: str
    directories: Mapping[str, GitDirectory]
    originals: tuple[Path, ...]
    copied: Sequence[str]
    environments: Sequence[Path]
    packages: Sequence[str]
    _copying: trio.Lock = field(factory=trio.Lock, init=False)
    _packages: dict[bool, Path] = field(factory=dict, init=False)

    async def check_out(self, worktree: Worktree, tree: str) -> None:
        sparse = self.directories["."].sparse
        await worktree.check_out(tree, self.repository if sparse else None)
        if sparse and self.head:  # Work that is outside the cone is there for the user too.
            changed = await differences(self.objects.git, self.head, tree)
            await worktree.bring_in([step.path for step in changed if step.new != ABSENT])

    async def make(
        self, worktree: Worktree, tree: str, head: str, *, packages: bool, sandboxed: bool
    ) -> Checkout:
        """Check out `tree` as uncommitted work on top of `head`, with all that it needs to run."""
        if head != self.head and not (head and await known(self.objects.git, [head])):
            head = self.head
        await self.check_out(worktree, tree)
        if not (worktree.path / self.prefix).is_dir():
            raise WorktreeError(
                f"git ignores every file in {self.repository.top / self.prefix}; make it a "
                "repository of its own"
            )
        checkout = await trio.to_thread.run_sync(self._fill, worktree, head)
        own = Git(worktree.path, self.store.environ)
        if head != self.directories["."].head:
            await own("reset", "-q", "--no-refresh")
        if sandboxed:  # where git cannot save what it learns, and would read every file each time
            await own.run("update-index", "-q", "--refresh", ok=(0, 1))
        if packages and self.packages:
            await self._link_packages(worktree, sandboxed)
        return checkout

    def _fill(self, worktree: Worktree, head: str) -> Checkout:
        top, copy, environ = self.repository.top, worktree.path, self.store.environ
        for name, each in self.directories.items():
            if name == ".":
                each.write(copy / ".git", head, [self.objects.path])
            elif (copy / name).is_dir() and _is_inside(copy, name):
                each.write(copy / name / ".git", each.head)
        (copy / ".git" / GLOBAL_CONFIG).write_bytes(os.fsencode(global_config(environ)))
        # To tell later whether the child has written it.
        with suppress(FileNotFoundError):
            os.utime(copy / ".git" / "index", ns=(worktree.made_ns, worktree.made_ns))
        layers: dict[Path, Path] = {}
        for number, theirs in enumerate(self.environments):
            same = (ours for each, ours in layers.items() if each.samefile(theirs))
            name = os.path.relpath(theirs, top)
            if theirs.is_relative_to(top) and _is_free(copy, name):
                ours = copy / name
            else:
                ours = next(same, copy.with_name(f"{copy.name}.venv-{number}"))
            if not ours.exists():
                dependencies.layer_python(theirs, ours, top, copy)
            layers[theirs] = ours
        names = [name for name in self.copied if _is_free(copy, name)]
        for name in names:
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileNotFoundError):
                shutil.copy2(top / name, copy / name, follow_symlinks=False)
        worktree.note("copied", names)
        theirs_too = (each.common / "objects" for each in self.directories.values())
        return Checkout(
            worktree=worktree,
            originals=self.originals,
            state=self.store.directory,
            layers=layers,
            objects=(self.objects.path, *theirs_too),
            environ=environment(environ, top, self.prefix, copy, layers),
        )

    async def _link_packages(self, worktree: Worktree, sandboxed: bool) -> None:
        """Siblings share one copy's files, so that no write to one can reach the user's."""
        top = self.repository.top

        def copy(source: Path, target: Path, link: bool) -> None:
            for name in self.packages:
                if _is_free(target, name):
                    dependencies.copy_packages(
                        source / name, target / name, top, target if link else top, link=link
                    )

        async with self._copying:
            if sandboxed not in self._packages:  # Nor can a sandbox's reach outside one.
                folder = await self.stack.enter_async_context(self.store.scratch())
                await trio.to_thread.run_sync(copy, top, folder, False)
                self._packages[sandboxed] = folder
        await trio.to_thread.run_sync(copy, self._packages[sandboxed], worktree.path, True)
        worktree.note("copied", self.packages)


def _is_inside(copy: Path, name: str) -> bool:
    return os.path.realpath(copy / name) == os.path.realpath(copy) + f"/{name}"


def _is_free(copy: Path, name: str) -> bool:
    """Whether nothing is there, and no link leads the path elsewhere."""
    return not os.path.lexists(copy / name) and _is_inside(copy, name)


async def take_origin(
    store: Store, root: Path, directory: Path, stack: AsyncExitStack, earlier: Origin | None = None
) -> Origin:
    """Of the project at `root`, with the files of `directory`: that, or a worktree of it.

    `earlier` is one that was taken with the same `stack`.
    """
    repository = await find_repository(root, store.environ)
    top, objects = repository.top, store.objects(repository.common)
    if not root.is_relative_to(top):
        raise WorktreeError(f"git's working tree, {top}, does not hold {root}")
    if earlier is None:
        await stack.enter_async_context(objects.held())
    parent = store.owner_of(directory)
    source = store.worktree(parent).repository if parent else repository
    async with store.transactions.reading(source.top):
        files, own = await gather(
            partial(store.scan, source), partial(read_git_directory, repository)
        )
    filled = (await store.scan(repository)).filled if parent else files.filled
    directories = {".": own} | {name: await read_git_directory(r) for name, r in filled.items()}
    base = await commit(files.git, files.tree, None, "The project's files")
    await objects.keep(files.git, base)
    ignored = [
        name if inner == "." else f"{inner}/{name}"
        for inner, each in directories.items()
        for name in each.ignored
        if not (top / inner / name).is_relative_to(store.directory)
    ]
    copied = dependencies.generated_modules(top, ignored)
    if (top / _INCLUDE).exists() or (root / _INCLUDE).exists():
        listing = ("ls-files", "-z", "--others", "--ignored", f"--exclude-per-directory={_INCLUDE}")
        listed = await repository.git.fields(*listing)
        copied += (name for name in listed if name not in files.ids and name[-1] != "/")
    environments = dependencies.python_environments(top, [*ignored, *own.untracked], store.environ)
    packages = [
        name.rstrip("/")
        for name in ignored
        if Path(name).name == "node_modules" and (top / name).is_dir()
    ]
    whole = (*environments, *(top / name for name in packages), store.directory)
    return Origin(
        store=store,
        stack=stack,
        repository=repository,
        objects=objects,
        prefix=str(root.relative_to(top)),
        base=base,
        head=parent.head if parent else own.head,
        trouble=files.trouble,
        directories=directories,
        originals=(top, source.top),
        copied=[name for name in copied if not any(map((top / name).is_relative_to, whole))],
        environments=environments,
        packages=packages,
    )
