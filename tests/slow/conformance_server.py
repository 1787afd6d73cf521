"""Our Tasks layer and HTTP transport, with the tools that the conformance suite calls by name."""

import os
import secrets
from functools import partial

import trio
from attrs import Factory, frozen
from mcp import MCPError, types

from aether_orchestra_mcp.tasks.dialects import TaskServer
from aether_orchestra_mcp.tasks.store import open_task_store
from aether_orchestra_mcp.transports.http import _RequestGuard, serve_http
from aether_orchestra_mcp.transports.http_address import open_endpoint


def form(**kinds):
    return {"type": "object", "properties": {name: {"type": kind} for name, kind in kinds.items()}}


def text(value, *, error=False):
    return {"content": [{"type": "text", "text": value}], "isError": error}


@frozen
class Job:
    work: object
    id: str = Factory(secrets.token_hex)
    scope: trio.CancelScope = Factory(trio.CancelScope)

    async def run(self, say):
        with self.scope:
            return await self.work()
        return text("Stopped")

    def cancel(self):
        self.scope.cancel()
        return True


def as_task(call, work):
    if not call.accepts_task:
        return call.reject_without_tasks(f"{call.name} runs only as a Task.")
    return call.start_task(Job(work), "Working")


async def answer_after(seconds, result):
    await trio.sleep(seconds)
    return result


async def greet(call):
    return text(f"Hello, {call.arguments.get('name', 'World')}!")


async def slow_compute(call):
    result = text(f"Computed {call.arguments.get('label', '')}")
    work = partial(answer_after, call.arguments.get("seconds", 0), result)
    return as_task(call, work) if call.accepts_task else await call.run(Job(work))


async def failing_job(call):
    return as_task(call, partial(answer_after, 0.2, text("It went wrong", error=True)))


async def protocol_error_job(call):
    async def work():
        raise MCPError(code=types.INTERNAL_ERROR, message="It broke")

    return as_task(call, work)


async def confirm_delete(call):
    async def work():
        answer = await call.ask(f"Delete {call.arguments['filename']}?", form(confirm="boolean"))
        return text("Deleted" if answer and (answer.content or {}).get("confirm") else "Kept")

    return as_task(call, work)


async def multi_input(call):
    async def work():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(call.ask, "Your name?", form(name="string"))
            nursery.start_soon(call.ask, "Go on?", form(confirm="boolean"))
        return text("Both were answered")

    return as_task(call, work)


async def tool_with_task(call):
    if answer := call.input_responses.get("user_name"):
        return as_task(call, partial(answer_after, 0, text(f"Hello, {answer.content['name']}!")))
    params = {"message": "Your name?", "requestedSchema": form(name="string")}
    requests = {"user_name": {"method": "elicitation/create", "params": params}}
    return {"resultType": "input_required", "inputRequests": requests, "requestState": "asked"}


TOOLS = {
    "greet": (greet, form(name="string")),
    "slow_compute": (slow_compute, form(seconds="number", label="string")),
    "failing_job": (failing_job, form()),
    "protocol_error_job": (protocol_error_job, form()),
    "confirm_delete": (confirm_delete, form(filename="string")),
    "multi_input": (multi_input, form()),
    "test_tool_with_task": (tool_with_task, form()),
}


async def main():
    tools = [
        types.Tool(name=name, description=name, input_schema=schema)
        for name, (_, schema) in TOOLS.items()
    ]
    async with open_task_store() as store:
        server = TaskServer(
            "conformance",
            version="1",
            instructions="",
            tools=tools,
            call_tool=lambda call: TOOLS[call.name][0](call),
            store=store,
        )
        _RequestGuard._has_token = lambda *_: True  # The suite cannot send one.
        await serve_http(server, open_endpoint("127.0.0.1:0", os.environ))


if __name__ == "__main__":
    trio.run(main)
