"""The children of a running batch as rows, and which of them get a place on a small screen.

Everything is read from the batch's state, as a watcher loses events. The work for a child
that is not shown is a few additions.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice

from attrs import frozen

from aether_orchestra._core.batch_state import BatchState, Slot
from aether_orchestra._core.events import ToolStarted
from aether_orchestra._core.outcomes import Failed, Succeeded, Usage
from aether_orchestra._util.text import one_line

STATES = ("running", "waiting", "done", "failed", "stopped")
WAITING = "waiting for "  # begins the activity of a task whose inputs are not all in
_BAR_WIDTH = 10
_LONGEST_PARSED = 4000


@frozen
class Row:
    """`usage` covers the child's descendants. No text here holds a control character."""

    depth: int
    name: str
    is_item: bool
    state: str
    label: str
    doing: str
    usage: Usage
    seconds: float
    id: str


@frozen
class TableView:
    """`counts` and `hidden` are by state. They cover nested children, and items for their task."""

    rows: list[Row]
    counts: Counter[str]
    hidden: Counter[str]
    usage: Usage


def view_of(batch: BatchState, room: int, child_id: str | None) -> TableView:
    """At most `room` rows, in input order, or one fewer if some children are left out."""
    tops = batch.slots if child_id is None else (batch.slot(child_id),)
    found = list(walk(batch, tops))
    slots = [slot for _, slot in found]
    states = [_state(*pair) for pair in found]
    places: Sequence[int] = range(len(slots))
    if len(slots) > room:
        places = sorted(_choose(slots, states, room - 1))
    depth = tops[0].task_id.count("/") if tops else 0
    rows = [_row(*found[place], states[place], depth) for place in places]
    counts = Counter(state for slot, state in zip(slots, states, strict=True) if not slot.items)
    shown = Counter(states[place] for place in places if not slots[place].items)
    return TableView(rows, counts, counts - shown, _total(tops))


def short_id(child_id: str) -> str:
    """Enough to type for a command."""
    return child_id[:8]


def walk(batch: BatchState, slots: Iterable[Slot]) -> Iterator[tuple[BatchState, Slot]]:
    """These slots and all below them, each with its batch."""
    for slot in slots:
        yield batch, slot
        if slot.items:
            yield from walk(batch, slot.items)
        for inner in slot.nested:
            yield from walk(inner, inner.slots)


def _state(batch: BatchState, slot: Slot) -> str:
    if (outcome := slot.outcome) is None:
        child = slot.child
        # The journal does not tell a wait for a permit from one for the model.
        begun = child.requests or slot.items or (batch.is_copy and slot.started)
        return "running" if begun or child.calls or child.notice else "waiting"
    if isinstance(outcome, Succeeded):
        return "done"
    return "failed" if isinstance(outcome, Failed) else "stopped"


def _choose(slots: list[Slot], states: list[str], room: int) -> set[int]:
    """Some tasks that wait for others, some trouble, the work in hand, then the rest.

    A child never lacks its ancestors.
    """
    by_state: dict[str, list[int]] = defaultdict(list)
    blocked = []
    for place, (slot, state) in enumerate(zip(slots, states, strict=True)):
        # After Ctrl-C, what had finished is the news.
        cancelled = slot.outcome is not None and slot.outcome.reason == "cancelled"
        by_state["cancelled" if cancelled else state].append(place)
        if state == "waiting" and slot.child.activity.startswith(WAITING):
            blocked.append(place)
    trouble = by_state["failed"] + by_state["stopped"]
    rest = (by_state[state] for state in ("waiting", "done", "cancelled"))
    wanted = chain(blocked[: room // 4], trouble[: room // 3], by_state["running"], trouble, *rest)
    parents = {slot.child.child_id: place for place, slot in enumerate(slots) if slot.below}
    chosen: set[int] = set()
    for place in islice(wanted, max(room, 0) * 4):
        family = {place}
        while (above := parents.get(slots[place].parent_id or "")) is not None:
            family.add(place := above)
        if len(chosen | family) <= room:
            chosen |= family
    return chosen


def _total(slots: Sequence[Slot]) -> Usage:
    usages = [_usage(slot) for slot in slots]

    def add(values: list[float | None]) -> float | None:
        return None if None in values else sum(filter(None, values))

    tokens_in = add([usage.input_tokens for usage in usages])
    tokens_cached = add([usage.cached_tokens for usage in usages])
    tokens_out = add([usage.output_tokens for usage in usages])
    return Usage(
        turns=sum(usage.turns for usage in usages),
        input_tokens=None if tokens_in is None else int(tokens_in),
        cached_tokens=None if tokens_cached is None else int(tokens_cached),
        output_tokens=None if tokens_out is None else int(tokens_out),
        cost_usd=add([usage.cost_usd for usage in usages]),
    )


def _usage(slot: Slot) -> Usage:
    return slot.outcome.usage if slot.outcome else slot.child.total_usage()


def _row(batch: BatchState, slot: Slot, state: str, top_depth: int) -> Row:
    *above, task = slot.task_id.split("/")
    outcome, depth = slot.outcome, len(above) - top_depth
    name = f"{slot.job.name or task.removeprefix('task_')} {slot.job.agent_name}"
    return Row(
        depth=depth,
        name=one_line(name if slot.item is None else slot.child.secrets.hide(slot.item)),
        is_item=slot.item is not None,
        state=state,
        label=outcome.reason if outcome and state == "stopped" else state,
        doing=one_line(_doing(batch, slot, state), 300),
        usage=_usage(slot),
        seconds=outcome.usage.seconds if outcome else slot.child.seconds,
        id=short_id(slot.child.child_id),
    )


def _doing(batch: BatchState, slot: Slot, state: str) -> str:
    child, outcome = slot.child, slot.outcome
    if slot.items:
        counts = Counter(_state(batch, item) for item in slot.items)
        return ", ".join(f"{counts[each]:,} {each}" for each in STATES if counts[each])
    if isinstance(outcome, Succeeded):
        return "UNSUPPORTED: " * bool(outcome.evidence.unsupported_claims) + outcome.report.summary
    if outcome is not None:
        return outcome.error
    if slot.task is None and (awaited := [s.title for s in batch.needs(slot) if not s.outcome]):
        return WAITING + ", ".join(awaited)
    if notice := child.notice:
        if notice.fraction is None:
            return notice.message
        share = min(1.0, max(0.0, notice.fraction))
        return f"[{'#' * int(share * _BAR_WIDTH):.<{_BAR_WIDTH}}] {share:.0%} {notice.message}"
    if calls := list(child.calls.values()):
        return f"({len(calls)} calls) " * (len(calls) > 1) + _call(calls[0])
    return "asking the model" if state == "running" else child.secrets.hide(slot.job.prompt)


def _call(call: ToolStarted) -> str:
    """The tool without its server's name, and those of its arguments that are text."""
    name = call.name.partition("__")[2] or call.name
    if len(call.arguments) <= _LONGEST_PARSED:
        with suppress(ValueError, RecursionError):
            if isinstance(given := json.loads(call.arguments), dict):
                words = " ".join(value for value in given.values() if isinstance(value, str))
                return f"{name}: {words}" if words else name
    return name
