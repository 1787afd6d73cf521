"""Going on without the images that a provider will not take."""

import re
from collections.abc import Callable
from typing import TypeAlias

from attrs import define, evolve, field

from aether_orchestra._core.events import Emit
from aether_orchestra._core.messages import Message, Request, Response, ToolMessage
from aether_orchestra._core.protocols import Model
from aether_orchestra._providers.apis.faults import ImageRejected

_Place: TypeAlias = tuple[str, int]  # a call's id, and an image's place in its result

_TOO_MANY = re.compile(r"too m(?:any|uch)|many-image|at most \d|number of|up to \d+ images")
# With more images than this in a request, Claude takes none over 2,000 pixels.
_MANY = 20


@define
class DroppingImages:
    """What is dropped stays so, and goes many at a time, since each change spoils the cache."""

    model: Model
    warn: Callable[[str], None]
    _dropped: set[_Place] = field(factory=set)
    _accepted: int = 0  # how many messages the last request that passed had

    async def respond(self, request: Request, emit: Emit, /) -> Response:
        while True:
            shown = request
            if self._dropped:
                shown = evolve(request, messages=tuple(map(self._show, request.messages)))
            try:
                response = await self.model.respond(shown, emit)
            except ImageRejected as error:
                if not (suspects := self._suspects(request.messages, error.complaint)):
                    raise
                self._dropped.update(suspects[: (len(suspects) + 1) // 2])
                self.warn("Some images were left out: the provider would not take them.")
            else:
                self._accepted = len(request.messages)
                return response

    def _suspects(self, messages: tuple[Message, ...], complaint: str) -> list[_Place]:
        """The oldest first if there are too many. Otherwise the new ones, the largest first."""
        every = self._sizes(messages)
        too_many = _TOO_MANY.search(complaint) or (len(every) > _MANY and "dimensions" in complaint)
        new = {} if too_many else self._sizes(messages[self._accepted :])
        return sorted(new, key=new.__getitem__, reverse=True) or list(every)

    def _sizes(self, messages: tuple[Message, ...]) -> dict[_Place, int]:
        return {
            (message.call_id, index): len(image.data)
            for message in messages
            if isinstance(message, ToolMessage)
            for index, image in enumerate(message.result.images)
            if (message.call_id, index) not in self._dropped
        }

    def _show(self, message: Message) -> Message:
        if not isinstance(message, ToolMessage):
            return message
        result = message.result
        images = enumerate(result.images)
        kept = tuple(image for at, image in images if (message.call_id, at) not in self._dropped)
        if not (lost := len(result.images) - len(kept)):
            return message
        note = f"[{lost} image(s) left out: too many, too large or unreadable for this model]"
        return evolve(message, result=evolve(result, text=f"{result.text}\n{note}", images=kept))
