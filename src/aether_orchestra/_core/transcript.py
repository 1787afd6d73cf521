"""A child's history. It only grows, since providers sign and cache its prefixes."""

from collections.abc import Awaitable, Callable, Collection
from itertools import takewhile

from attrs import define, field

from aether_orchestra._core.messages import (
    AssistantMessage,
    Message,
    ReportRequest,
    ToolCall,
    ToolMessage,
    ToolResult,
    UserMessage,
)
from aether_orchestra._util.secrets import NO_SECRETS, Secrets

INTERRUPTED_CALL = ToolResult(
    "This call was interrupted and has no result. It may or may not have had effect.", is_error=True
)

GO_ON = UserMessage("Your reply reached the output limit. Continue exactly where it stopped.")


@define
class Transcript:
    """`prompted` says whether the present job's prompt is among the messages.

    The model now sees the messages before `whole_from` only in a shortened form.
    """

    _save: Callable[[tuple[Message, ...]], Awaitable[None]]
    messages: tuple[Message, ...] = ()
    prompted: bool = False
    _secrets: Secrets = field(default=NO_SECRETS, kw_only=True)
    whole_from: int = field(default=0, init=False)

    async def append(self, *messages: Message) -> None:
        if messages:
            hide = self._secrets.hide  # A tool's result has been through it already.
            messages = tuple(hide(m) if isinstance(m, UserMessage) else m for m in messages)
            self.messages += messages
            await self._save(messages)

    def note_shortened(self, before: int) -> None:
        self.whole_from = max(self.whole_from, before)

    async def mark(self) -> None:
        """Have the journal take the child's progress as it stands, with no new message."""
        await self._save(())

    async def begin(self, prompt: UserMessage, resumable: Collection[str] = ()) -> None:
        """Put the prompt in once, and close the open calls but those that can go on."""
        if self.prompted:
            await self.close_calls(but=resumable)
        else:
            self.prompted = True
            await self.close_calls(prompt)

    async def extend(self, messages: tuple[Message, ...]) -> None:
        """Add what the child was told and has said in another process, its prompt included."""
        self.prompted = True
        await self.append(*messages)

    def expect_prompt(self) -> None:
        self.prompted = False

    async def close_calls(self, *then: Message, but: Collection[str] = ()) -> None:
        """Tell the model which calls have no result. None is run again: it may have had effect."""
        calls = [call for call in unanswered(self.messages) if call.id not in but]
        await self.append(*(ToolMessage(call.id, INTERRUPTED_CALL) for call in calls), *then)


def unanswered(messages: tuple[Message, ...]) -> list[ToolCall]:
    """The latest turn's calls that have no result."""
    answered = set()
    for message in reversed(messages):
        if isinstance(message, AssistantMessage):
            return [call for call in message.calls if call.id not in answered]
        if isinstance(message, ToolMessage):
            answered.add(message.call_id)
    return []


def without_result(messages: tuple[Message, ...]) -> set[str]:
    """The ids of the calls that were closed as interrupted."""
    results = (message for message in messages if isinstance(message, ToolMessage))
    return {message.call_id for message in results if message.result == INTERRUPTED_CALL}


def closing_text(messages: tuple[Message, ...]) -> str:
    """The closing text, rejoined if the output limit cut it into several turns."""

    def closing(message: Message) -> bool:
        return message == GO_ON or (isinstance(message, AssistantMessage) and not message.calls)

    tail = list(takewhile(closing, reversed(messages)))
    text, joint = "", ""
    for message in reversed(tail):
        if isinstance(message, AssistantMessage):
            # What follows a provider's pause is a new passage, not the rest of a word.
            text, joint = text + joint + message.text, "\n"
        else:
            joint = ""
    return text


def report_request(messages: tuple[Message, ...]) -> ReportRequest | None:
    """Why the model has been asked for its report alone, if that is the latest it was told."""
    return next((m.report_request for m in reversed(messages) if isinstance(m, UserMessage)), None)


def drafts(messages: tuple[Message, ...]) -> list[str]:
    """The closing text, then each later reply to a request for the report. A cut one is empty."""
    replies: list[str] = []
    while report_request(messages):
        at = max(i for i, message in enumerate(messages) if isinstance(message, UserMessage))
        whole = (m for m in messages[at:] if isinstance(m, AssistantMessage) and m.stop == "end")
        replies.insert(0, "".join(message.text for message in whole))
        messages = messages[:at]
    return [closing_text(messages), *replies]
