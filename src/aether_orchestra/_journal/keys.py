"""How the journal spells each field and class. A released spelling never changes.

Python's names, on the left, are free to change. A field at its default is not stored, so a new
field needs a default, and a changed default needs a migration.
"""

from aether_orchestra._core.actions import Action
from aether_orchestra._core.journal import BatchOptions, ChildProgress, Cursor
from aether_orchestra._core.limits import Limits
from aether_orchestra._core.messages import (
    AssistantMessage,
    Image,
    Replay,
    ToolCall,
    ToolMessage,
    ToolResult,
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
    Report,
    Stopped,
    Succeeded,
    UnsupportedClaim,
    Usage,
)
from aether_orchestra._core.questions import Answer, Question


def _keys(alike: str = "", **different: str | None) -> dict[str, str | None]:
    """`alike` lists the fields that Python spells as they are stored. None is not stored."""
    return {name: name for name in alike.split()} | different


# Items have slots of their own.
_OUTCOME = _keys(
    "child_id agent_name model output usage evidence warnings check changes reason report "
    "name item earlier_attempts",
    items=None,
)

KEYS: dict[type, dict[str, str | None]] = {
    Job: _keys(
        "agent_name prompt model check sandbox isolation resume output_schema "
        "name after start_from each read_only"
    ),
    Limits: _keys(
        "max_turns timeout_seconds max_depth max_concurrency max_children max_tokens max_cost_usd "
        "max_daily_cost_usd max_checks"
    ),
    BatchOptions: _keys("limits context model call_id"),
    ChildProgress: _keys(
        "usage spent model warnings check retries unread inputs cancelled cursor", actions="deeds"
    ),
    Cursor: _keys("attempt address taken"),
    Action: _keys("kind name at number exit_code"),
    UserMessage: _keys("shared", own="text", report_request="plea"),
    AssistantMessage: _keys("text calls replay stop"),
    ToolMessage: _keys("call_id result"),
    ToolCall: _keys("id name arguments"),
    ToolResult: _keys("text is_error images"),
    Image: _keys("media_type data"),
    Replay: _keys("model data"),
    Succeeded: _OUTCOME,
    Failed: _OUTCOME | _keys("error"),
    Stopped: _OUTCOME | _keys("error"),
    Question: _keys("message schema child_id task_id agent_name"),
    Answer: _keys("action data"),
    Report: _keys("summary artifacts decisions next_steps details outcome data_json", data=None),
    Artifact: _keys("path relation note"),
    Usage: _keys("turns input_tokens cached_tokens output_tokens cost_usd seconds"),
    Check: _keys("name exit_code output"),
    Changes: _keys("files insertions deletions conflicts_with applied"),
    Evidence: _keys("files_read files_changed commands unsupported_claims"),
    Command: _keys("command exit_code"),
    UnsupportedClaim: _keys("path why"),
}

# The `kind` by which a member of a union is told from the others.
TAGS: dict[type, str] = {
    UserMessage: "UserMessage",
    AssistantMessage: "AssistantMessage",
    ToolMessage: "ToolMessage",
    Succeeded: "Succeeded",
    Failed: "Failed",
    Stopped: "Stopped",
}
