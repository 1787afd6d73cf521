"""An MCP server on the official SDK: on stdio, or on HTTP if given a listening descriptor."""

import socket
import sys

import uvicorn
from mcp import types
from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("sdk", instructions="Add with care.")


@server.tool()
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool()
def era(context: Context) -> str:
    """The protocol's version."""
    return context.request_context.protocol_version


@server.tool()
def ask(message: str, context: Context) -> str | types.InputRequiredResult:
    """Question a person."""
    if context.input_responses:
        return context.input_responses["q"].model_dump_json(exclude_none=True)
    schema = {"type": "object", "properties": {"name": {"type": "string"}}}
    params = types.ElicitRequestFormParams(message=message, requested_schema=schema)
    return types.InputRequiredResult(input_requests={"q": types.ElicitRequest(params=params)})


@server.tool()
async def grow(context: Context) -> str:
    """Add a tool and a resource."""
    server.add_tool(lambda: "here", name="grown", description="Added later.")

    @server.resource("memo://{day}")
    def memo(day: str) -> str:
        return f"Nothing on {day}"

    await context.notify_tools_changed()
    return "grew"


if __name__ == "__main__":
    if sys.argv[1:]:
        config = uvicorn.Config(server.streamable_http_app(), log_level="error")
        uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
    else:
        server.run()
