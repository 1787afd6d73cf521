"""An OpenAI Agents SDK agent that delegates to sub-agents. It needs OPENAI_API_KEY.

pip install openai-agents
"""

import asyncio

import agents

from aether_orchestra.aio import Agent, open_orchestra

explore = Agent(
    "explore",
    "Reads the code and answers questions about it",
    model="openai:gpt-6-luna",
    servers=["coding"],
    allow=[{"readOnly": True, "openWorld": False}],
)


async def main() -> None:
    agents.set_tracing_disabled(True)
    async with open_orchestra(agents=[explore]) as orchestra:
        spawn = orchestra.spawn_tool
        tool = agents.FunctionTool(
            spawn.name,
            spawn.description,
            spawn.parameters,
            lambda _, arguments: spawn.call(arguments),
            strict_json_schema=False,  # Strict mode has no optional arguments.
        )
        lead = agents.Agent(
            "lead", model="gpt-6.2-sol", instructions=orchestra.spawn_instructions, tools=[tool]
        )
        result = await agents.Runner.run(lead, "What does this project do, and how is it tested?")
        print(result.final_output)


asyncio.run(main())
