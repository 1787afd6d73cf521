"""Other products' entries for MCP servers, rewritten in our format. Nothing is started."""

import re
from collections.abc import Mapping
from typing import Any

from aether_orchestra._settings.front_matter import BadMarkdown, Markdown
from aether_orchestra._settings.importers.draft import Draft, page_of
from aether_orchestra._util.text import one_line

_DOLLAR = re.compile(
    r"\$\{\{\s*(?:secrets|vars?)\.(\w+)\s*\}\}|\$\{(?:env:)?(\w+)(?::-([^}]*))?\}|\$", re.ASCII
)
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
        if entry.text("cwd"):
            draft.dropped.append(f'the MCP server "{one_line(name, 60)}", as it sets "cwd"')
            continue
        draft.servers[name] = _entry(entry, name, expands)
        for key in ("tools", "includeTools", "enabledTools"):
            if entry.has(key) and "*" not in entry.items(key):
                draft.server_tools[name] = entry.items(key)
        for key in ("excludeTools", "disabledTools"):
            draft.grants.remove(f"{name}__{tool}" for tool in entry.items(key))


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
        return {"url": text(url), "headers": headers}
    if not isinstance(args := entry.get("args") or [], list) or not entry.text("command"):
        raise BadMarkdown(
            f'the MCP server "{one_line(name, 60)}" needs a "url", '
            'or a "command" with a list of "args"'
        )
    return {"command": text(entry.text("command")), "args": [*map(text, args)], "env": pairs("env")}


def with_our_variables(value: Any, environ: Mapping[str, str]) -> Any:
    """`${{ secrets.X }}`, `${env:X}` and `${X:-default}` in the one form that we expand."""
    if isinstance(value, dict):
        return {key: with_our_variables(item, environ) for key, item in value.items()}
    if isinstance(value, list):
        return [with_our_variables(item, environ) for item in value]

    def ours(match: re.Match[str]) -> str:
        if not (name := match[1] or match[2]):
            return "$"
        use_default = match[3] is not None and not environ.get(name)
        return match[3].replace("$", "$$") if use_default else f"${{{name}}}"

    return "$$".join(_DOLLAR.sub(ours, part) for part in value.split("$$"))
