"""What an agent is sent of a child's transcript."""

from collections.abc import Iterator, Sequence
from itertools import takewhile

from aether_orchestra._core.messages import AssistantMessage, Message, ToolMessage, UserMessage
from aether_orchestra._util.text import one_line

_MOST_PAST_CHARS = 60_000
_PAST = (
    "You have already worked on this. That conversation could not be loaded; here is its record."
)


def unsent(messages: Sequence[Message]) -> str:
    """What the child has been told since its model last spoke."""
    latest = takewhile(lambda each: not isinstance(each, AssistantMessage), reversed(messages))
    return "\n\n".join(reversed([each.text for each in latest if isinstance(each, UserMessage)]))


def opening(system: str, messages: Sequence[Message]) -> str:
    """All that a new session needs. The protocol has no system prompt."""
    spoke = [n for n, each in enumerate(messages) if isinstance(each, AssistantMessage)]
    parts = [f"<instructions>\n{system}\n</instructions>"]
    if spoke:
        after = range(spoke[-1] + 1, len(messages))
        end = next((n for n in after if isinstance(messages[n], UserMessage)), len(messages))
        past = "\n".join(_lines(messages[spoke[0] : end]))[-_MOST_PAST_CHARS:]
        parts += [unsent(messages[: spoke[0]]), f"{_PAST}\n<record>\n{past}\n</record>"]
    return "\n\n".join([*parts, unsent(messages)])


def _lines(messages: Sequence[Message]) -> Iterator[str]:
    for message in messages:
        match message:
            case UserMessage(text):
                yield f"You were told: {text}"
            case AssistantMessage(text, calls):
                yield from [f"You said: {text}"] if text.strip() else []
                yield from (f"You called {c.name}: {one_line(c.arguments, 400)}" for c in calls)
            case ToolMessage(_, result):
                yield f"It {'failed' if result.is_error else 'gave'}: {one_line(result.text, 400)}"
