"""`run` on a real pseudo-terminal."""

import json
import os
import select
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import pytest

from support.asking import GATED, script
from support.model_server import call, report
from support.project import CLI
from support.waiting import PATIENCE, block_until

PROMPT = "decision [allow/deny]: "
# Makes stderr the controlling terminal, as a shell would have.
LOGIN = (
    "import fcntl, os, sys, termios; fcntl.ioctl(2, termios.TIOCSCTTY, 0);"
    "os.execv(sys.argv[1], sys.argv[1:])"
)


class Screen:
    def __init__(self, process, fd):
        self.process, self.fd, self.unread = process, fd, b""

    def expect(self, text):
        """All that was shown, up to and including `text`."""
        deadline = time.monotonic() + PATIENCE
        while text.encode() not in self.unread:
            assert select.select([self.fd], [], [], max(0, deadline - time.monotonic()))[0]
            self.unread += os.read(self.fd, 65536)
        before, found, self.unread = self.unread.partition(text.encode())
        return (before + found).decode()

    def type(self, text):
        os.write(self.fd, text.encode())

    def items(self):
        return json.loads(self.process.communicate(timeout=PATIENCE)[0])["results"]


@pytest.fixture(autouse=True)
def _gated(project, model, monkeypatch):
    monkeypatch.setenv("TERM", "dumb")  # test_live_table.py asks them over the table
    project.configure(mcps=[GATED])
    model.script = script


@contextmanager
def terminal(project, *prompts, command=None):
    """The tasks come on stdin, so the answers cannot."""
    tasks = {"tasks": [{"agentName": "worker", "prompt": prompt} for prompt in prompts]}
    ours, theirs = os.openpty()
    command = command or [CLI, "run", "--dir", project.root, "--json", "--tasks", "-"]
    with (
        project.write("tasks.json", json.dumps(tasks)).open() as stdin,
        subprocess.Popen(
            [sys.executable, "-c", LOGIN, *command],
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=theirs,
            start_new_session=True,
        ) as process,
    ):
        try:
            yield Screen(process, ours)
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)


def test_questions_come_one_at_a_time_and_progress_waits(project, model):
    gate = threading.Event()

    def reply(seen):
        if not seen.prompt.startswith("late"):
            return script(seen)
        return report("late") if seen.turn else call("coding__list_files").when(gate)

    model.script = reply
    with terminal(project, "bash touch one", "bash touch two", "late") as screen:
        screen.type("allow\n")  # typed ahead, so it answers nothing
        first = screen.expect(PROMPT).partition(" asks ")[2]
        gate.set()
        block_until(lambda: any(r.prompt.startswith("late") and r.turn for r in model.requests))
        screen.type("\n")
        assert screen.expect(PROMPT).split() == f"That is required. {PROMPT}".split()
        screen.type("Allow\n")
        assert "task_2 worker: coding__list_files" in screen.expect(PROMPT)
        screen.type("deny\n")
        summaries = [item["report"]["summary"] for item in screen.items()]
    allowed, denied = ("one", "two") if "| touch one" in first else ("two", "one")
    assert (project.root / allowed).exists()
    assert not (project.root / denied).exists()
    assert sum("said no" in summary for summary in summaries) == 1


def test_a_form_is_filled_in_then_a_question_dismissed_then_ctrl_c(project, model):
    properties = {
        "age": {"type": "integer", "title": "Age"},
        "pets": {"type": "array", "items": {"enum": ["cat", "dog"]}},
        "city": {"type": "string", "default": "Oslo"},
        "note": {"type": "string"},
    }
    replies = [
        call("survey__ask_user", message="Who?\x1b[2J", schema={"properties": properties}),
        call("survey__ask_user", message="Sure?", schema={"properties": {}}),
        *[call("coding__bash", command="touch made")] * 2,
    ]
    model.script = lambda seen: replies[seen.turn]
    with terminal(project, "go") as screen:
        assert "\x1b" not in screen.expect("Age [optional]: ")
        screen.type("old\n")
        screen.expect("must be a whole number")
        screen.type("41\ncat, dog\n\n探す\n")
        screen.expect("answer [yes/no]: ")
        screen.type("n\n")
        screen.expect(PROMPT)
        screen.type("\x04")
        screen.expect(PROMPT)
        screen.type("\x03")
        screen.expect("The question is withdrawn.")
        assert [item["reason"] for item in screen.items()] == ["cancelled"]
    assert screen.process.returncode == 130
    form, no, dismissed = model.requests[-1].results
    data = "age: 41", "pets:", "- cat", "- dog", "city: Oslo", "note: 探す"
    assert form == "\n  ".join(["accepted: true\ndata:", *data])
    assert no == "accepted: false"
    assert "dismissed" in dismissed
    assert not (project.root / "made").exists()


# `run` has no way to cancel a single child, so this drives its terminal from Python.
CANCEL_ONE = """
import signal, sys, trio
from aether_orchestra import Job, open_orchestra
from aether_orchestra._cli.terminal import Terminal

async def main():
    with trio.open_signal_receiver(signal.SIGUSR1) as signals:
        async with open_orchestra(sys.argv[1], on_question=Terminal().ask) as orchestra:
            first = await orchestra.start([Job("worker", "bash touch one")])
            await anext(signals)
            second = await orchestra.start([Job("worker", "bash touch two")])
            first.cancel(first.snapshot()[0].child_id)
            await second.wait()

trio.run(main)
"""


def test_a_reply_to_a_withdrawn_question_does_not_answer_the_next(project):
    with terminal(project, command=[sys.executable, "-c", CANCEL_ONE, project.root]) as screen:
        screen.expect(PROMPT)
        screen.type("allow")
        screen.process.send_signal(signal.SIGUSR1)
        screen.expect("The question is withdrawn.")
        assert "| touch two" in screen.expect(PROMPT)
        screen.type("\n")
        screen.expect("That is required.")
        screen.type("deny\n")
        assert screen.process.wait(PATIENCE) == 0
    assert not list(project.root.glob("[ot][nw][eo]"))


def test_without_a_terminal_there_is_nobody(project):
    done = project.cli("run", "-t", "worker", "bash touch made", stdin="allow\n")
    assert "nobody to ask" in done.stdout
    assert not (project.root / "made").exists()
