"""pydantic-ai, streamed."""

from contextlib import asynccontextmanager

from openai import AsyncOpenAI
from pydantic_ai import Agent, UsageLimits
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from benchmarks.peers.contenders.common import batch_of, http_client
from benchmarks.peers.workload import KEY, MAX_TURNS, MODEL, SYSTEM, read_file


async def drain(context, events):
    async for _ in events:
        pass


@asynccontextmanager
async def open_batch(url, root, api):
    async with AsyncOpenAI(base_url=f"{url}/v1", api_key=KEY, http_client=http_client()) as client:
        model = OpenAIChatModel(MODEL, provider=OpenAIProvider(openai_client=client))
        agent = Agent(model, instructions=SYSTEM, tools=[read_file])
        limits = UsageLimits(request_limit=MAX_TURNS)

        async def child(prompt):
            return (await agent.run(prompt, event_stream_handler=drain, usage_limits=limits)).output

        yield batch_of(child)
