"""Our own loop as a runner: it gathers an agent's model, prompt and tools."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from aether_orchestra._agent.loop import Conversation
from aether_orchestra._agent.report_format import report_format_of
from aether_orchestra._agent.toolbox import Toolbox
from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.outcomes import Job, Outcome
from aether_orchestra._models.stack import child_model
from aether_orchestra._runners.protocol import BaseRunner, Work
from aether_orchestra._runners.services import Services
from aether_orchestra._settings.definitions import AgentDefinition
from aether_orchestra._tools.instruction_files import project_instructions
from aether_orchestra._tools.interpolation import system_prompt


def loop_runner(agent: AgentDefinition, services: Services) -> BaseRunner:
    return partial(_open_loop, agent, services)


@asynccontextmanager
async def _open_loop(
    agent: AgentDefinition, services: Services, job: Job, context: ChildContext
) -> AsyncIterator[Work[Outcome | None]]:
    from aether_orchestra._tools.servers import open_tools  # Loads pydantic.

    report_format = report_format_of(job, context)
    await context.begin(context.opening(job.prompt, report_format.request))
    tracing = services.telemetry.tracing()
    trace = tracing.model if tracing else None
    model = await child_model(agent, services.providers, context, trace)
    prompt = await system_prompt(agent, context, services.tools)
    instructions = project_instructions(agent, context, services.tools)
    async with open_tools(agent, context, services.tools) as toolset:
        conversation = Conversation(
            system=context.state.secrets.hide(
                "\n\n".join(filter(None, [prompt, instructions, toolset.instructions]))
            ),
            model=model,
            toolbox=(tracing.toolbox if tracing else Toolbox)(toolset.tools, context),
            report_format=report_format,
            context=context,
        )
        yield conversation.run
