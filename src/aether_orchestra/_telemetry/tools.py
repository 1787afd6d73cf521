"""A span for each tool call. The toolbox is wrapped, as a tool never sees its call's id."""

from collections.abc import Iterable

from aether_orchestra._agent.toolbox import Toolbox
from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.messages import ToolCall, ToolResult
from aether_orchestra._core.protocols import ChildTool
from aether_orchestra._telemetry import content
from aether_orchestra._telemetry.spans import Spans


class TracedToolbox(Toolbox):
    def __init__(self, tools: Iterable[ChildTool], context: ChildContext, spans: Spans) -> None:
        super().__init__(tools, context)
        self._spans = spans

    async def answer(self, call: ToolCall) -> ToolResult:
        known = call.name in self._tools
        # A name that the model made up is its own text, so it is content.
        name = call.name if known or "toolCalls" in self._spans.content else "unknown"
        attributes = {
            "gen_ai.tool.name": name,
            "gen_ai.tool.type": "function",
            "gen_ai.tool.call.id": call.id,
        }
        with self._spans.open("execute_tool", name, attributes) as span:
            span.content("toolCalls", "gen_ai.tool.call.arguments", lambda: content.arguments(call))
            result = await super().answer(call)
            span.content("toolCalls", "gen_ai.tool.call.result", lambda: result.text)
            if result.is_error:
                span.fail("tool_error" if known else "unknown_tool")
            return result
