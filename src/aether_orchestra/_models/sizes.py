"""How many tokens a request can take at most, without a tokenizer."""

import json
from collections.abc import Iterable

from attrs import define

from aether_orchestra._core.messages import (
    AssistantMessage,
    Message,
    Request,
    Tokens,
    ToolCall,
    ToolSpec,
    UserMessage,
)
from aether_orchestra._util.caching import by_identity

# What a provider adds of its own: for the chat template, for tool use, and around each item.
_TEMPLATE_TOKENS = 100
_TOOL_USE_TOKENS = 700
_ITEM_TOKENS = 24
_IMAGE_TOKENS = 5_000


def size(messages: Iterable[Message]) -> int:
    """A bound on these messages' tokens: no token is shorter than a byte."""
    return sum(_ITEM_TOKENS + _size(message) for message in messages)


def _size(message: Message) -> int:
    if isinstance(message, UserMessage):
        return len(message.text.encode())
    if isinstance(message, AssistantMessage):
        replayed = len(json.dumps(message.replay.data)) if message.replay else 0
        return len(message.text.encode()) + sum(map(_call_size, message.calls)) + replayed
    result = message.result
    return len(message.call_id) + len(result.text.encode()) + _IMAGE_TOKENS * len(result.images)


def _call_size(call: ToolCall) -> int:
    return _ITEM_TOKENS + len(call.id) + len(call.name) + len(call.arguments.encode())


@by_identity
def _tool_size(tool: ToolSpec) -> int:
    return _ITEM_TOKENS + len(json.dumps((tool.name, tool.description, tool.parameters))) + 2


def preamble_size(request: Request) -> int:
    """A bound on the tokens of all but a request's messages and schema."""
    listing = _TOOL_USE_TOKENS + sum(map(_tool_size, request.tools)) if request.tools else 0
    return _TEMPLATE_TOKENS + len(request.system.encode()) + listing


@define
class TokenEstimator:
    """Bounds a child's requests by the provider's count of its last one, plus what is new."""

    _last: Request | None = None
    _counted: int = 0

    def learn(self, request: Request, tokens: Tokens | None) -> None:
        if tokens is not None:
            self._last, self._counted = request, tokens.input

    def split(self, request: Request) -> tuple[int, int]:
        """The tokens that the provider has counted, and a bound on the rest."""
        schema = len(json.dumps(request.schema)) if request.schema else 0
        last = self._last
        if (
            last is not None
            and (last.system, last.tools) == (request.system, request.tools)
            and last.messages == request.messages[: len(last.messages)]
        ):
            return self._counted, schema + size(request.messages[len(last.messages) :])
        return 0, schema + preamble_size(request) + size(request.messages)

    def bound(self, request: Request) -> int:
        return sum(self.split(request))
