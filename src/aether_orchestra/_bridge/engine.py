"""A trio thread for an asyncio program. It lives only while a call is in flight."""

import asyncio
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import TypeVar

import trio

from aether_orchestra._bridge.caller import LOOP
from aether_orchestra._bridge.link import Link, outwait, signal
from aether_orchestra._core.errors import UsageError

T = TypeVar("T")


class _Run:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.users = 0
        self._stop = trio.Event()
        self._ended: asyncio.Future[None] = loop.create_future()
        self._ready: Future[Link] = Future()
        # A daemon: a program that drops its loop without closing us must still be able to exit.
        self._thread = threading.Thread(target=self._work, name="aether-orchestra", daemon=True)
        self._thread.start()
        self.link = self._ready.result()

    def _work(self) -> None:
        try:
            trio.run(self._main)
        except BaseException as error:
            if self._ready.done():
                raise
            self._ready.set_exception(error)
        finally:
            signal(self._ended)

    async def _main(self) -> None:
        LOOP.set(self.loop)
        async with trio.open_nursery() as nursery:
            self._ready.set_result(Link(nursery))
            await self._stop.wait()

    async def close(self) -> None:
        self.link.soon(self._stop.set)
        try:
            await outwait(self._ended)
        finally:
            if self._ended.done():
                self._thread.join()


class Engine:
    """Runs the calls of one orchestra, and of its batches even after it has closed."""

    def __init__(self) -> None:
        self._run: _Run | None = None

    def now(self, function: Callable[[], T]) -> T:
        """Call a function that does not wait. With no thread left, nothing can race with it."""
        if run := self._run:
            with suppress(trio.RunFinishedError):
                return run.link.now(function)
        return function()

    async def call(
        self, function: Callable[[], Awaitable[T]], undo: Callable[[T], object] | None = None
    ) -> T:
        async with self._linked() as link:
            return await link.call(function, undo)

    @asynccontextmanager
    async def enter(self, manager: AbstractAsyncContextManager[T]) -> AsyncIterator[T]:
        """Hold a trio context manager open, in one trio task, for the length of the block."""
        entered: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        values: list[T] = []
        leave = trio.Event()

        async def hold() -> None:
            async with manager as value:
                values.append(value)
                signal(entered)
                await leave.wait()

        async with self._linked() as link:
            holder = asyncio.create_task(link.call(hold))
            try:
                await asyncio.wait([entered, holder], return_when=asyncio.FIRST_COMPLETED)
                if not values:
                    holder.result()
                yield values[0]
            finally:
                link.soon(leave.set)
                if not values:
                    holder.cancel()
                await outwait(holder)
                if values and not holder.cancelled():
                    holder.result()

    @asynccontextmanager
    async def _linked(self) -> AsyncIterator[Link]:
        loop = asyncio.get_running_loop()
        run = self._run = self._run or _Run(loop)
        if run.loop is not loop:
            raise UsageError("this orchestra belongs to the event loop that opened it")
        run.users += 1
        try:
            yield run.link
        finally:
            run.users -= 1
            if not run.users:
                self._run = None
                await run.close()
