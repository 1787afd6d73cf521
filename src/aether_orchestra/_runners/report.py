"""Reading a child's closing text as its report, with the `data` that its job asks for."""

from typing import get_args

from attrs import evolve

from aether_orchestra._agent.report_format import report_format_of
from aether_orchestra._agent.unfinished import admits_failure, is_announcement, is_call
from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.messages import Message, ToolMessage, UserMessage
from aether_orchestra._core.outcomes import Failed, Job, LimitReason, Outcome, Succeeded
from aether_orchestra._core.transcript import GO_ON, drafts, report_request
from aether_orchestra._runners.protocol import BaseRunner, ChildRunner, Work, reviewed
from aether_orchestra._schema.report import BadReport

_UNFINISHED_TEXTS = 3  # in a row, with no call between them

_NO_REPORT = UserMessage(
    "That is not a valid report: it holds no JSON object. If work remains, go on with it now by "
    "calling your tools. If you have finished, send the report, as JSON alone."
)
_NO_CALL = UserMessage(
    "You wrote a tool call as text, so nothing ran. Make it again as a real tool call. If you "
    "cannot, send the JSON report with the outcome blocked."
)


def with_report(inner: BaseRunner) -> ChildRunner:
    """A text that is no valid report goes back to the child, a few times."""
    return reviewed(inner, _review)


async def _review(work: Work[Outcome | None], job: Job, context: ChildContext) -> Outcome:
    outcome = await _read(work, job, context)
    if isinstance(outcome, Succeeded) and (said := outcome.report.outcome) != "done":
        how = "it is blocked" if said == "blocked" else "it did only a part of the task"
        return Failed("incomplete", f"The child reported that {how}", outcome.report)
    return outcome


async def _read(work: Work[Outcome | None], job: Job, context: ChildContext) -> Outcome:
    report_format = report_format_of(job, context)
    while True:
        ended = await work()
        messages = context.transcript.messages
        asked, texts = report_request(messages), _closing_texts(messages)
        text = next((each for each in reversed(texts) if each.strip()), "")
        if ended is not None and not _only_form_lacks(ended, asked, texts):
            if isinstance(ended, Succeeded) or asked in (None, "repair"):
                return ended
            return evolve(ended, report=await report_format.salvage(texts[-1].strip()))
        context.state.settle_text(text)
        try:
            return Succeeded(await report_format.read(text))
        except BadReport as problem:
            unfinished = _why_unfinished(texts)
            allowed = _UNFINISHED_TEXTS if unfinished else report_format.drafts
            if ended is None and len(texts) < allowed:
                await context.transcript.append(_complaint(text, problem, first=len(texts) == 1))
            elif unfinished:
                return Failed("incomplete", f"The child never finished: {unfinished}")
            elif any(map(admits_failure, texts)):
                return Failed("incomplete", "The child said that it did not do the whole task")
            else:
                return report_format.give_up(text, texts[0], problem)


def _only_form_lacks(ended: Outcome, asked: str | None, texts: list[str]) -> bool:
    """Whether a limit or a silence came after the work, when only a valid report was wanted."""
    if ended.reason not in (*get_args(LimitReason), "no_report"):
        return False
    earlier = texts[: -1 if asked in (None, "repair") else -2]
    return any(map(str.strip, earlier)) and not _why_unfinished(earlier)


def _complaint(text: str, problem: BadReport, *, first: bool) -> UserMessage:
    """Only a text that was surely meant as the report costs the child its tools."""
    if not _is_attempt(text):
        if is_call(text):
            return _NO_CALL
        if is_announcement(text) or (first and not text.lstrip().startswith("{")):
            return _NO_REPORT
    complaint = f"That is not a valid report: {problem}. Send it again, as JSON alone."
    return UserMessage(complaint, "repair")


def _why_unfinished(texts: list[str]) -> str | None:
    said = [text for text in texts if text.strip()]
    if not said or _is_attempt(said[-1]):
        return None
    if any(map(is_call, said)):
        return "it wrote its tool calls as text, so they did not run"
    return "it only announced its next step" if is_announcement(said[-1]) else None


def _is_attempt(text: str) -> bool:
    return '"summary"' in text


def _closing_texts(messages: tuple[Message, ...]) -> list[str]:
    """What the child has closed with since its last call or instruction, oldest first."""
    texts = drafts(messages)
    for at in reversed(range(len(messages))):
        match messages[at]:
            case message if message in (_NO_REPORT, _NO_CALL):
                texts = drafts(messages[:at]) + texts
            case UserMessage(_, None) as message if message != GO_ON:
                break
            case ToolMessage() if report_request(messages[:at]) is None:
                break
    return texts
