"""The questions that one piece of work has open, whichever way they reach the client."""

import itertools
import logging
from collections.abc import Awaitable, Callable, Mapping
from datetime import UTC, datetime
from typing import Any

import trio
from attrs import Factory, define
from mcp import MCPError, types
from pydantic import ValidationError

_log = logging.getLogger(__name__)


@define
class _OpenQuestion:
    request: types.ElicitRequest
    answer: types.ElicitResult | None = None
    settled: trio.Event = Factory(trio.Event)
    delivery: trio.CancelScope | None = None


class OpenQuestions:
    """Each question has a key that is never used again, so a late answer finds nothing."""

    def __init__(self) -> None:
        self.closed = False
        self.updated = datetime.now(UTC)
        self._open: dict[str, _OpenQuestion] = {}
        self._numbers = itertools.count(1)
        self._changed = trio.Event()

    @property
    def waiting(self) -> bool:
        return bool(self._open)

    @property
    def requests(self) -> dict[str, Any]:
        """The open questions, as `inputRequests`."""
        return {
            key: each.request.model_dump(by_alias=True, mode="json", exclude_none=True)
            for key, each in self._open.items()
        }

    async def ask(self, message: str, schema: dict[str, Any]) -> types.ElicitResult | None:
        """None if the client cannot answer. Cancelling this withdraws the question."""
        if self.closed:
            return None
        params = types.ElicitRequestFormParams(message=message, requested_schema=schema)
        key = f"question-{next(self._numbers)}"
        question = self._open[key] = _OpenQuestion(types.ElicitRequest(params=params))
        self._notify()
        try:
            await question.settled.wait()
        finally:
            self._settle(key, None)
        return question.answer

    def answer(self, responses: Mapping[str, object]) -> None:
        """Take `inputResponses`, all or none. Those for questions that are not open are ignored."""
        answers = {}
        for key in responses.keys() & self._open.keys():
            try:
                answers[key] = types.ElicitResult.model_validate(responses[key])
            except ValidationError:
                message = (
                    f"inputResponses.{key} must have an action (accept, decline or cancel) and "
                    "may have flat content. The question is still open."
                )
                raise MCPError(code=types.INVALID_PARAMS, message=message) from None
        for key, answer in answers.items():
            self._settle(key, answer)

    def close(self) -> None:
        """Leave every question unanswered, now and from now on."""
        self.closed = True
        for key in list(self._open):
            self._settle(key, None)
        self._changed.set()

    async def until_waiting(self) -> None:
        """Return once a question is open, or none ever will be."""
        while not (self._open or self.closed):
            await self._changed.wait()

    async def until_answered(self) -> None:
        """Return once no question is open."""
        while self._open:
            await self._changed.wait()

    async def relay(
        self, send: Callable[[types.ElicitRequest], Awaitable[types.ElicitResult]]
    ) -> None:
        """Send each question as a request, until closed. If cancelled, another relay takes over."""

        async def deliver(key: str, question: _OpenQuestion, scope: trio.CancelScope) -> None:
            try:
                with scope:
                    self._settle(key, await send(question.request))
            except Exception as error:  # an error reply, a malformed one or a lost connection
                _log.warning("The client did not answer a question: %r", error)
                self._settle(key, None)
            finally:
                question.delivery = None
                self._notify()

        async with trio.open_nursery() as nursery:
            while not self.closed:
                for key, question in self._open.items():
                    if question.delivery is None:
                        question.delivery = trio.CancelScope()
                        nursery.start_soon(deliver, key, question, question.delivery)
                await self._changed.wait()

    def _settle(self, key: str, answer: types.ElicitResult | None) -> None:
        if question := self._open.pop(key, None):
            question.answer = answer
            question.settled.set()
            if question.delivery:
                question.delivery.cancel()
            self._notify()

    def _notify(self) -> None:
        if not self.closed:
            self.updated = datetime.now(UTC)
            self._changed.set()
            self._changed = trio.Event()
