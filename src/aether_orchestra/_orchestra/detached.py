"""The process of a detached batch. It reads a `DetachRequest`, and exits when the batch ends."""

import os
import signal
import sys

import trio

from aether_orchestra._core.errors import OrchestraError
from aether_orchestra._journal.codec import load
from aether_orchestra._orchestra.detaching import STARTED, DetachRequest
from aether_orchestra._orchestra.runtime import open_runtime
from aether_orchestra._program.agents import Program
from aether_orchestra._util.open_files import raise_open_files


async def _own(request: DetachRequest) -> None:
    with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
        async with open_runtime(
            request.root,
            Program(model=request.model),
            limits=request.limits,
            journal=request.journal or True,
            trust=request.trust,
            detached=True,
        ) as runtime:
            batch = await runtime.batches.start(request.jobs, request.options, None)
            print(STARTED + batch.id, flush=True)  # If its caller has gone, this ends the batch.
            for descriptor in range(3):
                os.dup2(nowhere := os.open(os.devnull, os.O_RDWR), descriptor)
                os.close(nowhere)

            async def interrupt_on_signal() -> None:
                await anext(signals)
                batch.interrupt()

            async with trio.open_nursery() as nursery:
                nursery.start_soon(interrupt_on_signal)
                await batch.wait()
                nursery.cancel_scope.cancel()


def main() -> None:
    if os.fork():  # As an orphan, it is in no tree of processes that a host kills.
        os._exit(0)
    raise_open_files()
    try:
        trio.run(_own, load(sys.stdin.buffer.read().decode(), DetachRequest))
    except OrchestraError as error:
        sys.exit(" ".join(str(error).splitlines()))


if __name__ == "__main__":
    main()
