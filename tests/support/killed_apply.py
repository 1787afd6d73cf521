"""Applies an id again and again, each time in a fork that is killed at a random step.

A step is a change to the file system, once the plan's folder is there. Every fork first finishes
or undoes what the last one left, and can be killed doing that too. It prints how each round ended.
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


def command(root, arguments, number=None, steps=0):
    """Whether the command was signalled, which it is after that many steps."""

    def hook(event, about):
        nonlocal steps
        if event in STEPS and str(about[0]).startswith(str(root)) and (steps := steps - 1) == 0:
            os.kill(os.getpid(), number)

    if (pid := os.fork()) == 0:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        if number:
            sys.addaudithook(hook)
        with suppress(SystemExit):
            main([*arguments, "--dir", str(root)])
        os._exit(int(bool(number) and steps <= 0))
    return os.waitpid(pid, 0)[1] != 0


def rounds(root, key, count):
    draw, before = random.Random(0), files(root)
    pristine = shutil.copytree(root, root.with_name("pristine"), symlinks=True)
    command(root, ["apply", key])
    after, kills = files(root), 0
    assert after != before
    while kills < count:
        if files(root) == after:
            shutil.rmtree(root)
            shutil.copytree(pristine, root, symlinks=True)
        number = draw.choice([signal.SIGKILL] * 9 + [signal.SIGTERM])
        kills += command(root, ["apply", key], number, draw.randint(1, 60))
        if number == signal.SIGKILL:
            kills += command(root, ["discard", "0" * 32], number, draw.randint(1, 40))
            command(root, ["discard", "0" * 32])
        assert files(root) in (before, after)
        print("applied" if files(root) == after else "undone", flush=True)
    command(root, ["apply", key])
    assert files(root) == after


if __name__ == "__main__":
    rounds(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
