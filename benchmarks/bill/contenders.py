"""`python -m benchmarks.bill.contenders NAME PROVIDER URL` runs the workload in this folder.

Each peer has the shared text in its system prompt, and caching turned on as its manual says.
"""

import asyncio
import json
import sys
from functools import partial
from pathlib import Path

from benchmarks.bill.workload import ANSWER, KEY, MODELS, SHARED, SYSTEM, TASKS, read_file

PROMPT = f"{SYSTEM}\n\n{SHARED}"
BREAKPOINT = {"prompt_cache_breakpoint": {"mode": "explicit"}}


def ours(provider, url, **fields):
    from aether_orchestra import Job, run_sync
    from support.project import Project, agent

    Project(Path.cwd(), url).configure(
        agent(model=f"{provider}:{MODELS[provider]}", **fields),
        prompts=[{"type": "text", "text": SYSTEM}],
        providers={provider: {"url": f"{url}/v1", "auth": "none"}},
    )
    outcomes = run_sync([Job("worker", task) for task in TASKS], context=SHARED)
    assert {outcome.reason for outcome in outcomes} == {"done"}
    print(json.dumps(sum(outcome.usage.cost_usd for outcome in outcomes)))


def _gather(child):
    async def batch():
        return await asyncio.gather(*map(child, TASKS))

    assert set(asyncio.run(batch())) == {ANSWER.text}


def pydantic_ai(provider, url):
    from openai import AsyncOpenAI
    from pydantic_ai import Agent
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.models.openai import OpenAIResponsesModel
    from pydantic_ai.models.openrouter import OpenRouterModel
    from pydantic_ai.providers.anthropic import AnthropicProvider
    from pydantic_ai.providers.openai import OpenAIProvider
    from pydantic_ai.providers.openrouter import OpenRouterProvider

    client = AsyncOpenAI(base_url=f"{url}/v1", api_key=KEY)
    kind, seller = {
        "anthropic": (AnthropicModel, AnthropicProvider(base_url=url, api_key=KEY)),
        "openai": (OpenAIResponsesModel, OpenAIProvider(openai_client=client)),
        "openrouter": (OpenRouterModel, OpenRouterProvider(openai_client=client)),
    }[provider]
    model = kind(MODELS[provider], provider=seller, settings={"cache": True})
    agent = Agent(model, instructions=PROMPT, tools=[read_file])

    async def drain(context, events):
        async for _ in events:
            pass

    async def child(task):
        return (await agent.run(task, event_stream_handler=drain)).output

    _gather(child)


def langchain(provider, url):
    from langchain.agents import create_agent
    from langchain.messages import SystemMessage
    from langchain_anthropic import ChatAnthropic
    from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware
    from langchain_openai import ChatOpenAI

    options = {"model": MODELS[provider], "api_key": KEY, "streaming": True}
    if provider == "anthropic":
        model, prompt = ChatAnthropic(base_url=url, **options), PROMPT
        middleware = [AnthropicPromptCachingMiddleware()]
    else:
        model = ChatOpenAI(base_url=f"{url}/v1", use_responses_api=True, **options)
        prompt, middleware = SystemMessage([{"type": "text", "text": PROMPT} | BREAKPOINT]), []
    graph = create_agent(model, [read_file], system_prompt=prompt, middleware=middleware)

    async def child(task):
        return (await graph.ainvoke({"messages": [("user", task)]}))["messages"][-1].text

    _gather(child)


def openai_agents(provider, url):
    from agents import Agent, OpenAIResponsesModel, Runner, function_tool
    from openai import AsyncOpenAI

    model = OpenAIResponsesModel(MODELS[provider], AsyncOpenAI(base_url=f"{url}/v1", api_key=KEY))
    agent = Agent(name="child", model=model, tools=[function_tool(read_file)])
    prompt = {"role": "developer", "content": [{"type": "input_text", "text": PROMPT} | BREAKPOINT]}

    async def child(task):
        result = Runner.run_streamed(agent, [prompt, {"role": "user", "content": task}])
        async for _ in result.stream_events():
            pass
        return result.final_output

    _gather(child)


# Each with the providers that it is run on.
CONTENDERS = {
    "Aether Orchestra": (partial(ours, tools={"allow": ["coding__read_file"]}), MODELS),
    "Aether Orchestra, all coding tools": (ours, MODELS),
    "pydantic-ai": (pydantic_ai, MODELS),
    "LangChain": (langchain, ("anthropic", "openai")),
    "OpenAI Agents SDK": (openai_agents, ("openai",)),
}

if __name__ == "__main__":
    name, provider, url = sys.argv[1:]
    CONTENDERS[name][0](provider, url)
