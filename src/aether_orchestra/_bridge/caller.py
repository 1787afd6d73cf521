"""Running a program's own code where it belongs: on its event loop, or in a thread.

The code is given a `Portal` back into the engine. When the engine cancels it, it has
`GRACE_SECONDS` to end; nothing can force a task or a thread to.
"""

import asyncio
import inspect
import logging
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context
from threading import Thread
from typing import Protocol, TypeVar

import trio

from aether_orchestra._bridge.link import Link
from aether_orchestra._util.groups import unwrapped

T = TypeVar("T")

logger = logging.getLogger("aether_orchestra")

GRACE_SECONDS = 5
# Set in a trio run that serves an asyncio program.
LOOP = trio.lowlevel.RunVar[asyncio.AbstractEventLoop | None]("loop", default=None)


class Portal(Protocol):
    def soon(self, function: Callable[..., object], *args: object) -> None: ...

    async def call(
        self, function: Callable[[], Awaitable[T]], undo: Callable[[T], object] | None = None
    ) -> T: ...


class _Here:
    def soon(self, function: Callable[..., object], *args: object) -> None:
        function(*args)

    async def call(
        self, function: Callable[[], Awaitable[T]], undo: Callable[[T], object] | None = None
    ) -> T:
        return await function()


async def run_on_caller_loop(
    function: Callable[[Portal], Awaitable[T]],
    what: str,
    warn: Callable[[str], None] = logger.warning,
) -> T:
    """Await the program's async code: in a task of its own, if the program runs on asyncio."""
    if (loop := LOOP.get()) is None:
        return await function(_Here())
    tasks: list[asyncio.Task[T]] = []

    def start(link: Link, finish: Callable[[Callable[[], T]], None]) -> None:
        async def run() -> T:
            return await function(link)

        def create() -> None:
            tasks.append(task := loop.create_task(run(), name=what))
            task.add_done_callback(lambda _: finish(task.result))

        loop.call_soon_threadsafe(create, context=copy_context())

    def cancel() -> None:
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(lambda: tasks[0].cancel())

    return await _away(start, cancel, what, warn)


async def in_thread(function: Callable[[Portal], T], what: str, warn: Callable[[str], None]) -> T:
    """Await the program's blocking code. The caller's permit bounds the number of threads."""
    threads: list[Thread] = []

    def start(link: Link, finish: Callable[[Callable[[], T]], None]) -> None:
        arguments = (finish, lambda: function(link))
        thread = Thread(target=copy_context().run, args=arguments, name=what, daemon=True)
        threads.append(thread)
        thread.start()

    return await _away(start, lambda: None, what, warn, lambda: threads[0].join())


async def _away(
    start: Callable[[Link, Callable[[Callable[[], T]], None]], None],
    cancel: Callable[[], None],
    what: str,
    warn: Callable[[str], None],
    join: Callable[[], None] = lambda: None,
) -> T:
    await trio.lowlevel.checkpoint_if_cancelled()
    result: Future[T] = Future()
    ended = trio.Event()

    def finish(get: Callable[[], T]) -> None:
        try:
            result.set_result(get())
        except Exception as error:
            result.set_exception(error)
        except BaseException as error:
            # A stray cancellation or exit is this call's failure, and no sibling's.
            result.set_exception(RuntimeError(f"{what} ended with {error!r}"))
        link.soon(ended.set)

    with unwrapped():
        async with trio.open_nursery() as nursery:
            link = Link(nursery)
            start(link, finish)
            try:
                await ended.wait()
            finally:
                if not ended.is_set():
                    cancel()
                    # Shielded, so that its own `finally` can run.
                    with trio.move_on_after(GRACE_SECONDS, shield=True):
                        await ended.wait()
                link.close()
                if ended.is_set():
                    join()
                else:
                    warn(f"{what} was still running {GRACE_SECONDS} s after it was cancelled.")
    return result.result()


def is_async(function: object) -> bool:
    """Of functions, wrapped or not, and of callable objects."""
    forms = (function, type(function).__call__)
    return callable(function) and any(
        inspect.iscoroutinefunction(each)
        for form in forms
        for each in (form, inspect.unwrap(form))  # type: ignore[arg-type]
    )
