"""Tasks on the wire, for any tools, in both dialects.

Legacy is protocol 2025-11-25, where Tasks are core and the client asks for one. Modern is
2026-07-28, where they are an extension and the server decides. The SDK implements neither.
"""

from collections.abc import Awaitable, Callable, Sequence
from datetime import UTC, datetime
from typing import Any

from attrs import Factory, define
from mcp import MCPError, Method, types
from mcp.server import Server
from mcp.server.context import CallNext, HandlerResult, ServerRequestContext
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from aether_orchestra_mcp.tasks.foreground import (
    ForegroundCalls,
    related,
    relay_until_ended,
    takes_forms,
)
from aether_orchestra_mcp.tasks.inputs import OpenQuestions
from aether_orchestra_mcp.tasks.store import Json, Task, TaskStore, TaskWork

_EXTENSION = "io.modelcontextprotocol/tasks"
_HANDLE = "aether-orchestra/handle"
_POLL_MS = 1000


def _is_modern(context: ServerRequestContext[Any]) -> bool:
    return context.protocol_version in MODERN_PROTOCOL_VERSIONS


def _has_extension(context: ServerRequestContext[Any]) -> bool:
    capabilities = context.session.client_capabilities
    return capabilities is not None and _EXTENSION in (capabilities.extensions or {})


def _missing_extension(message: str) -> MCPError:
    return MCPError(
        code=types.MISSING_REQUIRED_CLIENT_CAPABILITY,
        message=message,
        data={"requiredCapabilities": {"extensions": {_EXTENSION: {}}}},
    )


def tool_error(message: str) -> Json:
    return {"content": [{"type": "text", "text": message}], "isError": True}


def _describe(task: Task, *, modern: bool) -> Json:
    # The older dialect calls a tool's own error a failure.
    failed = not modern and task.status == "completed" and (task.result or {}).get("isError")
    updated = max(task.updated, task.inputs.updated)
    return {
        "taskId": task.work.id,
        "status": "failed" if failed else "input_required" if task.inputs.waiting else task.status,
        "statusMessage": task.message,
        "createdAt": task.created.isoformat(timespec="milliseconds").replace("+00:00", "Z"),
        "lastUpdatedAt": updated.isoformat(timespec="milliseconds").replace("+00:00", "Z"),
        "ttlMs" if modern else "ttl": task.ttl_ms,
        "pollIntervalMs" if modern else "pollInterval": _POLL_MS,
    }


@define
class McpCall:
    """One `tools/call`, and the ways to answer it that depend on the dialect.

    A modern client repeats a call to answer its questions; `context` is the latest request's.
    """

    context: ServerRequestContext[Any]
    _params: types.CallToolRequestParams
    _store: TaskStore
    _foreground: ForegroundCalls
    _inputs: OpenQuestions = Factory(OpenQuestions)

    @property
    def name(self) -> str:
        return self._params.name

    @property
    def arguments(self) -> Json:
        return self._params.arguments or {}

    @property
    def request_state(self) -> str | None:
        """For a tool that returned `input_required` itself, before it began any work."""
        return self._params.request_state

    @property
    def input_responses(self) -> types.InputResponses:
        return self._params.input_responses or {}

    def clear_answers(self) -> None:
        """Go on as a first call, once they have been taken."""
        blank = {"request_state": None, "input_responses": None}
        self._params = self._params.model_copy(update=blank)

    @property
    def modern(self) -> bool:
        return _is_modern(self.context)

    @property
    def demands_task(self) -> bool:
        """Whether the client would understand no answer but a Task."""
        return not self.modern and self._params.task is not None

    @property
    def accepts_task(self) -> bool:
        return _has_extension(self.context) if self.modern else self.demands_task

    @property
    def takes_forms(self) -> bool:
        return takes_forms(self.context)

    async def until_answered(self) -> None:
        await self._inputs.until_answered()

    async def ask(self, message: str, schema: Json) -> types.ElicitResult | None:
        """Ask from the work given to `run` or `start_task`. None if the client cannot answer."""
        return await self._inputs.ask(message, schema) if self.takes_forms else None

    async def run(self, work: TaskWork) -> Json:
        """Answer with the work's result. It is owned before the first checkpoint."""
        task = self._store.start_unlisted(work, self._inputs)
        if self.modern:
            return await self._foreground.modern(task, self._params, self._follow)
        return await self._foreground.legacy(task, self.context)

    def _follow(self, context: ServerRequestContext[Any]) -> None:
        self.context = context

    def start_task(self, work: TaskWork, message: str, created: datetime | None = None) -> Json:
        """Run `work` in the background, and return the answer that announces it."""
        asked = None if self.modern else self._params.task
        ttl = asked.ttl if asked else None
        task = self._store.start(work, self._inputs, message, ttl, created or datetime.now(UTC))
        handle = _describe(task, modern=self.modern)
        if self.modern:
            return {"resultType": "task", **handle}
        return {"content": [], "_meta": {_HANDLE: handle}}  # see _unwrap_handle

    def reject(self, message: str) -> Json:
        """Answer with an error that the calling model can read and correct."""
        if self.demands_task:
            # Not a failed Task: some clients show only that it failed, and drop the reason.
            raise MCPError(code=types.INVALID_PARAMS, message=message)
        return tool_error(message)

    def reject_without_tasks(self, message: str) -> Json:
        """Answer a call that needs a Task, from a client that takes none."""
        if self.modern:
            raise _missing_extension(message)
        return self.reject(message)


async def _unwrap_handle(ctx: ServerRequestContext[Any], call_next: CallNext) -> HandlerResult:
    """The SDK refuses a legacy handle as a tool's result, so it passes that check in `_meta`."""
    result = await call_next(ctx)
    if isinstance(result, dict) and (handle := result.get("_meta", {}).get(_HANDLE)):
        return {"task": handle}
    return result


class _TaskParams(types.RequestParams):
    task_id: str
    input_responses: Json | None = None


class TaskServer(Server[Any]):
    """A server whose tools can answer with Tasks. `call_tool` returns results as wire JSON."""

    def __init__(
        self,
        name: str,
        *,
        version: str,
        instructions: str,
        tools: Sequence[types.Tool],
        call_tool: Callable[[McpCall], Awaitable[Json]],
        store: TaskStore,
    ) -> None:
        foreground = ForegroundCalls(store)

        async def on_list(_context: object, _params: object) -> types.ListToolsResult:
            return types.ListToolsResult(tools=list(tools))

        async def on_call(
            context: ServerRequestContext[Any], params: types.CallToolRequestParams
        ) -> Any:
            if _is_modern(context) and foreground.issued(params.request_state):
                result = await foreground.resume(context, params)
            else:
                result = await call_tool(McpCall(context, params, store, foreground))
            return {"resultType": "complete", **result}

        super().__init__(
            name,
            version=version,
            instructions=instructions,
            on_list_tools=on_list,
            on_call_tool=on_call,
        )
        self.store = store
        self.tools_change = False  # whether legacy clients are promised `list_changed`
        self.middleware.append(_unwrap_handle)
        self.add_request_handler("tasks/result", _TaskParams, self._result)
        handlers: dict[str, Any] = {
            "tasks/get": self._get,
            "tasks/cancel": self._cancel,
            "tasks/update": self._update,
        }
        for method, handler in handlers.items():
            # Only `name_param` makes HTTP check the Mcp-Name header against the id.
            self.add_method(Method(method, _TaskParams, types.Result, name_param="taskId"), handler)

    def get_capabilities(
        self, *args: Any, protocol_version: str | None = None, **kwargs: Any
    ) -> types.ServerCapabilities:
        capabilities = super().get_capabilities(*args, protocol_version=protocol_version, **kwargs)
        if protocol_version in MODERN_PROTOCOL_VERSIONS:
            capabilities.extensions = {_EXTENSION: {}}
        else:
            capabilities.tasks = types.ServerTasksCapability.model_validate(
                {"cancel": {}, "requests": {"tools": {"call": {}}}}
            )
            capabilities.tools = types.ToolsCapability(list_changed=self.tools_change)
        return capabilities

    async def _find(self, context: ServerRequestContext[Any], params: _TaskParams) -> Task:
        if _is_modern(context) and not _has_extension(context):
            raise _missing_extension(f"{context.method} needs the {_EXTENSION} extension.")
        return await self.store.find(params.task_id, context)

    async def _get(self, context: ServerRequestContext[Any], params: _TaskParams) -> Json:
        task = await self._find(context, params)
        state = _describe(task, modern=_is_modern(context))
        if _is_modern(context) and task.result is not None:
            state["result"] = {"resultType": "complete", **task.result}
        elif _is_modern(context) and task.error is not None:
            state["error"] = task.error.model_dump(exclude_none=True)
        elif _is_modern(context) and task.inputs.waiting:
            state["inputRequests"] = task.inputs.requests
        return state

    async def _cancel(self, context: ServerRequestContext[Any], params: _TaskParams) -> Json:
        task = await self._find(context, params)
        was_over = task.ended.is_set()
        await task.cancel()
        if _is_modern(context):
            return {}
        state = _describe(task, modern=False)
        if was_over or task.status != "cancelled":
            message = f"The task is already {state['status']}."
            raise MCPError(code=types.INVALID_PARAMS, message=message)
        return state

    async def _update(self, context: ServerRequestContext[Any], params: _TaskParams) -> Json:
        if not _is_modern(context):
            raise _not_found(context)
        task = await self._find(context, params)
        task.inputs.answer(params.input_responses or {})
        return {}

    async def _result(self, context: ServerRequestContext[Any], params: _TaskParams) -> Json:
        if _is_modern(context):
            raise _not_found(context)
        task = await self._find(context, params)
        # As long as the work takes, unless the client cancels this request.
        await relay_until_ended(task, context, related(task))
        result = task.outcome()
        return {**result, "_meta": {**result.get("_meta", {}), **related(task)}}


def _not_found(context: ServerRequestContext[Any]) -> MCPError:
    return MCPError(code=types.METHOD_NOT_FOUND, message="Method not found", data=context.method)
