"""A command in a terminal window: a real pseudo-terminal, read by a terminal emulator."""

import os
import select
import subprocess
import sys
import termios
import time
from contextlib import contextmanager

import pyte

from support.waiting import PATIENCE

_LOGIN = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"


class Window:
    """`raw` is every byte that was written to it."""

    def __init__(self, process, fd, columns, rows):
        self.process, self.fd, self.raw = process, fd, b""
        self.screen = pyte.HistoryScreen(columns, rows, history=10_000)
        self._stream = pyte.ByteStream(self.screen)

    @property
    def text(self):
        return "\n".join(line.rstrip() for line in self.screen.display).rstrip()

    @property
    def all_text(self):
        """With what has scrolled off the top."""
        gone = ("".join(c.data for _, c in sorted(r.items())) for r in self.screen.history.top)
        return "\n".join([*gone, self.text])

    def read(self, seconds=0.05):
        """Take what is there, waiting this long for it. Returns whether there was any."""
        if not select.select([self.fd], [], [], seconds)[0]:
            return False
        self.raw += (data := os.read(self.fd, 65536))
        self._stream.feed(data)
        return True

    def until(self, condition, seconds=PATIENCE):
        """The screen's text, once it holds the string or passes the test, between two frames."""
        holds = condition if callable(condition) else lambda text: condition in text
        deadline = time.monotonic() + seconds
        while self.read() or self.screen.cursor.hidden or not holds(self.text):
            assert time.monotonic() < deadline, self.text
        return self.text

    def finish(self):
        """The exit code, once all the output is in."""
        self.until(lambda _: self.process.poll() is not None)
        while self.read(0):
            pass
        return self.process.returncode

    def type(self, text):
        os.write(self.fd, text.encode())

    def resize(self, columns, rows):
        self.screen.resize(rows, columns)
        termios.tcsetwinsize(self.fd, (rows, columns))


@contextmanager
def open_window(command, cwd, columns=100, rows=24, **env):
    steering = ("NO_COLOR", "COLUMNS", "LINES", "COLORTERM")
    env = {k: v for k, v in os.environ.items() if k not in steering} | {"TERM": "xterm"} | env
    ours, theirs = os.openpty()
    termios.tcsetwinsize(ours, (rows, columns))
    command = [sys.executable, "-c", _LOGIN, *command]
    with subprocess.Popen(command, cwd=cwd, stdin=theirs, env=env) as process:
        try:
            yield Window(process, ours, columns, rows)
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)
