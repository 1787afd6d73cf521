"""Running one command to its end."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from io import FileIO
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT

import trio
from attrs import frozen

from aether_orchestra._process.capture import Capture
from aether_orchestra._process.start import Argv, open_process, stop
from aether_orchestra._util.secrets import NO_SECRETS, Secrets

_DRAIN_SECONDS = 1  # for a pipe held by something that the supervisor could not reach


@frozen
class Completed:
    """How a command ended. `exit_code` is negative if a signal ended it.

    With `watch_leftovers`, `left_running` is whether it left processes that had to be stopped.
    """

    exit_code: int
    timed_out: bool
    stdout: Capture
    stderr: Capture
    left_running: bool = False


async def run_command(
    argv: Argv,
    *,
    cwd: Path | str,
    env: Mapping[str, str],
    timeout: float,
    stdin: bytes | None = None,
    keep: tuple[int, int] = (512 * 1024, 512 * 1024),
    spill: Path | None = None,
    merge_stderr: bool = False,
    secrets: Secrets = NO_SECRETS,
    output: Capture | None = None,
    interrupt: trio.CancelScope | None = None,
    watch_leftovers: bool = False,
) -> Completed:
    """Run `argv` for at most `timeout` seconds. Nothing that it started outlives the call.

    Of each stream, the first and last `keep` bytes are kept. With `spill`, a longer one is also
    saved, under that path plus `.stdout` or `.stderr`. `merge_stderr` sends both to `stdout`.

    To follow a command as it runs, give it your own capture for stdout as `output`. Cancelling
    `interrupt` ends it as the timeout would, with its last words kept.
    """
    out, err = (
        Capture(*keep, spill=None if spill is None else Path(f"{spill}.{name}"), secrets=secrets)
        for name in ("stdout", "stderr")
    )
    out = output or out
    with _pipe() if watch_leftovers else nullcontext((None, None)) as (reader, writer):
        async with (
            open_process(
                argv,
                cwd=cwd,
                env=env,
                stdin=DEVNULL if stdin is None else PIPE,
                stderr=STDOUT if merge_stderr else PIPE,
                leftovers=writer,
            ) as process,
            trio.open_nursery() as pipes,
        ):
            pipes.start_soon(out.drain, process.stdout)
            pipes.start_soon(err.drain, process.stderr)
            if process.stdin is not None:
                pipes.start_soon(_feed, process.stdin, stdin or b"")
            with interrupt or nullcontext(), trio.move_on_after(timeout):
                await process.wait()
            timed_out = process.returncode is None
            await stop(process)
            pipes.cancel_scope.relative_deadline = _DRAIN_SECONDS
        left_running = bool(reader and reader.read(1))
    return Completed(await process.wait(), timed_out, out, err, left_running)


@contextmanager
def _pipe() -> Iterator[tuple[FileIO, int]]:
    """A pipe whose reading never waits."""
    reading, writing = os.pipe()
    os.set_blocking(reading, False)
    with FileIO(reading) as reader, FileIO(writing, "w"):
        yield reader, writing


async def _feed(pipe: trio.abc.SendStream, data: bytes) -> None:
    with suppress(trio.BrokenResourceError):  # a command need not read its input
        async with pipe:
            await pipe.send_all(data)
