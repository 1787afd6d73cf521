"""Making a history shorter. Sizes are in bytes, as `sizes` counts them."""

from collections.abc import Sequence

from attrs import evolve

from aether_orchestra._core.messages import (
    AssistantMessage,
    Message,
    ToolMessage,
    ToolResult,
    UserMessage,
)
from aether_orchestra._models.sizes import size

_GAP = "\n[… left out to fit the context window …]\n"
_LEAST_BYTES = 200
_LOAD_SKILLS = "skills__get_skills"


def clip(text: str, most: int) -> str:
    """The start and the end of a text that is too long."""
    data, half = text.encode(), max(most, _LEAST_BYTES) // 2
    if len(data) <= 2 * half + len(_GAP.encode()):
        return text
    return data[:half].decode(errors="ignore") + _GAP + data[-half:].decode(errors="ignore")


def unsigned(messages: Sequence[Message]) -> tuple[Message, ...]:
    """Without the providers' state, which is valid only after the history that it came from."""
    return tuple(evolve(m, replay=None) if isinstance(m, AssistantMessage) else m for m in messages)


def split(messages: Sequence[Message], room: int) -> int:
    """Where the messages to keep begin. It is never between a call and its result.

    They are the turns that fit `room`, or else the latest one, if only its results are too
    large, or else what was said to the model after it.
    """
    start = len(messages)
    while start and isinstance(messages[start - 1], UserMessage):
        start -= 1
    taken, latest = 0, True
    for index in reversed(range(len(messages))):
        taken += size([message := messages[index]])
        if isinstance(message, AssistantMessage):
            if (size([message]) if latest else taken) > room:
                break
            start, latest = index, False
    return start


def clip_results(messages: Sequence[Message], room: int) -> tuple[Message, ...]:
    """The same messages, with the largest results cut until all fit `room` together."""
    most = _fair_share([size([m]) for m in messages if isinstance(m, ToolMessage)], room)

    def clipped(message: Message) -> Message:
        if not isinstance(message, ToolMessage) or size([message]) <= most:
            return message
        result = message.result
        text = clip(result.text, most) + "\n[image left out]" * len(result.images)
        return ToolMessage(message.call_id, ToolResult(text, result.is_error))

    return tuple(map(clipped, messages))


def loaded_skills(messages: Sequence[Message], kept: Sequence[Message], room: int) -> str:
    """The skills that `kept` does not hold whole. Those that do not fit `room` are only named."""
    calls = (c for m in messages if isinstance(m, AssistantMessage) for c in m.calls)
    asked = {call.id: call.arguments for call in calls if call.name == _LOAD_SKILLS}
    loaded = {
        m.result.text: m
        for m in messages
        if isinstance(m, ToolMessage) and m.call_id in asked and not m.result.is_error
    }
    parts: list[str] = []
    for text, message in reversed(loaded.items()):
        if message not in kept:
            if size([message]) > room:
                text = (
                    f"[Too long to keep. To see it again: {_LOAD_SKILLS} {asked[message.call_id]}]"
                )
            room -= len(text.encode())
            parts.insert(0, text)
    return "\n\n".join(parts)


def log(summary: str, messages: Sequence[Message], room: int) -> str:
    """The history as plain text of about `room` bytes. The longest entries give way first."""
    entries = [entry for message in messages for entry in _entries(message)]
    summary = clip(summary, room // 2)
    room -= len(summary.encode())
    most = _fair_share([len(entry.encode()) for entry in entries], room * 9 // 10)
    return f"{summary}\n{clip(_lines(entries, most), room)}".strip()


def _lines(entries: Sequence[str], most: int) -> str:
    return "\n".join(clip(entry, most) for entry in entries)


def _entries(message: Message) -> list[str]:
    if isinstance(message, UserMessage):
        return [f"[told] {message.text}"]
    if isinstance(message, ToolMessage):
        return [f"[{'error' if message.result.is_error else 'result'}] {message.result.text}"]
    said = [f"[said] {message.text}"] if message.text.strip() else []
    return said + [f"[called] {call.name} {call.arguments}" for call in message.calls]


def _fair_share(sizes: Sequence[int], room: int) -> int:
    """The highest cap on each size under which they all fit `room`."""
    for done, each in enumerate(sorted(sizes)):
        if each > (share := room // (len(sizes) - done)):
            return share
        room -= each
    return max(sizes, default=0)
