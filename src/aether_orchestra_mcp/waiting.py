"""Waiting for a batch on behalf of a request or a Task, and answering with its result.

The batch belongs to the orchestra. Unwinding a wait leaves it alone, so a server that shuts down
leaves children `interrupted`; only `cancel` makes them `cancelled`.
"""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

import trio
from attrs import Factory, define, evolve
from mcp import MCPError, types

from aether_orchestra import (
    Batch,
    Caller,
    JournalError,
    Orchestra,
    OrchestraError,
    ParentCall,
    UsageError,
    batch_result,
)
from aether_orchestra_mcp.hosts import tool_result
from aether_orchestra_mcp.progress import keep_alive, send_progress, status_line, update_status
from aether_orchestra_mcp.questions import QuestionRouter
from aether_orchestra_mcp.tasks.dialects import McpCall, tool_error
from aether_orchestra_mcp.tasks.inputs import OpenQuestions
from aether_orchestra_mcp.tasks.store import Json, Task, WorkCancelled

# How long a finished batch's result waits behind progress that the client has not read.
_FLUSH_SECONDS = 5
# A Task that ends before its batch has its span in its id, so that any server knows when it did.
_TIMED_ID = re.compile(r"(\w+)-(0|[1-9][0-9]{0,11})ms", re.ASCII)
_LONGEST_MS = 10**12 - 1
_TITLES = {
    "wait_subagents": "Wait for agents",
    "cancel_subagents": "Cancel agents",
    "message_subagent": "Message agent",
    "retry_subagents": "Retry agents",
}


@define
class BatchWait:
    """A call that waits for a batch, as the work of a Task."""

    call: ParentCall
    batch: Batch
    request: McpCall | None = None
    router: QuestionRouter | None = None
    background: bool = False
    labelled: bool = True
    _waiting: trio.CancelScope = Factory(trio.CancelScope)

    @property
    def id(self) -> str:
        if self.call.seconds is None:
            return self.batch.id
        return f"{self.batch.id}-{round(min(self.call.seconds * 1000, _LONGEST_MS))}ms"

    @property
    def opening(self) -> str:
        match self.batch.jobs:
            case []:
                return "No sub-agents requested"
            case [job]:
                return f"Running {job.agent_name}"
            case jobs:
                return f"Running {len(jobs)} sub-agents"

    def cancel(self) -> bool:
        if self.call.owns:
            try:
                self.batch.cancel()
            except UsageError as error:
                raise MCPError(code=types.INVALID_PARAMS, message=str(error)) from None
        else:
            self._waiting.cancel()
        self._leave()
        return self.batch.cancelled or not self.call.owns

    async def run(self, say: Callable[[str], None]) -> Json:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._send_progress)
            if self.background:
                nursery.start_soon(update_status, self.batch, say)
            with self._waiting:
                await self._wait()
            self._leave()
            nursery.cancel_scope.relative_deadline = _FLUSH_SECONDS if self.batch.done else 0
        result, summary = await self.answer()
        say(summary)
        if self.background and self.batch.cancelled:
            raise WorkCancelled(result)
        return result

    async def answer(self) -> tuple[Json, str]:
        """The tool's result as things stand, and a line that sums it up."""
        context = self.request.context if self.request else None
        try:
            answer = tool_result(await self.call.result(), context)
        except OrchestraError as error:
            return tool_error(str(error)), str(error)
        whole = batch_result(self.batch, self.call.child_id)
        items, successes = whole["results"], whole["successCount"]
        if items and self.labelled:
            title = _TITLES.get(self.request.name if self.request else "", "Spawn agent")
            value = f"{items[0]['agentName']} ({successes}/{len(items)})"
            answer["_meta"] = {"display": {"title": title, "value": value}}
        summary = f"{successes} of {len(items)} succeeded"
        for state in "running", "interrupted":
            if count := sum(state in (item["status"], item["reason"]) for item in items):
                summary += f", {count} {state}"
        return answer, summary

    async def _wait(self) -> None:
        seconds = self.call.seconds
        if seconds == 0:
            return
        if self.request and self.router:
            self.router.subscribe(self.request)
        with trio.CancelScope() as span:
            if self.background and seconds:  # It counts from the batch's start, on any server.
                age = (datetime.now(UTC) - self.batch.created_at).total_seconds()
                span.relative_deadline = max(seconds - age, 0)
            await self.call.wait()
        # A modern client holds no request while a person answers, so there is no hurry.
        if self.request and self.request.modern:
            await self.request.until_answered()

    def _leave(self) -> None:
        if self.request and self.router:
            self.router.unsubscribe(self.request)

    async def _send_progress(self) -> None:
        if self.request:
            late = not self.call.owns
            await send_progress(self.request, self.batch, background=self.background, late=late)


@define
class ResultWait:
    """A call with no batch to wait for. An apply can take long, and its follow-ups can ask."""

    call: ParentCall
    request: McpCall
    router: QuestionRouter
    _working: trio.CancelScope = Factory(trio.CancelScope)

    @property
    def id(self) -> str:
        return self.request.name

    def cancel(self) -> bool:
        self._working.cancel()
        return True

    async def run(self, _say: Callable[[str], None]) -> Json:
        answer = tool_error("The call was cancelled.")
        self.router.subscribe(self.request)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(keep_alive, self.request)
            try:
                with self._working:
                    answer = tool_result(await self.call.result(), self.request.context)
            except OrchestraError as error:
                answer = tool_error(str(error))
            self.router.unsubscribe(self.request)
            nursery.cancel_scope.cancel()
        return answer


def read_task_id(task_id: str) -> tuple[str, float | None]:
    """The id of a Task's batch, and the seconds that the Task waits for it, if not to its end."""
    timed = _TIMED_ID.fullmatch(task_id)
    return (timed[1], int(timed[2]) / 1000) if timed else (task_id, None)


async def recall(orchestra: Orchestra, task_id: str, caller: Caller) -> Task | None:
    """The Task of a batch in the journal, whichever process ran it or still does."""
    batch_id, seconds = read_task_id(task_id)
    try:
        call = await orchestra.start_call("wait_subagents", {"batchId": batch_id}, caller=caller)
    except UsageError:
        return None
    except JournalError as error:
        raise MCPError(code=types.INTERNAL_ERROR, message=str(error)) from None
    if (batch := call.batch) is None or batch.id != batch_id:
        return None
    wait = BatchWait(evolve(call, seconds=seconds, owns=True), batch, background=True)
    task = Task(wait, OpenQuestions(), status_line(batch), created=batch.created_at)
    ended, cancelled = batch.ended_at, batch.cancelled
    if seconds is not None:
        due = batch.created_at + timedelta(seconds=seconds)
        if due <= (ended or datetime.now(UTC)):
            ended, cancelled = due, False
    if ended:
        task.result, task.message = await wait.answer()
        task.status = "cancelled" if cancelled else "completed"
        task.updated = task.inputs.updated = ended
        task.inputs.close()
        task.ended.set()
    return task
