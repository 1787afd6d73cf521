"""The CPU of 1,000 tasks in a graph, against that of the same tasks in a flat batch.

Each child reads a file and reports, with the journal on. The scripted model's thread is left out.
"""

import gc
import os
import statistics
import tempfile
import threading
import time

import trio

from aether_orchestra import Job, Succeeded, open_orchestra
from support.model_server import ModelServer, call, report, turns
from support.project import Project

TASKS, WIDTH, ROUNDS = 1000, 100, 3
PROMPT = "Read a.txt."


def layered(number: int) -> Job:
    """It waits for two tasks of the layer before its own."""
    layer, place = divmod(number, WIDTH)
    after = [f"{layer - 1}.{(place + step) % WIDTH}" for step in (0, 1)] if layer else []
    return Job("worker", PROMPT, name=f"{layer}.{place}", after=after)


SHAPES = {
    "flat": [Job("worker", PROMPT)] * TASKS,
    "ten layers": [layered(number) for number in range(TASKS)],
    "plan, each and review": [
        Job("worker", PROMPT, name="plan"),
        Job("worker", PROMPT, name="move", after=["plan"], each=TASKS - 2),
        Job("worker", PROMPT, name="review", after=["move"]),
    ],
}


async def main() -> None:
    script = turns(call("coding__read_file", filePath="a.txt"), report("Read."))
    with ModelServer(script) as model, tempfile.TemporaryDirectory() as root:
        [server] = set(threading.enumerate()) - {threading.main_thread()}
        server_clock = time.pthread_getcpuclockid(server.ident)
        os.environ["AETHER_HOME"] = os.environ["AETHER_ORCHESTRA_STATE"] = f"{root}/home"
        Project(root, model.url).write("a.txt", "A fact.")

        def cpu() -> float:
            return time.process_time() - time.clock_gettime(server_clock)

        async with open_orchestra(root, journal=True, trust=True) as orchestra:

            async def seconds(jobs: list[Job]) -> float:
                model.requests.clear()
                gc.collect()
                began = cpu()
                outcomes = await orchestra.run(jobs)
                took = cpu() - began
                assert all(isinstance(outcome, Succeeded) for outcome in outcomes)
                assert len(model.requests) == 2 * TASKS
                return took

            await seconds(SHAPES["flat"])  # loads what is imported on first use
            rounds = [{name: await seconds(SHAPES[name]) for name in SHAPES} for _ in range(ROUNDS)]
    for name in SHAPES:
        ratios = [each[name] / each["flat"] for each in rounds]
        print(
            f"{name}: {statistics.median(each[name] for each in rounds):.2f} s of CPU; ratio "
            f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        )


if __name__ == "__main__":
    trio.run(main)
