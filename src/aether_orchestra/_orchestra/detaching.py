"""Starting a process that owns one batch, and outlives its caller.

It is the one process that has no supervisor: the journal knows it by its lock, and `cancel` stops
it. It gets its jobs through a pipe and its keys from its environment, so no key is on disk.
"""

import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from subprocess import PIPE, STDOUT

import trio
from attrs import field, frozen

from aether_orchestra._core.errors import UsageError
from aether_orchestra._core.journal import BatchOptions
from aether_orchestra._core.limits import Limits
from aether_orchestra._core.outcomes import Job
from aether_orchestra._journal.codec import dump
from aether_orchestra._journal.files import JournalPaths
from aether_orchestra._program.agents import Program
from aether_orchestra._util.text import one_line

STARTED = "started "
_START_SECONDS = 90


@frozen(kw_only=True)
class DetachRequest:
    """All that the new process is told. With no `journal`, it uses the project's."""

    root: str
    model: str | None
    limits: Limits | None
    journal: str | None
    trust: bool
    jobs: tuple[Job, ...]
    options: BatchOptions


@frozen
class Detacher:
    """What an orchestra was opened with."""

    _root: Path
    _program: Program
    _limits: Limits | None
    _journal: JournalPaths
    _environ: Mapping[str, str] = field(repr=False)
    _trust: bool

    async def start(self, jobs: Sequence[Job], options: BatchOptions) -> str:
        """The id of the batch, once the journal has it. Raises `UsageError`."""
        program, journal = self._program, self._journal
        if journal.own is None:
            raise UsageError("detach needs a journal; open the orchestra with journal=True")
        if program.runner or program.tools or program.own_tools or program.models.by_name:
            raise UsageError(
                "detach cannot take agents, tools, models or a runner that are defined in Python "
                "to another process; define them in the project's settings"
            )
        request = DetachRequest(
            root=str(self._root),
            model=program.model,
            limits=self._limits,
            journal=None if journal.state else str(journal.own),
            trust=self._trust,
            jobs=tuple(jobs),
            options=options,
        )
        await trio.lowlevel.checkpoint_if_cancelled()
        said = f"it did not answer in {_START_SECONDS} s"
        # Shielded: the caller must learn of a batch that has begun.
        with trio.move_on_after(_START_SECONDS, shield=True):
            try:
                said = await self._launch(dump(request).encode())
            except OSError as error:
                said = str(error)
        if not said.startswith(STARTED):
            raise UsageError(f"the batch was not detached: {one_line(said, 2000)}")
        return said.removeprefix(STARTED)

    async def _launch(self, request: bytes) -> str:
        """The last line that it prints. It lets go of the pipe once the batch has begun."""
        process = await trio.lowlevel.open_process(
            # -P: the working directory's files must not pass for modules.
            [sys.executable, "-P", "-m", "aether_orchestra._orchestra.detached"],
            env=self._environ,
            stdin=PIPE,
            stdout=PIPE,
            stderr=STDOUT,
            start_new_session=True,
        )
        assert process.stdin is not None
        assert process.stdout is not None
        async with process.stdout:
            async with process.stdin:
                with suppress(trio.BrokenResourceError):  # It says why below.
                    await process.stdin.send_all(request)
            said = b"".join([chunk async for chunk in process.stdout])
        await process.wait()
        return os.fsdecode(said).strip().rpartition("\n")[2] or "its process ended at once"
