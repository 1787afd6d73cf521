"""Starting a supervised process, and seeing it gone."""

import os
import shutil
import signal
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import IO, Any, TypeAlias

import trio

Argv: TypeAlias = Sequence[str | Path]
Stream: TypeAlias = int | IO[Any]

# Nobody is there to answer, so these replace the user's own choices.
NON_INTERACTIVE = {
    "EDITOR": "true",
    "VISUAL": "true",
    "GIT_EDITOR": "true",
    "GIT_SEQUENCE_EDITOR": "true",
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "MANPAGER": "cat",
    "GIT_TERMINAL_PROMPT": "0",
    "GCM_INTERACTIVE": "never",
    "SSH_ASKPASS_REQUIRE": "never",
    "DEBIAN_FRONTEND": "noninteractive",
}
_SUPERVISOR = str(Path(__file__).with_name("supervisor.py"))
_STOP_SECONDS = 10  # well past the supervisor's own bounds


def supervised(argv: Argv, leftovers: int | None = None) -> list[str]:
    """The command line that runs `argv` under a supervisor, as a direct child of this process.

    Stop it with SIGTERM. SIGKILL ends only the supervisor.
    """
    parent = f"{os.getpid()}" if leftovers is None else f"{os.getpid()}:{leftovers}"
    return [sys.executable, "-I", "-S", _SUPERVISOR, parent, *map(str, argv)]


@asynccontextmanager
async def open_process(
    argv: Argv,
    *,
    cwd: Path | str,
    env: Mapping[str, str],
    stdin: Stream = DEVNULL,
    stdout: Stream = PIPE,
    stderr: Stream = PIPE,
    leftovers: int | None = None,
) -> AsyncIterator[trio.Process]:
    """Run `argv`, with no terminal. Its whole tree is gone when it ends, or when the block does.

    The process is the supervisor, which exits as the command does. A command that cannot start
    raises `OSError`, and one with a NUL in it `ValueError`. The descriptor `leftovers` gets a
    byte if the command exits and leaves something running.
    """
    _check_startable(os.fspath(argv[0]), Path(cwd), env)
    process = await trio.lowlevel.open_process(
        supervised(argv, leftovers),
        pass_fds=() if leftovers is None else (leftovers,),
        cwd=cwd,
        env={**env, **NON_INTERACTIVE},
        stdin=stdin,
        stdout=stdout,
        stderr=stderr,
        start_new_session=True,
    )
    try:
        yield process
    finally:
        # Shielded: cancellation must not leave processes or pipes. `stop` bounds itself.
        with trio.CancelScope(shield=True):
            await stop(process)
            for pipe in (process.stdin, process.stdout, process.stderr):
                if pipe is not None:
                    await pipe.aclose()


async def stop(process: trio.Process) -> None:
    """Have a supervisor end its tree, and wait until it has."""
    with trio.move_on_after(_STOP_SECONDS):
        while process.returncode is None:
            process.terminate()
            process.send_signal(signal.SIGCONT)  # in case something stopped it
            with trio.move_on_after(1):
                await process.wait()
    process.kill()
    with trio.move_on_after(1):
        await process.wait()


def describe_exit(code: int) -> str:
    """How a process ended, to follow its name in a sentence."""
    if code >= 0:
        return f"exited with status {code}"
    return f"was killed by signal {-code} ({signal.strsignal(-code)})"


def _check_startable(program: str, cwd: Path, env: Mapping[str, str]) -> None:
    """Raise here what the supervisor could report only as an exit status."""
    if not cwd.is_dir():
        raise FileNotFoundError(f"the working directory {cwd} does not exist")
    if os.sep not in program:
        folders = os.pathsep.join(str(cwd / folder) for folder in os.get_exec_path(env))
        if shutil.which(program, path=folders) is None:
            raise FileNotFoundError(f"the program {program!r} was not found on PATH")
    elif not (path := cwd / program).exists():
        raise FileNotFoundError(f"the program {path} does not exist")
    elif shutil.which(path) is None:
        raise PermissionError(f"{path} is not executable")
