"""Holding a request back while a sibling's writes their shared prefix to the cache."""

from attrs import frozen

from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.events import Emit
from aether_orchestra._core.messages import Request, Response, UserMessage
from aether_orchestra._core.protocols import Model
from aether_orchestra._models.sizes import preamble_size
from aether_orchestra._providers.cold_cache import CachedPrefixes

_BYTES_PER_TOKEN = 4


@frozen
class WaitingForCache:
    """A prefix of fewer than `least_tokens` is not cached, so nothing waits for it."""

    model: Model
    name: str
    least_tokens: int
    prefixes: CachedPrefixes
    context: ChildContext

    async def respond(self, request: Request, emit: Emit, /) -> Response:
        opening = request.messages[0]
        shared = opening.shared if isinstance(opening, UserMessage) else ""
        if preamble_size(request) + len(shared) < self.least_tokens * _BYTES_PER_TOKEN:
            return await self.model.respond(request, emit)
        # A hash, so that the texts are not kept after their batch.
        prefix = hash((self.name, request.system, shared, *(tool.name for tool in request.tools)))
        if self.prefixes.is_being_written(prefix):
            with self.context.waiting():
                await self.prefixes.wait(prefix)
        with self.prefixes.sending(prefix):
            return await self.model.respond(request, emit)
