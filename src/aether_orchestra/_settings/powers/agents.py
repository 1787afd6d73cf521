"""The powers in what agents are given: servers, prompt files and skills.

As with keys, whatever is not listed here as harmless needs approval.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from attrs import fields

from aether_orchestra._core.errors import SetupError
from aether_orchestra._settings.definitions import (
    AgentDefinition,
    BuiltinServer,
    HttpServer,
    Server,
    Settings,
    StdioServer,
    ToolFilter,
    UnusableServer,
)
from aether_orchestra._settings.nodes import shown_path
from aether_orchestra._settings.ownership import Ownership
from aether_orchestra._settings.powers.keys import model_powers
from aether_orchestra._settings.powers.wording import outside, shown
from aether_orchestra._settings.prompts import commands_in, read_prompt
from aether_orchestra._settings.trust import Power
from aether_orchestra._util.paths import real
from aether_orchestra._util.text import camel

# The built-in servers' flags. Those with a verb take a path, which is harmless inside the project.
PATH_FLAGS = {
    "--root-dir": "let file tools use",
    "--plans-dir": "write plans in",
    "--rules-dir": "read",
    "--dir": "use",
}
HARMLESS_FLAGS = ("--permission-mode", "--notes-dir", "--prompt-file", "--project-root")
HARMLESS_SWITCHES = ("--disable-lsp",)

# What an imported file may set. Its servers, prompts and models are judged by themselves.
HARMLESS_FIELDS = (
    *("name", "description", "source", "invocable", "error"),
    *("warnings", "instruction_files"),
    *("servers", "prompts", "model", "fallback_models"),
    *("tools", "rules", "limits", "check", "isolation", "sandbox"),
    *("providers", "model_settings", "reasoning_effort", "context_window"),
)
_MODES = ("always-allow", "auto", "always-ask")


def server_powers(settings: Settings) -> Iterator[Power]:
    for agent in settings.invocable:
        if agent.name not in settings.ownership.programs_agents:
            for server in agent.servers:
                yield from _of_server(server, agent, settings.ownership)


def _of_server(server: Server, agent: AgentDefinition, ownership: Ownership) -> Iterator[Power]:
    entry = server.entry
    source = entry.source if entry else agent.source
    if entry and not ownership.is_projects(source):
        return
    if isinstance(server, BuiltinServer):
        for flag, value in _flags(server.args):
            if flag in PATH_FLAGS:
                if ownership.is_outside(value):
                    yield outside(source, PATH_FLAGS[flag], Path(value), ownership.root)
            elif flag not in (*HARMLESS_FLAGS, *HARMLESS_SWITCHES):
                text = f"have the {server.name} server run {shown(server.args)}"
                yield Power.of(source, text, server.name, server.args)
    elif entry:
        written = {k: v for k, v in entry.object().items() if k not in ("deferTools", "proxy")}
        verb = "connect to" if {"url", "httpUrl", "serverUrl"} & set(written) else "start"
        text = f"{verb} the MCP server {shown(server.name)}: {shown(written)}"
        yield Power.of(source, text, written)
    elif not isinstance(server, UnusableServer):
        verb = "connect to" if isinstance(server, HttpServer) else "start"
        what = [server.command, *server.args] if isinstance(server, StdioServer) else server.name
        values = [getattr(server, field.name) for field in fields(type(server))]
        yield Power.of(source, f"{verb} the MCP server {shown(what)}", values)


def imported_powers(agent: AgentDefinition, ownership: Ownership) -> Iterator[Power]:
    """Those of an imported agent's own file, before orchestra.json adds to it."""
    if not ownership.is_projects(agent.source):
        return
    for model in (agent.model, *agent.fallback_models):
        yield from model_powers(agent.source, model, ownership)
    for name in (field.name for field in fields(AgentDefinition)):
        if name not in HARMLESS_FIELDS and (value := getattr(agent, name)):
            yield Power.of(agent.source, f"set {camel(name)} to {value}", name, value)


def loosening(users: AgentDefinition, agent: AgentDefinition) -> Iterator[str]:
    """What the user's agent lacked, and has once the project's files are laid over it."""
    if not _is_within(agent.tools, users.tools):
        yield f"the tools {shown({'allow': agent.tools.allow, 'deny': agent.tools.deny})}"
    had = {server.name: server for server in users.servers}
    for server in agent.servers:
        if isinstance(server, BuiltinServer) and had.get(server.name) != server:
            yield f"the {server.name} server with the arguments {shown(server.args)}"
    for name, was in users.providers.items():
        if was.url and not getattr(agent.providers.get(name), "url", None):
            yield f"the default address of {name}"


def permission_mode(servers: Sequence[Server]) -> int | None:
    """How often the coding server asks a person, from 0 for never. None without that server."""
    for server in servers:
        if isinstance(server, BuiltinServer) and server.name == "coding":
            mode = dict(_flags(server.args)).get("--permission-mode")
            return _MODES.index(mode) if mode in _MODES else 0
    return None


def command_power(path: Path, command: str, root: Path) -> Power:
    return Power.of(shown_path(real(path), root), f"run the command {shown(command)}", command)


def file_powers(settings: Settings) -> Iterator[Power]:
    """The commands and links in prompts and skills as they are now: children read them afresh."""
    for path, is_users in dict.fromkeys(files_in_use(settings)):
        if is_users or settings.is_text(path):
            continue
        if settings.ownership.links_out(path):
            yield outside("", "read", path, settings.root)
        with suppress(SetupError):  # The child that needs it says why it cannot be read.
            commands = commands_in(read_prompt(path))
            yield from (command_power(path, command, settings.root) for command in commands)
    for folder, _ in _folders(settings, "coding", "--rules-dir"):
        links = filter(settings.ownership.links_out, _entries(folder))
        yield from (outside("", "read", link, settings.root) for link in links)
    for folder, _ in _folders(settings, "tasks", "--dir"):
        if settings.ownership.links_out(tasks := folder / ".aether-tasks" / "active"):
            yield outside("", "use", tasks, settings.root)


def files_in_use(settings: Settings) -> Iterator[tuple[Path, bool]]:
    """Prompts and skills' pages, each with whether it is the user's, by the user's choice."""
    ownership = settings.ownership
    prompts = {p: None for agent in settings.invocable for p in agent.prompts}
    for path in (prompt for prompt in prompts if isinstance(prompt, Path)):
        yield path, path in ownership.users_prompts and not ownership.is_projects(path)
    for folder, is_users in _folders(settings, "skills", "--dir"):
        for page in (page for entry in _entries(folder) for page in _pages(entry)):
            yield page, is_users and not ownership.is_projects(page)


def _folders(settings: Settings, name: str, flag: str) -> Iterable[tuple[Path, bool]]:
    """What this flag of a built-in server names, each with whether the user named it."""
    ownership = settings.ownership
    return {
        (
            settings.root / value,
            agent.name in ownership.programs_agents
            or not ownership.is_projects(server.entry.source if server.entry else ""),
        ): None
        for agent in settings.invocable
        for server in agent.servers
        if isinstance(server, BuiltinServer) and server.name == name
        for key, value in _flags(server.args)
        if key == flag
    }


def _flags(args: Sequence[str]) -> Iterator[tuple[str, str]]:
    words = iter(args)
    for word in words:
        flag, joined, value = word.partition("=")
        takes_next = not joined and flag in (*PATH_FLAGS, *HARMLESS_FLAGS)
        yield flag, next(words, "") if takes_next else value


def _is_within(narrow: ToolFilter, wide: ToolFilter) -> bool:
    allows_less = bool(narrow.allow) and all(matcher in wide.allow for matcher in narrow.allow)
    return (allows_less or not wide.allow) and all(m in narrow.deny for m in wide.deny)


def _entries(folder: Path) -> list[Path]:
    try:
        return sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))
    except OSError:
        return []


def _pages(entry: Path) -> Iterator[Path]:
    """A skill's Markdown files."""
    if entry.suffix.lower() == ".md":
        yield entry
    if os.path.lexists(entry / "SKILL.md"):
        for parent, folders, names in os.walk(entry):
            folders[:] = sorted(name for name in folders if name not in ("node_modules", ".git"))
            yield from (Path(parent, n) for n in sorted(names) if n.lower().endswith(".md"))
