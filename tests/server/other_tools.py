"""A server of tools that go wrong or ask, on the Tasks layer alone. The tool's name says how."""

import secrets

import trio
from attrs import Factory, frozen
from mcp import MCPError

from aether_orchestra_mcp.tasks.dialects import TaskServer
from aether_orchestra_mcp.tasks.store import open_task_store
from aether_orchestra_mcp.transports.stdio import serve_stdio

FORM = {"type": "object", "properties": {"name": {"type": "string"}}}


@frozen
class Failing:
    how: str
    id: str = Factory(secrets.token_hex)

    async def run(self, say):
        print("stray output", flush=True)
        if self.how == "protocol_error":
            raise MCPError(code=-32050, message="out of paper")
        if self.how == "crash":
            raise RuntimeError("private detail")
        return {"content": [{"type": "text", "text": "no luck"}], "isError": True}

    def cancel(self):
        return True


@frozen
class Asking:
    """Puts its questions all at once, and returns the answers."""

    call: object
    questions: list
    id: str = Factory(secrets.token_hex)

    async def run(self, say):
        answers = {}

        async def ask(message):
            answers[message] = (await self.call.ask(message, FORM)).content["name"]

        async with trio.open_nursery() as nursery:
            for message in self.questions:
                nursery.start_soon(ask, message)
        return {"content": [], "structuredContent": answers}

    def cancel(self):
        return True


async def call_tool(call):
    if call.name == "ask_before_and_during":
        if call.request_state != "mine":
            params = {"message": "Who?", "requestedSchema": FORM}
            requests = {"who": {"method": "elicitation/create", "params": params}}
            return {
                "resultType": "input_required",
                "inputRequests": requests,
                "requestState": "mine",
            }
        name = call.input_responses["who"].content["name"]
        return call.start_task(Asking(call, [f"{name}'s cat?", f"{name}'s dog?"]), "Asking")
    return call.start_task(Failing(call.name), "Failing")


async def main():
    async with open_task_store() as store:
        await serve_stdio(
            TaskServer(
                "other", version="1", instructions="", tools=[], call_tool=call_tool, store=store
            )
        )


if __name__ == "__main__":
    trio.run(main)
