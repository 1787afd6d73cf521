"""The engine's seams as a program implements them: with the narrow `Context`."""

from typing import Protocol

from aether_orchestra._core.messages import Json, ToolResult, ToolSpec
from aether_orchestra._core.outcomes import Job, Outcome
from aether_orchestra._program.context import Context


class Runner(Protocol):
    """Runs one child to its end, in place of our loop. Text is the summary of a success."""

    async def __call__(self, job: Job, context: Context, /) -> Outcome | str: ...


class Tool(Protocol):
    """Something that a model can call. A `ToolError` goes back to the model as an error."""

    @property
    def spec(self) -> ToolSpec: ...

    async def __call__(self, arguments: Json, context: Context, /) -> ToolResult: ...
