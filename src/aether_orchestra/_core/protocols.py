"""The engine's seams. A feature wraps one of these; it does not add a branch to the loop.

Programs implement the `Runner` and `Tool` of `aether_orchestra`, whose context is narrower.
"""

from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from typing import Protocol, TypeAlias

from aether_orchestra._core.batch_state import BatchState, Slot
from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.events import Emit
from aether_orchestra._core.messages import Json, Request, Response, ToolResult, ToolSpec
from aether_orchestra._core.outcomes import Job, Outcome

# Runs one child to its end. The batch fills in the outcome's identity, text and usage.
RunChild: TypeAlias = Callable[[Job, ChildContext], Awaitable[Outcome]]
RunSlot: TypeAlias = Callable[[Slot], Awaitable[None]]


class Model(Protocol):
    """Takes one turn, emitting a `TextDelta` as text arrives, or raises `ModelError`."""

    async def respond(self, request: Request, emit: Emit, /) -> Response: ...


class ChildTool(Protocol):
    """Something that a model can call. A `ToolError` goes back to the model as an error."""

    @property
    def spec(self) -> ToolSpec: ...

    async def __call__(self, arguments: Json, context: ChildContext, /) -> ToolResult: ...


class BatchTracing(Protocol):
    """What a batch needs of whoever traces it."""

    def batch(self, batch: BatchState) -> AbstractContextManager[object]: ...

    def child(self, run_slot: RunSlot) -> RunSlot:
        """Wraps more than the runner, which cannot tell a timeout from a cancellation."""
