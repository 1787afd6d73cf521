"""From a `tools/call` to the library's call of that tool."""

from weakref import WeakValueDictionary

from mcp import MCPError, types

from aether_orchestra import Orchestra, OrchestraError, TrustError, parse_spawn
from aether_orchestra_mcp.questions import QuestionRouter
from aether_orchestra_mcp.tasks.dialects import McpCall
from aether_orchestra_mcp.tasks.store import Json
from aether_orchestra_mcp.trust import TrustQuestions
from aether_orchestra_mcp.waiting import BatchWait, read_task_id, tool_result

SPAWN = "spawn_subagent"

_NO_AGENTS = (
    "No agent-invocable sub-agents are available. Give an agent in .aether/settings.json "
    '"agentInvocable": true; `aether-orchestra check` shows any that an error has disabled.'
)
_STRAY_ANSWERS = (
    "Answers need the requestState that came with their questions, unchanged. Nothing was started."
)
_NO_TASKS = (
    "runInBackground needs MCP Tasks, which this client did not offer for this call. Nothing was "
    "started. Call again with waitSeconds in its place (0 answers at once), and collect the "
    "results with wait_subagents."
)


class ToolCalls:
    """Translates calls for one orchestra.

    Between starting a call and handing it to its Task there is no checkpoint: a cancellation there
    would orphan its batch.
    """

    def __init__(self, orchestra: Orchestra) -> None:
        self._orchestra = orchestra
        self._names = [tool.name for tool in orchestra.parent_tools]
        # By batch id. A running batch keeps its router alive, as its `on_question`.
        self._routers = WeakValueDictionary[str, QuestionRouter]()
        self._trust = TrustQuestions()

    async def __call__(self, request: McpCall) -> Json:
        if request.name not in self._names:
            known = ", ".join(self._names)
            message = f"Unknown tool {request.name[:128]!r}; this server has {known}."
            raise MCPError(code=types.INVALID_PARAMS, message=message)
        try:
            if not self._trust.take_answer(request) and (
                request.request_state is not None or request.input_responses
            ):
                raise MCPError(code=types.INVALID_PARAMS, message=_STRAY_ANSWERS)
            while True:
                try:
                    return await self._answer(request, _arguments(request))
                except TrustError as error:
                    if question := await self._trust.ask(request, error):
                        return question
        except OrchestraError as error:
            return request.reject(str(error))

    async def _answer(self, request: McpCall, arguments: Json) -> Json:
        orchestra, background = self._orchestra, False
        if request.name == SPAWN:  # the one tool that can be a Task
            spawn = parse_spawn(arguments)
            await orchestra.refresh()
            if spawn.jobs and not orchestra.agents:
                raise MCPError(code=types.INVALID_PARAMS, message=_NO_AGENTS)
            if spawn.run_in_background and not request.accepts_task:
                return request.reject_without_tasks(_NO_TASKS)
            background = spawn.run_in_background or request.demands_task
        router = QuestionRouter(request)
        call = await orchestra.start_call(request.name, arguments, on_question=router.ask)
        if (batch := call.batch) is None:
            return tool_result(await call.result())
        if call.owns:
            self._routers[batch.id] = router
        wait = BatchWait(
            call,
            batch,
            request=request,
            router=self._routers.get(batch.id),
            background=background,
        )
        if background:
            return request.start_task(wait, wait.opening, batch.created_at)
        return await request.run(wait)


def _arguments(request: McpCall) -> Json:
    """The call's arguments, with a Task's id taken for its batch's."""
    arguments = dict(request.arguments)
    for key in "batchId", "batch_id":
        if isinstance(arguments.get(key), str):
            arguments[key], _ = read_task_id(arguments[key])
    return arguments
