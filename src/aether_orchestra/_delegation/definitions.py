"""The parent's tools. Each is a class: its docstring is the description, its fields the arguments.

A parent pays for every word here in every request, so all the definitions stay under 6 KB.
"""

from collections.abc import Collection, Mapping
from typing import Any, ClassVar, Literal

from attrs import field, frozen

from aether_orchestra._core.errors import UsageError
from aether_orchestra._core.limits import Limits
from aether_orchestra._core.messages import Json, ToolSpec
from aether_orchestra._delegation.conversion import argument, schema_of

# Under the minute after which some hosts end a call.
WAIT_SECONDS = 45.0
_TEXT = {"type": "string"}
_EACH = {
    "anyOf": [
        {"type": "array", "items": _TEXT},
        {"type": "integer"},
        {"type": "object", "properties": {"glob": _TEXT, "task": _TEXT}},
    ]
}


@frozen(kw_only=True)
class SpawnChoices:
    """What a call can name: agents, with their descriptions, aliases of models, and checks."""

    agents: Mapping[str, str] = field(factory=dict)
    models: tuple[str, ...] = ()
    checks: tuple[str, ...] = ()


def spawn_instructions(choices: SpawnChoices) -> str:
    """When to delegate, and to whom: text for a parent's system prompt."""
    if not choices.agents:
        return (
            "No sub-agents are available, so do not call spawn_subagent. Define them in "
            '.aether/settings.json, with "agentInvocable": true.'
        )
    return (
        "Use spawn_subagent for work that can run in parallel, or whose details would crowd "
        f"your own context.\n\n## Available Sub-Agents\n\n{_roster(choices)}"
    )


def _roster(choices: SpawnChoices) -> str:
    return "\n".join(f"- **{name}**: {text}" for name, text in choices.agents.items())


def _agents(choices: SpawnChoices) -> str:
    # Here too, as some hosts drop instructions. No `enum`: a host that enforced it would fail the
    # whole batch for one wrong name.
    return f"One of:\n{_roster(choices)}" if choices.agents else "No agents are available."


def _models(choices: SpawnChoices) -> str | None:
    return f"Optional. One of: {', '.join(choices.models)}" if choices.models else None


def _checks(choices: SpawnChoices) -> str | None:
    return f"The work must pass it. One of: {', '.join(choices.checks)}" if choices.checks else None


def _hints(*holding: str) -> dict[str, bool]:
    return {
        hint: hint in holding for hint in ("readOnly", "destructive", "idempotent", "openWorld")
    }


class ToolArguments:
    tool: ClassVar[str]
    hints: ClassVar[dict[str, bool]]

    @classmethod
    def spec(cls, choices: SpawnChoices, without: Collection[str] = ()) -> ToolSpec:
        description = " ".join((cls.__doc__ or "").split())
        return ToolSpec(cls.tool, description, schema_of(cls, choices, without), cls.hints)


@frozen(kw_only=True)
class TaskArguments:
    """Each is the field of `Job` with the same name."""

    agent_name: str = argument(about=_agents)
    prompt: str
    isolation: Literal["worktree"] | None = argument(
        None, "Edit a copy; your files change only at apply_subagent_changes."
    )
    sandbox: bool = argument(False, "Commands get no network and write only in the project.")
    output_schema: Json | None = argument(None, "JSON Schema for the report's `data`.")
    model: str | None = argument(None, _models)
    check: str | None = argument(None, _checks)
    name: str | None = None
    after: tuple[str, ...] = argument(
        (), "Names of tasks that must succeed first. It gets their reports and diffs."
    )
    start_from: str | None = argument(None, "A task's name or a childId: start from its changes.")
    each: Any = argument(
        None,
        'One sub-agent for each {item} in the prompt: strings, a count, {"glob": PATTERN}, or '
        '{"task": NAME} for the array in its `data`.',
        schema=_EACH,
    )


@frozen(kw_only=True)
class SpawnArguments(ToolArguments):
    """Run tasks at once on sub-agents, and get their reports. Put independent tasks in one call;
    do small things yourself. A sub-agent sees none of your conversation: give it the goal, paths,
    facts, when to stop and what to report. Isolate tasks that may edit the same file. Check each
    `status`.
    """

    tool = "spawn_subagent"
    hints = _hints("destructive", "openWorld")

    tasks: tuple[TaskArguments, ...]
    context: str | None = argument(None, "Precedes every prompt.")
    wait_seconds: float | None = argument(
        None, "Answer by then; the rest go on, for wait_subagents. Default: wait for all."
    )
    run_in_background: bool = argument(False, "Return an MCP Task at once.")
    detach: bool = argument(False, "Answer at once, and go on even after you exit.")
    limits: Limits | None = argument(None, "Turns and time are per task, the rest shared.")


# The arguments that leave a batch running, for callers whose batches end with the call.
LEAVE_RUNNING = ("runInBackground", "waitSeconds", "detach")


@frozen(kw_only=True)
class WaitArguments(ToolArguments):
    """Get a batch's results when it ends, or after waitSeconds (default 45). With no id, list
    recent batches. Never spawn a task again to get its result.
    """

    tool = "wait_subagents"
    hints = _hints("readOnly", "idempotent")

    batch_id: str | None = None
    child_id: str | None = argument(None, "Just this one, in full detail.")
    offset: int = argument(0, "A `nextOffset`.")
    diff: bool = argument(False, "Add the patch of `changes`.")
    wait_seconds: float = WAIT_SECONDS


@frozen(kw_only=True)
class CancelArguments(ToolArguments):
    """Stop a batch, or just childId. Finished results and changed files stay."""

    tool = "cancel_subagents"
    hints = _hints("destructive", "idempotent")

    batch_id: str
    child_id: str | None = None


@frozen(kw_only=True)
class MessageArguments(ToolArguments):
    """Steer a running sub-agent, or follow up an ended one, which keeps its history. Returns its
    result.
    """

    tool = "message_subagent"
    hints = _hints("destructive", "openWorld")

    child_id: str
    message: str
    wait_seconds: float = WAIT_SECONDS


@frozen(kw_only=True)
class RetryArguments(ToolArguments):
    """Run again what failed, was cancelled or was interrupted in a batch. Successes stay."""

    tool = "retry_subagents"
    hints = _hints("destructive", "openWorld")

    batch_id: str
    model: str | None = argument(None, "One that the settings name.")
    wait_seconds: float | None = None


@frozen(kw_only=True)
class ApplyArguments(ToolArguments):
    """Merge into your files the `changes` of one sub-agent, or of all that succeeded in a batch.
    Check `applied`.
    """

    tool = "apply_subagent_changes"
    hints = _hints("destructive", "idempotent")

    child_id: str | None = None
    batch_id: str | None = None
    check: str | None = argument(None, _checks)
    resolve: bool = argument(False, "Give each conflict back to its sub-agent.")

    @property
    def id(self) -> str:
        """Of both, the narrower."""
        if (given := self.batch_id if self.child_id is None else self.child_id) is None:
            raise UsageError('$: "childId" or "batchId" is missing')
        return given
