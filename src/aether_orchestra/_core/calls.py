"""Reading a tool call's arguments."""

import json

from aether_orchestra._core.errors import ToolError
from aether_orchestra._core.messages import Json, ToolCall
from aether_orchestra._util.json_values import MAX_JSON_DEPTH, too_deep

_DEEP_CALL = f"This call was not run: its arguments nest deeper than {MAX_JSON_DEPTH} levels."


def parse_arguments(call: ToolCall) -> Json:
    """The call's arguments. Broken JSON is never repaired: half a command is another command."""
    try:
        arguments = json.loads(call.arguments.strip() or "{}")
    except RecursionError:
        raise ToolError(_DEEP_CALL) from None
    except ValueError as error:
        raise ToolError(
            f"This call was not run: its arguments are not valid JSON ({error}). "
            "If your reply reached the output limit, send the work in smaller pieces."
        ) from None
    if not isinstance(arguments, dict):
        raise ToolError("This call was not run: its arguments must be a JSON object.")
    if too_deep(arguments):
        raise ToolError(_DEEP_CALL)
    return arguments
