"""Running a batch in the foreground, as `run` and `resume` do."""

import signal
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack, asynccontextmanager, suppress

import trio

from aether_orchestra._cli.options import INTERRUPTED, say
from aether_orchestra._cli.progress import show_progress
from aether_orchestra._cli.summary import show_result
from aether_orchestra._cli.terminal import Terminal
from aether_orchestra._cli.trust import ask_for_trust
from aether_orchestra._core.batch_state import BatchState
from aether_orchestra._core.errors import JournalError
from aether_orchestra._core.questions import OnQuestion
from aether_orchestra._delegation.result import batch_result
from aether_orchestra._orchestra.runtime import Runtime, open_runtime
from aether_orchestra._program.agents import Program


@asynccontextmanager
async def open_for_command(
    root: str, model: str | None, on_question: OnQuestion | None = None
) -> AsyncIterator[Runtime]:
    program = Program(model=model)
    async with open_runtime(root, program, on_question=on_question, journal=True) as runtime:
        for problem in runtime.reloader.problems:
            say(str(problem), err=True)
        yield runtime


async def run_in_foreground(
    begin: Callable[[Runtime], Awaitable[BatchState | None]],
    root: str,
    model: str | None,
    as_json: bool,
) -> int:
    """Show the progress and the result of the batch that `begin` gives. Returns the exit code."""
    await ask_for_trust(root)
    terminal = Terminal()
    # Under nohup, a hangup must stay ignored.
    hangup = () if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else (signal.SIGHUP,)
    # The receiver hands what it has not read to the handler that it found. A second Ctrl-C must
    # not cost the results that the first one asked for.
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    signalled = False
    with ExitStack() as stack:
        stack.callback(lambda: signalled or signal.signal(signal.SIGINT, handler))
        signals = stack.enter_context(
            trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, *hangup)
        )
        async with open_for_command(root, model, terminal.ask) as runtime:
            if (batch := await begin(runtime)) is None:
                return 0
            if signalled := await _follow(batch, signals, terminal):
                # Only the journal tells an interrupted child from a cancelled one.
                with suppress(JournalError):
                    batch = batch if batch.cancelled else await runtime.batches.find(batch.id)
            result = batch_result(batch.handle)
    if not signalled:
        return show_result(result, as_json)
    with suppress(OSError):  # after a hangup there may be no terminal to write to
        show_result(result, as_json)
    return INTERRUPTED


async def _follow(batch: BatchState, signals: AsyncIterator[int], terminal: Terminal) -> bool:
    """Show progress until the batch ends. Return whether a signal ended it."""
    signalled = False

    async def stop_on_signal() -> None:
        nonlocal signalled
        number = await anext(signals)
        signalled = True
        # Ctrl-C is a person's wish that the work stop. The others only take its process away.
        if number == signal.SIGINT:
            batch.cancel()
        else:
            batch.interrupt()
        async for _ in signals:
            async with terminal.screen():
                terminal.say(
                    "Already stopping: ending the children's processes and saving results."
                )

    async with trio.open_nursery() as nursery:
        nursery.start_soon(stop_on_signal)
        await show_progress(batch, terminal)
        nursery.cancel_scope.cancel()
    return signalled
