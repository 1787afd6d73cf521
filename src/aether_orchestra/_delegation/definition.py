"""What a parent model is told about `spawn_subagent`."""

from collections.abc import Mapping

from attrs import field, fields, frozen

from aether_orchestra._core.limits import Limits
from aether_orchestra._core.messages import Json, ToolSpec
from aether_orchestra._util.text import camel


@frozen(kw_only=True)
class SpawnChoices:
    """What a call can name: agents, with their descriptions, and aliases of models."""

    agents: Mapping[str, str] = field(factory=dict)
    models: tuple[str, ...] = ()
    checks: tuple[str, ...] = ()


_DESCRIPTION = """\
Hand tasks to sub-agents, which work at the same time and each return a report, in input order.
Put independent tasks in one call, and keep two from editing the same file. Do small things \
yourself. A sub-agent sees none of your conversation, so give each prompt the goal, the paths and \
facts that it needs, when to stop and what to report. One task's failure does not affect the \
others: check each `status`, and `evidence.unsupportedClaims`."""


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


def spawn_spec(choices: SpawnChoices) -> ToolSpec:
    """The tool's definition. Its schema names the agents, as some hosts drop instructions."""
    parameters: Json = {
        "type": "object",
        "properties": {
            "tasks": {"type": "array", "items": _task(choices)},
            "context": {"type": "string", "description": "Text that precedes every prompt."},
            "waitSeconds": {
                "type": "number",
                "minimum": 0,
                "description": "Answer after this long; unfinished tasks go on as `running`, for "
                "wait_subagents. Use 45 if the work may take over a minute. Omit to wait for all.",
            },
            "runInBackground": {
                "type": "boolean",
                "description": "Return an MCP Task at once. Needs a client that supports Tasks.",
            },
            "limits": _limits(),
        },
        "required": ["tasks"],
    }
    hints = {"readOnly": False, "destructive": True, "idempotent": False, "openWorld": True}
    return ToolSpec("spawn_subagent", _DESCRIPTION, parameters, hints)


def _roster(choices: SpawnChoices) -> str:
    return "\n".join(f"- **{name}**: {text}" for name, text in choices.agents.items())


def _task(choices: SpawnChoices) -> Json:
    # No `enum`: a host that enforced it would fail the whole batch for one wrong name.
    names = f"One of:\n{_roster(choices)}" if choices.agents else "No agents are available."
    properties = {
        "agentName": {"type": "string", "description": names},
        "prompt": {"type": "string", "description": "The whole task."},
        "isolation": {
            "type": "string",
            "enum": ["worktree"],
            "description": "Work in its own git worktree, so that parallel edits cannot collide. "
            "Your files change only when you call apply_subagent_changes.",
        },
        "outputSchema": {
            "type": "object",
            "additionalProperties": True,
            "description": "A JSON Schema. The report then has `data` that fits it.",
        },
    }
    if choices.models:
        described = f"Omit to use the agent's own. One of: {', '.join(choices.models)}"
        properties["model"] = {"type": "string", "description": described}
    if choices.checks:
        described = (
            f"A check that the work must pass to succeed. One of: {', '.join(choices.checks)}"
        )
        properties["check"] = {"type": "string", "description": described}
    return {"type": "object", "properties": properties, "required": ["agentName", "prompt"]}


def _limits() -> Json:
    return {
        "type": "object",
        "description": "Lowers the project's limits. Turns and time are per task, the rest shared.",
        "properties": {
            camel(limit.name): {"type": "integer" if limit.type == int | None else "number"}
            for limit in fields(Limits)
        },
    }
