"""Counting what each of a child's requests used."""

from attrs import frozen

from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.errors import ModelError
from aether_orchestra._core.events import Emit
from aether_orchestra._core.messages import Request, Response, Tokens
from aether_orchestra._core.outcomes import UNKNOWN_USAGE, Usage
from aether_orchestra._core.protocols import Model
from aether_orchestra._providers.prices import Price


@frozen
class Metered:
    """Records each attempt's tokens and cost, and drops what the one before it streamed."""

    model: Model
    context: ChildContext
    price: Price | None

    async def respond(self, request: Request, emit: Emit) -> Response:
        state = self.context.state
        state.begin_request()
        try:
            response = await self.model.respond(request, emit)
        except ModelError as error:
            if error.fault == "empty":
                state.settle_text("")  # Its white space must not hide the work before it.
            if error.tokens is not None:
                state.add_usage(_usage(error.tokens, self.price))
            raise
        state.add_usage(_usage(response.tokens, self.price))
        return response


def _usage(tokens: Tokens | None, price: Price | None) -> Usage:
    if tokens is None:
        return UNKNOWN_USAGE
    return Usage(
        input_tokens=tokens.input,
        cached_tokens=tokens.cached,
        output_tokens=tokens.output,
        cost_usd=price.usd(tokens) if price else tokens.usd,
    )
