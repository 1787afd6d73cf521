"""One contender's process: a warm-up child, then the workload. Prints one line of JSON.

CPU time is the whole process's, so it includes every thread.
"""

import asyncio
import gc
import json
import os
import resource
import socket
import sys
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol

from benchmarks.peers.contenders import OURS
from benchmarks.peers.sampler import sampling
from benchmarks.peers.workload import GC_VARIABLE, PROMPT, WARM_UP, WARM_UP_TURNS, Workload, summary

# Each child's summary, from a prompt and a number of children. Cancelling it stops them.
Batch = Callable[[str, int], Awaitable[list[str]]]
Sleep = Callable[[float], Awaitable[None]]
Clock = Callable[[], float]
Sample = Callable[[], AbstractContextManager[Counter[str]]]
Figures = dict[str, Any]


class Loop(Protocol):
    sleep: Sleep

    def tasks(self) -> int: ...

    async def cancel(self, work: Callable[[], Awaitable[Any]], when: Awaitable[Any]) -> Any:
        """Run `work` until `when` returns; cancel it, wait for it, and return what `when` did."""


class Asyncio:
    sleep = staticmethod(asyncio.sleep)

    def run(self, main):
        return asyncio.run(main())

    def tasks(self):
        return len(asyncio.all_tasks())

    async def cancel(self, work, when):
        task = asyncio.create_task(work())
        value = await when
        task.cancel()
        await asyncio.wait([task])
        return value


class Trio:
    def __init__(self):
        self._trio = trio = import_module("trio")
        self.sleep, self.run = trio.sleep, trio.run

    def tasks(self):
        return self._trio.lowlevel.current_statistics().tasks_living

    async def cancel(self, work, when):
        async with self._trio.open_nursery() as nursery:
            nursery.start_soon(work)
            value = await when
            nursery.cancel_scope.cancel()
        return value


def counts(port: int) -> dict[str, Any]:
    with socket.create_connection(("127.0.0.1", port), timeout=60) as status:
        return json.loads(status.makefile().read())


def memory_kb(name: str) -> int:
    return int(Path("/proc/self/status").read_text().split(f"{name}:")[1].split()[0])


async def complete(batch: Batch, workload: Workload, clock: Clock, sample: Sample) -> Figures:
    before, cpu = memory_kb("VmRSS"), clock()
    with sample() as parts:
        summaries = await batch(PROMPT, workload.children)
    cpu = clock() - cpu
    if wrong := set(summaries) - {summary(workload.turns)}:
        sys.exit(f"a child said {wrong.pop()}")
    return {
        "succeeded": len(summaries),
        "cpu_ms": cpu * 1000 / (workload.children * workload.turns),
        "child_kb": (memory_kb("VmHWM") - before) / workload.children,
        "peak_mb": memory_kb("VmHWM") / 1024,
        "parts": parts,
    }


async def cancel(
    batch: Batch, workload: Workload, loop: Loop, port: int, sample: Sample
) -> Figures:
    """Quiet is when the call has returned, its tasks have ended and the model has no listener."""

    async def streaming() -> tuple[Counter[str], float, float]:
        while counts(port)["in_flight"] < workload.children:
            await loop.sleep(0.1)
        await loop.sleep(1.5)  # Every child takes its first events, and is between two.
        return stack.enter_context(sample()), time.monotonic(), time.process_time()

    tasks = loop.tasks()
    with ExitStack() as stack:
        parts, began, cpu = await loop.cancel(lambda: batch(PROMPT, workload.children), streaming())
        while loop.tasks() > tasks:
            await loop.sleep(0.001)
    ended, cpu = time.monotonic(), time.process_time() - cpu
    while (seen := counts(port))["in_flight"]:
        await loop.sleep(0.01)
    return {
        "quiet_ms": (max(ended, seen["last_hang_up"]) - began) * 1000,
        "hung_up_ms": (seen["last_hang_up"] - began) * 1000,
        "cpu_ms": cpu * 1000,
        "parts": parts,
    }


def main(name: str, url: str, status_port: str, root: str, fields: str) -> None:
    workload = Workload(**json.loads(fields))
    if workload.open_files:
        resource.setrlimit(resource.RLIMIT_NOFILE, (workload.open_files, workload.open_files))
    if threshold := os.environ.get(GC_VARIABLE):
        gc.set_threshold(int(threshold))
    contender = import_module(f"benchmarks.peers.contenders.{name}")
    loop = Trio() if getattr(contender, "ON_TRIO", False) else Asyncio()
    clock = getattr(contender, "cpu_seconds", time.process_time)
    sample = sampling if name == OURS else lambda: nullcontext(Counter())

    async def measure() -> Figures:
        async with contender.open_batch(url, Path(root), workload.api) as batch:
            if (said := await batch(WARM_UP, 1)) != [summary(WARM_UP_TURNS)]:
                sys.exit(f"the warm-up child said {said}")
            first = {"first_ms": time.process_time() * 1000}
            if workload.cancel:
                return await cancel(batch, workload, loop, int(status_port), sample)
            return first | await complete(batch, workload, clock, sample)

    print(json.dumps(loop.run(measure)))


if __name__ == "__main__":
    main(*sys.argv[1:])
