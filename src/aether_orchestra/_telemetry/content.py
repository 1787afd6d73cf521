"""Messages and tools in the shapes that the GenAI conventions give them."""

from aether_orchestra._core.calls import parse_arguments
from aether_orchestra._core.errors import ToolError
from aether_orchestra._core.messages import (
    Json,
    Message,
    Response,
    ToolCall,
    ToolMessage,
    ToolSpec,
    UserMessage,
)


def text_parts(text: str) -> list[Json]:
    return [{"type": "text", "content": text}] if text else []


def arguments(call: ToolCall) -> Json | str:
    try:
        return parse_arguments(call)
    except ToolError:
        return call.arguments


def message(said: Message) -> Json:
    """Images and a provider's reasoning are left out."""
    if isinstance(said, UserMessage):
        return {"role": "user", "parts": text_parts(said.text)}
    if isinstance(said, ToolMessage):
        part = {"type": "tool_call_response", "id": said.call_id, "response": said.result.text}
        return {"role": "tool", "parts": [part]}
    calls = [
        {"type": "tool_call", "id": call.id, "name": call.name, "arguments": arguments(call)}
        for call in said.calls
    ]
    return {"role": "assistant", "parts": text_parts(said.text) + calls}


def finish_reason(response: Response) -> str:
    if response.stop != "end":
        return response.stop
    return "tool_call" if response.message.calls else "stop"


def definition(spec: ToolSpec) -> Json:
    return {
        "type": "function",
        "name": spec.name,
        "description": spec.description,
        "parameters": spec.parameters,
    }
