"""Confining a child's commands, its checks among them."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from attrs import evolve

from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.errors import SetupError
from aether_orchestra._core.outcomes import Job, Outcome
from aether_orchestra._runners.protocol import ChildRunner, Work
from aether_orchestra._runners.services import Services
from aether_orchestra._settings.definitions import AgentDefinition

_NOTE = (
    "Your commands run in a sandbox. They have no network, can write only to the project and to "
    "/tmp, and cannot change .git or .aether."
)
_READ_ONLY_NOTE = (
    "Your commands run in a sandbox. They have no network, and can write only to /tmp."
)


def with_sandbox(
    inner: ChildRunner, job: Job, agent: AgentDefinition, services: Services
) -> ChildRunner:
    if not (job.sandbox or agent.sandbox):
        return inner
    if services.custom:
        raise SetupError("A custom runner runs in this process, which no `sandbox` can confine")
    from aether_orchestra._runners.sandbox_setup import sandboxed  # Loads pydantic.

    writable = agent.sandbox != "read-only"

    @asynccontextmanager
    async def runner(job: Job, context: ChildContext) -> AsyncIterator[Work[Outcome]]:
        async with sandboxed(context.directory, services.tools, writable=writable) as sandbox:
            inside = evolve(context, sandbox=sandbox)
            async with inner(job, inside.with_note(_NOTE if writable else _READ_ONLY_NOTE)) as work:
                yield work

    return runner
