"""The parent's tools in the shape that agent frameworks take."""

import json
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, final

import trio
from attrs import frozen

from aether_orchestra._core.errors import OrchestraError, UsageError
from aether_orchestra._core.messages import Json, ToolSpec
from aether_orchestra._delegation.call import ParentCall
from aether_orchestra._delegation.result import result_text


@final
@frozen
class SpawnTool:
    """Get one from `Orchestra.spawn_tool` or `parent_tools`. `parameters` is a JSON Schema.

    `hints` says whether it is `readOnly`, `destructive`, `idempotent` and `openWorld`.
    """

    name: str
    description: str
    parameters: Json
    hints: Mapping[str, bool]
    _answer: Callable[[object], Awaitable[str]]

    async def call(self, arguments: Json | str | None = None, /, **fields: Any) -> str:
        """Return the result as JSON text. Cancelling this stops the children that it started.

        The arguments are an object, its JSON text or keywords. A model's mistake in them is not
        raised: it comes back as `{"error": …}`, for the model to mend.
        """
        if arguments is not None and fields:
            raise UsageError("give the arguments as one value or as keywords, not both")
        return await self._answer(fields if arguments is None else arguments)


def framework_tool(spec: ToolSpec, start: Callable[[object], Awaitable[ParentCall]]) -> SpawnTool:
    async def answer(arguments: object) -> str:
        try:
            call = await start(_parsed(arguments))
        except OrchestraError as error:
            return result_text({"error": f"Nothing was started: {error}"})
        try:
            return result_text(await _finish(call))
        except OrchestraError as error:
            return result_text({"error": str(error)})

    return SpawnTool(spec.name, spec.description, spec.parameters, spec.hints, answer)


async def _finish(call: ParentCall) -> Json:
    try:
        await call.wait()
    except BaseException:
        if call.batch and call.owns:
            call.batch.cancel()
            # Shielded: each child's clean-up has its own bound.
            with trio.CancelScope(shield=True):
                await call.batch.wait()
        raise
    return await call.result()


def _parsed(arguments: object) -> object:
    try:
        return json.loads(arguments) if isinstance(arguments, str) else arguments
    except (ValueError, RecursionError) as error:
        raise UsageError(f"the arguments are not valid JSON ({error})") from None
