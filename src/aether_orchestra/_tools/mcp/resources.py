"""A server's resources, which a child reaches through two tools."""

from contextlib import suppress

import trio
from mcp import Client, types
from mcp.shared.exceptions import MCPError

from aether_orchestra._core.errors import ToolError
from aether_orchestra._core.messages import Json, ToolResult, ToolSpec
from aether_orchestra._tools.mcp.convert import tool_result
from aether_orchestra._tools.mcp.listing import pages
from aether_orchestra._util.text import one_line, well_formed

_MAX_LINKS = 5
_LINKS_SECONDS = 30
_HINTS = {"readOnly": True}
LIST = ToolSpec(
    "list_resources",
    "List the documents and data that this server offers, each with its URI.",
    {"type": "object", "properties": {}},
    _HINTS,
)
READ = ToolSpec(
    "read_resource",
    "Read one of this server's resources, by a URI from its list or from a link in a result.",
    {"type": "object", "properties": {"uri": {"type": "string"}}, "required": ["uri"]},
    _HINTS,
)


async def list_resources(client: Client) -> ToolResult:
    def line(uri: str, entry: types.Resource | types.ResourceTemplate) -> str:
        about = ": ".join(filter(None, [entry.title or entry.name, entry.description]))
        return f"{uri} - {one_line(about, 300)}"

    found, whole = await pages(client.list_resources)
    lines = [line(each.uri, each) for page in found for each in page.resources]
    with suppress(MCPError):  # Many servers have no such method.
        forms, _ = await pages(client.list_resource_templates)
        if more := [line(t.uri_template, t) for page in forms for t in page.resource_templates]:
            lines += ["Fill in the {parts} of these:", *more]
    lines += [] if whole else ["[The server's list did not end, so there may be more.]"]
    return ToolResult(well_formed("\n".join(dict.fromkeys(lines))) or "There are no resources.")


async def read_resource(client: Client, arguments: Json) -> ToolResult:
    uri = arguments.get("uri") or arguments.get("url")
    if not isinstance(uri, str):
        raise ToolError('Give the resource\'s address as "uri".')
    return tool_result(types.CallToolResult(content=await _contents(client, uri)))


async def with_linked(client: Client, result: types.CallToolResult) -> types.CallToolResult:
    """The result with what its first links lead to, for a child that has no tool to follow them."""
    content = list(result.content)
    links = [block for block in content if isinstance(block, types.ResourceLink)]
    with trio.move_on_after(_LINKS_SECONDS):
        for link in links[:_MAX_LINKS]:
            with suppress(MCPError, ValueError):  # The call has run, and its result stands.
                content += await _contents(client, link.uri)
    return result.model_copy(update={"content": content})


async def _contents(client: Client, uri: str) -> list[types.ContentBlock]:
    read = await client.read_resource(uri)
    return [types.EmbeddedResource(resource=each) for each in read.contents]
