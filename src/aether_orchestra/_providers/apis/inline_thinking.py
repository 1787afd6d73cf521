"""Thinking that a server leaves in the text, between tags, for want of a parser for its model."""

import re

from aether_orchestra._core.events import Emit, Event, TextDelta

_TAGS = ("think", "thinking", "thought")
_NAME = f"(?:{'|'.join(_TAGS)})"
# Only before the answer: further on, a tag is something that the answer talks about.
_BLOCKS = re.compile(rf"(?:\s*<({_NAME})>.*?(?:</\1>|\Z))+\s*", re.DOTALL)
# Some chat templates open the block themselves, so only its end is in the text.
_END = re.compile(r"(?<![`\"'])</think>(?=[ \t]*(?:\r?\n|[{\[]|```|\Z))\s*")
_ANSWER = re.compile(r"\s*(?:[{\[]|```)")


def split_thinking(text: str) -> tuple[str, str]:
    """The thinking, with its tags, and the answer."""
    found = _BLOCKS.match(text)
    if not found and "</think>" in text and not _ANSWER.match(text):
        found = _END.search(text)
        if found and "<think>" in text[: found.start()]:
            found = None
    at = found.end() if found else 0
    return text[:at], text[at:]


class AnswerOnly:
    """An `Emit` for one turn, which leaves out the blocks of thinking that its text begins with."""

    def __init__(self, emit: Emit) -> None:
        self._emit = emit
        self._held: str | None = ""  # None once the answer has begun
        self._closer = ""

    def __call__(self, event: Event) -> None:
        if self._held is None or not isinstance(event, TextDelta):
            return self._emit(event)
        text = self._held + event.text
        while True:
            if self._closer:
                _, closed, rest = text.partition(self._closer)
                if not closed:
                    self._held = text[-len(self._closer) :]
                    return None
                text, self._closer = rest.lstrip(), ""
            start = text.lstrip()
            if not (tag := next((tag for tag in _TAGS if start.startswith(f"<{tag}>")), None)):
                break
            self._closer = f"</{tag}>"
        if any(f"<{tag}>".startswith(start) for tag in _TAGS):
            self._held = text
            return None
        self._held = None
        return self._emit(TextDelta(text))
