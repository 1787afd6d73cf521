"""A child's journal entries as the parts that people read."""

from collections.abc import Iterator
from datetime import datetime
from typing import Literal, NamedTuple

from aether_orchestra._core.messages import AssistantMessage, Image, ToolMessage, UserMessage
from aether_orchestra._journal.reading import StoredEntry
from aether_orchestra._util.text import one_line


class Part(NamedTuple):
    at: datetime
    kind: Literal["user", "model", "call", "result", "error"]
    title: str
    text: str
    images: tuple[Image, ...] = ()


def parts(entries: tuple[StoredEntry, ...]) -> Iterator[Part]:
    names: dict[str, str] = {}
    for line in entries:
        for message in line.messages:
            match message:
                case UserMessage(text):
                    yield Part(line.at, "user", "user", text)
                case AssistantMessage(text, calls):
                    if text.strip():
                        yield Part(line.at, "model", "model", text)
                    for call in calls:
                        names[call.id] = call.name
                        yield Part(line.at, "call", one_line(f"call {call.name}"), call.arguments)
                case ToolMessage(call_id, result):
                    kind: Literal["result", "error"] = "error" if result.is_error else "result"
                    title = one_line(f"{kind} of {names.get(call_id, call_id)}")
                    yield Part(line.at, kind, title, result.text, result.images)
