"""Registering the MCP server with a host."""
