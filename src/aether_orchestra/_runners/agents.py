"""Which agent a job names, on which model."""

from difflib import get_close_matches

from attrs import evolve

from aether_orchestra._core.errors import SettingsError, SetupError
from aether_orchestra._core.outcomes import Job
from aether_orchestra._settings.catalog import Catalog
from aether_orchestra._settings.definitions import AgentDefinition, Settings
from aether_orchestra._util.text import one_line


class UnknownAgent(Exception):
    """The job names no agent that can be invoked. The message says what would do."""


def resolve_agent(job: Job, settings: Settings, *, custom: bool) -> AgentDefinition:
    """Raises `UnknownAgent` or `SetupError`. A `custom` runner gives names its own meanings."""
    agent = settings.agents.get(job.agent_name)
    if agent and agent.error is not None:
        raise SetupError(f"Agent '{agent.name}' is disabled: {agent.error}")
    if custom:
        return agent or AgentDefinition(name=job.agent_name, description="", model="", source="")
    if agent is None:
        raise UnknownAgent(_not_found(job.agent_name, settings))
    if not agent.invocable:
        fix = 'set "agentInvocable": true on it'
        raise UnknownAgent(f"Agent '{agent.name}' is not agent-invocable; {fix}")
    return evolve(agent, model=_chosen(job.model, settings.catalog)) if job.model else agent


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
