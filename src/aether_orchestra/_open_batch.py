"""The core by itself: a batch and a program's runner, with no settings, files or journal."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

import trio

from aether_orchestra._bridge.caller import is_async
from aether_orchestra._core.batch import Batch
from aether_orchestra._core.batch_run import open_run
from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.environment import BatchEnvironment
from aether_orchestra._core.errors import UsageError
from aether_orchestra._core.graph import each_from
from aether_orchestra._core.journal import BatchOptions, NoJournal
from aether_orchestra._core.limits import DEFAULT_LIMITS, Limits
from aether_orchestra._core.outcomes import Failed, Job, Outcome
from aether_orchestra._delegation.jobs import check_jobs, check_options
from aether_orchestra._program.protocols import Runner
from aether_orchestra._runners.custom import custom_runner
from aether_orchestra._runners.protocol import ChildRunner, run_once
from aether_orchestra._runners.report import with_report
from aether_orchestra._util.groups import unwrapped

_NEED_A_PROJECT = ("check", "sandbox", "read_only", "isolation", "resume", "start_from")


@asynccontextmanager
async def open_batch(
    jobs: Iterable[Job], runner: Runner, limits: Limits | None = None
) -> AsyncIterator[Batch]:
    """Run each job through `runner`. Leaving the block cancels and joins whatever still runs.

    It reads no file and opens no database. `limits` replace the defaults. Raises `UsageError` for
    a job that needs a project, such as one with a `check`: use `open_orchestra` for those.
    """
    if not is_async(runner):
        raise UsageError("runner: expected `async def runner(job, context)`")
    checked = check_jobs(jobs)
    for index, job in enumerate(checked):
        if why := _refusal(job):
            raise UsageError(f"task {index}: {why}")
    environment = BatchEnvironment(
        runner=partial(_run, with_report(custom_runner(runner))),
        directory=Path.cwd(),
        journal=NoJournal(),
        limits=check_options(limits, None).limits.over(DEFAULT_LIMITS),
    )
    run = await open_run(checked, environment, BatchOptions())
    with unwrapped():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(run.run)
            try:
                yield run.batch.handle
            finally:
                run.batch.cancel()


async def _run(runner: ChildRunner, job: Job, context: ChildContext) -> Outcome:
    if why := _refusal(job):  # one that a child has spawned
        return Failed("setup_failed", why)
    return await run_once(runner, job, context)


def _refusal(job: Job) -> str | None:
    name = next((name for name in _NEED_A_PROJECT if getattr(job, name)), None)
    name = name or (each_from(job, "glob") and "glob")
    return name and f"`{name}` needs a project; use open_orchestra(runner=...)"
