"""From one version of the settings to the environment that batches run in."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

import trio
from attrs import evolve, field, frozen

from aether_orchestra._core.batch_state import BatchState
from aether_orchestra._core.budget import Ledger
from aether_orchestra._core.environment import BatchEnvironment
from aether_orchestra._core.errors import UsageError
from aether_orchestra._core.limits import Limits
from aether_orchestra._core.questions import OnQuestion
from aether_orchestra._delegation.jobs import check_options
from aether_orchestra._git.store import Store
from aether_orchestra._journal import SqliteJournal
from aether_orchestra._orchestra.globs import matching_paths
from aether_orchestra._orchestra.keys import public_environ, search_key
from aether_orchestra._orchestra.project import load_project, spawn_choices
from aether_orchestra._program.agents import Program
from aether_orchestra._providers import Providers
from aether_orchestra._providers.catalog import key_variables
from aether_orchestra._runners.coding_agents import CodingAgents
from aether_orchestra._runners.origins import Origins
from aether_orchestra._runners.permits import Permits
from aether_orchestra._runners.services import Services
from aether_orchestra._runners.stack import AgentRunner, RunAgent
from aether_orchestra._runners.worktree import Worktrees
from aether_orchestra._settings.definitions import Settings
from aether_orchestra._telemetry import Telemetry
from aether_orchestra._tools.env_files import EnvFiles
from aether_orchestra._tools.toolset import ToolEnvironment
from aether_orchestra._util.secrets import Secrets


def load_for(program: Program, root: Path, limits: Limits | None, *, trust: bool) -> Settings:
    """The project's settings, with what the program gave in code."""
    limits = check_options(limits).limits
    settings = program.complete(load_project(root, program.model, program.given), limits)
    if program.runner and settings.temporal:
        raise UsageError(
            'runner: it cannot reach a Temporal worker; remove it, or "temporal" from '
            "orchestra.json"
        )
    if trust:
        settings = evolve(settings, approvals=evolve(settings.approvals, everything=True))
    return evolve(settings, limits=limits.over(settings.limits))


@frozen(kw_only=True)
class Wiring:
    """What outlives any one version of the settings."""

    environ: Mapping[str, str] = field(repr=False)
    secrets: Secrets
    program: Program
    providers: Providers
    journal: SqliteJournal
    on_question: OnQuestion | None
    ledger: Ledger | None = None
    live: dict[str, BatchState] = field(factory=dict)
    _permits: Permits = field(factory=Permits, init=False)
    coding_agents: CodingAgents = field(init=False)

    @coding_agents.default
    def _coding_agents(self) -> CodingAgents:
        return CodingAgents(self.environ)

    def build(self, settings: Settings, nursery: trio.Nursery) -> BatchEnvironment:
        """Servers that children share run in `nursery`."""
        services = self._services(settings, nursery)
        return BatchEnvironment(
            runner=AgentRunner(services, self._remote(services)),
            directory=settings.root,
            journal=self.journal,
            limits=settings.limits,
            agent_limits={name: agent.limits for name, agent in settings.agents.items()},
            levels=self.coding_agents.levels,
            secrets=self.secrets,
            find_secrets=services.tools.shared(EnvFiles).find,
            ledger=self.ledger,
            live=self.live,
            on_question=self.on_question,
            tracing=services.telemetry.tracing,
            glob=partial(matching_paths, services.tools.environ),
            find_spawned=self.journal.reopen_spawned,
        )

    def _services(self, settings: Settings, nursery: trio.Nursery) -> Services:
        secrets = self.secrets
        public = public_environ(settings, self.environ, key_variables(settings.catalog), secrets)
        tools = ToolEnvironment(
            settings=settings,
            environ=public,
            nursery=nursery,
            secrets=secrets,
            search_key=search_key(self.environ),
            spawn_choices=spawn_choices(settings),
            live=self.live,
            python_tools=self.program.tools_for,
            journal=None if self.journal.paths.state else self.journal.paths.own,
        )
        store = Store(public)
        return Services(
            settings=settings,
            providers=self.providers.under(settings.catalog, self.program.models.by_name),
            tools=tools,
            telemetry=Telemetry(settings.telemetry, self.environ, secrets, nursery),
            worktrees=Worktrees(
                store=store,
                tools=tools,
                origins=Origins(store, settings.root, self.live, nursery),
                permits=self._permits,
            ),
            coding_agents=self.coding_agents,
            custom=self.program.runner,
        )

    def _remote(self, services: Services) -> RunAgent | None:
        settings = services.settings
        if not settings.temporal or settings.callers_tools is not None:
            return None
        from aether_orchestra._runners.temporal.runner import TemporalRunner

        return TemporalRunner(
            worktrees=services.worktrees,
            temporal=settings.temporal,
            environ=self.environ,
            model=self.program.model,
            python_tools=self.program.tools_for,
        )
