"""What a program's tools and runner know of their child, wherever they run."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import final

from aether_orchestra._bridge.caller import Portal
from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.errors import UsageError
from aether_orchestra._core.events import Event, Notice, TextDelta, ToolEnded, ToolStarted
from aether_orchestra._core.limits import Limits
from aether_orchestra._core.messages import Json
from aether_orchestra._core.outcomes import Job, Outcome
from aether_orchestra._core.questions import Answer
from aether_orchestra._delegation.jobs import check_jobs, check_options
from aether_orchestra._program.meter import Meter, Turn


def checked(event: Event) -> Event:
    """Checked on the program's side, where a mistake can be raised to it."""
    match event:
        case (
            Notice(str(), None | int() | float())
            | TextDelta(str())
            | ToolStarted(str(), str(), str())
            | ToolEnded(str(), str(), str(), str())
        ):
            return event
    raise UsageError(
        f"emit takes a Notice, TextDelta, ToolStarted or ToolEnded that holds text, not {event!r}"
    )


@final
class Context:
    """A child's place in its batch, for the length of one call of a tool or a runner.

    `batch_id`, `child_id`, `task_id`, `agent_name` and `depth` say which child it is, and `limits`
    what binds it. `directory` is where it works, which may be a worktree.
    """

    def __init__(self, inner: ChildContext, portal: Portal, meter: Meter | None = None) -> None:
        self._inner = inner
        self._portal = portal
        self._meter = meter
        self.batch_id: str = inner.batch_id
        self.child_id: str = inner.child_id
        self.task_id: str = inner.task_id
        self.agent_name: str = inner.agent_name
        self.depth: int = inner.depth
        self.directory: Path = inner.directory
        self.limits: Limits = inner.limits

    def emit(self, event: Event) -> None:
        """Tell the batch's watchers. This never blocks."""
        self._portal.soon(self._inner.emit, checked(event))

    def warn(self, message: str) -> None:
        """Add a warning to the child's outcome, once."""
        self._portal.soon(self._inner.warn, str(message))

    async def ask(self, message: str, schema: Json | None = None) -> Answer:
        """Put a question to `on_question`, off the child's clock. Raises `Unanswered`.

        Without a schema, the question is one of yes or no.
        """
        return await self._portal.call(partial(self._inner.ask, message, schema))

    async def spawn(
        self, jobs: Iterable[Job], *, limits: Limits | None = None, context: str | None = None
    ) -> list[Outcome]:
        """Run a batch inside this child's limits and budget, and return its outcomes.

        Raises `UsageError` if it would go past `max_depth` or `max_children`.
        """
        given, options = check_jobs(jobs), check_options(limits, context)

        async def run() -> list[Outcome]:
            batch = await self._inner.spawn(given, limits=options.limits, context=options.context)
            return await batch.wait()

        return await self._portal.call(run)

    @asynccontextmanager
    async def turn(
        self, *, max_tokens: int, max_cost_usd: float | None = None
    ) -> AsyncIterator[Turn]:
        """Around each model request of a runner: count it, and hold its worst case in the budget.

        Raises `LimitReached` if a limit forbids it. Unless the block calls `used` on what it is
        given, the whole worst case is charged.
        """
        if (meter := self._meter) is None:
            raise UsageError("only a runner takes turns; a tool's child takes its own")
        worst = Limits(max_tokens=max_tokens, max_cost_usd=max_cost_usd)
        turn = await self._portal.call(partial(meter.begin, worst), undo=meter.withdraw)
        try:
            yield turn
        finally:
            self._portal.soon(meter.end, turn)
