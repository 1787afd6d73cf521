"""From a job to its outcome: its agent, that agent's runner, and the wrappers around that."""

from collections.abc import Awaitable, Callable
from typing import TypeAlias

from attrs import evolve, frozen

from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.errors import Interruption, SetupError
from aether_orchestra._core.outcomes import Failed, Job, Outcome, Stopped
from aether_orchestra._runners.agents import UnknownAgent, resolve_agent
from aether_orchestra._runners.check_programs import require_batch_checks
from aether_orchestra._runners.checks import with_checks
from aether_orchestra._runners.claims import with_claims
from aether_orchestra._runners.custom import custom_runner
from aether_orchestra._runners.fallback import model_runner
from aether_orchestra._runners.inputs import with_diffs, with_inputs
from aether_orchestra._runners.place import with_place
from aether_orchestra._runners.protocol import ChildRunner, run_once
from aether_orchestra._runners.report import with_report
from aether_orchestra._runners.sandbox import with_sandbox
from aether_orchestra._runners.services import Services
from aether_orchestra._runners.worktree import with_worktree
from aether_orchestra._settings.definitions import AgentDefinition

RunAgent: TypeAlias = Callable[[Job, AgentDefinition, ChildContext], Awaitable[Outcome]]


def runner_for(job: Job, agent: AgentDefinition, services: Services) -> ChildRunner:
    """A wrapper that the job does not need returns what it is given. Raises `SetupError`."""
    base = custom_runner(services.custom) if services.custom else model_runner(agent, services)
    runner = with_report(base)
    # Innermost first.
    for wrap in (
        with_place,
        with_claims,
        with_checks,
        with_sandbox,
        with_worktree,
        with_inputs,
    ):
        runner = wrap(runner, job, agent, services)
    return runner


@frozen
class AgentRunner:
    """What a batch calls for each child. With `remote`, that runs the child, on another machine."""

    services: Services
    remote: RunAgent | None = None

    async def __call__(self, job: Job, context: ChildContext) -> Outcome:
        services = self.services
        try:
            agent = resolve_agent(job, services.settings, custom=services.custom is not None)
            if not services.custom:
                agent = evolve(agent, model=context.model) if context.model else agent
                context.state.use_model(agent.model)
            context = await with_diffs(context, services)
            if self.remote:
                return await self.remote(job, agent, context)
            await require_batch_checks(context, services)
            return await run_once(runner_for(job, agent, services), job, context)
        except UnknownAgent as error:
            return Failed("unknown_agent", str(error))
        except SetupError as error:
            return Failed("setup_failed", str(error))
        except Interruption as error:
            return Stopped("interrupted", str(error))
        finally:
            context.state.actions.forget_texts()
