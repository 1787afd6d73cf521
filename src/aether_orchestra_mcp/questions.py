"""Children's questions as elicitations, on whichever calls are waiting for their batch."""

import math

import trio

from aether_orchestra import Answer, Question, printable
from aether_orchestra_mcp.tasks.dialects import McpCall

# How long a question is held, while no call waits, before it is refused.
_HOLD_SECONDS = 60


class QuestionRouter:
    """One batch's questions. Each goes to every subscribed call, and the first reply counts."""

    def __init__(self, opener: McpCall) -> None:
        self._answerable = opener.takes_forms
        self._subscribers: dict[int, McpCall] = {}
        self._changed = trio.Event()

    def subscribe(self, call: McpCall) -> None:
        if call.takes_forms:
            self._answerable = True
            self._subscribers[id(call)] = call
            self._notify()

    def unsubscribe(self, call: McpCall) -> None:
        if self._subscribers.pop(id(call), None):
            self._notify()

    async def ask(self, question: Question) -> Answer | None:
        """An `on_question` callback."""
        message = printable(f"{question.task_id} {question.agent_name} asks:\n{question.message}")
        answers: list[Answer] = []
        asked: dict[int, McpCall] = {}

        async def put(call: McpCall) -> None:
            if result := await call.ask(message, question.schema):
                data = {name: v for name, v in (result.content or {}).items() if v is not None}
                answers.append(Answer(result.action, data))
            # A call that ended first has not refused: the question waits for the next.
            if result or id(call) in self._subscribers:
                nursery.cancel_scope.cancel()

        async with trio.open_nursery() as nursery:
            while self._answerable:
                for key in self._subscribers.keys() - asked.keys():
                    asked[key] = self._subscribers[key]
                    nursery.start_soon(put, asked[key])
                nursery.cancel_scope.relative_deadline = (
                    math.inf if self._subscribers else _HOLD_SECONDS
                )
                await self._changed.wait()
        return answers[0] if answers else None

    def _notify(self) -> None:
        self._changed.set()
        self._changed = trio.Event()
