"""Noticing that Ollama has dropped part of a request, which it does without an error."""

from collections.abc import Callable

from attrs import define

from aether_orchestra._core.events import Emit
from aether_orchestra._core.messages import Message, Request, Response, ToolMessage
from aether_orchestra._core.protocols import Model

# Prose takes about 4 characters for a token, and indented code up to 6.
_MOST_CHARS_PER_TOKEN = 8
# What a history must grow by for a count that stands still to mean something.
_GROWTH_CHARS = 1000
_LEAST_CONTEXT_TOKENS = 256


@define
class NoticingTruncation:
    """Warns when the server counts far fewer tokens than it was sent, or stops counting more."""

    model: Model
    name: str
    warn: Callable[[str], None]
    _last: tuple[int, int] = (0, 0)  # the characters and tokens of the request before
    _warned: bool = False

    async def respond(self, request: Request, emit: Emit, /) -> Response:
        response = await self.model.respond(request, emit)
        if self._warned or not response.tokens:
            return response
        listed = sum(len(tool.description) for tool in request.tools)
        sent = len(request.system) + listed + sum(map(_chars, request.messages))
        counted = response.tokens.input
        stuck = sent > self._last[0] + _GROWTH_CHARS and counted <= self._last[1]
        self._last = sent, counted
        if counted >= _LEAST_CONTEXT_TOKENS and (stuck or sent > counted * _MOST_CHARS_PER_TOKEN):
            self._warned = True
            self.warn(
                f"{self.name} read only {counted:,} tokens of {sent:,} characters, so Ollama has "
                "dropped what does not fit its context, and the result may be wrong. Start it with "
                "a larger OLLAMA_CONTEXT_LENGTH, and set the same contextWindow for the model."
            )
        return response


def _chars(message: Message) -> int:
    return len(message.result.text if isinstance(message, ToolMessage) else message.text)
