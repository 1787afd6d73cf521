"""Keeping the table on a terminal up to date.

Between frames the cursor is visible and rests on a blank line *above* the table, and no mode is
changed. So a kill leaves nothing to restore, and erasing from the cursor down removes the table
even after a resize has rewrapped it. rich's `Live` hides the cursor and counts lines back up.
"""

import os
import signal
import sys
import time
from contextlib import suppress

import trio
from rich.console import Console
from rich.text import Text

from aether_orchestra._cli.table import frame
from aether_orchestra._cli.terminal import Terminal
from aether_orchestra._core.batch_state import BatchState

_FRAME_SECONDS = 0.2
_REST_PER_WORK = 20  # so that a huge batch gets fewer frames, not less of the processor
_CLEAR_LINE = "\x1b[2K"
_CLEAR_BELOW = "\x1b[J"
# No cursor and no wrapping while a frame is written: terminals differ on how wide an emoji is.
_BEGIN, _END = "\x1b[?25l\x1b[?7l\r", "\x1b[?7h\x1b[?25h"


async def show_table(
    batch: BatchState, terminal: Terminal, child_id: str | None, age: float
) -> None:
    """Draw the batch, or that child, until it ends, and leave its last state on the screen."""
    table = _Table(batch, terminal, child_id, age)
    terminal.make_way = table.erase
    try:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(table.keep_drawing)
            nursery.start_soon(table.erase_before_suspending)
            await (batch.wait_for(child_id) if child_id else batch.wait())
            nursery.cancel_scope.cancel()
    finally:
        terminal.make_way = None
        table.erase()
    _write("".join(f"\n{line}" for line in table.lines(*_window())) + "\n\n")


class _Table:
    def __init__(
        self, batch: BatchState, terminal: Terminal, child_id: str | None, age: float
    ) -> None:
        self._batch, self._terminal, self._child_id = batch, terminal, child_id
        self._console = Console(stderr=True, force_terminal=True)
        self._began = trio.current_time() - age
        self._shown: tuple[tuple[int, int], list[str]] | None = None
        self._rendered: dict[object, str] = {}  # the last frame's lines, since few of them change
        self._thread = trio.CapacityLimiter(1)

    def lines(self, columns: int, rows: int) -> list[str]:
        # The last column stays free, and rows for the cursor and for what was printed before.
        seconds = trio.current_time() - self._began
        lines = frame(self._batch, seconds, max(columns - 1, 1), max(rows - 4, 1), self._child_id)
        keys = [(line.plain, line.style, *line.spans) for line in lines]
        self._rendered = {
            key: self._rendered.get(key) or self._render(line)
            for key, line in zip(keys, lines, strict=True)
        }
        return [self._rendered[key] for key in keys]

    def _render(self, line: Text) -> str:
        with self._console.capture() as captured:
            self._console.print(line, soft_wrap=True, end="")
        return captured.get()

    def erase(self) -> None:
        if self._shown is not None:
            self._shown = None
            _write(f"\r{_CLEAR_BELOW}")

    async def keep_drawing(self) -> None:
        while True:
            async with self._terminal.screen():
                began, window = time.thread_time(), _window()
                now = (window, self.lines(*window)) if _in_foreground() else None
                work = time.thread_time() - began
                if now is not None and now != self._shown:
                    # In a thread, so that Ctrl-S or a slow link holds up no child.
                    data = _redraw(now[1])
                    await trio.to_thread.run_sync(_write, data, limiter=self._thread)
                    self._shown = now
            await trio.sleep(max(_FRAME_SECONDS, work * _REST_PER_WORK))

    async def erase_before_suspending(self) -> None:
        """On Ctrl-Z, the shell's prompt must not land inside the table."""
        while signal.getsignal(signal.SIGTSTP) == signal.SIG_DFL:
            with trio.open_signal_receiver(signal.SIGTSTP) as signals:
                await anext(signals)
            async with self._thread:
                self.erase()
                signal.raise_signal(signal.SIGTSTP)


def _redraw(lines: list[str]) -> str:
    body = "".join(f"\n{_CLEAR_LINE}{line}" for line in lines)
    return f"{_BEGIN}{_CLEAR_LINE}{body}{_CLEAR_BELOW}\r\x1b[{len(lines)}A{_END}"


def _write(data: str) -> None:
    with suppress(OSError):  # the work goes on if its terminal has gone
        sys.stderr.write(data)
        sys.stderr.flush()


def _window() -> tuple[int, int]:
    columns = rows = 0
    with suppress(OSError):
        columns, rows = os.get_terminal_size(2)
    return columns or 80, rows or 24


def _in_foreground() -> bool:
    """A background job must not draw over the shell."""
    try:
        return os.tcgetpgrp(2) == os.getpgrp()
    except OSError:  # not our controlling terminal, so no job control applies
        return True
