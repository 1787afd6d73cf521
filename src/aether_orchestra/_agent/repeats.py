"""Noticing a child that makes one failing call again and again."""

import re
from collections import Counter

from attrs import evolve

from aether_orchestra._core.messages import ToolCall, ToolResult
from aether_orchestra._util.text import one_line

TOLD_AT, STOPPED_AT = 3, 6

_DURATION = re.compile(r"\b\d[\d.]{0,12} ?(?:m?s|seconds)\b")
_NOTICE = (
    "\n\n[This same call has now failed {count} times with the same answer. Do something "
    "different, or report that you are blocked. At {most} times you will be stopped.]"
)


class Stuck(Exception):
    """The child cannot be left to go on. The message says why."""


class Repeats:
    """Counts the turns in which a call failed alike, while nothing else has changed anything."""

    def __init__(self) -> None:
        self._counts: Counter[int] = Counter()
        self._this_turn: dict[int, ToolCall] = {}

    def record(
        self, call: ToolCall, result: ToolResult, *, failed: bool, changes: bool
    ) -> ToolResult:
        """The result, with a notice if one is due."""
        key = hash((call.name, call.arguments, _DURATION.sub("", result.text))) if failed else 0
        if changes and not result.is_error:
            self._counts = Counter({key: self._counts[key]})
        if not failed:
            return result
        self._counts[key] += key not in self._this_turn
        self._this_turn[key] = call
        if (count := self._counts[key]) < TOLD_AT:
            return result
        return evolve(result, text=result.text + _NOTICE.format(count=count, most=STOPPED_AT))

    def end_turn(self) -> None:
        """Raises `Stuck`."""
        calls, self._this_turn = self._this_turn, {}
        for key, call in calls.items():
            if self._counts[key] >= STOPPED_AT:
                what = one_line(f"{call.name} {call.arguments}", 120)
                raise Stuck(
                    f"Stopped after it made the same failing call {STOPPED_AT} times: {what}"
                )
