"""The coding server's `web_fetch` and `web_search`."""

from aether_orchestra._core.protocols import ChildTool
from aether_orchestra._tools.toolset import ToolEnvironment
from aether_orchestra._tools.typed import tools_of
from aether_orchestra._tools.web.fetch import Fetch
from aether_orchestra._tools.web.search import WebSearch


def web_tools(host: ToolEnvironment) -> list[ChildTool]:
    """Searching is offered only with its key."""
    return tools_of(Fetch(host), *([WebSearch(host)] if host.search_key else []))
