"""`spawn_subagent` in the shape that agent frameworks take."""

import json
from collections.abc import Awaitable, Callable
from typing import Any, final

from attrs import frozen

from aether_orchestra._core.batch import Batch
from aether_orchestra._core.errors import UsageError
from aether_orchestra._core.messages import Json, ToolSpec
from aether_orchestra._delegation.arguments import SpawnRequest, parse_spawn
from aether_orchestra._delegation.fit import fit_result
from aether_orchestra._delegation.result import batch_result

# The batch ends with the call, so the ways to leave one running are not offered.
_NOT_OFFERED = ("runInBackground", "waitSeconds")


@final
@frozen
class SpawnTool:
    """Get one from `Orchestra.spawn_tool`. `parameters` is a JSON Schema."""

    name: str
    description: str
    parameters: Json
    _answer: Callable[[object], Awaitable[str]]

    async def call(self, arguments: Json | str | None = None, /, **fields: Any) -> str:
        """Run a batch, and return its result as JSON text. Cancelling this stops the children.

        The arguments are an object, its JSON text or keywords. A model's mistake in them is not
        raised: it comes back as `{"error": …}`, for the model to mend.
        """
        return await self._answer(fields if arguments is None else arguments)


def spawn_tool(
    spec: ToolSpec, run: Callable[[SpawnRequest], Awaitable[Batch]], max_chars: int
) -> SpawnTool:
    async def answer(arguments: object) -> str:
        try:
            result = batch_result(await run(parse_spawn(_parsed(arguments))))
        except UsageError as error:
            return _dump({"error": f"Nothing was started: {error}"})
        return _dump(fit_result(result, max_chars))

    every = spec.parameters["properties"]
    properties = {name: every[name] for name in every if name not in _NOT_OFFERED}
    parameters = spec.parameters | {"properties": properties}
    return SpawnTool(spec.name, spec.description, parameters, answer)


def _parsed(arguments: object) -> object:
    try:
        return json.loads(arguments) if isinstance(arguments, str) else arguments
    except (ValueError, RecursionError) as error:
        raise UsageError(f"the arguments are not valid JSON ({error})") from None


def _dump(result: Json) -> str:
    return json.dumps(result, ensure_ascii=False, separators=(",", ":"))
