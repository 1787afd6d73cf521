"""The floor: our connections and a JSON decoder, with no agent, limits, checks or journal."""

from contextlib import aclosing, asynccontextmanager

import httpx2
import trio
from msgspec.json import decode, encode

from aether_orchestra._providers.http.connection import Route
from aether_orchestra._providers.http.pool import Pool
from benchmarks.peers.workload import MODEL, SYSTEM, read_file

ON_TRIO = True
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
TOOLS = [{"type": "function", "function": {"name": "read_file", "parameters": SCHEMA}}]


async def turn(pool, route, messages):
    """One turn's text, and its call's arguments."""
    text, arguments, rest = [], [], b""

    def take(chunk):
        nonlocal rest
        *events, rest = (rest + chunk).split(b"\n\n")
        for data in events:
            if data != b"data: [DONE]":
                for choice in decode(data[6:])["choices"]:
                    if calls := choice["delta"].get("tool_calls"):
                        arguments.append(calls[0]["function"]["arguments"])
                    else:
                        text.append(choice["delta"].get("content", ""))

    body = {"model": MODEL, "messages": messages, "tools": TOOLS, "stream": True}
    connection = await pool.borrow(route)
    try:
        await connection.post(route, bytearray(encode(body)))
        await connection.read(take)
    finally:
        await pool.give_back(route, connection)
    return "".join(text), "".join(arguments)


async def child(pool, route, prompt, summaries):
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": prompt}]
    while True:
        text, arguments = await turn(pool, route, messages)
        if not arguments:
            return summaries.append(decode(text)["summary"])
        call = {"id": "call", "function": {"name": "read_file", "arguments": arguments}}
        result = await read_file(**decode(arguments))
        messages.append({"role": "assistant", "content": text, "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": "call", "content": result})


@asynccontextmanager
async def open_batch(url, root, api):
    route = Route(httpx2.URL(f"{url}/v1/chat/completions"), {}, 600, 600)

    async def batch(prompt, children):
        summaries = []
        async with trio.open_nursery() as nursery:
            for _ in range(children):
                nursery.start_soon(child, pool, route, prompt, summaries)
        return summaries

    async with aclosing(Pool({})) as pool:
        yield batch
