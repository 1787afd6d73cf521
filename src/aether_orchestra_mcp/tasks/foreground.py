"""Work that a client waits for, and that may ask it questions meanwhile.

A legacy question is a request to the client. A modern one ends the call with `input_required`;
the work goes on, and the client repeats the call with its answers and our `requestState`.
"""

import logging
import secrets
from collections.abc import Callable
from typing import Any

import trio
from attrs import define
from mcp import MCPError, types
from mcp.server.context import ServerRequestContext
from mcp.shared.message import ServerMessageMetadata

from aether_orchestra_mcp.tasks.store import Json, Task, TaskStore

_RELATED_TASK = "io.modelcontextprotocol/related-task"
_STATE_PREFIX = "waiting-"
# Nothing tells us of a modern client that has left, so its work is stopped after this long.
_RETURN_SECONDS = 900
# The official clients abandon a call after this many rounds, and its result with it.
_MAX_ROUNDS = 10
# Questions that come this close together share a round.
_GATHER_SECONDS = 0.1

_OUT_OF_ROUNDS = (
    f"A foreground call has {_MAX_ROUNDS} rounds of questions. All were used, so any later "
    "question was refused. A Task has no such limit."
)

_log = logging.getLogger(__name__)

RequestContext = ServerRequestContext[Any]


def takes_forms(context: RequestContext) -> bool:
    """Whether the client declared form elicitation. Naming no mode means forms."""
    capabilities = context.session.client_capabilities
    modes = capabilities.elicitation if capabilities else None
    return modes is not None and (modes.form is not None or modes.url is None)


def related(task: Task) -> Json:
    """The `_meta` of a legacy message about a Task."""
    return {_RELATED_TASK: {"taskId": task.work.id}}


async def relay_until_ended(task: Task, context: RequestContext, meta: Json | None = None) -> None:
    """Wait for the work, sending its questions as part of this legacy request."""

    async def send(request: types.ElicitRequest) -> types.ElicitResult:
        params = request.params.model_copy(update={"meta": meta})
        return await context.session.send_request(
            types.ElicitRequest(params=params),
            types.ElicitResult,
            metadata=ServerMessageMetadata(related_request_id=context.request_id),
        )

    if takes_forms(context):
        await task.inputs.relay(send)
    await task.ended.wait()


@define
class _SuspendedCall:
    """A modern call between its rounds. `follow` is told of each request that continues it."""

    task: Task
    params: types.CallToolRequestParams
    follow: Callable[[RequestContext], None]
    rounds: int = 0


class ForegroundCalls:
    """The calls of one server that wait for their work. Cancelling a call stops its work."""

    def __init__(self, store: TaskStore) -> None:
        self._store = store
        self._waiting: dict[str, tuple[_SuspendedCall, trio.CancelScope]] = {}

    async def legacy(self, task: Task, context: RequestContext) -> Json:
        try:
            await relay_until_ended(task, context)
        except BaseException:
            self._store.abandon(task)
            raise
        return task.outcome()

    async def modern(
        self,
        task: Task,
        params: types.CallToolRequestParams,
        follow: Callable[[RequestContext], None],
    ) -> Json:
        return await self._round(_SuspendedCall(task, params, follow))

    @staticmethod
    def issued(state: str | None) -> bool:
        """Whether a `requestState` is of our making, not a tool's own."""
        return state is not None and state.startswith(_STATE_PREFIX)

    async def resume(self, context: RequestContext, params: types.CallToolRequestParams) -> Json:
        state = params.request_state or ""
        if state not in self._waiting:
            message = (
                "This requestState was used already or has expired: a call is stopped if its "
                f"questions go unanswered for {_RETURN_SECONDS / 60:g} minutes."
            )
            raise MCPError(code=types.INVALID_PARAMS, message=message)
        call, expiry = self._waiting[state]
        if (params.name, params.arguments or {}) != (call.params.name, call.params.arguments or {}):
            message = "This requestState belongs to a call with another name or other arguments."
            raise MCPError(code=types.INVALID_PARAMS, message=message)
        call.task.inputs.answer(params.input_responses or {})
        del self._waiting[state]
        expiry.cancel()
        call.follow(context)
        if call.rounds == _MAX_ROUNDS or not takes_forms(context):
            call.task.inputs.close()
        return await self._round(call)

    async def _round(self, call: _SuspendedCall) -> Json:
        inputs = call.task.inputs
        try:
            while not inputs.closed:
                await inputs.until_waiting()
                if inputs.waiting:
                    await trio.sleep(_GATHER_SECONDS)
                if inputs.waiting:
                    return self._suspend(call)
            await call.task.ended.wait()
        except BaseException:
            self._store.abandon(call.task)
            raise
        result = call.task.outcome()
        if call.rounds == _MAX_ROUNDS:
            note = {"type": "text", "text": _OUT_OF_ROUNDS}
            result = {**result, "content": [*result["content"], note]}
        return result

    def _suspend(self, call: _SuspendedCall) -> Json:
        call.rounds += 1
        state = _STATE_PREFIX + secrets.token_urlsafe()
        self._waiting[state] = call, trio.CancelScope()
        self._store.nursery.start_soon(self._expire, state, *self._waiting[state])
        requests = call.task.inputs.requests
        return {"resultType": "input_required", "inputRequests": requests, "requestState": state}

    async def _expire(self, state: str, call: _SuspendedCall, expiry: trio.CancelScope) -> None:
        with expiry:
            await trio.sleep(_RETURN_SECONDS)
        if self._waiting.pop(state, None):
            _log.warning("Stopping %s: the client did not come back.", call.task.work.id)
            call.task.abandon()
