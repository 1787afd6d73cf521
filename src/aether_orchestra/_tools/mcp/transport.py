"""What a connection needs from a transport, beyond its messages."""

from abc import ABC, abstractmethod
from contextlib import AbstractAsyncContextManager
from typing import Any

import trio

MAX_MESSAGE_BYTES = 64 * 1024 * 1024


class Transport(ABC):
    """One use of a transport. It knows things about a failure that the SDK's errors leave out."""

    def __init__(self) -> None:
        self.ended = trio.Event()
        self.ending = "was disconnected"

    def end(self, why: str) -> None:
        """Take no new calls. The first reason stands."""
        if not self.ended.is_set():
            self.ending = why
            self.ended.set()

    @abstractmethod
    def open(self) -> AbstractAsyncContextManager[Any]:
        """The transport, for `mcp.Client`."""

    @abstractmethod
    def explain(self, error: BaseException) -> str | None:
        """The real cause of a request's error, if the transport knows better than the error."""

    def last_words(self) -> str:
        """What the server has logged lately, to follow a message."""
        return ""
