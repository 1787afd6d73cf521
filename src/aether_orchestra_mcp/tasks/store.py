"""Work that outlives its request, in no dialect and for any tool.

- A Task ends once; after that its status never changes.
- A running Task never expires. An ended one is kept for its ttl, counted from its end; after
  that, or after a restart, only the store's `recall` can find it.
- A Task's failure is its own: it never reaches the store or another Task.
"""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from typing import Any, Literal, Protocol, TypeAlias

import trio
from attrs import Factory, define
from mcp import MCPError, types
from mcp.server.context import ServerRequestContext

from aether_orchestra_mcp.tasks.inputs import OpenQuestions

Json: TypeAlias = dict[str, Any]

_DEFAULT_TTL_MS = 3_600_000
_MIN_TTL_MS = 1_000
_MAX_TTL_MS = 86_400_000
# How long a cancellation waits for the work to stop before it answers anyway.
_STOP_SECONDS = 10

_log = logging.getLogger(__name__)


class WorkCancelled(Exception):
    """Raised by work that was cancelled by other means than its Task, with what it had."""

    def __init__(self, result: Json) -> None:
        self.result = result


class TaskWork(Protocol):
    """What a Task runs."""

    @property
    def id(self) -> str:
        """Unguessable, because knowing it is the only right needed to read or cancel the Task."""

    async def run(self, say: Callable[[str], None]) -> Json:
        """Return the tool's result, or raise `MCPError`. `say` sets the status message."""

    def cancel(self) -> bool:
        """Make `run` return soon, with whatever it has, or raise `MCPError` if that cannot be.

        Returns False if the work was finished already, and only its result was still to come.
        """


@define
class Task:
    """The state of one piece of work. A cancelled Task may have a partial `result`."""

    work: TaskWork
    inputs: OpenQuestions
    message: str = ""
    keep_ms: int = _DEFAULT_TTL_MS
    status: Literal["working", "completed", "failed", "cancelled"] = "working"
    result: Json | None = None
    error: types.ErrorData | None = None
    created: datetime = Factory(lambda: datetime.now(UTC))
    updated: datetime = Factory(lambda self: self.created, takes_self=True)
    ended: trio.Event = Factory(trio.Event)
    _cancelling: bool = False

    @property
    def ttl_ms(self) -> int:
        """Clients count this from the Task's creation, so it grows if the Task outlasts it."""
        age_ms = max(0, int((datetime.now(UTC) - self.created).total_seconds() * 1000))
        return self.keep_ms * (1 + age_ms // self.keep_ms)

    async def run(self) -> None:
        try:
            self.result = await self.work.run(self._say)
        except WorkCancelled as end:
            self.result, self._cancelling = end.result, True
        except MCPError as error:
            self.error = error.error
        except Exception:
            _log.exception("Task %s crashed", self.work.id)
            self.error = types.ErrorData(code=types.INTERNAL_ERROR, message="Internal server error")
        if self.error:
            self._say(self.error.message)
        self._end()

    async def cancel(self) -> None:
        """Stop the work, unless it has ended, and wait until it has."""
        if self.ended.is_set():
            return
        self.abandon()
        with trio.move_on_after(_STOP_SECONDS):
            await self.ended.wait()
        if self._cancelling:
            self._end()

    def abandon(self) -> None:
        """Tell the work to stop, without waiting."""
        if not self.ended.is_set():
            self._cancelling |= self.work.cancel()
            self.inputs.close()

    def outcome(self) -> Json:
        """The result of an ended Task, or its `MCPError`."""
        if self.error is not None:
            raise MCPError.from_error_data(self.error)
        if self.result is None:
            raise MCPError(code=types.INVALID_PARAMS, message="The task was cancelled.")
        return self.result

    def _say(self, message: str) -> None:
        if not self.ended.is_set():
            self.message, self.updated = message, datetime.now(UTC)

    def _end(self) -> None:
        if not self.ended.is_set():
            self.status = (
                "cancelled" if self._cancelling else "failed" if self.error else "completed"
            )
            self.updated = datetime.now(UTC)
            self.inputs.close()
            self.ended.set()


# Makes a Task, ended or not yet run, of work that the store does not have. None if there is none.
Recall: TypeAlias = Callable[[str, ServerRequestContext[Any]], Awaitable[Task | None]]


class TaskStore:
    """Runs Tasks and finds them by id. It cannot list them: callers may be strangers."""

    def __init__(self, nursery: trio.Nursery, recall: Recall | None) -> None:
        self.nursery = nursery
        self.closing = False  # the transport sets this when its end is the server's
        self._recall = recall
        self._tasks: dict[str, Task] = {}

    def start(
        self,
        work: TaskWork,
        inputs: OpenQuestions,
        message: str,
        ttl_ms: int | None,
        created: datetime,
    ) -> Task:
        keep_ms = _DEFAULT_TTL_MS if ttl_ms is None else min(max(ttl_ms, _MIN_TTL_MS), _MAX_TTL_MS)
        task = self._tasks[work.id] = Task(work, inputs, message, keep_ms, created=created)
        self.nursery.start_soon(self._keep, task)
        return task

    def start_unlisted(self, work: TaskWork, inputs: OpenQuestions) -> Task:
        """Run work that a call waits for. No id finds it."""
        task = Task(work, inputs)
        self.nursery.start_soon(task.run)
        return task

    def abandon(self, task: Task) -> None:
        """Cancel work whose caller has gone, unless the server is going too.

        Nobody has then asked for the work to end, and its owner may keep it for another day.
        """

        async def unless_closing() -> None:
            await trio.lowlevel.checkpoint_if_cancelled()
            if not self.closing:
                task.abandon()

        self.nursery.start_soon(unless_closing)

    async def find(self, task_id: str, context: ServerRequestContext[Any]) -> Task:
        recall = None if task_id in self._tasks else self._recall
        if recall and (task := await recall(task_id, context)):
            if task.ended.is_set():
                return task
            if self._tasks.setdefault(task_id, task) is task:
                self.nursery.start_soon(self._keep, task)
        if task_id not in self._tasks:
            message = f"No task {task_id[:128]!r}. It may have expired."
            raise MCPError(code=types.INVALID_PARAMS, message=message)
        return self._tasks[task_id]

    async def _keep(self, task: Task) -> None:
        await task.run()
        await trio.sleep(task.keep_ms / 1000)
        del self._tasks[task.work.id]


@asynccontextmanager
async def open_task_store(recall: Recall | None = None) -> AsyncIterator[TaskStore]:
    """Leaving the block unwinds the Tasks that still run, without calling their work's `cancel`."""
    async with trio.open_nursery() as nursery:
        yield TaskStore(nursery, recall)
        nursery.cancel_scope.cancel()
