"""`Orchestra` and `Batch` for asyncio. A member of the engine's takes one line here."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from datetime import datetime
from functools import wraps
from typing import Any, ParamSpec, TypeVar, Unpack, cast, final

import trio
from attrs import evolve

import aether_orchestra as core
from aether_orchestra._bridge.blocking import block_on
from aether_orchestra._bridge.engine import Engine
from aether_orchestra._core.messages import Json
from aether_orchestra._orchestra.project import StrPath
from aether_orchestra._orchestra.sync import Options
from aether_orchestra._settings.definitions import AgentDefinition
from aether_orchestra.aio._mirror import Mirror, awaited, drained, immediate, read, returning

P = ParamSpec("P")
T = TypeVar("T")
U = TypeVar("U")


class _Events:
    """Fetches all that waits in one crossing, and keeps it, so a cancelled wait loses nothing."""

    def __init__(self, events: AsyncIterator[core.Event], engine: Engine) -> None:
        self._channel = cast("trio.MemoryReceiveChannel[core.Event]", events)
        self._engine = engine
        self._fetched: deque[core.Event] = deque()

    def __aiter__(self) -> "_Events":
        return self

    async def __anext__(self) -> core.Event:
        if not self._fetched:
            await self._engine.call(self._fetch)
        if not self._fetched:
            raise StopAsyncIteration
        return self._fetched.popleft()

    async def _fetch(self) -> None:
        with suppress(trio.EndOfChannel, trio.ClosedResourceError, trio.WouldBlock):
            self._fetched.append(await self._channel.receive())
            while True:
                self._fetched.append(self._channel.receive_nowait())


@final
class Batch(Mirror[core.Batch]):
    """Children that run together. Get one from `Orchestra.start` or `Orchestra.batch`."""

    id: str = read("id")
    jobs: tuple[core.Job, ...] = read("jobs")
    warnings: tuple[str, ...] = read("warnings")
    created_at: datetime = read("created_at")
    ended_at: datetime | None = read("ended_at")
    cancelled: bool = read("cancelled")
    done: bool = read("done")
    cancel = immediate(core.Batch.cancel)
    snapshot = immediate(core.Batch.snapshot)
    wait = awaited(core.Batch.wait)
    wait_for = awaited(core.Batch.wait_for)

    @asynccontextmanager
    async def watch(self) -> AsyncIterator[AsyncIterator[core.Event]]:
        """The events of the batch and its descendants, until it ends."""
        async with self._engine.enter(self._inner.watch()) as events:
            yield _Events(events, self._engine)


@final
class ParentCall(Mirror[core.ParentCall]):
    """A call that has begun. Get one from `Orchestra.start_call`."""

    child_id: str | None = read("child_id")
    seconds: float | None = read("seconds")
    owns: bool = read("owns")
    wait = awaited(core.ParentCall.wait)
    result = awaited(core.ParentCall.result)
    text = staticmethod(core.ParentCall.text)

    @property
    def batch(self) -> Batch | None:
        """What it waits for, if anything."""
        return self._inner.batch and Batch(self._inner.batch, self._engine)


def _cancel_owned(call: core.ParentCall) -> None:
    if call.batch and call.owns:
        call.batch.cancel()


@final
class Orchestra(Mirror[core.Orchestra]):
    """Runs batches for one project. Get one from `open_orchestra`."""

    agents: Sequence[AgentDefinition] = read("agents")
    problems: Sequence[core.Problem] = read("problems")
    spawn_spec: core.ToolSpec = read("spawn_spec")
    spawn_instructions: str = read("spawn_instructions")
    apply_spec: core.ToolSpec = read("apply_spec")
    max_result_chars: int = read("max_result_chars")
    run = awaited(core.Orchestra.run)
    start = returning(core.Orchestra.start, Batch, undo=core.Batch.cancel)
    batch = returning(core.Orchestra.batch, Batch)
    resume = returning(core.Orchestra.resume, Batch)
    retry = returning(core.Orchestra.retry, Batch)
    message = returning(core.Orchestra.message, Batch)
    start_call = returning(core.Orchestra.start_call, ParentCall, undo=_cancel_owned)
    transcript = awaited(core.Orchestra.transcript)
    refresh = awaited(core.Orchestra.refresh)
    apply = awaited(core.Orchestra.apply)
    diff = awaited(core.Orchestra.diff)
    discard = awaited(core.Orchestra.discard)

    @property
    def spawn_tool(self) -> core.SpawnTool:
        """`spawn_subagent` alone, for another framework. It answers with the whole result."""
        return self._tool(self._engine.now(lambda: self._inner.spawn_tool))

    @property
    def parent_tools(self) -> Sequence[core.SpawnTool]:
        """All the MCP server's tools, with its short results, for another framework."""
        return list(map(self._tool, self._engine.now(lambda: self._inner.parent_tools)))

    def _tool(self, tool: core.SpawnTool) -> core.SpawnTool:
        return evolve(
            tool, answer=lambda given: self._engine.call(lambda: tool.call(cast(Json, given)))
        )


def _opener(
    opening: Callable[P, AbstractAsyncContextManager[T]], mirror: Callable[[T, Engine], U]
) -> Callable[P, AbstractAsyncContextManager[U]]:
    @asynccontextmanager
    async def mirrored(*args: Any, **options: Any) -> AsyncIterator[U]:
        engine = Engine()
        given, options = drained(args, options)
        async with engine.enter(opening(*given, **options)) as inner:
            yield mirror(inner, engine)

    return wraps(opening)(mirrored)


open_orchestra = _opener(core.open_orchestra, Orchestra)
open_batch = _opener(core.open_batch, Batch)


def batch_result(batch: Batch, child_id: str | None = None) -> Json:
    """The result of `spawn_subagent`, as the batch stands now; or of one child alone."""
    return immediate(core.batch_result)(batch, child_id)


def run_sync(
    jobs: Iterable[core.Job],
    *,
    root: StrPath = ".",
    context: str | None = None,
    **options: Unpack[Options],
) -> list[core.Outcome]:
    """Open an orchestra with these options, run one batch and close it.

    It blocks, even where an event loop is running. Async tools and callbacks run on a new
    asyncio loop.
    """

    async def main() -> list[core.Outcome]:
        async with open_orchestra(root, **options) as orchestra:
            return await orchestra.run(jobs, context=context)

    return block_on(main, lambda main: asyncio.run(main()))
