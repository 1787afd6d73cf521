"""Reading a child's closing text as its report, with the `data` that its job asks for."""

from typing import get_args

from attrs import evolve

from aether_orchestra._agent.report_format import report_format_of
from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.messages import UserMessage
from aether_orchestra._core.outcomes import Job, LimitReason, Outcome, Stopped, Succeeded
from aether_orchestra._core.transcript import drafts, report_request
from aether_orchestra._runners.protocol import BaseRunner, ChildRunner, Work, reviewed
from aether_orchestra._schema.report import BadReport


def with_report(inner: BaseRunner) -> ChildRunner:
    """A report that is not valid goes back to the child, a few times."""
    return reviewed(inner, _read)


async def _read(work: Work[Outcome | None], job: Job, context: ChildContext) -> Outcome:
    report_format = report_format_of(job, context)
    while True:
        ended = await work()
        messages = context.transcript.messages
        asked, texts = report_request(messages), drafts(messages)
        if isinstance(ended, Stopped) and asked == ended.reason:
            return evolve(ended, report=await report_format.salvage(texts[-1].strip()))
        # A limit that cuts a repair short leaves the work finished, and only its form lacking.
        limited = ended is not None and asked == "repair" and ended.reason in get_args(LimitReason)
        if ended is not None and not limited:
            return ended
        text = next((each for each in reversed(texts) if each.strip()), "")
        context.state.settle_text(text)
        try:
            return Succeeded(await report_format.read(text))
        except BadReport as problem:
            if limited or len(texts) >= report_format.drafts:
                return report_format.give_up(text, texts[0], problem)
            complaint = f"That is not a valid report: {problem}. Send it again, as JSON alone."
        await context.transcript.append(UserMessage(complaint, "repair"))
