"""Other products' entries for MCP servers, rewritten in our format. Nothing is started."""

from typing import Any

from aether_orchestra._settings.front_matter import BadMarkdown, Markdown
from aether_orchestra._settings.importers.draft import Draft, page_of
from aether_orchestra._settings.importers.places import Place
from aether_orchestra._util.text import one_line

_OURS = ("coding", "subagents", "proxy")


def take_servers(draft: Draft, table: object, *, expands: bool = True) -> None:
    """`expands` is whether the product replaces variables in these entries."""
    for name, raw in page_of(table or {}, "MCP servers").fields.items():
        entry = page_of(raw, name)
        if not entry.flag("enabled", True) or entry.flag("disabled", False):
            continue
        if name.partition("__")[0] in _OURS or not name.strip() or "*" in name:
            draft.dropped.append(f'the MCP server "{one_line(name, 60)}"; give it another name')
            continue
        denied = entry.items("excludeTools") + entry.items("disabledTools")
        ours = _entry(entry, name, expands) | {"excludeTools": denied}
        draft.servers[name] = {key: value for key, value in ours.items() if value}
        for key in filter(entry.has, ("tools", "includeTools", "enabledTools")):
            draft.servers[name]["tools"] = entry.items(key)


def borrow_servers(draft: Draft, place: Place, *files: str) -> None:
    """Take the servers that the agent names from the project's files. Children share these."""
    named = draft.borrowed | {name.partition("__")[0] for name in draft.grants.allow or ()}
    for file in files:
        if wanted := named - {*_OURS, *draft.servers}:
            page = place.json(place.root / file)
            table = page.get("mcpServers") or page.get("servers") or page.fields
            entries = page_of(table, "mcpServers").fields
            take_servers(draft, {name: entries[name] for name in entries if name in wanted})
            draft.borrowed |= (taken := wanted & set(draft.servers))
            draft.server_sources |= dict.fromkeys(taken, file)


def _entry(entry: Markdown, name: str, expands: bool) -> dict[str, Any]:
    def text(value: object) -> str:
        if not isinstance(value, str):
            raise BadMarkdown(f'the MCP server "{one_line(name, 60)}" has a value that is not text')
        return value if expands else value.replace("$", "$$")

    def pairs(key: str) -> dict[str, str]:
        return {k: text(v) for k, v in page_of(entry.get(key) or {}, key).fields.items()}

    if url := entry.text("httpUrl") or entry.text("url"):
        headers = pairs("headers") | pairs("httpHeaders")
        headers |= {header: f"${{{var}}}" for header, var in pairs("envHttpHeaders").items()}
        if variable := entry.text("bearerTokenEnvVar"):
            headers["Authorization"] = f"Bearer ${{{variable}}}"
        return {"url": text(url), "headers": headers, "oauth": _oauth(entry)}
    if not isinstance(args := entry.get("args") or [], list) or not entry.get("command"):
        raise BadMarkdown(
            f'the MCP server "{one_line(name, 60)}" needs a "url", '
            'or a "command" with a list of "args"'
        )
    command = entry.get("command")
    return {
        "command": [*map(text, command)] if isinstance(command, list) else text(command),
        "args": [*map(text, args)],
        "env": pairs("env") | pairs("environment"),
        "cwd": text(entry.text("cwd")),
    }


def _oauth(entry: Markdown) -> dict[str, Any] | None:
    keys = ("clientId", "clientSecret", "clientMetadataUrl", "redirectUri")
    found: dict[str, Any] = {key: value for key in keys if (value := entry.text("oauth", key))}
    if scopes := entry.items("oauth", "scopes") or entry.items("scopes"):
        found["scopes"] = scopes
    if port := entry.text("oauth", "callbackPort"):
        found["callbackPort"] = int(port) if port.isdecimal() and len(port) < 6 else port
    return found or None
