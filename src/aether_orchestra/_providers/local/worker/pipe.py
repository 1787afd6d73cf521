"""The worker's messages to its parent: one JSON object a line."""

import json
import os
import time
from typing import Any

_PROGRESS_SECONDS = 0.25


class ParentPipe:
    """Takes over stdout. Whatever a library prints there goes to stderr instead."""

    def __init__(self) -> None:
        self._pipe = os.dup(1)
        os.dup2(2, 1)
        self._message = ""
        self._sent = 0.0

    def send(self, **message: Any) -> None:
        os.write(self._pipe, json.dumps(message).encode() + b"\n")

    def progress(self, message: str, fraction: float | None = None) -> None:
        """Show that work goes on. The parent gives up on a worker that falls silent."""
        now = time.monotonic()
        if message != self._message or now - self._sent >= _PROGRESS_SECONDS:
            self._message, self._sent = message, now
            self.send(progress=message, fraction=fraction)
