"""What the peers share: the best client that the providers' packages document, and a task group."""

import asyncio
import json
from collections.abc import Awaitable, Callable

import httpx2
from openai import DefaultAioHttpClient

from benchmarks.peers.meter import Batch
from benchmarks.peers.workload import KEY

TIMEOUT = 600  # The default of 5 s to connect fires when 1,000 children crowd one loop.


def http_client(kind: type = DefaultAioHttpClient) -> httpx2.AsyncClient:
    """aiohttp, which its README advises for concurrency, with a connection for every child."""
    limits = httpx2.Limits(
        max_connections=20_000, max_keepalive_connections=20_000, keepalive_expiry=TIMEOUT
    )
    return kind(limits=limits, timeout=TIMEOUT)


def anthropic_client(url: str):
    import anthropic  # Only where it is used, since it is slow to load.

    client = http_client(anthropic.DefaultAioHttpClient)
    return anthropic.AsyncAnthropic(base_url=url, api_key=KEY, http_client=client)


def batch_of(child: Callable[[str], Awaitable[str]]) -> Batch:
    async def batch(prompt: str, children: int) -> list[str]:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(child(prompt)) for _ in range(children)]
        return [json.loads(task.result())["summary"] for task in tasks]

    return batch
