"""Applies an id again and again, each time in a fork that is killed at a random step.

A step is a change to the project's folder. After a kill, an apply of an unknown id finishes or
undoes what was left, and is killed at that too. It prints how each round ended.
"""

import os
import random
import shutil
import signal
import sys
from contextlib import suppress
from pathlib import Path

from aether_orchestra._cli import main
from support.repository import files

STEPS = {"os.rename", "os.remove", "os.rmdir", "os.mkdir", "shutil.copyfile"}


def apply(root, key, number=None, at=0):
    """Signal it at a step. Gives the number of steps that it made, or None if it was killed."""
    steps = 0

    def hook(event, about):
        nonlocal steps
        if event in STEPS and str(about[0]).startswith(str(root)) and (steps := steps + 1) == at:
            os.kill(os.getpid(), number)

    if (pid := os.fork()) == 0:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        sys.addaudithook(hook)
        with suppress(SystemExit):
            main(["apply", key, "--dir", str(root)])
        os._exit(steps)
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    return None if code < 0 else code


def rounds(root, key, count):
    draw, before, unknown = random.Random(0), files(root), "0" * 32
    pristine = shutil.copytree(root, root.with_name("pristine"), symlinks=True)
    steps = apply(root, key)
    after, kills = files(root), 0
    assert after != before
    while kills < count:
        if files(root) == after:
            shutil.rmtree(root)
            shutil.copytree(pristine, root, symlinks=True)
        number = draw.choice([signal.SIGKILL] * 9 + [signal.SIGTERM])
        if apply(root, key, number, draw.randint(1, steps)) is None:
            assert number == signal.SIGKILL
            kills += 1
            while apply(root, unknown, number, draw.randint(1, 10)) is None:
                kills += 1
        assert files(root) in (before, after)
        print("applied" if files(root) == after else "undone", flush=True)
    apply(root, key)
    assert files(root) == after


if __name__ == "__main__":
    rounds(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
