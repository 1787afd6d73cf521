import subprocess
import sys

import aether_orchestra
from aether_orchestra import Orchestra, open_orchestra

# Programs rely on these, so the list only grows.
PUBLIC = """
Answer
Artifact
JournalError
Question
Batch
Check
ChildEnded
ChildStarted
Command
Evidence
UnsupportedClaim
Event
Failed
Job
Limits
Notice
Orchestra
OrchestraError
Outcome
ParentCall
Problem
Report
Running
SettingsError
TrustError
find_project
SpawnRequest
Stopped
Succeeded
TextDelta
ToolEnded
ToolSpec
ToolStarted
TurnStarted
Usage
UsageError
batch_result
check
fit_result
list_agents
open_batch
open_orchestra
parse_spawn
printable
run_sync
AssistantMessage
Image
Message
Replay
ToolCall
ToolMessage
ToolResult
UserMessage
BatchSummary
Caller
list_batches
prune_batches
Agent
Context
LimitReached
Model
ModelError
Request
Response
Runner
SpawnTool
Tokens
Tool
ToolError
Unanswered
as_tool
Applied AppliedChild
Changes
WorktreeError
"""


def test_the_public_names_are_pinned():
    assert sorted(aether_orchestra.__all__) == sorted(PUBLIC.split())
    assert all(hasattr(aether_orchestra, name) for name in aether_orchestra.__all__)


def test_importing_loads_nothing_heavy():
    program = "import sys, aether_orchestra; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    heavy = {"mcp", "httpx2", "pydantic", "rich", "click", "numpy", "huggingface_hub"}
    heavy |= {"genai_prices", "jsonschema", "regex"}
    assert "trio" in loaded
    assert not heavy & set(loaded)


def test_an_orchestras_members_are_pinned():
    members = {name for name in vars(Orchestra) if not name.startswith("_")}
    assert members == {
        *("agents", "problems", "refresh", "spawn_instructions", "spawn_spec"),
        "max_result_chars",
        *("spawn_tool", "parent_tools", "start_call"),
        *("apply", "apply_spec", "diff", "discard"),
        *("run", "start", "batch", "resume", "retry", "message", "transcript"),
    }


async def test_an_orchestra_defines_the_tool_for_its_project(project):
    async with open_orchestra(project.root) as orchestra:
        spec, instructions = orchestra.spawn_spec, orchestra.spawn_instructions
    assert spec.name == "spawn_subagent"
    assert "- **worker**: The worker." in instructions
    arguments = spec.parameters["properties"]
    assert set(arguments["tasks"]["items"]["properties"]) == {
        "agentName",
        "prompt",
        "isolation",
        "sandbox",
        "outputSchema",
        *("name", "after", "startFrom", "each"),
    }
    assert {key: limit["type"] for key, limit in arguments["limits"]["properties"].items()} == {
        "maxTurns": "integer",
        "timeoutSeconds": "number",
        "maxDepth": "integer",
        "maxConcurrency": "integer",
        "maxChildren": "integer",
        "maxTokens": "integer",
        "maxCostUsd": "number",
    }
