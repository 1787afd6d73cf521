"""From a draft to a definition, by way of the reader of our own agents."""

import json
from collections.abc import Collection, Iterator
from typing import Any

from attrs import evolve

from aether_orchestra._core.limits import Limits, excess
from aether_orchestra._rules import matches_command
from aether_orchestra._settings.agents import read_agent
from aether_orchestra._settings.definitions import (
    AgentDefinition,
    BuiltinServer,
    Problem,
    Server,
    ToolFilter,
    UnusableServer,
)
from aether_orchestra._settings.documents import JsonObject
from aether_orchestra._settings.importers import grants as our
from aether_orchestra._settings.importers.draft import Draft, listed
from aether_orchestra._settings.importers.models import ModelNames
from aether_orchestra._settings.importers.review import handicaps, rule_notes
from aether_orchestra._settings.layers import Inherited
from aether_orchestra._settings.nodes import Node, noting
from aether_orchestra._settings.servers import read_servers
from aether_orchestra._settings.variables import Scope
from aether_orchestra._util.text import one_line, printable

_UNASKED = 'an imported file\'s servers start only if "import" is set in .aether/orchestra.json'


def define(
    draft: Draft,
    scope: Scope,
    defaults: Inherited,
    models: ModelNames,
    limits: Limits,
    *,
    asked: bool,
) -> tuple[AgentDefinition, list[str]]:
    """The definition, and the errors that disable it. `limits` are the project's."""
    bare = AgentDefinition(name=draft.name, description="", model="", source=draft.source)
    if draft.error or not draft.invocable:
        return evolve(bare, invocable=draft.invocable), [draft.error] if draft.error else []
    if not draft.description and not draft.prompt.strip():
        return bare, [f"{draft.source}: the agent has no prompt; write one, or remove the agent"]
    if not draft.description:
        draft.description = one_line(draft.prompt, 200) or draft.name
        draft.mapped.append("it has no description, so the start of its prompt serves")
    if "!`" in draft.prompt:
        draft.mapped.append("!`commands` in its prompt stay as text, and never run")
    errors: list[str] = []
    with noting(errors):
        entry = {
            "name": draft.name,
            "description": draft.description,
            "model": models.choose(draft),
            "agentInvocable": True,
            # As text, not as a file, so that commands in it never run.
            "prompts": [{"type": "text", "text": draft.prompt.strip() or draft.description}],
            "modelSettings": draft.sampling,
        }
        agent, errors = read_agent(_node(entry, draft), scope, defaults, models.catalog)
        servers = _servers(draft, scope, agent.servers, asked)
        _follow_git_rules(draft)
        tools = draft.grants.filter()
        draft.mapped.append(f"tools: {_summary(tools)}")
        # A file may lower the project's limits; only orchestra.json can raise them.
        draft.limits |= excess(Limits(**draft.limits), limits)
        own = Limits(**draft.limits)
        agent = evolve(agent, servers=servers, tools=tools, rules=draft.rules, limits=own)
        return evolve(agent, **draft.options), errors
    return bare, errors


def as_bounds(draft: Draft) -> AgentDefinition:
    """Only what restricts it. One that cannot be read may have allowed nothing."""
    return AgentDefinition(
        name=draft.name,
        description="",
        model="",
        source=draft.source,
        tools=ToolFilter(deny=("*",)) if draft.error else draft.grants.filter(),
        rules=draft.rules,
        limits=Limits(**draft.limits),
        isolation=draft.options.get("isolation"),
        sandbox=draft.options.get("sandbox", False),
    )


def report(draft: Draft, agents: Collection[str]) -> tuple[Problem, ...]:
    """`agents` are the names of all that there are."""
    lines = [Problem("note", line) for line in draft.mapped]
    lines += (Problem("warning", f"dropped {line}") for line in dict.fromkeys(draft.dropped))
    if draft.invocable:
        lines += (Problem("note", line) for line in rule_notes(draft))
        lines += (Problem("warning", line) for line in handicaps(draft, agents))
    start = f"{draft.source}: agent '{draft.name}': "
    return tuple(evolve(line, message=printable(start + line.message)) for line in lines)


def _follow_git_rules(draft: Draft) -> None:
    """The git tool must be no way round a rule that names one of its commands."""
    rules = [r for r in draft.rules.about("run") if r.effect != "allow" and not r.is_default]
    commands = (f"git {name}" for name in ("status", "diff", "log", "show", "blame"))
    if any(matches_command(rule, command) for command in commands for rule in rules):
        draft.grants.remove(our.GIT)


def _node(value: Any, draft: Draft) -> Node:
    return Node(json.loads(json.dumps(value), object_pairs_hook=JsonObject), draft.source, [])


def _read_own(draft: Draft, scope: Scope) -> Iterator[Server]:
    """Each keeps the name of the file that defines it, which decides whether it needs approval."""
    for name, entry in draft.servers.items():
        node = _node([{"type": "inline", "servers": {name: entry}}], draft)
        yield from read_servers(
            evolve(node, source=draft.server_sources.get(name, draft.source)), scope
        )


def _servers(
    draft: Draft, scope: Scope, inherited: tuple[Server, ...], asked: bool
) -> tuple[Server, ...]:
    """The coding tools, as the settings set them up, and only such others as the file names."""
    grants, known = draft.grants, {server.name: server for server in inherited}
    found = {"coding": known.get("coding", BuiltinServer(name="coding"))}
    if grants.names("subagents"):
        found["subagents"] = BuiltinServer(name="subagents")
    for name, server in known.items():
        named = name in draft.borrowed or grants.names(name)
        if named and not isinstance(server, BuiltinServer):
            found[name] = server
    if asked:
        own = tuple(_read_own(draft, scope))
    else:
        own = tuple(UnusableServer(name=n, why=_UNASKED) for n in draft.servers if n not in found)
    for server in own:
        found[server.name] = evolve(server, per_child=server.name not in draft.borrowed)
        if isinstance(server, UnusableServer):
            draft.dropped.append(f'the MCP server "{server.name}": {server.why}')
        else:
            draft.mapped.append(f'the MCP server "{server.name}" starts when the agent runs')
    absent = [n for n in grants.allow or () if not any(n.startswith(f"{s}__") for s in found)]
    if missing := [*absent, *sorted(draft.borrowed - set(found))]:
        draft.dropped.append(f"{listed(missing)}, as no such MCP server is defined")
        grants.allow = grants.allow and [name for name in grants.allow if name not in absent]
    return tuple(found.values())


def _summary(tools: ToolFilter) -> str:
    if "*" in tools.deny:
        return "none"
    if tools.allow:
        return listed(map(str, tools.allow))
    return f"all but {listed(map(str, tools.deny))}" if tools.deny else "all"
