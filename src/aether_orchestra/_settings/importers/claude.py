"""Claude Code: `.claude/agents/**/*.md`."""

import re
from collections.abc import Iterator
from functools import partial

from aether_orchestra._settings.documents import parse_json
from aether_orchestra._settings.front_matter import Markdown
from aether_orchestra._settings.importers import grants as our
from aether_orchestra._settings.importers.draft import Draft, listed, page_of
from aether_orchestra._settings.importers.inline import take_servers
from aether_orchestra._settings.importers.places import Place
from aether_orchestra._settings.spelling import near_miss
from aether_orchestra._util.text import one_line

_TOOLS = {
    "*": ("*",),
    "read": our.READ,
    "write": our.WRITE,
    "edit": our.EDIT,
    "multiedit": our.EDIT,
    "bash": our.SHELL,
    "grep": our.GREP,
    "glob": our.FIND,
    "ls": our.LIST,
    "lsp": our.LSP,
    "webfetch": our.FETCH,
    "websearch": our.SEARCH_WEB,
    "agent": our.SPAWN,
    "task": our.SPAWN,
}
# Denying these has no effect, though their names are close to others'.
_ABSENT = ("todowrite", "todoread", "notebookedit", "notebookread", "bashoutput", "killshell")
# A rule about some paths governs every tool that reads them, or every tool that writes them.
_FAMILIES = {"read": our.LOOK + our.LSP, "edit": our.CHANGE, "write": our.CHANGE}
_LISTS = ("tools", "allowedTools")
_USED = (
    *_LISTS,
    *("disallowedTools", "permissionMode", "maxTurns", "effort", "isolation"),
    *("mcpServers", "hooks", "skills"),
)
_NAME = re.compile(r"[^\s(]+(?:\s*\((?:[^()]++|\([^()]*+\))*+(?:\)|.*))?")
_OPEN_MODES = ("", "default", "acceptedits", "auto", "bypasspermissions")


def drafts(place: Place) -> Iterator[Draft]:
    for path in place.walk(place.base / ".claude" / "agents", ".md"):
        yield from place.markdown(path, path.stem, partial(_read, place))


def _read(place: Place, draft: Draft, page: Markdown) -> None:
    draft.name = page.text("name") or draft.name
    draft.begin(page, _USED)
    for key in filter(page.has, _LISTS):
        names = _names(page, key)
        if scoped := [name for name in names if "(" in _unscoped(name)]:
            draft.dropped.append(f"tools allowed only for some arguments: {listed(scoped)}")
        draft.allow_only((name for name in names if name not in scoped), _translate)
    for name in _names(page, "disallowedTools"):
        _deny(draft, name)
    mode = page.text("permissionMode")
    # This mode refuses whatever was not approved beforehand, and only a list says what was.
    listed_only = mode.lower() == "dontask" and draft.grants.allow is not None
    if mode.lower() not in _OPEN_MODES and not listed_only:
        draft.read_only(f"permissionMode: {mode}")
    elif mode:
        draft.mapped.append(f"permissionMode: {mode} has no effect here")
    if page.get("hooks"):
        _drop_hooks(draft, page)
    if page.get("skills"):
        draft.dropped.append(f"skills: {listed(page.items('skills'))}")
    if page.text("isolation"):
        draft.options["isolation"] = "worktree"
    draft.take_limit(page, "maxTurns", "max_turns")
    draft.take_effort(page.text("effort"))
    _servers(place, draft, page)


def _names(page: Markdown, key: str) -> list[str]:
    """Some files part the names with spaces."""
    return [name for item in page.items(key) for name in _NAME.findall(item)]


def _unscoped(name: str) -> str:
    return name.removesuffix("(*)")


def _translate(name: str) -> tuple[str, ...]:
    if match := re.fullmatch(r"mcp__([^*]+?)(?:__([^*]*\*?))?", name):
        built_in = match[1] in ("coding", "subagents")  # There, this names some other server.
        return () if built_in else (f"{match[1]}__{match[2] or '*'}",)
    return _TOOLS.get(_unscoped(name).lower(), ())


def _deny(draft: Draft, name: str) -> None:
    tool, scoped, _ = (part.strip() for part in _unscoped(name).partition("("))
    if tool.startswith("mcp__") and not _translate(tool):  # A pattern that we cannot express.
        draft.grants.keep(("coding__*",))
        return
    if not _translate(tool) and tool.lower() not in _ABSENT:
        tool = near_miss(tool, _TOOLS) or tool
    ours = _translate(tool)
    if scoped and ours:
        ours = _FAMILIES.get(tool.lower(), ours)
        draft.dropped.append(f"{listed(ours)}, as {one_line(name, 80)} is denied")
    elif not ours:
        draft.mapped.append(f"the denied tool {one_line(name, 80)} does not exist here")
    draft.grants.remove(ours + (our.RENAME if ours in (our.EDIT, our.WRITE) else ()))


def _drop_hooks(draft: Draft, page: Markdown) -> None:
    """A hook that can veto a call is a restriction, so what it guards must go with it."""
    draft.dropped.append("hooks, which never run")
    changing = our.SHELL + our.CHANGE
    if isinstance(page.get("hooks"), dict):
        rules = page.get("hooks", "PreToolUse") or []
    else:
        rules = [{}] if "pretooluse" in str(page.get("hooks")).lower() else []
    guarded: list[str] = []
    for rule in rules if isinstance(rules, list) else [{}]:
        entry = Markdown(rule if isinstance(rule, dict) else {}, "")
        hooks = entry.get("hooks")
        if isinstance(hooks, list) and all(
            isinstance(hook, dict) and hook.get("async") == "true" for hook in hooks
        ):
            continue
        if re.fullmatch(r"\w+(\|\w+)*", matcher := entry.text("matcher")):
            guarded += (tool for name in matcher.split("|") for tool in _translate(name))
        else:
            guarded += changing
    if lost := [tool for tool in changing if tool in guarded]:
        draft.grants.remove([*lost, *our.RENAME])
        draft.dropped.append(f"{listed(lost)}, which a PreToolUse hook would have guarded")


def _servers(place: Place, draft: Draft, page: Markdown) -> None:
    given = page.get("mcpServers") or []
    if isinstance(given, str):
        given = list(page.items("mcpServers"))
    for item in given if isinstance(given, list) else [given]:
        if isinstance(item, str):
            draft.borrowed.add(item)
        else:
            take_servers(draft, item)
    named = draft.borrowed | {name.partition("__")[0] for name in draft.grants.allow or ()}
    named -= {"coding", "subagents", *draft.servers}
    if named and (text := place.optional_text(place.root / ".mcp.json")).strip():
        shared = page_of(parse_json(text.encode(), ".mcp.json"), ".mcp.json").get("mcpServers")
        entries = page_of(shared or {}, "mcpServers").fields
        take_servers(draft, {name: entries[name] for name in entries if name in named})
