"""An agent's runner, by its model. Where coding agents are among its fallbacks, it has several."""

from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager
from itertools import groupby

from attrs import define, evolve

from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.errors import SetupError
from aether_orchestra._core.events import Notice
from aether_orchestra._core.outcomes import Failed, Job, Outcome
from aether_orchestra._runners.loop import loop_runner
from aether_orchestra._runners.protocol import BaseRunner, Work
from aether_orchestra._runners.services import Services
from aether_orchestra._settings.coding_agents import is_coding_agent
from aether_orchestra._settings.definitions import AgentDefinition

_PASSED_ON = ("setup_failed", "provider_error", "quota")


def model_runner(agent: AgentDefinition, services: Services) -> BaseRunner:
    first, *rest = _stages(agent)
    if not rest:
        return _runner(first, services)

    @asynccontextmanager
    async def runner(job: Job, context: ChildContext) -> AsyncIterator[Work[Outcome | None]]:
        async with AsyncExitStack() as stack:
            yield _Stages([first, *rest], services, job, context, stack).work

    return runner


def _stages(agent: AgentDefinition) -> Iterator[AgentDefinition]:
    """One for each coding agent. Our loop falls back among neighbouring models by itself."""
    for is_acp, group in groupby((agent.model, *agent.fallback_models), is_coding_agent):
        names = tuple(group)
        for first, *rest in [(name,) for name in names] if is_acp else [names]:
            yield evolve(agent, model=first, fallback_models=tuple(rest))


def _runner(agent: AgentDefinition, services: Services) -> BaseRunner:
    if not is_coding_agent(agent.model):
        return loop_runner(agent, services)
    from aether_orchestra._runners.acp import acp_runner  # Loads pydantic.

    return acp_runner(agent, services)


@define
class _Stages:
    """The first of `agents` is the present one, which `stack` holds open."""

    agents: list[AgentDefinition]
    services: Services
    job: Job
    context: ChildContext
    stack: AsyncExitStack
    _work: Work[Outcome | None] | None = None

    async def work(self) -> Outcome | None:
        while True:
            outcome = await self._try()
            if not (
                isinstance(outcome, Failed) and outcome.reason in _PASSED_ON and self.agents[1:]
            ):
                return outcome
            await self.stack.aclose()
            self._work, self.agents = None, self.agents[1:]
            state, name = self.context.state, self.agents[0].model
            self.context.warn(f"{name} took over from {state.model}, which failed: {outcome.error}")
            self.context.emit(Notice(f"falling back to {name}"))
            state.use_model(name)

    async def _try(self) -> Outcome | None:
        if self._work is None:
            opened = _runner(self.agents[0], self.services)(self.job, self.context)
            try:
                self._work = await self.stack.enter_async_context(opened)
            except SetupError as error:
                return Failed("setup_failed", str(error))
        return await self._work()
