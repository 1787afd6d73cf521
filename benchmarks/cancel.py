"""How long after cancelling 100 children no task, socket or process of theirs is left.

Each floor stops as many bare connections, or bare process groups, with no runtime around them.
"""

import json
import os
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from statistics import median

import trio

from aether_orchestra import Job, Limits, Orchestra, open_orchestra
from support.model_server import ModelServer, call, say, turns
from support.processes import living_tasks, open_descriptors, pids_in
from support.project import Project
from support.waiting import until

CHILDREN = 100
ROUNDS = 3
COMMAND = "echo $$ >> pids; exec sleep 600"


def exists(pid: int) -> bool:
    with suppress(ProcessLookupError):
        os.kill(pid, 0)
        return True
    return False


async def seconds_until(quiet: Callable[[], bool], began: float) -> float:
    with trio.fail_after(60):
        while not quiet():  # noqa: ASYNC110
            await trio.sleep(0.001)
    return time.perf_counter() - began


async def cancel(orchestra: Orchestra, model: ModelServer, pids: Path, commands: bool) -> float:
    await trio.Path(pids).write_text("")
    # Connections that the pool keeps for the next request are idle, and no child's.
    tasks, descriptors = living_tasks(), open_descriptors() - 2 * model.open_connections
    descriptors += 1  # A private journal moves to a temporary file once it outgrows its cache.
    batch = await orchestra.start([Job("worker", "Go.")] * CHILDREN)
    if commands:
        await until(lambda: len(pids_in(pids)) == CHILDREN)
    else:
        await until(lambda: all(child.output for child in batch.snapshot()))
    started, began = pids_in(pids), time.perf_counter()
    batch.cancel()
    await batch.wait()
    return await seconds_until(
        lambda: (
            living_tasks() <= tasks
            and not model.in_flight
            and open_descriptors() - 2 * model.open_connections <= descriptors
            and not any(map(exists, started))
        ),
        began,
    )


async def close_sockets(model: ModelServer) -> float:
    body = json.dumps({"messages": []})
    request = f"POST /chat/completions HTTP/1.1\r\ncontent-length: {len(body)}\r\n\r\n{body}"
    with ExitStack() as stack:
        for _ in range(CHILDREN):
            address = ("127.0.0.1", int(model.url.rpartition(":")[2]))
            stack.enter_context(socket.create_connection(address)).sendall(request.encode())
        await until(lambda: model.in_flight == CHILDREN)
        began = time.perf_counter()
    return await seconds_until(lambda: not model.in_flight, began)


def kill_groups(pids: Path) -> float:
    pids.write_text("")
    argv = ["bash", "-c", COMMAND]
    group = [subprocess.Popen(argv, cwd=pids.parent, process_group=0) for _ in range(CHILDREN)]
    while len(pids_in(pids)) < CHILDREN:
        time.sleep(0.01)
    began = time.perf_counter()
    for process in group:
        os.killpg(process.pid, signal.SIGTERM)
    for process in group:
        process.wait()
    return time.perf_counter() - began


def show(name: str, rounds: list[tuple[float, float]]) -> None:
    ours, floors = zip(*rounds, strict=True)
    print(
        f"{name}: quiet after {median(ours):.3f} s (worst {max(ours):.3f} s); "
        f"floor {median(floors):.3f} s; ratio {median(ours) / median(floors):.1f}"
    )


async def main() -> None:
    with ModelServer() as model, tempfile.TemporaryDirectory() as root:
        os.environ["AETHER_HOME"] = os.environ["AETHER_ORCHESTRA_STATE"] = f"{root}/home"
        os.environ["AETHER_ORCHESTRA_TRUST"] = "1"
        pids = Project(root, model.url).root / "pids"
        async with open_orchestra(root, limits=Limits(max_concurrency=CHILDREN)) as orchestra:
            model.script = turns(call("coding__bash", command="true"), say('{"summary": "ok"}'))
            await orchestra.run([Job("worker", "Go.")])  # starts what the orchestra keeps
            for name, reply in [
                ("mid-stream", say("Thinking aloud.").stall()),
                ("mid-command", call("coding__bash", command=COMMAND)),
            ]:
                model.script, commands, rounds = turns(reply), bool(reply.tool_calls), []
                for _ in range(ROUNDS):
                    ours = await cancel(orchestra, model, pids, commands)
                    floor = kill_groups(pids) if commands else await close_sockets(model)
                    rounds.append((ours, floor))
                show(name, rounds)
    print(f"load average: {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")


if __name__ == "__main__":
    trio.run(main)
