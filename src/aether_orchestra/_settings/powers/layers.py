"""The powers that laying a project's files over the user's gives it."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from attrs import define, frozen

from aether_orchestra._settings.definitions import AgentDefinition, Server
from aether_orchestra._settings.importers import Imports
from aether_orchestra._settings.nodes import Node
from aether_orchestra._settings.ownership import Ownership
from aether_orchestra._settings.powers.agents import (
    imported_powers,
    loosening,
    permission_mode,
)
from aether_orchestra._settings.powers.bounds import beyond
from aether_orchestra._settings.powers.keys import (
    ORCHESTRA_JSON,
    SETTINGS_JSON,
    Setting,
    key_powers,
)
from aether_orchestra._settings.powers.wording import outside, shown
from aether_orchestra._settings.trust import Power
from aether_orchestra._settings.variables import Scope
from aether_orchestra._util.paths import real
from aether_orchestra._util.text import composed

_SETTINGS, _ORCHESTRA = ".aether/settings.json", ".aether/orchestra.json"


@define
class Layer:
    """The user's files or the project's, and what they were resolved against."""

    scope: Scope
    settings: Node | None = None
    orchestra: Node | None = None

    def option(self, agent: str, key: str) -> object:
        """What its orchestra.json gives an agent, as written."""
        section = self.orchestra["agents"].value if self.orchestra else None
        entries = section.items() if isinstance(section, dict) else ()
        entry = next((entry for name, entry in entries if composed(name) == agent), None)
        return entry.get(key) if isinstance(entry, dict) else None


@frozen(kw_only=True)
class Overlay:
    """`users_agents` and `users_servers` are as they would be with no project.

    `imported` are as their own files define them.
    """

    ownership: Ownership
    user: Layer
    project: Layer
    users_agents: Mapping[str, AgentDefinition]
    users_servers: Sequence[Server]
    imported: Mapping[str, AgentDefinition]
    imports: Imports

    def powers(self, agents: Mapping[str, AgentDefinition]) -> Iterator[Power]:
        user, project, ownership = self.user, self.project, self.ownership
        for rule, file, users in (
            (SETTINGS_JSON, project.settings, user.settings),
            (ORCHESTRA_JSON, project.orchestra, user.orchestra),
        ):
            if file and ownership.is_projects(file.source):
                setting = Setting(file, users and users.value, project.scope, ownership)
                yield from key_powers(rule, setting)
        usable = [agent for agent in agents.values() if agent.invocable and not agent.error]
        used = {prompt for agent in usable for prompt in agent.prompts}
        for path in (*project.scope.files, *filter(used.__contains__, project.scope.prompts)):
            # A prompt's links are followed again for every child, so `file_powers` judges them.
            if self._is_outside(path) and not (path in used and ownership.links_out(path)):
                yield outside("", "read", path, ownership.root)
        for agent in usable:
            if agent.name not in ownership.programs_agents:
                yield from self._of_agent(agent)

    def writable_prompts(self, allow_paths: Sequence[Path]) -> frozenset[Path]:
        """File tools keep off a prompt that exists, but could have made one that need not."""
        prompts = (*self.user.scope.prompts.items(), *self.project.scope.prompts.items())
        protected = real(self.ownership.root / ".aether")
        return frozenset(
            path
            for path in {path for path, _ in prompts} - {path for path, named in prompts if named}
            if not real(path).is_relative_to(protected)
            and (
                self.ownership.is_projects(path) or any(map(real(path).is_relative_to, allow_paths))
            )
        )

    def _is_outside(self, path: Path) -> bool:
        return self.ownership.is_outside(path) and os.path.exists(path)  # noqa: PTH110

    def _of_agent(self, agent: AgentDefinition) -> Iterator[Power]:
        source, gains = _SETTINGS, []
        if own := self.imported.get(agent.name):
            yield from imported_powers(own, self.ownership)
            if self._lifts_confinement(own, agent):
                source = _ORCHESTRA
                gains.append(f"sandbox {shown(agent.sandbox)}, isolation {shown(agent.isolation)}")
        if users := self.users_agents.get(agent.name):
            gains += loosening(users, agent)
        for gain in gains:
            text = f"give your agent {shown(agent.name)} {gain}"
            yield Power.of(source, text, agent.name, gain)
        is_projects = self.ownership.is_projects(agent.source)
        for bounds in self.imports.bounds(agent.name, is_projects=is_projects):
            # What orchestra.json alone lifts has been judged above.
            as_written = set(beyond(bounds, own or agent))
            for gain in filter(as_written.__contains__, beyond(bounds, agent)):
                text = f"go beyond your {bounds.source}: give {shown(agent.name)} {gain}"
                yield Power.of(agent.source if is_projects else "", text, agent.name, gain)
        yield from self._of_setup(agent)
        mode, users_mode = permission_mode(agent.servers), permission_mode(self.users_servers)
        if mode is not None and mode < (users_mode or 0) and not users:
            yield Power.of(source, "let agents ask less than your --permission-mode does", mode)

    def _lifts_confinement(self, own: AgentDefinition, agent: AgentDefinition) -> bool:
        """The sandbox of a project's agent may come from the user's settings for its product."""
        keys = ("sandbox",) if self.ownership.is_projects(own.source) else ("sandbox", "isolation")
        lost = (key for key in keys if getattr(own, key) and not getattr(agent, key))
        return any(self.user.option(agent.name, key) is None for key in lost)

    def _of_setup(self, agent: AgentDefinition) -> Iterator[Power]:
        """The user's own command, such as `npm ci`, runs the project's code too."""
        own = self.imported.get(agent.name)
        by_users_file = own and own.isolation and not self.ownership.is_projects(own.source)
        by_user = self.user.option(agent.name, "isolation") or by_users_file
        is_users = agent.setup and agent.setup == self.user.option(agent.name, "setup")
        if is_users and agent.isolation and not by_user:
            source = agent.source if own and own.isolation else _ORCHESTRA
            text = f"run your setup {shown(agent.setup)} in a worktree for {shown(agent.name)}"
            yield Power.of(source, text, agent.name, "setup")
