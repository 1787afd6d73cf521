"""The way from another thread into one trio nursery."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context
from typing import Any, TypeVar

import trio

from aether_orchestra._core.errors import UsageError
from aether_orchestra._util.groups import lone

T = TypeVar("T")


async def outwait(future: "asyncio.Future[Any]") -> None:
    """Wait for clean-up, which has its own bounds, however often the task is cancelled."""
    import anyio

    cancelled = None
    # An anyio scope would otherwise cancel the task again on every turn of the loop.
    with anyio.CancelScope(shield=True):
        while not future.done():
            try:
                await asyncio.wait([future])
            except asyncio.CancelledError as error:
                cancelled = error
    if cancelled:
        raise cancelled


def signal(future: "asyncio.Future[None]") -> None:
    """Complete an asyncio future from any thread."""
    with suppress(RuntimeError):  # Its loop has closed, so nobody waits.
        future.get_loop().call_soon_threadsafe(future.set_result, None)


def _settle(future: Future[T], function: Callable[[], T]) -> None:
    try:
        future.set_result(function())
    except BaseException as error:
        future.set_exception(error)


class Link:
    """Made and closed in trio. Only its caller or `close` cancels a call, so each is told once."""

    def __init__(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery
        self._token = trio.lowlevel.current_trio_token()
        self._scopes: set[trio.CancelScope] = set()
        self._closed = False

    def close(self) -> None:
        self._closed = True
        for scope in self._scopes:
            scope.cancel()

    def now(self, function: Callable[[], T]) -> T:
        """Block for a function that does not wait. Raises `trio.RunFinishedError` if too late."""
        result: Future[T] = Future()
        self._token.run_sync_soon(copy_context().run, _settle, result, function)
        return result.result()

    def soon(self, function: Callable[..., object], *args: object) -> None:
        """Queue a function that cannot fail. Once the link is closed it is dropped."""
        with suppress(trio.RunFinishedError):
            self._token.run_sync_soon(lambda: self._closed or function(*args))

    async def call(
        self, function: Callable[[], Awaitable[T]], undo: Callable[[T], object] | None = None
    ) -> T:
        """Await trio code from asyncio, with the caller's context variables.

        Cancelling this cancels that, and waits for its clean-up. `undo` gets a result that came
        too late to be returned.
        """
        ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        result: Future[T] = Future()
        scope = trio.CancelScope(shield=True)

        async def run() -> None:
            try:
                with scope:
                    await trio.lowlevel.checkpoint_if_cancelled()
                    result.set_result(await function())
            except BaseException as error:
                result.set_exception(lone(error))
            finally:
                self._scopes.discard(scope)
                signal(ended)

        def begin() -> None:
            if self._closed:
                signal(ended)
            else:
                self._scopes.add(scope)
                self._nursery.start_soon(run)

        try:
            self._token.run_sync_soon(copy_context().run, begin)
        except trio.RunFinishedError:
            ended.set_result(None)
        try:
            await asyncio.wait([ended])
        except asyncio.CancelledError:
            self.soon(scope.cancel)
            try:
                await outwait(ended)
            finally:
                if undo and result.done() and not result.exception():
                    self.soon(undo, result.result())
            raise
        if not result.done():
            raise UsageError("the call that this context was given to has ended")
        return result.result()
