"""A program's `Model` object, as the innermost of a child's wrappers."""

import math
import re

from attrs import frozen

from aether_orchestra._bridge.caller import Portal, is_async, run_on_caller_loop
from aether_orchestra._core.errors import ModelError, UsageError
from aether_orchestra._core.events import Emit
from aether_orchestra._core.messages import AssistantMessage, Request, Response, ToolCall
from aether_orchestra._core.protocols import Model
from aether_orchestra._program.context import checked
from aether_orchestra._program.meter import check_tokens
from aether_orchestra._settings.catalog import ModelOptions
from aether_orchestra._util.groups import lone
from aether_orchestra._util.text import one_line


@frozen
class CustomModel:
    model: Model

    async def respond(self, request: Request, emit: Emit, /) -> Response:
        async def respond(portal: Portal) -> Response:
            return await self.model.respond(
                request, lambda event: portal.soon(emit, checked(event))
            )

        try:
            response = await run_on_caller_loop(respond, "The model")
            _check(response)
        except Exception as raised:
            if isinstance(error := lone(raised), ModelError):
                # A copy: wrappers add to the message, and the program may raise its own again.
                raise ModelError(
                    str(error),
                    error.fault,
                    retry_after=error.retry_after,
                    accepted=error.accepted,
                    tokens=error.tokens,
                ) from error
            raise ModelError(f"the model failed: {error!r}", accepted=True) from error
        if response.stop == "end" and not (response.message.text.strip() or response.message.calls):
            raise ModelError("the reply is empty", "empty", accepted=True, tokens=response.tokens)
        return response


def _check(response: object) -> None:
    match response:
        case Response(AssistantMessage(calls=tuple(calls)), "end" | "length" | "pause", tokens) if (
            all(isinstance(call, ToolCall) for call in calls)
        ):
            if len({call.id for call in calls}) < len(calls):
                raise ValueError("two calls of one turn have the same id")
            if tokens is not None:
                check_tokens(tokens)
        case _:
            got = one_line(repr(response), 200)
            raise TypeError(f"expected Response(AssistantMessage(text, (ToolCall, …))), got {got}")


class ProgramModels:
    """Gives each object a name, `python:NAME`, by which the settings can hold it."""

    def __init__(self) -> None:
        self.by_name: dict[str, CustomModel] = {}
        self.options: dict[str, ModelOptions] = {}

    def name(self, model: str | Model) -> str:
        if isinstance(model, str):
            return model
        if isinstance(model, type) or not is_async(getattr(model, "respond", None)):
            raise UsageError(
                'model: expected "provider:model", or an object with `async def respond(request, '
                f"emit)`; got {one_line(repr(model), 60)}"
            )
        for name, known in self.by_name.items():
            if known.model is model:
                return name
        label = re.sub(
            r"[^A-Za-z0-9./-]+", "_", str(getattr(model, "name", "") or type(model).__name__)
        )
        name = f"python:{label}"
        if name in self.by_name:
            name += f"#{len(self.by_name) + 1}"
        self.by_name[name], self.options[name] = CustomModel(model), _options(model)
        return name


def _options(model: Model) -> ModelOptions:
    window = getattr(model, "context_window", None)
    if window is not None and (type(window) is not int or window < 1):
        raise UsageError(f"model: context_window must be a whole number of tokens; got {window!r}")
    match price := getattr(model, "usd_per_mtok", None):
        case None:
            return ModelOptions(context_window=window)
        case (int() | float() as fresh, int() | float() as output) if all(
            0 <= each < math.inf for each in (fresh, output)
        ):
            return ModelOptions(
                context_window=window, input_usd_per_mtok=fresh, output_usd_per_mtok=output
            )
    raise UsageError(f"model: usd_per_mtok must be (input, output) prices; got {price!r}")
