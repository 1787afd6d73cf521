"""Agno, streamed."""

from contextlib import asynccontextmanager

from agno.agent import Agent
from agno.models.openai import OpenAIChat
from openai import AsyncOpenAI

from benchmarks.peers.contenders.common import anthropic_client, batch_of, http_client
from benchmarks.peers.workload import KEY, MODEL, SYSTEM, read_file


def model_for(url, api):
    if api == "messages":
        from agno.models.anthropic import Claude

        return Claude(id=MODEL, api_key=KEY, async_client=anthropic_client(url))
    client = AsyncOpenAI(base_url=f"{url}/v1", api_key=KEY, http_client=http_client())
    return OpenAIChat(id=MODEL, async_client=client)


@asynccontextmanager
async def open_batch(url, root, api):
    model = model_for(url, api)
    agent = Agent(model=model, instructions=SYSTEM, tools=[read_file], telemetry=False)

    async def child(prompt):
        pieces = []
        async for event in agent.arun(prompt, stream=True):
            if event.event == "RunContent":
                pieces.append(event.content or "")
        text = "".join(pieces)  # of every turn
        return text[text.index("{") :]

    async with model.async_client:
        yield batch_of(child)
