"""From a `tools/call` to the library's call of that tool."""

from weakref import WeakValueDictionary

from attrs import evolve
from mcp import MCPError, types

from aether_orchestra import Answer, OrchestraError, Question, TrustError, parse_spawn
from aether_orchestra_mcp.hosts import HostOptions
from aether_orchestra_mcp.projects import Projects
from aether_orchestra_mcp.questions import QuestionRouter
from aether_orchestra_mcp.tasks.dialects import McpCall
from aether_orchestra_mcp.tasks.foreground import RequestContext
from aether_orchestra_mcp.tasks.store import Json, Task
from aether_orchestra_mcp.trust import TrustQuestions
from aether_orchestra_mcp.waiting import BatchWait, ResultWait, read_task_id, recall

SPAWN = "spawn_subagent"

_NO_AGENTS = (
    "No agent-invocable sub-agents are available, so do the work yourself. The user can give an "
    'agent in .aether/settings.json "agentInvocable": true, or mend one that an error has disabled.'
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
    """Translates calls for the current project.

    Between starting a call and handing it to its Task there is no checkpoint: a cancellation there
    would orphan its batch.
    """

    def __init__(self, projects: Projects, host: HostOptions) -> None:
        self._projects = projects
        self._host = host
        self._names = [tool.name for tool in projects.current.parent_tools]
        # By batch id. A running batch keeps its router alive, as its `on_question`.
        self._routers = WeakValueDictionary[str, QuestionRouter]()
        self._trust = TrustQuestions()

    async def __call__(self, request: McpCall) -> Json:
        if request.name not in self._names:
            known = ", ".join(self._names)
            message = f"Unknown tool {request.name[:128]!r}; this server has {known}."
            raise MCPError(code=types.INVALID_PARAMS, message=message)
        if question := self._projects.question(request):
            return question
        try:
            await self._projects.follow(request.context)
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

    async def recall(self, task_id: str, context: RequestContext) -> Task | None:
        caller = evolve(self._host.caller(context), max_seconds=None)
        return await recall(self._projects.current, task_id, caller)

    async def _answer(self, request: McpCall, arguments: Json) -> Json:
        orchestra, background = self._projects.current, False
        caller = self._host.caller(request.context)
        if request.name == SPAWN:  # the one tool that can be a Task
            spawn = parse_spawn(arguments)
            await orchestra.refresh()
            if spawn.jobs and not orchestra.agents:
                errors = [each.message for each in orchestra.problems if each.severity == "error"]
                message = "\n".join([_NO_AGENTS, *errors[:3]])
                raise MCPError(code=types.INVALID_PARAMS, message=message)
            background = spawn.run_in_background or request.demands_task
            warnings = self._projects.mismatch(request.context, guess=caller.short)
            caller = evolve(caller, warnings=warnings)
            if background and request.accepts_task:
                caller = evolve(caller, max_seconds=None)
            elif background and caller.short:  # The result says how to collect the reports.
                caller, background = evolve(caller, max_seconds=0), False
            elif background:
                return request.reject_without_tasks(_NO_TASKS)
        router = QuestionRouter(request)

        async def ask(question: Question) -> Answer | None:
            return await router.ask(question)

        call = await orchestra.start_call(request.name, arguments, caller=caller, on_question=ask)
        if (batch := call.batch) is None:
            return await request.run(ResultWait(call, request, router))
        if call.owns:
            self._routers[batch.id] = router
        router = self._routers.setdefault(batch.id, router)
        wait = BatchWait(
            call,
            batch,
            request=request,
            router=router,
            background=background,
            labelled=not caller.short,
        )
        if background:
            return request.start_task(wait, wait.opening, batch.created_at)
        return await request.run(wait)


def _arguments(request: McpCall) -> Json:
    """The call's arguments, with a Task's id taken for its batch's."""
    arguments = dict(request.arguments)
    arguments.pop("wait_for_previous", None)  # Gemini CLI adds it to every tool, for its own use.
    for key in "batchId", "batch_id":
        if isinstance(arguments.get(key), str):
            arguments[key], _ = read_task_id(arguments[key])
    return arguments
