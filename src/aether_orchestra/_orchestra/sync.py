"""The blocking entry point."""

from collections.abc import Iterable
from typing import TypedDict, Unpack

import trio

from aether_orchestra._bridge.blocking import block_on
from aether_orchestra._core.limits import Limits
from aether_orchestra._core.outcomes import Job, Outcome
from aether_orchestra._core.protocols import Model
from aether_orchestra._core.questions import OnQuestion
from aether_orchestra._orchestra.orchestra import open_orchestra
from aether_orchestra._orchestra.project import StrPath
from aether_orchestra._program.agents import Agent
from aether_orchestra._program.protocols import Runner
from aether_orchestra._program.tools import GivenTool


class Options(TypedDict, total=False):
    """The keywords of `open_orchestra`."""

    agents: Iterable[Agent]
    tools: Iterable[GivenTool]
    limits: Limits | None
    model: str | Model | None
    runner: Runner | None
    on_question: OnQuestion | None
    journal: bool | StrPath
    trust: bool


def run_sync(
    jobs: Iterable[Job],
    *,
    root: StrPath = ".",
    context: str | None = None,
    **options: Unpack[Options],
) -> list[Outcome]:
    """Open an orchestra with these options, run one batch and close it.

    It blocks, even where an event loop is running. Async tools and callbacks run on trio.
    """

    async def main() -> list[Outcome]:
        async with open_orchestra(root, **options) as orchestra:
            return await orchestra.run(jobs, context=context)

    return block_on(main, trio.run)
