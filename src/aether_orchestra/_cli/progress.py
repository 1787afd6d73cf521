"""A running batch on stderr: the live table, or else a line for each event."""

import sys
from collections.abc import Iterator

from aether_orchestra._cli.options import is_screen
from aether_orchestra._cli.rows import short_id, walk
from aether_orchestra._cli.terminal import Terminal
from aether_orchestra._core.batch_state import BatchState, Slot
from aether_orchestra._core.events import (
    ChildEnded,
    ChildStarted,
    Event,
    Notice,
    TextDelta,
    ToolEnded,
    TurnStarted,
)
from aether_orchestra._util.text import one_line

_BAR_WIDTH = 20


async def show_progress(
    batch: BatchState, terminal: Terminal, child_id: str | None = None, age: float = 0
) -> None:
    """Until the batch ends, or that child does. `age` is where the table's clock starts."""
    slots = batch.slots if child_id is None else (batch.slot(child_id),)

    def title_of(asker: str) -> str | None:
        return next(
            (s.title for _, s in walk(batch, batch.slots) if s.child.child_id == asker), None
        )

    terminal.title_of = title_of
    if is_screen(sys.stderr):
        from aether_orchestra._cli.live import show_table  # rich is slow to import

        await show_table(batch, terminal, child_id, age)
        return
    last_bar = ""
    async with batch.watch() as events:
        in_hand = {slot.child.child_id: list(_in_hand(slot)) for _, slot in walk(batch, slots)}
        async for event in events:
            if child_id and not f"{event.task_id}/".startswith(f"{slots[0].task_id}/"):
                continue
            if isinstance(event, Notice) and event.fraction is not None:
                # Every waiting child reports the same download; draw each step of it once.
                filled = int(event.fraction * _BAR_WIDTH)
                bar = f"[{'#' * filled:<{_BAR_WIDTH}}] {one_line(event.message)}"
                if bar != last_bar:
                    terminal.say(last_bar := bar)
            elif isinstance(event, ChildStarted):
                terminal.say(f"{event} (child {short_id(event.child_id)})")
                for missed in in_hand.pop(event.child_id, ()):
                    terminal.say(str(missed))
            elif _worth_a_line(event, batch):
                terminal.say(str(event))
            if isinstance(event, ChildEnded) and event.child_id == child_id:
                return


def _in_hand(slot: Slot) -> Iterator[Event]:
    """What a child was already doing when this began to look."""
    child = slot.child
    if slot.started and slot.outcome is None and slot.job.each is None:
        yield from map(slot.label, child.calls.values() or [TurnStarted(child.usage.turns + 1)])


def _worth_a_line(event: Event, batch: BatchState) -> bool:
    if isinstance(event, ToolEnded):
        return event.is_error
    if isinstance(event, TurnStarted):
        return batch.is_copy  # Whoever looks in from elsewhere wants signs of life.
    return not isinstance(event, TextDelta)
