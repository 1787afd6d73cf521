"""Asking the host's user to approve the project, before a call starts any work."""

import logging
import secrets

import trio
from mcp import types
from mcp.shared.message import ServerMessageMetadata

from aether_orchestra import TrustError
from aether_orchestra_mcp.tasks.dialects import McpCall
from aether_orchestra_mcp.tasks.store import Json

_KEY = "trust"
_ANSWER_SECONDS = 3600
# Nothing tells us of a modern client that has left, so only the latest are remembered.
_MAX_OPEN = 64
# A choice with no default: a host that accepts empty forms unasked must not approve.
_FORM = {
    "type": "object",
    "properties": {"decision": {"type": "string", "enum": ["allow", "deny"]}},
    "required": ["decision"],
}

_log = logging.getLogger(__name__)


class TrustQuestions:
    """A legacy client gets a request. A modern one gets `input_required`, and calls again.

    Whatever is not a yes raises the `TrustError` that was asked about.
    """

    def __init__(self) -> None:
        self._open: dict[str, TrustError] = {}

    async def ask(self, request: McpCall, error: TrustError) -> Json | None:
        """The result that carries the question, or None once the project is approved."""
        if not request.takes_forms:
            raise error
        params = types.ElicitRequestFormParams(message=error.question, requested_schema=_FORM)
        question = types.ElicitRequest(params=params)
        if request.modern:
            state = f"{_KEY}-{secrets.token_urlsafe()}"
            self._open[state] = error
            if len(self._open) > _MAX_OPEN:
                del self._open[next(iter(self._open))]
            asked = {_KEY: question.model_dump(by_alias=True, mode="json", exclude_none=True)}
            return {"resultType": "input_required", "inputRequests": asked, "requestState": state}
        context, answer = request.context, None
        try:
            with trio.move_on_after(_ANSWER_SECONDS):
                metadata = ServerMessageMetadata(related_request_id=context.request_id)
                answer = await context.session.send_request(
                    question, types.ElicitResult, metadata=metadata
                )
        except Exception as failure:  # an error reply, a malformed one or a lost connection
            _log.warning("The client did not answer a question: %r", failure)
        _settle(error, answer)
        return None

    def take_answer(self, request: McpCall) -> bool:
        """Whether this call is a repeated one, which brought a yes."""
        if (error := self._open.pop(request.request_state or "", None)) is None:
            return False
        _settle(error, request.input_responses.get(_KEY))
        return True


def _settle(error: TrustError, answer: object) -> None:
    accepted = (
        isinstance(answer, types.ElicitResult) and answer.action == "accept" and answer.content
    )
    if not accepted or accepted.get("decision") != "allow":
        raise error
    error.approve()
