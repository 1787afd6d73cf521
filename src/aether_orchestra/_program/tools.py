"""A program's tools, as the engine calls them."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias, cast

import trio
from attrs import frozen

from aether_orchestra._bridge.caller import Portal, in_thread, is_async, run_on_caller_loop
from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.errors import UsageError
from aether_orchestra._core.messages import Json, ToolResult, ToolSpec
from aether_orchestra._core.step import TOOL_CALL
from aether_orchestra._program.context import Context
from aether_orchestra._program.protocols import Tool
from aether_orchestra._settings.filters import HINTS
from aether_orchestra._util.text import one_line

GivenTool: TypeAlias = Tool | Callable[..., Any]


def as_tool(
    function: Callable[..., Any],
    *,
    name: str | None = None,
    hints: Mapping[str, bool] | None = None,
) -> Tool:
    """A function as a tool, under another name or with hints for filters.

    `hints` amend the default, which is a tool that may change anything. `{"readOnly": True}`
    implies that it is not `destructive`.
    """
    from aether_orchestra._program.functions import FunctionTool  # Loads pydantic.

    if not callable(function) or isinstance(function, type):
        got = one_line(repr(function), 60)
        raise UsageError(f"expected a function or a Tool object, got {got}")
    hints = dict(hints or {})
    if any(hint not in HINTS or type(value) is not bool for hint, value in hints.items()):
        raise UsageError(f"hints are {', '.join(HINTS)}, each True or False; got {hints}")
    implied = {"destructive": False} if hints.get("readOnly") else {}
    return FunctionTool(function, name, implied | hints)


@frozen
class CustomTool:
    spec: ToolSpec
    tool: Tool

    async def __call__(self, arguments: Json, context: ChildContext, /) -> ToolResult:
        token = TOOL_CALL.set(call := [(context, trio.lowlevel.current_trio_token())])
        try:
            return await self._call(arguments, context)
        finally:
            call.clear()
            TOOL_CALL.reset(token)

    async def _call(self, arguments: Json, context: ChildContext) -> ToolResult:
        from aether_orchestra._program.functions import FunctionTool, as_result

        tool, what = self.tool, f"The tool {self.spec.name}"

        async def call(portal: Portal) -> ToolResult:
            try:
                return as_result(await tool(arguments, Context(context, portal)))
            except SystemExit as error:  # As from argparse. It would end the program's loop.
                raise RuntimeError(f"{what} ended with {error!r}") from None

        if not (isinstance(tool, FunctionTool) and tool.blocks):
            return await run_on_caller_loop(call, what, context.warn)
        return await in_thread(
            lambda portal: as_result(tool.call(arguments, Context(context, portal))),
            what,
            context.warn,
        )


def adopt_tools(given: Iterable[GivenTool]) -> dict[str, CustomTool]:
    """By name. Raises `UsageError` for one that no model could call."""
    tools: dict[str, CustomTool] = {}
    for each in given:
        if not isinstance(getattr(each, "spec", None), ToolSpec):
            each = as_tool(each)
        tool = cast("Tool", each)
        name = tool.spec.name
        if not is_async(tool):
            raise UsageError(f"tool {name}: a Tool needs `async def __call__(arguments, context)`")
        if not re.fullmatch(r"[\w-]+", name) or "__" in name:
            raise UsageError(
                f'tool {name!r}: a name has letters, digits, "-" and single "_"; '
                "give one with as_tool(function, name=...)"
            )
        if name in tools:
            raise UsageError(f"two tools are named {name}; rename one with as_tool(..., name=...)")
        tools[name] = CustomTool(tool.spec, tool)
    return tools
