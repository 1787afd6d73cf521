"""Our MCP server on stdio, sending progress to the official client."""

import json
import os
import sys
from contextlib import asynccontextmanager
from pathlib import Path

from mcp import Client, StdioServerParameters

from benchmarks.peers.contenders.ours import write_project

PROGRAM = Path(sys.executable).with_name("aether-orchestra-mcp")


def cpu_seconds():
    """The server's, which is this process's only child."""
    [pid] = Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


@asynccontextmanager
async def open_batch(url, root, api):
    write_project(url, root, api)
    server = StdioServerParameters(command=str(PROGRAM), cwd=root, env=dict(os.environ))

    async def batch(prompt, children):
        told = []

        async def progress(*said):
            told.append(said)

        tasks = [{"agentName": "worker", "prompt": prompt}] * children
        result = await client.call_tool(
            "spawn_subagent", {"tasks": tasks}, progress_callback=progress
        )
        if not told:
            sys.exit("no progress was sent")
        results = (result.structured_content or json.loads(result.content[0].text))["results"]
        return [each["report"]["summary"] for each in results]

    async with Client(server) as client:
        yield batch
