"""Handing a child to another model when its own has failed for good."""

from collections.abc import Awaitable, Callable

from attrs import define

from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.errors import ModelError, SetupError
from aether_orchestra._core.events import Emit, Notice
from aether_orchestra._core.messages import Request, Response
from aether_orchestra._core.protocols import Model


@define
class FallingBack:
    """Each of `names` is set up only when its turn comes, and keeps the child from then on."""

    model: Model
    context: ChildContext
    names: list[str]
    set_up: Callable[[str], Awaitable[Model]]

    async def respond(self, request: Request, emit: Emit, /) -> Response:
        while True:
            try:
                return await self.model.respond(request, emit)
            except ModelError as error:
                # These are the model's answers, not the provider's failures.
                if error.fault in ("refused", "empty") or not await self._replace(error, emit):
                    raise

    async def _replace(self, error: ModelError, emit: Emit) -> bool:
        state = self.context.state
        while self.names:
            name = self.names.pop(0)
            try:
                self.model = await self.set_up(name)
            except SetupError as problem:
                self.context.warn(f"The fallback model {name} cannot be used: {problem}")
                continue
            self.context.warn(f"{name} took over from {state.model}, which failed: {error}")
            emit(Notice(f"falling back to {name}"))
            state.use_model(name)
            return True
        return False
