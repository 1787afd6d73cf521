"""MCP sources to server definitions."""

from collections.abc import Iterable
from pathlib import Path
from typing import TypeAlias

from attrs import evolve

from aether_orchestra._settings.definitions import Server
from aether_orchestra._settings.keys import check_keys, check_repeats, unknown_keys
from aether_orchestra._settings.nodes import Node, read_node
from aether_orchestra._settings.prompts import missing_file
from aether_orchestra._settings.server_entries import (
    DEFER_ALL,
    deferred,
    either,
    is_entry,
    is_off,
    read_entry,
)
from aether_orchestra._settings.variables import Scope, UndefinedVariable

# None for a server that is switched off, which still replaces an earlier one of its name.
_Named: TypeAlias = dict[str, Server | None]
_WRAPPERS = ("servers", "mcpServers")


def read_servers(node: Node, scope: Scope) -> tuple[Server, ...]:
    """The servers of an `mcps` list. A later one replaces an earlier one of its name."""
    older = node.path.endswith(".mcpServers")
    if older and isinstance(node.value, dict):
        raise node.expected(
            "a list", '; write "mcps": [{"type": "inline", "servers": {...}}] instead'
        )
    found: _Named = {}
    for source in [node] if older and isinstance(node.value, str) else node.items():
        found |= _source(source, scope)
    return tuple(filter(None, found.values()))


def _source(source: Node, scope: Scope) -> _Named:
    if isinstance(source.value, str):
        return _file(source, scope, optional=False)
    if not isinstance(source.value, dict):
        raise source.expected('a path, or an object with a "type"')
    untyped_file = source["path"].written and not source["type"].written
    if untyped_file or source["type"].choice(("file", "inline")) == "file":
        check_keys(source, ("type", "path", "optional", "deferTools", "proxy"), ["path"])
        servers = _file(source["path"], scope, optional=source["optional"].flag())
    else:
        check_keys(source, ("type", *_WRAPPERS, "deferTools", "proxy"))
        servers = _entries(either(source, *_WRAPPERS), _with_hosts_variables(scope, scope.root))
    if picks := deferred(source):
        return {name: each and evolve(each, deferred=picks) for name, each in servers.items()}
    return servers


def _file(node: Node, scope: Scope, *, optional: bool) -> _Named:
    try:
        path = scope.path(node)
    except UndefinedVariable:
        if optional:
            return {}
        raise
    scope.files.append(path)
    if (file := read_node(path, scope.root, node.warnings)) is None:
        if optional:
            return {}
        raise missing_file(node, path, scope)
    scope, servers = _with_hosts_variables(scope, path.parent), either(file, *_WRAPPERS)
    bare = [] if servers.written else [key for key, each in file.entries() if is_entry(each.value)]
    # Other programs share these files, so their keys pass without a word.
    for unknown in unknown_keys(file, _WRAPPERS):
        if unknown.key not in bare and (unknown.meant or unknown.is_access):
            unknown.judge(_WRAPPERS)
        elif bare and unknown.key not in bare and isinstance(unknown.node.value, dict):
            unknown.node.warn('not a server; add a "command" or a "url"')
    if file.value and not (servers.written or bare):
        file.warn('defines no servers; put them under "servers"')
    return _entries(servers, scope) if servers.written else _entries(file, scope, bare)


def _with_hosts_variables(scope: Scope, folder: Path) -> Scope:
    """What other hosts define for the servers in a file in `folder`."""
    theirs = {
        "CLAUDE_PLUGIN_ROOT": str(folder),
        "CLAUDE_PROJECT_DIR": str(scope.root),
        "workspaceFolder": str(scope.root),
    }
    return evolve(scope, variables={**scope.variables, **theirs})


def _entries(node: Node, scope: Scope, only: Iterable[str] | None = None) -> _Named:
    check_repeats(node, node.object())
    found: _Named = {}
    for name, entry in node.entries():
        if only is not None and name not in only:
            continue
        if not name.strip():
            raise entry.error("a server needs a name")
        nested = entry["input"]
        if is_off(entry):
            found[name] = None
        elif name == "proxy" and isinstance(nested.value, dict):
            # The oldest way to defer servers was to nest them in this built-in.
            check_keys(entry, ("type", "input", "enabled", "disabled"), ["input"])
            check_keys(nested, ["servers"], ["servers"])
            for inner, server in _entries(nested["servers"], scope).items():
                found[inner] = server and evolve(server, deferred=DEFER_ALL)
        else:
            found[name] = evolve(read_entry(name, entry, scope), entry=entry)
    return found
