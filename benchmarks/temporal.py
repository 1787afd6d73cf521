"""How long after cancelling a batch on two Temporal workers none of its commands runs.

Needs the `temporal` extra, and Temporal's `temporal` program on PATH.
"""

import os
import tempfile
import time
from contextlib import closing
from pathlib import Path

import trio

from aether_orchestra import Job, open_orchestra
from benchmarks.cancel import exists, seconds_until
from support.farm import Farm, temporal_server
from support.model_server import ModelServer
from support.processes import until_pids
from support.project import Project
from support.repository import commit_all, run_the_prompt

RUNNING, QUEUED, ROUNDS = 16, 24, 3


async def cancel(root: Path, pids: Path) -> str:
    async with open_orchestra(root) as orchestra:
        job = Job("worker", f"echo $$ >> {pids}; exec sleep 600")
        batch = await orchestra.start([job] * (RUNNING + QUEUED))
        running = await until_pids(pids, RUNNING)
        began = time.perf_counter()
        batch.cancel()
        gone = await seconds_until(lambda: not any(map(exists, running)), began)
        await batch.wait()
        ended = time.perf_counter() - began
        return f"commands gone after {gone:.2f} s, results in after {ended:.2f} s"


def main() -> None:
    with tempfile.TemporaryDirectory() as name, ModelServer(run_the_prompt) as model:
        folder = Path(name)
        os.environ.update(AETHER_HOME=f"{name}/home", AETHER_ORCHESTRA_STATE=f"{name}/state")
        os.environ["AETHER_ORCHESTRA_TRUST"] = "1"
        project = Project(folder / "project", model.url)
        commit_all(project.root)
        with temporal_server(folder) as address, closing(Farm(project, address)) as farm:
            farm.start("a", "b", slots=RUNNING // 2)
            for n in range(ROUNDS):
                print(trio.run(cancel, project.root, folder / f"pids{n}"))


if __name__ == "__main__":
    main()
