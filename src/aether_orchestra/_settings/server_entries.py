"""One entry of an MCP file to a server's definition, in our spelling or another host's."""

import re
from pathlib import Path
from typing import Any

from aether_orchestra._core.errors import SettingsError
from aether_orchestra._settings.definitions import (
    BuiltinServer,
    HttpServer,
    OAuth,
    Server,
    SigV4,
    StdioServer,
    ToolFilter,
    UnusableServer,
)
from aether_orchestra._settings.filters import check_own_denial, read_matcher
from aether_orchestra._settings.keys import check_keys, check_repeats, unknown_keys
from aether_orchestra._settings.nodes import Node
from aether_orchestra._settings.variables import Scope, UndefinedVariable, expand_tilde

DEFER_ALL = ToolFilter()
_URL = ("url", "httpUrl", "serverUrl")
_ENV = ("env", "environment")
_ONLY = ("tools", "includeTools", "enabledTools")
_EXCEPT = ("excludeTools", "disabledTools")
_KINDS = {
    **dict.fromkeys(("stdio", "local"), "stdio"),
    **dict.fromkeys(("http", "sse", "remote", "streamable-http", "streamableHttp"), "http"),
    "in-memory": "in-memory",
}
_FIELDS = {
    "stdio": ("command", "args", "cwd", *_ENV),
    "http": (*_URL, "headers", "oauth", "sigv4"),
    "in-memory": ("args", "input"),
}
_COMMON = ("type", "deferTools", "proxy", "enabled", "disabled", *_ONLY, *_EXCEPT)
# A server's own restrictions, such as --read-only, travel in these.
_OPTIONS = ("args", "cwd", "headers", *_ENV)
_CLIENT = ("clientId", "clientSecret", "clientMetadataUrl", "callbackPort", "redirectUri")
_REDIRECT_URI = re.compile(r"http://(?:localhost|127\.0\.0\.1|\[::1\]):(\d{1,5})(?:/[\w./~-]*)?")


def either(node: Node, key: str, *others: str) -> Node:
    """The value of a key that has several spellings."""
    first, *rest = [each for each in (key, *others) if node[each].written] or [key]
    if rest:
        raise node[rest[0]].error(f'another spelling of "{first}", which is here too; keep one')
    return node.once(first)


def is_entry(value: object) -> bool:
    return isinstance(value, dict) and any(key in value for key in ("type", "command", *_URL))


def is_off(entry: Node) -> bool:
    enabled = entry.once("enabled")
    return entry.once("disabled").flag() or (enabled.given and not enabled.flag())


def read_entry(name: str, entry: Node, scope: Scope) -> Server:
    if entry["type"].given:
        kind = _KINDS[entry["type"].choice(_KINDS)]
    elif entry["command"].written:
        kind = "stdio"
    elif either(entry, *_URL).written:
        kind = "http"
    else:
        raise entry.error('add a "command", a "url", or "type": "in-memory" for a built-in server')
    common: dict[str, Any] = {"name": name, "deferred": deferred(entry), "tools": _offered(entry)}

    def unusable(error: SettingsError) -> Server:
        entry.warnings.append(f'{error} (the server "{name}" is left out)')
        return UnusableServer(why=str(error), **common)

    lost = None
    for unknown in unknown_keys(entry, (*_COMMON, *_FIELDS[kind])):
        if unknown.meant in _OPTIONS:
            lost = unknown.refusal()
        else:
            unknown.judge(("enabled", "disabled"), limits=False)
    check_repeats(entry, (*_OPTIONS, "command", *_URL))
    if lost:
        return unusable(lost)
    try:
        if kind == "http":
            return _http(entry, scope, common)
        args = tuple(map(scope.expand, entry["args"].items())) if entry["args"].given else ()
        if kind == "stdio":
            return _stdio(entry, scope, args, common)
    except UndefinedVariable as error:
        return unusable(error)
    if entry["input"].value:
        raise entry["input"].error('built-in servers take no input; use "args"')
    if (denials := either(entry, *_EXCEPT)).given:
        for denial in denials.items():
            check_own_denial(denial, name)
    return BuiltinServer(args=args, **common)


def deferred(owner: Node) -> ToolFilter | None:
    node = either(owner, "deferTools", "proxy")
    if not isinstance(node.value, dict):
        return DEFER_ALL if node.flag() else None
    check_keys(node, ("include", "exclude"))
    include, exclude = (
        tuple(map(read_matcher, node[key].items())) if node[key].given else ()
        for key in ("include", "exclude")
    )
    return ToolFilter(include, exclude)


def _offered(entry: Node) -> ToolFilter:
    def names(node: Node) -> tuple[str, ...]:
        for item in (items := node.items() if node.given else []):
            if "*" in item.text().removesuffix("*"):
                raise item.error("* is a wildcard only at the end; list the tools one by one")
        return tuple(item.text() for item in items)

    only = either(entry, *_ONLY)
    # Unlike an agent's empty `allow`, an empty list here means no tools, as in other hosts.
    return ToolFilter(names(only), ("*",) if only.value == [] else names(either(entry, *_EXCEPT)))


def _stdio(entry: Node, scope: Scope, args: tuple[str, ...], common: dict[str, Any]) -> Server:
    command, rest = entry["command"], list[Node]()
    if isinstance(command.value, list) and command.value:
        command, *rest = command.items()
    command.text()
    cwd = scope.expand(entry["cwd"]) if entry["cwd"].given else ""
    return StdioServer(
        command=scope.expand(command),
        args=(*map(scope.expand, rest), *args),
        env=_pairs(either(entry, *_ENV), scope),
        cwd=cwd and str(expand_tilde(Path(cwd), scope.variables)),
        **common,
    )


def _http(entry: Node, scope: Scope, common: dict[str, Any]) -> Server:
    (url := either(entry, *_URL)).text()
    # An optional key is written as "Bearer ${KEY:-}". Without one, no credential is meant.
    headers = tuple(
        (name, value)
        for name, value in _pairs(entry["headers"], scope)
        if value.strip().lower() not in ("", "bearer")
    )
    oauth, sigv4 = entry["oauth"].value not in (None, False), entry["sigv4"].given
    if oauth + sigv4 + any(name.lower() == "authorization" for name, _ in headers) > 1:
        raise entry.error('keep one of "oauth", "sigv4" and an Authorization header')
    auth = _oauth(entry["oauth"], scope) if oauth else _sigv4(entry["sigv4"], scope)
    return HttpServer(url=scope.expand(url), headers=headers, auth=auth, **common)


def _oauth(node: Node, scope: Scope) -> OAuth:
    if node.value is True:
        return OAuth()
    check_keys(node, (*_CLIENT, "scopes", "scope", "enabled"))
    port, scopes = node["callbackPort"], either(node, "scopes", "scope")
    if port.given and port.count() > 65535:
        raise port.expected("a port, up to 65535")
    if node["clientSecret"].given and not isinstance(node["clientSecret"].value, str):
        raise node["clientSecret"].error("expected a string; put the value in quotes")
    words = scopes.items() if isinstance(scopes.value, list) else [scopes] * scopes.given
    oauth = OAuth(
        client_id=_optional(node["clientId"], scope),
        client_secret=_optional(node["clientSecret"], scope),
        client_metadata_url=_optional(node["clientMetadataUrl"], scope),
        callback_port=port.count() if port.given else None,
        redirect_uri=_redirect_uri(node["redirectUri"], scope),
        scopes=tuple(word for each in words for word in each.string().split()) or None,
    )
    if oauth.client_secret and not oauth.client_id:
        raise node["clientId"].error('missing; add the id that "clientSecret" belongs to')
    return oauth


def _redirect_uri(node: Node, scope: Scope) -> str | None:
    uri = _optional(node, scope)
    if uri and not ((found := _REDIRECT_URI.fullmatch(uri)) and int(found[1]) <= 65535):
        node.warn('ignored, as `login` needs one such as "http://localhost:3118/callback"')
        return None
    return uri


def _sigv4(node: Node, scope: Scope) -> SigV4 | None:
    if not node.given:
        return None
    check_keys(node, ("service", "region", "profile"), ["profile"])
    node["service"].text()
    node["region"].text()
    return SigV4(
        service=scope.expand(node["service"]),
        region=scope.expand(node["region"]),
        profile=_optional(node["profile"], scope),
    )


def _optional(node: Node, scope: Scope) -> str | None:
    return (scope.expand(node).strip() or None) if node.given else None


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
