"""Which agent a job names, on which model."""

from difflib import get_close_matches
from typing import Any

from attrs import evolve

from aether_orchestra._core.errors import SettingsError, SetupError
from aether_orchestra._core.outcomes import Job
from aether_orchestra._settings.catalog import Catalog
from aether_orchestra._settings.definitions import AgentDefinition, Settings
from aether_orchestra._util.text import one_line

# A tool with no such hint may write.
_MAY_WRITE: Any = ({"readOnly": False}, {"readOnly": None})
_READ_ONLY = (
    "This run is read-only: you cannot change files or run commands. If the task needs that, "
    'describe the change, and report the outcome "blocked".'
)


class UnknownAgent(Exception):
    """The job names no agent that can be invoked. The message says what would do."""


def resolve_agent(job: Job, settings: Settings, *, custom: bool) -> AgentDefinition:
    """Raises `UnknownAgent` or `SetupError`. A `custom` runner gives names its own meanings."""
    agent = settings.agents.get(job.agent_name)
    if agent and agent.error is not None:
        raise SetupError(f"Agent '{agent.name}' is disabled: {agent.error}")
    if custom and job.read_only:
        raise SetupError("A custom runner runs in this process, where `read_only` cannot hold")
    if custom:
        return agent or AgentDefinition(name=job.agent_name, description="", model="", source="")
    if agent is None:
        raise UnknownAgent(_not_found(job.agent_name, settings))
    if not agent.invocable:
        fix = 'set "agentInvocable": true on it'
        raise UnknownAgent(f"Agent '{agent.name}' is not agent-invocable; {fix}")
    agent = _read_only(agent, job) if job.read_only else agent
    return evolve(agent, model=_chosen(job.model, settings.catalog)) if job.model else agent


def named_models(settings: Settings) -> set[str]:
    """Every `provider:id` that an agent or an alias leads to."""
    names = [name for a in settings.agents.values() for name in (a.model, *a.fallback_models)]
    names += settings.catalog.usable_aliases().values()
    return {part for name in names for part in name.split(",") if part}


def _read_only(agent: AgentDefinition, job: Job) -> AgentDefinition:
    """A check is a command too, so in the user's own files it needs the sandbox."""
    checks_in_place = (job.check or agent.check) and not (job.isolation or agent.isolation)
    return evolve(
        agent,
        tools=evolve(agent.tools, deny=(*agent.tools.deny, *_MAY_WRITE)),
        sandbox="read-only" if checks_in_place or job.sandbox or agent.sandbox else False,
        prompts=(*agent.prompts, _READ_ONLY),
    )


def _chosen(alias: str, catalog: Catalog) -> str:
    """A task picks among the project's aliases, so a caller cannot name a model of its own."""
    if alias not in catalog.aliases:
        names = ", ".join(catalog.usable_aliases())
        fix = f"use one of: {names}; or" if names else "the project has none, so"
        raise SetupError(
            f"model '{one_line(alias, 80)}' is not a key of modelAliases; {fix} leave it out"
        )
    try:
        return catalog.expand(alias)
    except SettingsError as error:
        raise SetupError(str(error)) from None


def _not_found(name: str, settings: Settings) -> str:
    names = [agent.name for agent in settings.invocable]
    if not names:
        hint = f"{settings.root / '.aether/settings.json'} defines no agent-invocable agent"
    elif near := get_close_matches(name[:200], names, 1):
        hint = f"did you mean '{near[0]}'?"
    else:
        hint = f"the agents are {', '.join(names)}"
    return f"Agent '{name}' not found; {hint}"
