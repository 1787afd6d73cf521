"""How much longer 50 children take than one, at two turns of 1 s each."""

import os
import tempfile
import time

import trio

from aether_orchestra import Job, Succeeded, open_orchestra
from support.model_server import ModelServer, call, report, turns
from support.project import Project


async def main() -> None:
    script = turns(call("coding__read_file", filePath="a.txt").after(1), report("Read.").after(1))
    with ModelServer(script) as model, tempfile.TemporaryDirectory() as root:
        os.environ["AETHER_HOME"] = os.environ["AETHER_ORCHESTRA_STATE"] = f"{root}/home"
        os.environ["AETHER_ORCHESTRA_TRUST"] = "1"
        Project(root, model.url).write("a.txt", "A fact.")
        async with open_orchestra(root) as orchestra:

            async def seconds(children: int) -> float:
                began = time.perf_counter()
                outcomes = await orchestra.run([Job("worker", "Read a.txt.")] * children)
                assert all(isinstance(outcome, Succeeded) for outcome in outcomes)
                return time.perf_counter() - began

            await seconds(1)  # loads what is imported on first use
            one, fifty = await seconds(1), await seconds(50)
    print(f"1 child: {one:.2f} s; 50 children: {fifty:.2f} s; ratio {fifty / one:.2f}")


if __name__ == "__main__":
    trio.run(main)
