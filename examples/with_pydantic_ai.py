"""A pydantic-ai agent that delegates to sub-agents. It needs OPENAI_API_KEY.

pip install 'pydantic-ai-slim[openai]'
"""

import asyncio

import pydantic_ai

from aether_orchestra.aio import Agent, open_orchestra

explore = Agent(
    "explore",
    "Reads the code and answers questions about it",
    model="openai:gpt-6-luna",
    servers=["coding"],
    allow=[{"readOnly": True, "openWorld": False}],
)


async def main() -> None:
    async with open_orchestra(agents=[explore]) as orchestra:
        spawn = orchestra.spawn_tool
        tool = pydantic_ai.Tool.from_schema(
            spawn.call, spawn.name, spawn.description, spawn.parameters
        )
        lead = pydantic_ai.Agent(
            "openai:gpt-6.2-sol", instructions=orchestra.spawn_instructions, tools=[tool]
        )
        async with lead:
            result = await lead.run("What does this project do, and how is it tested?")
        print(result.output)


asyncio.run(main())
