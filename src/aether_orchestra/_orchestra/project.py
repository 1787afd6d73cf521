"""Looking at a project's configuration without running any of it."""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TypeAlias

from attrs import evolve

from aether_orchestra._core.errors import SettingsError, SetupError, UsageError
from aether_orchestra._delegation.definitions import SpawnChoices
from aether_orchestra._providers import diagnose
from aether_orchestra._providers.catalog import unknown_names
from aether_orchestra._settings import load_settings, temporal
from aether_orchestra._settings.coding_agents import is_coding_agent
from aether_orchestra._settings.definitions import AgentDefinition, Problem, Settings
from aether_orchestra._settings.filter_review import review_filters
from aether_orchestra._settings.given import NOTHING_GIVEN, Given
from aether_orchestra._settings.ownership import project_root
from aether_orchestra._settings.powers import may_read, powers_of, why_not_run
from aether_orchestra._settings.prompts import commands_in, read_prompt
from aether_orchestra._telemetry import telemetry_problems
from aether_orchestra._util.programs import INSTALL_BWRAP

StrPath: TypeAlias = str | os.PathLike[str]


def load_project(root: StrPath, model: str | None = None, given: Given = NOTHING_GIVEN) -> Settings:
    """The project's settings, with `model`, if given, in place of every agent's own.

    Raises `SettingsError` if nothing could run under them.
    """
    if (settings := _load(root, given)).fault:
        raise SettingsError(settings.fault)
    if model is None:
        return settings
    model = expand_model(model, settings)
    agents = {name: evolve(agent, model=model) for name, agent in settings.agents.items()}
    return evolve(settings, agents=agents)


def _load(root: StrPath, given: Given = NOTHING_GIVEN) -> Settings:
    settings = load_settings(project_root(root), os.environ, given)
    messages = (*unknown_names(settings), *telemetry_problems(settings.telemetry, os.environ))
    warnings = (Problem("warning", message) for message in dict.fromkeys(messages))
    return evolve(settings, problems=(*settings.problems, *warnings))


def expand_model(model: object, settings: Settings) -> str:
    """The models that a caller's name or alias stands for. Raises `UsageError`."""
    if not isinstance(model, str):
        raise UsageError(f"model: expected a name, got {type(model).__name__}")
    try:
        return settings.catalog.expand(model)
    except SettingsError as error:
        raise UsageError(f"model: {error}") from None


def spawn_choices(settings: Settings) -> SpawnChoices:
    """What a call of `spawn_subagent` can name in this project."""
    return SpawnChoices(
        agents={agent.name: agent.description for agent in settings.invocable},
        models=tuple(settings.catalog.usable_aliases()),
        checks=tuple(settings.checks),
    )


def check(root: StrPath = ".") -> list[Problem]:
    """What is wrong with a project's configuration, or would stop its agents here.

    Notes tell how imported agents were translated.
    """
    from aether_orchestra._tools.servers import server_problems  # Loads pydantic.

    try:
        settings = _load(root)
    except SettingsError as error:
        return [Problem("error", str(error))]
    problems = list(settings.problems)
    for agent in settings.agents.values():
        problems += server_problems(agent, settings)
        problems += settings.imported.get(agent.name, ())
    problems += review_filters(settings)
    problems += (Problem("warning", message) for message in _about_trust(settings))
    if settings.temporal and not find_spec("temporalio"):
        problems.append(Problem("warning", f'"temporal" needs an extra; run: {temporal.INSTALL}'))
    for agent in settings.invocable:
        for trouble in _troubles(agent, settings):
            if not any(known.message in trouble for known in settings.problems):
                problems.append(Problem("warning", f"agent '{agent.name}': {trouble}"))
    if not (settings.invocable or settings.fault):
        where = settings.root / ".aether" / "settings.json"
        fix = "" if where.exists() else "; `aether-orchestra init` writes some"
        why = f'no usable agent has "agentInvocable": true{fix}'
        problems.append(Problem("warning", f"{where}: {why}"))
    return list(dict.fromkeys(problems))


def _about_trust(settings: Settings) -> Iterator[str]:
    for power in settings.approvals.missing(powers_of(settings)):
        yield f"needs approval (`aether-orchestra trust`): {power}"
    for path in (p for agent in settings.invocable for p in agent.prompts if isinstance(p, Path)):
        if not settings.is_text(path):
            continue
        if not may_read(settings, path):
            yield f"{path} is left out of prompts, as it is a link out of the project"
            continue
        with suppress(SetupError):
            for command in commands_in(read_prompt(path))[:1]:
                yield f"{path}: its commands stay text, as {why_not_run(settings, path, command)}"


def _troubles(agent: AgentDefinition, settings: Settings) -> Iterator[str]:
    if agent.sandbox and not shutil.which("bwrap"):
        yield f"its sandbox needs bwrap, which is not on PATH; install it with {INSTALL_BWRAP}"
    for model in (agent.model, *agent.fallback_models):
        if is_coding_agent(model):
            from aether_orchestra._runners.acp import troubles  # Loads pydantic.

            yield from troubles(evolve(agent, model=model), settings, os.environ)
            continue
        for name in model.split(","):
            yield from diagnose(agent, name, settings, os.environ)


def list_agents(root: StrPath = ".") -> list[AgentDefinition]:
    """The agents that a job can name, in the settings' order."""
    return load_project(root).invocable
