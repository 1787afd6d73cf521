"""What a server offers, kept up to date as it says that this changes."""

import math
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

import trio
from attrs import define, field
from mcp import Client, types
from mcp.shared.exceptions import ConnectionClosedError, MCPError
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from aether_orchestra._core.messages import ToolSpec
from aether_orchestra._tools.mcp.convert import tool_spec
from aether_orchestra._util.secrets import Secrets

Page = TypeVar("Page", bound=types.PaginatedResult)

MAX_PAGES = 1000
PAGES_SECONDS = 30  # for all of a list's pages after its first
RELIST_SECONDS = 10
_GLANCE_SECONDS = 5  # for what a server can work without: a subscription, and its resources
_UNANNOUNCED_SECONDS = 60  # for which a list serves, where no change would be announced
_LISTEN_AGAIN_SECONDS = 5
_CHANGES = (types.ToolListChangedNotification, types.ResourceListChangedNotification)


async def pages(fetch: Callable[..., Awaitable[Page]]) -> tuple[list[Page], bool]:
    """The pages of a list, and whether it came to an end. Only the first page's fault is raised."""
    found, cursors = [await fetch(cursor=None)], set[str]()
    with trio.move_on_after(PAGES_SECONDS):
        while (cursor := found[-1].next_cursor) and cursor not in cursors:
            if len(found) == MAX_PAGES:
                break
            cursors.add(cursor)
            try:
                found.append(await fetch(cursor=cursor))
            except ConnectionClosedError:
                raise
            except MCPError:
                break
    return found, not found[-1].next_cursor


@define
class Listing:
    """`whole` is false if the list of tools never ended."""

    _secrets: Secrets
    tools: list[ToolSpec] = field(factory=list)
    whole: bool = True
    lists_resources: bool = False
    _expires: float = -math.inf
    _listening: bool = False
    _lock: trio.Lock = field(factory=trio.Lock)

    async def notice(self, message: object) -> None:
        if isinstance(message, _CHANGES):
            self._expires = -math.inf

    async def start(self, client: Client, nursery: trio.Nursery) -> None:
        """Subscribe first, so that no change falls between the list and the subscription."""
        offers = client.server_capabilities
        announces = any(each and each.list_changed for each in (offers.tools, offers.resources))
        if announces and client.protocol_version in MODERN_PROTOCOL_VERSIONS:
            nursery.start_soon(self._listen, client, tried := trio.Event())
            with trio.move_on_after(_GLANCE_SECONDS):
                await tried.wait()
        await self._list(client)

    async def refresh(self, client: Client) -> None:
        with trio.move_on_after(RELIST_SECONDS), suppress(Exception):  # the old list will serve
            async with self._lock:
                if trio.current_time() >= self._expires:
                    await self._list(client)

    async def _listen(self, client: Client, tried: trio.Event) -> None:
        pause = _LISTEN_AGAIN_SECONDS
        while True:
            with suppress(Exception):  # without a subscription, lists expire
                async with client.listen(
                    tools_list_changed=True, resources_list_changed=True
                ) as changes:
                    self._listening, self._expires = True, -math.inf
                    tried.set()
                    async for _ in changes:
                        self._expires = -math.inf
            if self._listening:
                self._listening, self._expires = False, -math.inf
            tried.set()
            await trio.sleep(pause)
            pause = min(2 * pause, _UNANNOUNCED_SECONDS)

    async def _list(self, client: Client) -> None:
        announced = self._listening or client.protocol_version not in MODERN_PROTOCOL_VERSIONS
        self._expires = trio.current_time() + (math.inf if announced else _UNANNOUNCED_SECONDS)
        try:
            found, self.whole = await pages(client.list_tools)
        except MCPError as error:
            # It may serve only resources or prompts.
            if client.server_capabilities.tools or isinstance(error, ConnectionClosedError):
                raise
            found = []
        tools = {tool.name: tool for page in found for tool in page.tools}
        self.tools = self._secrets.hide([s for tool in tools.values() if (s := tool_spec(tool))])
        # Most servers' frameworks declare resources whether or not there are any.
        if client.server_capabilities.resources is not None and not self.lists_resources:
            with trio.move_on_after(_GLANCE_SECONDS):
                with suppress(MCPError, ValueError):
                    self.lists_resources = bool((await client.list_resources()).resources)
                with suppress(MCPError, ValueError):
                    self.lists_resources = self.lists_resources or bool(
                        (await client.list_resource_templates()).resource_templates
                    )
