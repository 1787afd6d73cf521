"""LangChain's `create_agent`, streamed, with no checkpointer."""

from contextlib import asynccontextmanager

from langchain.agents import create_agent
from langchain.tools import tool
from langchain_openai import ChatOpenAI

from benchmarks.peers.contenders.common import TIMEOUT, anthropic_client, batch_of, http_client
from benchmarks.peers.workload import KEY, MAX_TURNS, MODEL, SYSTEM, read_file


def chat_model(url, api):
    """The model, and its client."""
    common = {"model": MODEL, "api_key": KEY, "streaming": True, "stream_usage": True}
    if api == "messages":
        from langchain_anthropic import ChatAnthropic

        client = anthropic_client(url)
        return ChatAnthropic(async_client=client, max_tokens=4096, **common), client
    client = http_client()
    waits = {"timeout": TIMEOUT, "stream_chunk_timeout": None}
    return ChatOpenAI(base_url=f"{url}/v1", http_async_client=client, **waits, **common), client


@asynccontextmanager
async def open_graph(url, api, create):
    model, client = chat_model(url, api)
    async with client:
        graph = create(model)

        async def child(prompt):
            messages = [{"role": "user", "content": prompt}]
            state = await graph.ainvoke({"messages": messages}, {"recursion_limit": MAX_TURNS * 10})
            return state["messages"][-1].text

        yield batch_of(child)


def open_batch(url, root, api):
    return open_graph(url, api, lambda m: create_agent(m, [tool(read_file)], system_prompt=SYSTEM))
