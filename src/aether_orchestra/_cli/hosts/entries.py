"""What each host needs in its entry for the server."""

import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

from attrs import field, frozen

from aether_orchestra._cli.hosts.documents import Format, JsonWithComments, Toml
from aether_orchestra._core.messages import Json

NAME = "orchestra"
SERVER = "aether-orchestra-mcp"


def server_program() -> str:
    """Its whole path, since a host that starts from the desktop may not have this shell's PATH."""
    beside = Path(sys.executable).with_name(SERVER)
    return str(beside) if beside.exists() else shutil.which(SERVER) or SERVER


@frozen(kw_only=True)
class Timeout:
    """The key that limits a call, and how many of its units make a second."""

    key: str
    per_second: int


@frozen(kw_only=True)
class Host:
    """`files` are in the project: the first that exists is edited, or else the last is made.

    `fixed` keys are always written, and `defaults` only where the user has no value. `reference`
    spells a variable in `env`, for a host that may not pass its own environment on.
    """

    files: tuple[str, ...]
    table: str
    format: Format = field(factory=JsonWithComments)
    args: tuple[str, ...] = ()
    fixed: Json = field(factory=dict)
    defaults: Json = field(factory=dict)
    timeout: Timeout | None = None
    reference: str | None = None
    lists_variables: bool = False
    joins_command: bool = False
    approval: str


_EDITOR_ARGS = ("--project-root", "${workspaceFolder}", "--results", "short")

HOSTS: Mapping[str, Host] = {
    "claude": Host(
        files=(".mcp.json",),
        table="mcpServers",
        fixed={"alwaysLoad": True},
        timeout=Timeout(key="timeout", per_second=1000),
        approval="Claude Code asks before it uses the server. With `claude -p`, pass\n"
        f"  --allowedTools mcp__{NAME}",
    ),
    "codex": Host(
        files=(".codex/config.toml",),
        table="mcp_servers",
        format=Toml(),
        # Without both, the model's first request does not mention the server.
        fixed={"required": True, "omit_tools_from": ["deferred"]},
        defaults={"startup_timeout_sec": 60, "tool_timeout_sec": 300},
        timeout=Timeout(key="tool_timeout_sec", per_second=1),
        lists_variables=True,
        approval="Codex reads this file once you trust the project in it, and asks before each "
        "call. With `codex exec`, pass\n"
        f"  -c mcp_servers.{NAME}.default_tools_approval_mode=approve\n"
        "and, if sub-agents are to change files, --sandbox workspace-write.",
    ),
    "opencode": Host(
        files=("opencode.jsonc", "opencode.json"),
        table="mcp",
        fixed={"type": "local"},
        # For the start, and for a silence in a call, which our progress keeps under 10 s.
        defaults={"timeout": 60_000},
        joins_command=True,
        approval="`opencode run` needs no approval.",
    ),
    "gemini": Host(
        files=(".gemini/settings.json",),
        table="mcpServers",
        defaults={"timeout": 600_000},
        timeout=Timeout(key="timeout", per_second=1000),
        reference="${}",
        approval="Gemini CLI reads this file when you open it in the project's top folder and "
        'trust that. It asks before each call; for `gemini -p`, add to the entry\n  "trust": true',
    ),
    "vscode": Host(
        files=(".vscode/mcp.json",),
        table="servers",
        args=_EDITOR_ARGS,
        fixed={"type": "stdio"},
        reference="${{env:{}}}",
        approval="VS Code asks before it starts the server.",
    ),
    "cursor": Host(
        files=(".cursor/mcp.json",),
        table="mcpServers",
        args=_EDITOR_ARGS,
        fixed={"type": "stdio"},
        reference="${{env:{}}}",
        approval="Turn the server on in Cursor's MCP settings. With `cursor-agent -p`, pass\n"
        "  --approve-mcps",
    ),
}
