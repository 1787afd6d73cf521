"""Answering a model's tool calls. Whatever goes wrong comes back as a result."""

import json
import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import groupby

from attrs import evolve

from aether_orchestra._agent.repeats import Repeats
from aether_orchestra._core.calls import parse_arguments
from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.errors import NotAllowed, ToolError
from aether_orchestra._core.events import ToolEnded, ToolStarted
from aether_orchestra._core.messages import AssistantMessage, ToolCall, ToolResult
from aether_orchestra._core.protocols import ChildTool
from aether_orchestra._settings.filter_review import CODING_TOOLS
from aether_orchestra._util.groups import lone
from aether_orchestra._util.text import well_formed

logger = logging.getLogger("aether_orchestra")

MAX_CALLS_PER_TURN = 256
_FULL_NAME = re.compile(r"[\w.-]+__[\w.-]+")
SPAWN = "subagents__spawn_subagent"

_EXCESS_CALL = f"Not run: a turn can make {MAX_CALLS_PER_TURN} calls."
CUT_CALL = (
    "This call was not run: your reply reached the output limit before its arguments ended. "
    "Send the work in smaller pieces."
)


def refusal(turn: AssistantMessage, call: ToolCall) -> ToolResult | None:
    """The answer to a turn's call that must not run, whatever it asks for."""
    if not any(call is each for each in turn.calls[:MAX_CALLS_PER_TURN]):
        return ToolResult(_EXCESS_CALL, is_error=True)
    if turn.stop == "length" and call is turn.calls[-1]:
        return ToolResult(CUT_CALL, is_error=True)
    return None


class Toolbox:
    """A child's tools. What is not listed here cannot be called."""

    def __init__(self, tools: Iterable[ChildTool], context: ChildContext) -> None:
        self._tools = {tool.spec.name: tool for tool in tools}
        self._context = context
        self.repeats = Repeats()
        self.specs = tuple(tool.spec for tool in self._tools.values())

    def groups(self, calls: Iterable[ToolCall]) -> Iterator[list[ToolCall]]:
        """The calls in their order. Those of one group may run at once: reads and spawns."""
        for overlap, neighbours in groupby(calls, self._may_overlap):
            if overlap:
                yield list(neighbours)
            else:
                yield from ([call] for call in neighbours)

    def _may_overlap(self, call: ToolCall) -> bool:
        return self._meant(call)[0] == SPAWN or self._only_reads(call)

    def _only_reads(self, call: ToolCall) -> bool:
        name, _ = self._meant(call)
        tool = getattr(self._tools.get(call.name), "tools", self._tools).get(name)
        return tool is not None and tool.spec.hints.get("readOnly", False)

    async def answer(self, call: ToolCall) -> ToolResult:
        secrets, actions = self._context.state.secrets, self._context.state.actions
        earlier_commands = len(actions.commands())
        name, arguments = self._meant(call)
        self._context.emit(ToolStarted(name, call.id, arguments))
        try:
            context = evolve(self._context, call_id=call.id)
            result = await self._find(call.name)(parse_arguments(call), context)
        except* Exception as group:
            if isinstance(error := lone(group), ToolError):
                result = ToolResult(str(error), is_error=True)
                if isinstance(error, NotAllowed):
                    self._context.warn(error.warning)
            else:
                logger.debug("tool %r crashed: %s", call.name, secrets.traceback(error))
                result = ToolResult(f"The tool failed: {error!r}", is_error=True)
        failed = result.is_error or any(c.exit_code for c in actions.commands()[earlier_commands:])
        changes = not self._only_reads(call)
        result = self.repeats.record(call, secrets.hide(result), failed=failed, changes=changes)
        self._context.emit(ToolEnded(name, call.id, arguments, result.text, result.is_error))
        return result

    def _meant(self, call: ToolCall) -> tuple[str, str]:
        """What watchers see. A tool that passes calls on names one of its `tools`, as `target`."""
        if target := getattr(self._tools.get(call.name), "target", None):
            with suppress(ToolError):
                name, arguments = target(parse_arguments(call))
                return name, well_formed(json.dumps(arguments, ensure_ascii=False))
        # A name that the model made up could read as one of the runtime's own notices.
        known = call.name in self._tools or _FULL_NAME.fullmatch(call.name)
        return call.name if known else f"unknown tool {call.name!r}", call.arguments

    def _find(self, name: str) -> ChildTool:
        if name not in self._tools:
            offered = ", ".join(self._tools) or "none"
            message = f"Tool {name!r} is not available to you. Your tools: {offered}."
            if name in CODING_TOOLS:
                raise NotAllowed(message, what=f"use {name}", why="this agent lacks that tool")
            raise ToolError(message)
        return self._tools[name]
