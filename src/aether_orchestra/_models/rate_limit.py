"""Sending a child's requests at the pace that their endpoint allows."""

from functools import partial

from attrs import define

from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.events import Emit, Notice
from aether_orchestra._core.messages import Request, Response
from aether_orchestra._core.protocols import Model
from aether_orchestra._providers.rate_limiter import RateLimiter, Throttled


@define
class RateLimited:
    """Sends each attempt through its endpoint's rate limiter, as one step."""

    model: Model
    name: str
    limiter: RateLimiter
    context: ChildContext
    _rejected: bool = False

    async def respond(self, request: Request, emit: Emit, /) -> Response:
        if self.limiter.paused and not self._rejected:
            emit(Notice(f"waiting: the provider of {self.name} is throttling requests"))
        self._rejected = False
        try:
            ask = partial(self.model.respond, request, emit)
            return await self.limiter.send(self.name, self.context, ask)
        except Throttled:
            self._rejected = True
            raise
