"""A call of a parent's tool, between its start and its answer."""

import math
from collections.abc import Awaitable, Callable
from typing import final

import trio
from attrs import frozen

from aether_orchestra._core.batch import Batch
from aether_orchestra._core.messages import Json
from aether_orchestra._delegation.result import result_text


@final
@frozen(kw_only=True)
class Caller:
    """Who calls a parent's tool, for `Orchestra.start_call`.

    `short` asks for short results, of at most `max_bytes`. Every call is answered within
    `max_seconds`. The children of a `read_only` caller change no file. A `local` one can list
    batches, and name them by the start of an id. `warnings` are added to the result.
    """

    short: bool = False
    max_bytes: int | None = None
    max_seconds: float | None = None
    read_only: bool = False
    local: bool = True
    warnings: tuple[str, ...] = ()


@final
@frozen(eq=False)
class ParentCall:
    """A call that has begun. Get one from `Orchestra.start_call`; `wait`, then take `result`.

    `batch` is what it waits for, if anything, and `child_id` the one child that it answers about.
    It answers after `seconds` at the latest. One that `owns` its batch started it, so whoever
    cancels the call should cancel that too.
    """

    _result: Callable[[], Awaitable[Json]]
    batch: Batch | None = None
    child_id: str | None = None
    seconds: float | None = None
    owns: bool = False
    _until: str | None = None

    async def wait(self) -> None:
        """Return when the answer is due. Cancelling this stops no child."""
        if self.batch is not None:
            with trio.move_on_after(math.inf if self.seconds is None else self.seconds):
                await (self.batch.wait_for(self._until) if self._until else self.batch.wait())

    async def result(self) -> Json:
        """The tool's result, as things stand."""
        return await self._result()

    @staticmethod
    def text(result: Json) -> str:
        """A result as the text whose size was fitted to the caller."""
        return result_text(result)
