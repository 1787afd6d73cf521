"""Our command line, drawing its live table on a terminal of 120 by 40."""

import json
import os
import pty
import resource
import subprocess
import sys
import termios
import threading
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from benchmarks.peers.contenders.ours import write_project
from benchmarks.peers.workload import WARM_UP

PROGRAM = Path(sys.executable).with_name("aether-orchestra")
started = 0.0  # CPU seconds that are not the workload's


def cpu_seconds():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - started


def run(root, prompt, children):
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (40, 120))
    drawn = bytearray()

    def look():
        with suppress(OSError):  # which is how a terminal ends
            while data := os.read(screen, 2**16):
                drawn.extend(data)

    viewer = threading.Thread(target=look)
    viewer.start()
    try:
        output = subprocess.check_output(
            [PROGRAM, "run", "--json", *["-t", "worker", prompt] * children],
            cwd=root,
            stdin=subprocess.DEVNULL,
            stderr=terminal,
            env=os.environ | {"TERM": "xterm-256color"},
        )
    finally:
        os.close(terminal)
        viewer.join()
        os.close(screen)
    if b"\x1b[" not in drawn:
        sys.exit("no table was drawn")
    return [result["report"]["summary"] for result in json.loads(output)["results"]]


@asynccontextmanager
async def open_batch(url, root, api):
    """Each run is a new process, so what a run of the warm-up child costs is taken off it."""

    def warm_up_seconds():
        before = cpu_seconds()
        run(root, WARM_UP, 1)
        return cpu_seconds() - before

    async def batch(prompt, children):
        global started
        started += start
        return run(root, prompt, children)

    write_project(url, root, api)
    start = min(warm_up_seconds() for _ in range(2))
    yield batch
