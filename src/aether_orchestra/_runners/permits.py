"""Queues for what a machine has little of: room for checkouts, and cores for checks."""

import os
from collections.abc import AsyncIterator, Hashable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, nullcontext
from weakref import WeakValueDictionary

import trio

from aether_orchestra._core.context import ChildContext
from aether_orchestra._settings.definitions import Settings, StdioServer
from aether_orchestra._util.open_files import most_checkouts, most_tool_calls

_AHEAD = 4  # checkouts beyond `max_concurrency`, so that making one overlaps with others' work
_BEING_WRITTEN = 8


class Permits:
    """One orchestra's. Waiting for one is off the child's clock."""

    def __init__(self) -> None:
        self._queues: WeakValueDictionary[Hashable, trio.Semaphore] = WeakValueDictionary()

    def checkout(
        self, settings: Settings, context: ChildContext
    ) -> AbstractAsyncContextManager[None]:
        """For as long as a child has its worktree.

        Each depth has its own, as a parent keeps its worktree while its children need theirs.
        """
        agents, depth = settings.agents.values(), context.depth
        servers = max(
            (sum(isinstance(s, StdioServer) for s in a.servers) for a in agents), default=0
        )
        room = max(most_checkouts(servers) >> (depth - 1), 1)
        own, shared = (
            min(room, cap + min(cap, _AHEAD))
            for limits in (context.limits, settings.limits)
            for cap in [limits.max_concurrency or room]
        )
        batch = ("checkout", context.batch_id, own)
        return self._hold(context, {batch: own, ("checkout", depth, shared): shared})

    def disk(self, context: ChildContext) -> AbstractAsyncContextManager[None]:
        """While a worktree is made or saved."""
        return self._hold(context, {"disk": min(_BEING_WRITTEN, -(-most_tool_calls() // 4))})

    def check(
        self, settings: Settings, context: ChildContext | None = None
    ) -> AbstractAsyncContextManager[None]:
        """While a check or a `setup` runs."""
        shared = min(settings.limits.max_checks or os.cpu_count() or 1, most_tool_calls())
        sizes: dict[Hashable, int] = {}
        if context and (own := context.limits.max_checks):
            sizes["check", context.batch_id, own] = own
        return self._hold(context, sizes | {("checks", shared): shared})

    @asynccontextmanager
    async def _hold(
        self, context: ChildContext | None, sizes: dict[Hashable, int]
    ) -> AsyncIterator[None]:
        async with AsyncExitStack() as held:
            with context.waiting() if context else nullcontext():
                for key, size in sizes.items():
                    queue = self._queues.setdefault(key, trio.Semaphore(size))
                    await held.enter_async_context(queue)
            yield
