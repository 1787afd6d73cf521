"""Running async code to its end from a plain function, whatever runs on this thread already."""

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from threading import Event
from typing import Any, TypeAlias, TypeVar

import sniffio
import trio

from aether_orchestra._util.groups import unwrapped

T = TypeVar("T")
Main: TypeAlias = Callable[[], Coroutine[Any, Any, T]]

_POLL_SECONDS = 0.05


def block_on(main: Main[T], run: Callable[[Main[Any]], Any]) -> T:
    """`run(main)`, in a thread if this one has a loop. Ctrl-C cancels it and waits for it."""
    results: list[T] = []
    if not _loop_is_running():
        results.append(run(main))
        return results[0]

    import anyio

    interrupted = Event()

    async def watch(scope: anyio.CancelScope) -> None:
        while not interrupted.is_set():  # noqa: ASYNC110  # Only a thread's event suits both loops.
            await anyio.sleep(_POLL_SECONDS)
        scope.cancel()

    async def guarded() -> None:
        with unwrapped():
            async with anyio.create_task_group() as group:
                group.start_soon(watch, group.cancel_scope)
                results.append(await main())
                group.cancel_scope.cancel()

    context = copy_context()
    context.run(sniffio.current_async_library_cvar.set, None)
    with ThreadPoolExecutor(1, "aether-orchestra") as pool:
        try:
            pool.submit(context.run, run, guarded).result()
        finally:
            interrupted.set()
    return results[0]


def _loop_is_running() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return trio.lowlevel.in_trio_run()
    return True
