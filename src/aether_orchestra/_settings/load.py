"""The user's files and the project's, merged into one `Settings`."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path

from attrs import evolve

from aether_orchestra._core.errors import SettingsError
from aether_orchestra._core.limits import DEFAULT_LIMITS
from aether_orchestra._settings.access import read_allow_paths, read_ceiling
from aether_orchestra._settings.agents import agent_name, read_agent
from aether_orchestra._settings.catalog import Catalog
from aether_orchestra._settings.catalog_reading import CatalogReader
from aether_orchestra._settings.checks import check_name, read_checks
from aether_orchestra._settings.definitions import (
    MAX_RESULT_CHARS,
    AgentDefinition,
    Problem,
    Settings,
    ToolFilter,
)
from aether_orchestra._settings.given import NOTHING_GIVEN, Given
from aether_orchestra._settings.importers import find_imports
from aether_orchestra._settings.layers import Inherited
from aether_orchestra._settings.misnamed import misnamed_files
from aether_orchestra._settings.models import read_model
from aether_orchestra._settings.nodes import Node, noting, read_node
from aether_orchestra._settings.orchestra_file import (
    AgentOptions,
    OrchestraFile,
    agents_named,
    read_orchestra_file,
)
from aether_orchestra._settings.ownership import Ownership, aether_home
from aether_orchestra._settings.powers.layers import Layer, Overlay
from aether_orchestra._settings.spelling import did_you_mean
from aether_orchestra._settings.telemetry_reading import read_telemetry
from aether_orchestra._settings.trust import Approvals
from aether_orchestra._settings.variables import Scope
from aether_orchestra._settings.web import WebSettings
from aether_orchestra._util.paths import real
from aether_orchestra._util.text import composed, one_line

# "agent" and "credentialsStore" concern only Aether's own interface, so we accept them unread.
_KEYS = ("agents", "agent", "credentialsStore", "telemetry")


def load_settings(root: Path, environ: Mapping[str, str], given: Given = NOTHING_GIVEN) -> Settings:
    """Read a project's configuration, over the user's.

    Raises `SettingsError` only if a file cannot be read through. Anything else is in `problems`.
    An agent that it spoils has its `error` set, and `fault` is set if nothing may run.
    """
    if not os.path.isdir(root):  # noqa: PTH112  # Path.is_dir raises for an overlong name.
        raise SettingsError(f"The project root {root} is not a directory; name one that exists")
    root, home = root.resolve(), aether_home(environ)
    variables = {**environ, "WORKSPACE": str(root), "AETHER_HOME": str(home)}
    warnings: list[str] = []
    orphans: list[str] = []  # Errors that belong to no agent with a name.

    defaults = Inherited()
    entries: dict[str, tuple[Node, Scope]] = {}
    user, project = Layer(Scope(root, home, variables)), Layer(Scope(root, root, variables))
    layers = ((home, user), (root / ".aether", project))
    has_settings = False
    telemetry: list[tuple[Node, Scope]] = []
    for folder, layer in layers:
        # As they stand before the project's file is laid over them.
        users_defaults, users_entries, scope = defaults, dict(entries), layer.scope
        layer.settings = _read(folder / "settings.json", scope, warnings)
        if file := layer.settings:
            has_settings = scope.base == root and bool(file.value)
            telemetry.append((file["telemetry"], scope))
            defaults = defaults.under(
                file, scope, _KEYS, () if file["agents"].given else ("agents",)
            )
            # Agents that cannot be read may have been meant to replace wider ones.
            with noting(defaults.errors):
                entries |= {name: (node, scope) for name, node in _named(file, orphans).items()}
            with noting(defaults.errors):
                _check_default_agent(file["agent"], entries)
    entries |= {name: (node, scope) for name, node in given.nodes(warnings).items()}

    for folder, layer in layers:
        layer.orchestra = _read(folder / "orchestra.json", layer.scope, warnings)
    extras = [(layer.orchestra, layer.scope) for layer in (user, project) if layer.orchestra]
    imports = find_imports(
        [file for file, _ in extras],
        scope,
        entries,
        orphans,
        warnings,
        has_settings=has_settings,
        users_files=user.scope.files,
    )
    defined = (*entries, *imports.drafts)
    named = agents_named(file for file, _ in extras) if given.runner else ()
    agents = {
        name: AgentDefinition(name=name, description="", model="", source="", invocable=False)
        for name in named
        if name not in defined
    }
    errors: dict[str, list[str]] = {name: [] for name in (*defined, *agents)}
    everyone = [message for folder, _ in layers for message in misnamed_files(folder, scope)]
    reader = CatalogReader(orphans)
    ours: list[tuple[Node, Scope, OrchestraFile]] = []
    limits = DEFAULT_LIMITS
    for file, scope in extras:
        # The user's file serves other projects too, and a program has agents of its own.
        renamed = [] if scope is user.scope else [n for n in defined if n not in given.agents]
        ours.append((file, scope, options := read_orchestra_file(file, errors, everyone, renamed)))
        limits = options.limits.over(limits)
        reader.read(file, scope, everyone)
    catalog = reader.finish()
    checks = read_checks((file for file, _, _ in ours), orphans, everyone)

    for name, (node, scope) in entries.items():
        agents[name], errors[name][:0] = read_agent(node, scope, defaults, catalog, given.tools)
    for agent, faults in imports.define(defaults, catalog, limits, orphans):
        agents[agent.name], errors[agent.name][:0] = agent, faults
    overlay = Overlay(
        ownership=Ownership(root, home, frozenset(user.scope.prompts), frozenset(given.agents)),
        user=user,
        project=project,
        users_agents={
            name: read_agent(evolve(node, warnings=[]), scope, users_defaults, catalog)[0]
            for name, (node, scope) in users_entries.items()
        },
        users_servers=users_defaults.servers.found,
        imported={name: agents[name] for name in imports.drafts},
        imports=imports,
    )

    servers = [server for agent in agents.values() for server in agent.servers]
    ceilings: list[ToolFilter] = []
    allow_paths: list[Path] = []
    web = WebSettings()
    temporal = None
    max_result_chars = MAX_RESULT_CHARS
    for file, scope, options in ours:
        web = options.web.over(web)
        temporal = options.temporal.over(temporal) if options.temporal else temporal
        if options.max_result_chars is not None:
            max_result_chars = options.max_result_chars
        ceilings += read_ceiling(file, servers, everyone, given.tools)
        allow_paths += read_allow_paths(file, scope, orphans)
        for name, own in options.agents.items():
            with noting(errors[name]):
                agents[name] = _with_options(agents[name], own, catalog)
            with noting(errors[name]):
                if own.check:
                    agents[name] = evolve(agents[name], check=check_name(own.check, checks))

    for spoilt in errors.values():
        spoilt += everyone
    faults = [*defaults.errors, *everyone] or ([] if agents else orphans)
    agents = {name: _disable(agent, errors[name]) for name, agent in agents.items()}
    return Settings(
        root=root,
        ownership=overlay.ownership,
        approvals=Approvals.of(root, environ),
        powers=tuple(overlay.powers(agents)),
        writable_prompts=overlay.writable_prompts(allow_paths),
        agents=agents,
        limits=limits,
        catalog=catalog,
        tools=tuple(ceilings),
        allow_paths=tuple(dict.fromkeys(allow_paths)),
        checks=checks,
        web=web,
        temporal=temporal,
        telemetry=read_telemetry(telemetry),
        max_result_chars=max_result_chars,
        files=tuple(dict.fromkeys(map(real, (*user.scope.files, *project.scope.files)))),
        imported=imports.reports(),
        problems=_problems([*orphans, *defaults.all_errors(), *everyone], errors, warnings),
        fault="\n".join(dict.fromkeys(faults)) or None,
    )


def _read(path: Path, scope: Scope, warnings: list[str]) -> Node | None:
    scope.files.append(path)
    return read_node(path, scope.root, warnings)


def _with_options(
    agent: AgentDefinition, options: AgentOptions, catalog: Catalog
) -> AgentDefinition:
    agent = evolve(agent, limits=options.limits.over(agent.limits))
    # To ask for a sandbox does not open up a read-only one.
    if options.sandbox is not None and not (options.sandbox and agent.sandbox):
        agent = evolve(agent, sandbox=options.sandbox)
    if options.isolation:
        isolated = options.isolation.choice(("worktree", "none")) == "worktree"
        agent = evolve(agent, isolation="worktree" if isolated else None)
    if options.setup:
        if "\0" in options.setup.text():
            raise options.setup.error("a command cannot hold a NUL character")
        agent = evolve(agent, setup=options.setup.text())
    if options.fallback_models:
        names = tuple(read_model(node, catalog) for node in options.fallback_models.items())
        agent = evolve(agent, fallback_models=names)
    return agent


def _named(file: Node, orphans: list[str]) -> dict[str, Node]:
    named: dict[str, Node] = {}
    for node in file["agents"].items() if file.once("agents").written else ():
        with noting(orphans):
            if (name := agent_name(node)) in named:
                node["name"].warn(f"replaces {named[name].path}, of the same name; rename one")
            named[name] = node
    return named


def _check_default_agent(node: Node, names: Collection[str]) -> None:
    """We have no default agent, so only a list of agents that lost its "s" is an error."""
    if isinstance(node.value, list | dict):
        raise node.expected("an agent's name", '; did you mean "agents"?')
    if node.given and (name := composed(str(node.value).strip())) not in names:
        node.warn(
            "no agent has this name" + (did_you_mean(name, names) or "; correct or remove it")
        )


def _disable(agent: AgentDefinition, errors: list[str]) -> AgentDefinition:
    if not errors:
        return agent
    # It also loses its tools, in case a caller overlooks the error.
    error = "\n".join(dict.fromkeys(errors))
    return evolve(agent, error=error, servers=(), tools=ToolFilter(deny=("*",)))


def _problems(
    shared: list[str], errors: Mapping[str, list[str]], warnings: list[str]
) -> tuple[Problem, ...]:
    """Each cause once, errors first, with the agents that it disables."""
    victims: dict[str, list[str]] = {error: [] for error in shared}
    for name, causes in errors.items():
        for cause in dict.fromkeys(causes):
            victims.setdefault(cause, []).append(f'"{name}"')
    problems = [
        Problem("error", f"{cause} (disables {one_line(', '.join(names))})" if names else cause)
        for cause, names in victims.items()
    ]
    return (*problems, *(Problem("warning", warning) for warning in dict.fromkeys(warnings)))
