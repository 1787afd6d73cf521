"""External MCP servers, as tools for children.

Importing this is cheap: the `mcp` package loads in a thread when the first server starts.
"""

from aether_orchestra._tools.mcp.pool import external_toolset, own_servers_scope

__all__ = ["external_toolset", "own_servers_scope"]
