"""A batch's events as progress notifications and status messages."""

import itertools
import json
from collections.abc import Awaitable, Callable
from contextlib import suppress

import anyio
import trio

from aether_orchestra import (
    Batch,
    ChildEnded,
    ChildStarted,
    Event,
    Running,
    Succeeded,
    TextDelta,
    ToolEnded,
    ToolStarted,
    printable,
)
from aether_orchestra_mcp.tasks.dialects import McpCall
from aether_orchestra_mcp.tasks.store import Json

# The longest silence. Some hosts end a call that they have not heard from.
_QUIET_SECONDS = 10


def readable(event: Event) -> str | None:
    return None if isinstance(event, TextDelta) else str(event)


def _aether_event(event: Event) -> tuple[str, Json] | None:
    match event:
        case ChildStarted():
            return "turn", {"type": "started", "content": []}
        case ToolStarted(name, call_id, arguments):
            request = {"id": call_id, "name": name, "arguments": arguments}
            return "tool", {"type": "call", "request": request}
        case ToolEnded(name, call_id, arguments, text, is_error):
            request = {"id": call_id, "name": name, "arguments": arguments}
            if is_error:
                return "tool", {"type": "error", "error": {**request, "error": text}}
            result = {**request, "result": text}
            return "tool", {"type": "result", "result": result, "result_meta": None}
        case ChildEnded(outcome):
            if isinstance(outcome, Succeeded):
                ending = {"status": "completed"}
            elif outcome.reason == "cancelled":
                ending = {"status": "cancelled"}
            else:
                ending = {"status": "failed", "error": outcome.error}
            return "turn", {"type": "ended", "outcome": ending}
    return None


def _for_aether(event: Event) -> str | None:
    """The JSON that Aether's interface draws a child from, if it has a form for this event."""
    if (found := _aether_event(event)) is None:
        return None
    category, body = found
    return json.dumps(
        {
            "task_id": event.task_id,
            "agent_name": event.agent_name,
            "event": {"category": category, "event": body},
        }
    )


def _count(ended: int, failed: int, batch: Batch) -> str:
    return f"{ended} of {len(batch.jobs)} ended" + (f" ({failed} failed)" if failed else "")


def status_line(batch: Batch) -> str:
    """How many children have ended, and what the one that has been silent longest is doing."""
    children = batch.snapshot()
    running = {i: child for i, child in enumerate(children) if isinstance(child, Running)}
    failed = sum(not isinstance(child, Running | Succeeded) for child in children)
    line = _count(len(children) - len(running), failed, batch)
    if running:
        index, child = max(running.items(), key=lambda pair: pair[1].idle_seconds)
        doing = f"{child.activity}, idle {child.idle_seconds:.0f} s"
        line += printable(f"; task_{index} {child.agent_name}: {doing}")
    return line


async def _send_events(
    batch: Batch,
    render: Callable[[Event], str | None],
    send: Callable[[str | None], Awaitable[None]],
) -> None:
    """Send each event that has a text, and None after a silence, until the batch ends."""
    async with batch.watch() as events:
        while True:
            message = None
            with trio.move_on_after(_QUIET_SECONDS):
                while message is None:
                    if (event := await anext(events, None)) is None:
                        return
                    message = render(event)
            await send(message)


async def update_status(batch: Batch, say: Callable[[str], None]) -> None:
    """Keep saying how many children have ended, and the latest thing that happened."""
    ended = failed = 0

    def render(event: Event) -> str | None:
        nonlocal ended, failed
        if isinstance(event, ChildEnded) and event.parent_id is None:
            ended += 1
            failed += not isinstance(event.outcome, Succeeded)
        return (line := readable(event)) and f"{_count(ended, failed, batch)}; {line}"

    async def send(message: str | None) -> None:
        say(message or status_line(batch))

    await _send_events(batch, render, send)


async def keep_alive(call: McpCall) -> None:
    """Progress with no news, until this is cancelled."""
    with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
        for count in itertools.count():
            await trio.sleep(_QUIET_SECONDS)
            await call.context.session.report_progress(count)


async def send_progress(call: McpCall, batch: Batch, *, background: bool, late: bool) -> None:
    """Notify the caller until the batch ends, if it asked. A `late` one is not told old news.

    A client that does not read blocks only this watcher, which then misses events.
    """
    session = call.context.session
    token = (call.context.meta or {}).get("progress_token")
    is_aether = bool(session.client_params and session.client_params.client_info.name == "aether")
    # A modern Task has no progress, only its status message; Aether expects it all the same.
    if token is None or (background and call.modern and not is_aether):
        return
    count = itertools.count()
    over = {c.child_id for c in batch.snapshot() if not isinstance(c, Running)} if late else ()

    def render(event: Event) -> str | None:
        if is_aether:
            return _for_aether(event)
        old = event.child_id in over or (late and isinstance(event, ChildStarted))
        return None if old else readable(event)

    async def send(message: str | None) -> None:
        if message is None and not is_aether:  # Aether reads every message as an event
            message = status_line(batch)
        if background:  # `report_progress` falls silent once the call is answered
            await session.send_progress_notification(token, next(count), message=message)
        else:  # to the request that is waiting now
            await call.context.session.report_progress(next(count), message=message)

    # The connection can close under a Task.
    with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
        await _send_events(batch, render, send)
