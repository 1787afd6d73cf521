"""Setting a sandbox up: what it may see and change, and the proof that it works here."""

import os
import shutil
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import trio
from attrs import evolve

from aether_orchestra._core.errors import SetupError
from aether_orchestra._process import describe_exit, run_command
from aether_orchestra._process.sandbox import Sandbox
from aether_orchestra._runners.home_secrets import copies_without_secrets, credentials
from aether_orchestra._settings.state import state_directory
from aether_orchestra._tools.coding.workspace import PROTECTED_NAMES, configuration_paths
from aether_orchestra._tools.flags import relocate
from aether_orchestra._tools.saved_output import SavedOutput
from aether_orchestra._tools.skills import skill_directories
from aether_orchestra._tools.toolset import ToolEnvironment
from aether_orchestra._util import locks
from aether_orchestra._util.paths import real
from aether_orchestra._util.programs import INSTALL_BWRAP
from aether_orchestra._util.text import one_line

_START_SECONDS = 30


@asynccontextmanager
async def sandboxed(
    directory: Path, tools: ToolEnvironment, *, writable: bool = True
) -> AsyncIterator[Sandbox]:
    """A sandbox that has been tried. Raises `SetupError` if there can be none."""
    directory = real(directory)
    program = _bubblewrap(directory, tools)
    async with AsyncExitStack() as stack:
        try:
            git = await _git_places(directory, tools)
            for name in PROTECTED_NAMES:
                stack.enter_context(_mount_point(directory / name))
            folder = await stack.enter_async_context(_temporary(tools))
            sandbox = evolve(_plan(program, directory, folder, git, tools), writable=writable)
            await _try(sandbox, tools)
        except OSError as error:
            raise SetupError(f"The sandbox could not be set up: {error}") from None
        yield sandbox


def _plan(
    program: str, directory: Path, folder: Path, git: set[Path], tools: ToolEnvironment
) -> Sandbox:
    root, environ = tools.settings.root, tools.environ_in(directory)
    skills = set(map(real, tools.shared(skill_directories)))
    settings = {real(relocate(p, root, directory)) for p in configuration_paths(tools) | skills}
    # What the runtime itself runs, outside the sandbox.
    ours = {sys.prefix, sys.base_prefix, str(Path(__file__).parents[1]), *os.get_exec_path(environ)}
    fixed = {*settings, *git, *map(real, ours), *(directory / name for name in PROTECTED_NAMES)}
    shown = {root, *git, *skills, *tools.settings.allow_paths}
    if checkout := tools.checkout_in(directory):
        layers = (*checkout.layers, *checkout.layers.values())
        shown |= {*map(real, (*checkout.objects, *checkout.originals, *layers))}
    sockets = filter(None, ("/run", "/var/run", "/var/tmp", environ.get("XDG_RUNTIME_DIR")))
    ends = ("", "-wal", "-shm")
    journals = [Path(f"{real(tools.journal)}{end}") for end in ends] if tools.journal else []
    private = credentials(environ, (directory, *shown))
    (temporary := folder / "tmp").mkdir(mode=0o700)
    return Sandbox(
        program=program,
        directory=directory,
        temporary=temporary,
        hidden=frozenset(
            {state_directory(environ), *map(real, sockets), *filter(Path.is_dir, private)}
        ),
        shown=frozenset(p for p in shown if not p.is_relative_to(directory)),
        protected=frozenset(p for p in fixed if directory in p.parents and p.exists()),
        masked=frozenset({*journals, *filter(Path.is_file, private)}),
        replaced=copies_without_secrets(environ, shown, folder),
    )


def _trusted_path(directory: Path, tools: ToolEnvironment) -> str:
    """PATH without the folders where a child could have left a program."""
    theirs = (directory, tools.settings.root)
    folders = (Path(each) for each in os.get_exec_path(tools.environ))
    return os.pathsep.join(
        str(each)
        for each in folders
        if each.is_absolute() and not any(map(real(each).is_relative_to, theirs))
    )


def _bubblewrap(directory: Path, tools: ToolEnvironment) -> str:
    if program := shutil.which("bwrap", path=_trusted_path(directory, tools)):
        return program
    raise SetupError(
        "The sandbox needs Linux and bubblewrap, and there is no bwrap on PATH outside the "
        f"project; install it with {INSTALL_BWRAP}"
    )


async def _git_places(directory: Path, tools: ToolEnvironment) -> set[Path]:
    """What git reads, which for a linked worktree lies in several places."""
    try:
        ended = await run_command(
            ["git", "rev-parse", "--show-toplevel", "--git-dir", "--git-common-dir"],
            cwd=directory,
            env={**tools.environ, "PATH": _trusted_path(directory, tools)},
            timeout=_START_SECONDS,
        )
    except FileNotFoundError:
        return set()
    lines = [] if ended.exit_code else ended.stdout.data.splitlines()
    return {real(directory / os.fsdecode(line)) for line in lines}


@contextmanager
def _mount_point(path: Path) -> Iterator[None]:
    """Only what exists can be made read-only, so an empty folder stands in for a missing one.

    Sandboxes share it under a lock, and the last to leave removes it.
    """
    if path.is_symlink():
        raise SetupError(f"The sandbox cannot keep {path} from being replaced, as it is a symlink")
    with suppress(FileExistsError):
        path.mkdir()
    if not path.is_dir() or any(path.iterdir()):
        yield
        return
    lock = os.open(path, os.O_RDONLY)
    try:
        locks.lock(lock, shared=True, wait=True)
        yield
    finally:
        with suppress(OSError):  # the user has filled it
            if locks.lock(lock):
                path.rmdir()
        os.close(lock)


@asynccontextmanager
async def _temporary(tools: ToolEnvironment) -> AsyncIterator[Path]:
    """It lies among the spilled output, which is cleared after a crash too."""
    folder = TemporaryDirectory(dir=tools.shared(SavedOutput).directory, ignore_cleanup_errors=True)
    try:
        yield Path(folder.name)
    finally:
        with trio.CancelScope(shield=True):
            await trio.to_thread.run_sync(folder.cleanup)


async def _try(sandbox: Sandbox, tools: ToolEnvironment) -> None:
    ended = await run_command(
        sandbox.command(["bash", "-c", ":"], sandbox.directory),
        cwd=sandbox.directory,
        env=tools.environ,
        timeout=_START_SECONDS,
        secrets=tools.secrets,
    )
    if ended.exit_code:
        cause = one_line(ended.stderr.text(), 500) or f"it {describe_exit(ended.exit_code)}"
        raise SetupError(f"The sandbox cannot start, as bubblewrap failed: {cause}")
