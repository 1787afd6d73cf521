"""When each child did what, and where that lies on the page's time axis."""

import math
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from attrs import frozen

from aether_orchestra._cli.figures import duration
from aether_orchestra._cli.rows import WAITING
from aether_orchestra._cli.tree import Node
from aether_orchestra._core.messages import AssistantMessage, ToolMessage
from aether_orchestra._core.transcript import unanswered
from aether_orchestra._journal.reading import StoredChild

_JITTER_SECONDS = 1.0  # an entry is dated when it is written, a little after its progress
_PAUSE_SECONDS = 10
_TICKS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 1200, 1800, 3600)


class Span(NamedTuple):
    """Seconds since the page's batch began."""

    kind: str
    start: float
    end: float


def spans_of(node: Node, opened: datetime, origin: datetime) -> list[Span]:
    """`opened` is when the child's own batch began."""
    began, now = ((at - origin).total_seconds() for at in (opened, datetime.now(UTC)))
    if node.stored.items:
        inner = [s for each in list(node.with_all_below())[1:] for s in _work(each.stored, origin)]
        starts, ends = [span.start for span in inner], [span.end for span in inner]
        spans = [Span("items", min(starts), max(ends))] if inner else []
    else:
        spans = list(_work(node.stored, origin))
    activity = node.item.get("activity")
    if activity and (spans or not activity.startswith(WAITING)):
        kind = "items" if node.stored.items else _in_hand(node.stored)
        spans.append(Span(kind, spans[-1].end if spans else began, now))
    if node.after and (spans or activity):
        spans.insert(0, Span("wait", began, spans[0].start if spans else now))
    return spans


def _in_hand(child: StoredChild) -> str:
    messages = tuple(message for line in child.entries for message in line.messages)
    if unanswered(messages):
        return "tool"
    return "model" if messages and not isinstance(messages[-1], AssistantMessage) else "other"


def _work(child: StoredChild, origin: datetime) -> Iterator[Span]:
    """Each entry ends a span. The child's own clock gives its length, so a pause is a gap."""
    before, calls, last_end = 0.0, 0, -math.inf
    for line in child.entries:
        kind = "tool" if calls else "other"
        for message in line.messages:
            if isinstance(message, AssistantMessage):
                kind, calls = "model", len(message.calls)
            elif isinstance(message, ToolMessage):
                calls -= 1
        end, seconds = (line.at - origin).total_seconds(), line.progress.usage.seconds
        if not seconds:  # It was skipped, or stopped while it waited.
            continue
        start = end - max(0.0, seconds - before)
        if start < last_end + _JITTER_SECONDS:
            start = min(last_end, end)
        yield Span(kind, max(0.0, start), max(0.0, end))
        before, last_end = seconds, end


@frozen
class Timeline:
    """An axis without the `pauses` in which nothing ran, so a day before a retry takes no room."""

    pauses: tuple[Span, ...]
    _end: float

    @classmethod
    def of(cls, spans: Iterable[Span]) -> "Timeline":
        pauses, reached, end = [], 0.0, 0.01
        for span in sorted(spans, key=lambda span: span.start):
            end = max(end, span.end)
            if span.kind not in ("wait", "items"):
                if span.start > reached + _PAUSE_SECONDS:
                    pauses.append(Span("pause", reached, span.start))
                reached = max(reached, span.end)
        return cls(tuple(pauses), end)

    def ticks(self) -> str:
        length = self._worked(self._end)
        step = next((tick for tick in _TICKS if length / tick <= 6), (length // 21600 + 1) * 3600)
        return "".join(
            f'<text x="{at / length:.2%}" y="14">{f"{at:g}s" if at < 60 else duration(at)}</text>'
            for at in (step * count for count in range(int(length * 0.92 / step) + 1))
        )

    def bars(self, spans: Iterable[Span]) -> str:
        length, bars = self._worked(self._end), []
        for kind, start, end in spans:
            left, right = self._worked(start) / length, self._worked(end) / length
            height = {"wait": 2, "items": 6}.get(kind, 12)
            if right - left >= 0.0001:
                bars.append(
                    f'<rect class="{kind}" x="{left:.2%}" width="{right - left:.2%}" '
                    f'y="{10 - height // 2}" height="{height}"/>'
                )
        return "".join(bars)

    def _worked(self, at: float) -> float:
        return at - sum(max(0.0, min(at, pause.end) - pause.start) for pause in self.pauses)
