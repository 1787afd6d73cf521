"""Project trust: what a project's files ask for, and the refusal to work until it is approved.

`keys` judges what is written in the two settings files, and `agents` what that leads to.
"""

import shlex
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

from aether_orchestra._settings.definitions import AgentDefinition, Settings, ToolFilter
from aether_orchestra._settings.filter_review import CODING_TOOLS
from aether_orchestra._settings.powers.agents import (
    command_power,
    file_powers,
    files_in_use,
    permission_mode,
    server_powers,
)
from aether_orchestra._settings.powers.coding_agents import (
    coding_agent_powers,
    unnamed_agent_powers,
)
from aether_orchestra._settings.powers.wording import outside, shown
from aether_orchestra._settings.trust import LANGUAGE_SERVERS, TRUST_VARIABLE, Power, TrustError
from aether_orchestra._util.paths import real
from aether_orchestra._util.text import one_line

# A refusal may be read by a model. The question, which a person approves, leaves nothing out.
_POWERS_IN_A_REFUSAL = 8


def powers_of(settings: Settings) -> list[Power]:
    """All that needs approval before any work starts."""
    found = (server_powers(settings), file_powers(settings), coding_agent_powers(settings))
    return list(dict.fromkeys(chain(settings.powers, *found, _of_spawning(settings))))


def _of_spawning(settings: Settings) -> Iterator[Power]:
    """A task can ask for a check or a worktree. That is a gain only where no agent has a shell."""
    agents, ownership = settings.invocable, settings.ownership
    if any(_has_shell(a, (*settings.tools, a.tools)) and _has(a, "coding") for a in agents):
        return
    commands = sorted({*settings.checks.values(), *(a.setup for a in agents if a.setup)})
    for agent in agents if commands else ():
        is_projects = ownership.is_projects(agent.source)
        if is_projects and agent.name not in ownership.programs_agents and _has(agent, "subagents"):
            text = f"let the tasks that {shown(agent.name)} spawns run {shown(commands)}"
            yield Power.of(agent.source, text, agent.name, "spawn")


def _has(agent: AgentDefinition, server: str) -> bool:
    return any(each.name == server for each in agent.servers)


def optional_powers(settings: Settings) -> list[Power]:
    """What agents do without until it is approved."""
    return [*_language_servers(settings), *unnamed_agent_powers(settings)]


def _language_servers(settings: Settings) -> list[Power]:
    for agent in settings.invocable:
        filters = (*settings.tools, agent.tools)
        wanted = _passes("coding__lsp_symbol", filters) or _passes(
            "coding__lsp_check_errors", filters
        )
        if wanted and permission_mode(agent.servers) is not None and not _has_shell(agent, filters):
            return [LANGUAGE_SERVERS]
    return []


def trust_command(root: Path) -> str:
    return shlex.join(["aether-orchestra", "trust", "--dir", str(root)])


def require_trust(settings: Settings) -> None:
    """Raises `TrustError` unless the user has approved all that the project asks for."""
    approvals = settings.approvals
    if approvals.everything or not (missing := approvals.missing(powers_of(settings))):
        return
    lines = [one_line(str(power), 300) for power in missing[:_POWERS_IN_A_REFUSAL]]
    if len(missing) > len(lines):
        lines.append(f"and {len(missing) - len(lines)} more")
    message = (
        "\n  ".join(["Nothing was started, as this project needs your approval to:", *lines])
        + f"\nOnly its user may approve, by running: {trust_command(settings.root)}"
        + f"\nIn CI, set {TRUST_VARIABLE}=1."
    )
    asked = [*missing, *approvals.missing(optional_powers(settings))]
    listed = "\n  ".join([f"The project in {settings.root} asks to:", *map(str, asked)])
    raise TrustError(message, f"{listed}\nDo you trust it with that?", asked, approvals)


def why_not_run(settings: Settings, path: Path, command: str) -> str | None:
    """Why a command in a prompt or a skill stays text, as the end of a sentence."""
    if settings.is_text(path):
        return "a child could have written this file; move the command to a prompt under .aether/"
    if settings.approvals.cover(command_power(path, command, settings.root)) or any(
        is_users and real(own) == real(path) for own, is_users in files_in_use(settings)
    ):
        return None
    return f"it is not approved; run: {trust_command(settings.root)}"


def may_read(settings: Settings, path: Path) -> bool:
    """Whether a prompt may be read, wherever its links lead now."""
    if not settings.ownership.links_out(path):
        return True
    power = outside("", "read", path, settings.root)
    return not settings.is_text(path) and settings.approvals.cover(power)


def may_use_language_servers(
    settings: Settings, agent: AgentDefinition, filters: Sequence[ToolFilter]
) -> bool:
    """They load the project's code, which only an agent with a shell could run anyway."""
    return _has_shell(agent, filters) or settings.approvals.cover(LANGUAGE_SERVERS)


def _has_shell(agent: AgentDefinition, filters: Sequence[ToolFilter]) -> bool:
    is_limited = permission_mode(agent.servers) or agent.rules.limit("run", "call")
    return _passes("coding__bash", filters) and not is_limited


def _passes(tool: str, filters: Sequence[ToolFilter]) -> bool:
    return all(each.passes(tool, CODING_TOOLS[tool]) for each in filters)
