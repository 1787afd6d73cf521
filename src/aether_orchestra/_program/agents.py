"""Agents defined in code, and all else that a program gives `open_orchestra`."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, final

from attrs import evolve, field, frozen

from aether_orchestra._bridge.caller import is_async
from aether_orchestra._core.errors import UsageError
from aether_orchestra._core.limits import Limits, excess
from aether_orchestra._core.protocols import Model
from aether_orchestra._program.models import ProgramModels
from aether_orchestra._program.protocols import Runner
from aether_orchestra._program.tools import CustomTool, GivenTool, adopt_tools
from aether_orchestra._settings.definitions import Matcher, Settings
from aether_orchestra._settings.documents import JsonObject
from aether_orchestra._settings.given import Given, source_of
from aether_orchestra._util.text import composed, one_line


@final
@frozen
class Agent:
    """An agent that needs no settings file. It replaces a file's agent of the same name.

    `tools` are its own, beside the orchestra's. `servers` names built-in servers, or maps them to
    their arguments. `allow` and `deny` filter all of those.
    """

    name: str
    description: str
    model: str | Model | None = field(default=None, kw_only=True)
    prompt: str = field(default="", kw_only=True)
    tools: Sequence[GivenTool] = field(default=(), kw_only=True)
    servers: Sequence[str] | Mapping[str, Sequence[str]] = field(default=(), kw_only=True)
    allow: Sequence[Matcher] = field(default=(), kw_only=True)
    deny: Sequence[Matcher] = field(default=(), kw_only=True)
    limits: Limits = field(factory=Limits, kw_only=True)


class Program:
    """Raises `UsageError` for whatever is wrong in the arguments."""

    def __init__(
        self,
        agents: Iterable[Agent] = (),
        tools: Iterable[GivenTool] = (),
        model: str | Model | None = None,
        runner: Runner | None = None,
    ) -> None:
        if runner is not None and not is_async(runner):
            raise UsageError("runner: expected `async def runner(job, context)`")
        self.runner = runner
        self.models = ProgramModels()
        self.model = None if model is None else self.models.name(model)
        self.tools = adopt_tools(_listed(tools, "tools"))
        self.own_tools: dict[str, dict[str, CustomTool]] = {}
        self._limits: dict[str, Limits] = {}
        entries: dict[str, JsonObject] = {}
        for agent in _listed(agents, "agents"):
            if not (isinstance(agent, Agent) and isinstance(agent.name, str)):
                got = one_line(repr(agent), 60)
                raise UsageError(f"agents: expected Agent(name, description, …), got {got}")
            if (name := composed(agent.name.strip())) in entries:
                raise UsageError(f"two agents are named {name!r}; rename one")
            if agent.model is None and model is None and runner is None:
                raise UsageError(f"{source_of(name)}: give it a model, or give the orchestra one")
            if not isinstance(agent.limits, Limits):
                raise UsageError(f"{source_of(name)}: limits must be Limits(…)")
            # Without one of its own, the orchestra's model or runner takes this name's place.
            own = "python:none" if agent.model is None else self.models.name(agent.model)
            entries[name] = _entry(agent, own)
            self.own_tools[name] = adopt_tools(_listed(agent.tools, f"{source_of(name)}: tools"))
            self._limits[name] = agent.limits
        names = {name for each in (self.tools, *self.own_tools.values()) for name in each}
        self.given = Given(entries, tuple(sorted(names)), runner is not None)

    def tools_for(self, agent_name: str) -> list[CustomTool]:
        """An agent's own tool replaces the orchestra's of that name."""
        return list((self.tools | self.own_tools.get(agent_name, {})).values())

    def complete(self, settings: Settings, orchestras: Limits) -> Settings:
        """Add what an entry of settings.json cannot hold. No file raises a program's limit."""
        agents = {
            name: evolve(agent, limits=_within(agent.limits, orchestras))
            for name, agent in settings.agents.items()
        }
        for name, limits in self._limits.items():
            own = _within(limits, settings.agents[name].limits)
            agent = agents[name] = evolve(agents[name], limits=own.over(agents[name].limits))
            faults = [
                line for line in (agent.error or "").splitlines() if line.startswith(agent.source)
            ]
            if agent.servers:
                from aether_orchestra._tools.servers import server_problems  # Loads pydantic.

                faults += (problem.message for problem in server_problems(agent, settings))
            if faults:
                raise UsageError("\n".join(faults))
        catalog = evolve(
            settings.catalog, models={**self.models.options, **settings.catalog.models}
        )
        return evolve(settings, agents=agents, catalog=catalog)


def _within(limits: Limits, caps: Limits) -> Limits:
    """Lower those that are set, and set no other."""
    lowered: dict[str, Any] = excess(limits, caps)
    return evolve(limits, **lowered)


def _listed(values: Any, what: str) -> list[Any]:
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
        raise UsageError(f"{what}: expected a list, got {one_line(repr(values), 60)}")
    return list(values)


def _entry(agent: Agent, model: str) -> JsonObject:
    """The agent as settings.json would have it, so that one reader checks both."""
    source, servers = source_of(agent.name), agent.servers
    if not isinstance(servers, Mapping):
        servers = dict.fromkeys(map(str, _listed(servers, f"{source}: servers")), ())
    built_in = {name: {"type": "in-memory", "args": args} for name, args in servers.items()}
    filters = {"allow": agent.allow, "deny": agent.deny}
    entry = {
        "name": agent.name,
        "description": agent.description,
        "model": model,
        "agentInvocable": True,
        "prompts": [{"type": "text", "text": agent.prompt}],
        "mcps": [{"type": "inline", "servers": built_in}],
        "tools": {key: _listed(each, f"{source}: {key}") for key, each in filters.items() if each},
    }
    try:
        parsed: JsonObject = json.loads(json.dumps(entry), object_pairs_hook=JsonObject)
    except TypeError as error:
        raise UsageError(f"{source}: expected text or a list of it: {error}") from None
    return parsed
