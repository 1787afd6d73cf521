"""Runs batches of LLM sub-agents. Start with `open_orchestra`, `run_sync` or `open_batch`."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING

if sys.platform == "win32":  # Our commands end with the message alone, and a program can catch it.
    raise (SystemExit if "aether-orchestra" in sys.argv[0][-40:] else ImportError)(
        "Aether Orchestra needs Linux or macOS. On Windows, install and run it in WSL."
    )

from aether_orchestra._core.batch import Batch
from aether_orchestra._core.errors import (
    JournalError,
    LimitReached,
    ModelError,
    OrchestraError,
    SettingsError,
    ToolError,
    Unanswered,
    UsageError,
    WorktreeError,
)
from aether_orchestra._core.events import (
    ChildEnded,
    ChildStarted,
    Event,
    Notice,
    TextDelta,
    ToolEnded,
    ToolStarted,
    TurnStarted,
)
from aether_orchestra._core.limits import Limits
from aether_orchestra._core.messages import (
    AssistantMessage,
    Image,
    Message,
    Replay,
    Request,
    Response,
    Tokens,
    ToolCall,
    ToolMessage,
    ToolResult,
    ToolSpec,
    UserMessage,
)
from aether_orchestra._core.outcomes import (
    Artifact,
    Changes,
    Check,
    Command,
    Evidence,
    Failed,
    Job,
    Outcome,
    Report,
    Running,
    Stopped,
    Succeeded,
    UnsupportedClaim,
    Usage,
)
from aether_orchestra._core.protocols import Model
from aether_orchestra._core.questions import Answer, Question
from aether_orchestra._util.text import printable

# Each of these loads when it is first named, so that the core costs no more than itself.
_LAZY = {
    "SpawnRequest": "_delegation.arguments",
    "parse_spawn": "_delegation.arguments",
    "Caller": "_delegation.call",
    "ParentCall": "_delegation.call",
    "fit_result": "_delegation.fit",
    "batch_result": "_delegation.result",
    "SpawnTool": "_delegation.tool",
    "Applied": "_git.applied",
    "AppliedChild": "_git.applied",
    "BatchSummary": "_journal.summaries",
    "open_batch": "_open_batch",
    "list_batches": "_orchestra.history",
    "prune_batches": "_orchestra.history",
    "Orchestra": "_orchestra.orchestra",
    "open_orchestra": "_orchestra.orchestra",
    "check": "_orchestra.project",
    "list_agents": "_orchestra.project",
    "run_sync": "_orchestra.sync",
    "Agent": "_program.agents",
    "Context": "_program.context",
    "Runner": "_program.protocols",
    "Tool": "_program.protocols",
    "as_tool": "_program.tools",
    "Problem": "_settings.definitions",
    "find_project": "_settings.ownership",
    "TrustError": "_settings.trust",
}
if TYPE_CHECKING:
    from aether_orchestra._delegation.arguments import SpawnRequest, parse_spawn
    from aether_orchestra._delegation.call import Caller, ParentCall
    from aether_orchestra._delegation.fit import fit_result
    from aether_orchestra._delegation.result import batch_result
    from aether_orchestra._delegation.tool import SpawnTool
    from aether_orchestra._git.applied import Applied, AppliedChild
    from aether_orchestra._journal.summaries import BatchSummary
    from aether_orchestra._open_batch import open_batch
    from aether_orchestra._orchestra.history import list_batches, prune_batches
    from aether_orchestra._orchestra.orchestra import Orchestra, open_orchestra
    from aether_orchestra._orchestra.project import check, list_agents
    from aether_orchestra._orchestra.sync import run_sync
    from aether_orchestra._program.agents import Agent
    from aether_orchestra._program.context import Context
    from aether_orchestra._program.protocols import Runner, Tool
    from aether_orchestra._program.tools import as_tool
    from aether_orchestra._settings.definitions import Problem
    from aether_orchestra._settings.ownership import find_project
    from aether_orchestra._settings.trust import TrustError
else:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *_LAZY})


__version__ = "0.1.0"

__all__ = [
    "Agent",
    "Answer",
    "Applied",
    "AppliedChild",
    "Artifact",
    "AssistantMessage",
    "Batch",
    "BatchSummary",
    "Caller",
    "Changes",
    "Check",
    "ChildEnded",
    "ChildStarted",
    "Command",
    "Context",
    "Event",
    "Evidence",
    "Failed",
    "Image",
    "Job",
    "JournalError",
    "LimitReached",
    "Limits",
    "Message",
    "Model",
    "ModelError",
    "Notice",
    "Orchestra",
    "OrchestraError",
    "Outcome",
    "ParentCall",
    "Problem",
    "Question",
    "Replay",
    "Report",
    "Request",
    "Response",
    "Runner",
    "Running",
    "SettingsError",
    "SpawnRequest",
    "SpawnTool",
    "Stopped",
    "Succeeded",
    "TextDelta",
    "Tokens",
    "Tool",
    "ToolCall",
    "ToolEnded",
    "ToolError",
    "ToolMessage",
    "ToolResult",
    "ToolSpec",
    "ToolStarted",
    "TrustError",
    "TurnStarted",
    "Unanswered",
    "UnsupportedClaim",
    "Usage",
    "UsageError",
    "UserMessage",
    "WorktreeError",
    "as_tool",
    "batch_result",
    "check",
    "find_project",
    "fit_result",
    "list_agents",
    "list_batches",
    "open_batch",
    "open_orchestra",
    "parse_spawn",
    "printable",
    "prune_batches",
    "run_sync",
]
