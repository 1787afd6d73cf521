"""The OpenAI Agents SDK over Chat Completions, streamed."""

from contextlib import asynccontextmanager

from agents import (
    Agent,
    ModelSettings,
    OpenAIChatCompletionsModel,
    Runner,
    function_tool,
    set_tracing_disabled,
)
from openai import AsyncOpenAI

from benchmarks.peers.contenders.common import batch_of, http_client
from benchmarks.peers.workload import KEY, MAX_TURNS, MODEL, SYSTEM, read_file


@asynccontextmanager
async def open_batch(url, root, api):
    set_tracing_disabled(True)
    async with AsyncOpenAI(base_url=f"{url}/v1", api_key=KEY, http_client=http_client()) as client:
        agent = Agent(
            name="child",
            instructions=SYSTEM,
            model=OpenAIChatCompletionsModel(MODEL, client),
            model_settings=ModelSettings(include_usage=True),
            tools=[function_tool(read_file)],
        )

        async def child(prompt):
            # Cancelling this loop cancels the run.
            result = Runner.run_streamed(agent, prompt, max_turns=MAX_TURNS)
            async for _ in result.stream_events():
                pass
            return result.final_output

        yield batch_of(child)
