"""MCP Tasks and questions, for any tools, in both dialects."""
