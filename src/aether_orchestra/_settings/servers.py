"""MCP sources to server definitions."""

from collections.abc import Iterator
from typing import Any, Literal

from attrs import evolve

from aether_orchestra._core.errors import SettingsError
from aether_orchestra._settings.definitions import (
    BuiltinServer,
    HttpServer,
    Server,
    StdioServer,
    ToolFilter,
    UnusableServer,
)
from aether_orchestra._settings.filters import read_matcher
from aether_orchestra._settings.keys import check_keys, check_repeats, unknown_keys
from aether_orchestra._settings.nodes import Node, read_node
from aether_orchestra._settings.prompts import missing_file
from aether_orchestra._settings.variables import Scope, UndefinedVariable

_HTTP = ("url", "headers", "oauth", "sigv4")
_FIELDS = {
    "stdio": ("command", "args", "env"),
    "http": _HTTP,
    "sse": _HTTP,
    "in-memory": ("args", "input"),
}
# A server's own restrictions, such as --read-only, travel in these.
_OPTIONS = ("args", "env", "headers")
_DEFER_ALL = ToolFilter()


def either(node: Node, key: str, older: str) -> Node:
    """The value of a key that has two spellings."""
    if node[key].written and node[older].written:
        raise node[older].error(f'another spelling of "{key}", which is here too; keep one')
    return node.once(older if node[older].written else key)


def read_servers(node: Node, scope: Scope) -> tuple[Server, ...]:
    """The servers of an `mcps` list. A later one replaces an earlier one of its name."""
    older = node.path.endswith(".mcpServers")
    if older and isinstance(node.value, dict):
        raise node.expected(
            "a list", '; write "mcps": [{"type": "inline", "servers": {...}}] instead'
        )
    sources = [node] if older and isinstance(node.value, str) else node.items()
    found = {server.name: server for source in sources for server in _source(source, scope)}
    return tuple(found.values())


def _source(source: Node, scope: Scope) -> list[Server]:
    if isinstance(source.value, str):
        return _file(source, scope, optional=False)
    if not isinstance(source.value, dict):
        raise source.expected('a path, or an object with a "type"')
    untyped_file = source["path"].written and not source["type"].written
    if untyped_file or source["type"].choice(("file", "inline")) == "file":
        check_keys(source, ("type", "path", "optional", "deferTools", "proxy"), ["path"])
        servers = _file(source["path"], scope, optional=source["optional"].flag())
    else:
        check_keys(source, ("type", "servers", "mcpServers", "deferTools", "proxy"))
        servers = list(_entries(either(source, "servers", "mcpServers"), scope))
    deferred = _deferred(source)
    return [evolve(server, deferred=deferred) for server in servers] if deferred else servers


def _file(node: Node, scope: Scope, *, optional: bool) -> list[Server]:
    try:
        path = scope.path(node)
    except UndefinedVariable:
        if optional:
            return []
        raise
    scope.files.append(path)
    if (file := read_node(path, scope.root, node.warnings)) is None:
        if optional:
            return []
        raise missing_file(node, path, scope)
    servers = either(file, "servers", "mcpServers")
    # Other programs share these files, so their keys pass without a word.
    for unknown in unknown_keys(file, ("servers", "mcpServers")):
        if unknown.meant or unknown.is_access:
            unknown.judge(("servers", "mcpServers"))
    if file.value and not servers.written:
        file.warn('defines no servers; put them under "servers"')
    return list(_entries(servers, scope)) if servers.written else []


def _entries(node: Node, scope: Scope) -> Iterator[Server]:
    check_repeats(node, node.object())
    for name, entry in node.entries():
        if not name.strip():
            raise entry.error("a server needs a name")
        nested = entry["input"]
        if name == "proxy" and isinstance(nested.value, dict):
            # The oldest way to defer servers was to nest them in this built-in.
            check_keys(entry, ("type", "input"), ["input"])
            check_keys(nested, ["servers"], ["servers"])
            for server in _entries(nested["servers"], scope):
                yield evolve(server, deferred=_DEFER_ALL)
        else:
            yield evolve(_entry(name, entry, scope), entry=entry)


def _entry(name: str, entry: Node, scope: Scope) -> Server:
    if entry["type"].given:
        kind = entry["type"].choice(_FIELDS)
    elif entry["command"].written:
        kind = "stdio"
    elif entry["url"].written:
        kind = "http"
    else:
        raise entry.error('add a "command", a "url", or "type": "in-memory" for a built-in server')
    known = ("type", "deferTools", "proxy", *_FIELDS[kind])
    common: dict[str, Any] = {"name": name, "deferred": _deferred(entry)}

    def unusable(error: SettingsError) -> Server:
        entry.warnings.append(f'{error} (the server "{name}" is left out)')
        return UnusableServer(why=str(error), **common)

    lost = None
    for unknown in unknown_keys(entry, known):
        if unknown.meant in _OPTIONS:
            lost = unknown.refusal()
        else:
            unknown.judge(limits=False)
    check_repeats(entry, (*_OPTIONS, "command", "url"))
    if lost:
        return unusable(lost)
    if kind == "in-memory" and entry["input"].value:
        raise entry["input"].error('built-in servers take no input; use "args"')
    try:
        if kind in ("http", "sse"):
            entry["url"].text()
            url, headers = scope.expand(entry["url"]), _pairs(entry["headers"], scope)
            return HttpServer(url=url, headers=headers, auth=_auth(entry), **common)
        args = tuple(map(scope.expand, entry["args"].items())) if entry["args"].given else ()
        if kind == "in-memory":
            return BuiltinServer(args=args, **common)
        entry["command"].text()
        command, env = scope.expand(entry["command"]), _pairs(entry["env"], scope)
        return StdioServer(command=command, args=args, env=env, **common)
    except UndefinedVariable as error:
        return unusable(error)


def _pairs(node: Node, scope: Scope) -> tuple[tuple[str, str], ...]:
    if not node.given:
        return ()
    # These hold secrets, so no message quotes them.
    if not isinstance(node.value, dict):
        raise node.error('expected an object, {"NAME": "value"}')
    check_repeats(node, node.object())
    for name, value in node.entries():
        if not name or "=" in name or not name.isprintable():
            raise node.error('a name is empty, or holds "=" or a control character; correct it')
        if not isinstance(value.value, str):
            raise value.error("expected a string; put the value in quotes")
    return tuple((name, scope.expand(value)) for name, value in node.entries())


def _auth(entry: Node) -> Literal["oauth", "sigv4"] | None:
    oauth, sigv4 = entry["oauth"].given, entry["sigv4"].given
    header = any(name.lower() == "authorization" for name in entry["headers"].value or ())
    if oauth + sigv4 + header > 1:
        raise entry.error('keep one of "oauth", "sigv4" and an Authorization header')
    return "oauth" if oauth else "sigv4" if sigv4 else None


def _deferred(owner: Node) -> ToolFilter | None:
    node = either(owner, "deferTools", "proxy")
    if not isinstance(node.value, dict):
        return _DEFER_ALL if node.flag() else None
    check_keys(node, ("include", "exclude"))
    include, exclude = (
        tuple(map(read_matcher, node[key].items())) if node[key].given else ()
        for key in ("include", "exclude")
    )
    return ToolFilter(include, exclude)
