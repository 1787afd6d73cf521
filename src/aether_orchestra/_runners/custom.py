"""A program's own agent loop as a runner."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from itertools import takewhile

from attrs import asdict, evolve

from aether_orchestra._bridge.caller import Portal, run_on_caller_loop
from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.errors import LimitReached
from aether_orchestra._core.inputs import inputs_text
from aether_orchestra._core.messages import AssistantMessage, UserMessage
from aether_orchestra._core.outcomes import (
    UNKNOWN_USAGE,
    Failed,
    Job,
    Outcome,
    Report,
    Stopped,
    Succeeded,
)
from aether_orchestra._program.context import Context
from aether_orchestra._program.meter import Meter
from aether_orchestra._program.protocols import Runner
from aether_orchestra._runners.protocol import BaseRunner, Work
from aether_orchestra._util.groups import first


def custom_runner(function: Runner) -> BaseRunner:
    """It holds one permit while it runs, which `ask`, `spawn` and `turn` put aside to wait."""

    @asynccontextmanager
    async def runner(job: Job, context: ChildContext) -> AsyncIterator[Work[Outcome | None]]:
        # It reads its directory from its context, so it needs none of the notes.
        told = [inputs_text(context.inputs.results)] if context.inputs.results else []
        prompt = UserMessage("\n\n".join([job.prompt, *told]), shared=context.shared_text)
        await context.begin(prompt)
        yield partial(_work, function, job, prompt.text, context)

    return runner


async def _work(function: Runner, job: Job, prompt: str, context: ChildContext) -> Outcome | None:
    # It has no history, so what a wrapper has just told it follows its prompt.
    latest = takewhile(lambda m: isinstance(m, UserMessage), reversed(context.transcript.messages))
    told = [m.text for m in latest if isinstance(m, UserMessage) and m.text != prompt]
    job = evolve(job, prompt="\n\n".join([prompt, *reversed(told)]))
    async with context.step() as inside:
        context.state.actions.note("may_change")
        outcome = await _run(function, job, inside)
    if isinstance(outcome, Succeeded) and job.output_schema is not None:
        await context.transcript.append(AssistantMessage(_draft(outcome.report)))
        return None
    if outcome.report:
        context.state.settle_text(outcome.report.summary)
        await context.transcript.append(AssistantMessage(outcome.report.summary))
    return outcome


async def _run(function: Runner, job: Job, context: ChildContext) -> Outcome:
    meter = Meter(context)

    async def run(portal: Portal) -> object:
        return await function(job, Context(context, portal, meter))

    try:
        result = await run_on_caller_loop(run, "The runner", context.warn)
    except* LimitReached as group:
        limit = first(group)
        assert isinstance(limit, LimitReached)
        result = Stopped(limit.reason, str(limit))
    finally:
        meter.close()
        if not meter.in_use:
            context.state.add_usage(UNKNOWN_USAGE)
            if context.reservation and context.reservation.is_hard:
                context.warn("The runner took no `context.turn`, so no budget bound it.")
    return _outcome(result)


def _draft(report: Report) -> str:
    """The report as a model would write it. Its `data` may also be its summary, as JSON text."""
    from pydantic_core import to_json

    found = {} if report.data is None else {"data": report.data}
    with suppress(ValueError, RecursionError):
        if not found:
            value = json.loads(report.data_json or report.summary)
            if isinstance(value, dict) and {"summary", "data"} <= value.keys():
                return json.dumps(value)
            found = {"data": value}
    shallow = partial(asdict, recurse=False)
    fields = shallow(report, filter=lambda field, _: not field.name.startswith("data"))
    return to_json(fields | found, fallback=shallow).decode()


def _outcome(result: object) -> Outcome:
    match result:
        case str():
            return Succeeded(Report(result))
        case (
            Succeeded(report=Report(str()))
            | Failed(error=str(), report=None | Report(str()))
            | Stopped(error=str(), report=None | Report(str()))
        ):
            return result
    raise TypeError(f"the runner returned {result!r}, not text or an outcome")
