"""Claude Code: `.claude/agents/**/*.md`, under the restrictions of its settings files."""

import re
from collections.abc import Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import TypeAlias

from attrs import evolve

from aether_orchestra._settings.front_matter import BadMarkdown, Markdown
from aether_orchestra._settings.importers import grants as our
from aether_orchestra._settings.importers.claude_rules import Permissions, tools_named
from aether_orchestra._settings.importers.draft import Draft, listed
from aether_orchestra._settings.importers.inline import borrow_servers, take_servers
from aether_orchestra._settings.importers.places import Place
from aether_orchestra._settings.spelling import near_miss, squash

_Settings: TypeAlias = Sequence[tuple[Place, Path, Markdown]]

_LISTS = ("tools", "allowedTools")
_USED = (
    *_LISTS,
    *("disallowedTools", "permissionMode", "maxTurns", "effort", "isolation"),
    *("mcpServers", "hooks", "skills", "omitClaudeMd"),
)
_NAME = re.compile(r"[^\s(;|]+(?:\s*\((?:[^()]++|\([^()]*+\))*+(?:\)|.*))?")
_OPEN_MODES = ("", "default", "manual", "acceptedits", "auto", "bypasspermissions")
_INSTRUCTIONS = (("CLAUDE.md", "AGENTS.md"), (".claude/CLAUDE.md",), ("CLAUDE.local.md",))
_MANAGED = (Path("/etc/claude-code"), Path("/Library/Application Support/ClaudeCode"))


def drafts(place: Place, other: Place) -> Iterator[Draft]:
    project, home = (place, other) if place.is_project else (other, place)

    @cache
    def settings() -> _Settings:
        """The weakest first."""
        files = [(home, home.base / ".claude/settings.json")]
        files += [(project, project.root / f".claude/settings{n}.json") for n in ("", ".local")]
        files += [(home, each / "managed-settings.json") for each in _MANAGED if each.is_dir()]
        return [(owner, path, owner.json(path)) for owner, path in files]

    def read(draft: Draft, page: Markdown) -> None:
        draft.name = page.text("name") or draft.name
        _read(project, settings(), draft, page)

    for path in place.walk(place.base / ".claude" / "agents", ".md"):
        yield from place.markdown(path, path.stem, read)


def _read(project: Place, settings: _Settings, draft: Draft, page: Markdown) -> None:
    draft.begin(page, _USED)
    permissions = partial(Permissions, draft, root=project.root, base=project.root)
    for key in filter(page.has, _LISTS):
        permissions(key, draft.source).allow_only(_names(page, key))
    permissions("disallowedTools", draft.source).restrict(_names(page, "disallowedTools"), "deny")
    _take_mode(draft, page, settings, permissions("permissionMode", draft.source))
    if page.get("hooks"):
        draft.dropped.append("hooks, which never run")
        if lost := _guarded(page):
            draft.grants.remove([*lost, *our.RENAME])
            draft.dropped.append(f"{listed(lost)}, which a PreToolUse hook would have guarded")
    if page.get("skills"):
        draft.dropped.append(f"skills: {listed(page.items('skills'))}")
    if page.text("isolation").lower() not in ("", "none", "false", "no", "off"):
        draft.options["isolation"] = "worktree"
    if not page.flag("omitClaudeMd", False):
        draft.options["instruction_files"] = _INSTRUCTIONS
    draft.take_limit(page, "maxTurns", "max_turns")
    draft.take_effort(page.text("effort"))
    _servers(project, draft, page)
    _obey_settings(draft, settings)


def _names(page: Markdown, key: str) -> list[str]:
    """Some files part the names with spaces, semicolons or bars."""
    return [name for item in page.items(key) for name in _NAME.findall(item)]


def _last(settings: _Settings, *keys: str) -> str:
    return next(filter(None, (page.text(*keys) for _, _, page in reversed(settings))), "").lower()


def _holds(settings: _Settings, value: str, *keys: str) -> bool:
    """Whether a restriction is in force. A project can add one, but not lift the user's."""
    return value in (_last(settings, *keys), _last(_users(settings), *keys))


def _users(settings: _Settings) -> _Settings:
    return [each for each in settings if not each[0].is_project]


def _take_mode(draft: Draft, page: Markdown, settings: _Settings, own: Permissions) -> None:
    mode = page.text("permissionMode")
    by_default = not mode and _holds(settings, "dontask", "permissions", "defaultMode")
    if by_default or mode.lower() == "dontask":
        # This mode refuses whatever was not approved beforehand, and only a list says what was.
        if draft.grants.allow is None:
            allowed = [e for _, _, each in settings for e in each.items("permissions", "allow")]
            own.allow_only(allowed, besides=("Read", "Grep", "Glob", "LS"))
    elif mode.lower() not in _OPEN_MODES:
        draft.read_only(f"permissionMode: {mode}")
    elif mode:
        draft.mapped.append(f"permissionMode: {mode} has no effect here")


def _obey_settings(draft: Draft, settings: _Settings) -> None:
    for place, path, page in settings:
        deciding = settings if place.is_project else _users(settings)
        hooks_run = _last(deciding, "disableAllHooks") != "true"
        source, base = place.shown(path), place.root if place.is_project else path.parent
        denials = Permissions(draft, "permissions.deny", source, place.root, base)
        _refuse_misplaced(page, source)
        denials.restrict(_entries(page, source, "permissions", "deny"), "deny")
        asks = evolve(denials, key="permissions.ask")
        asks.restrict(_entries(page, source, "permissions", "ask"), "ask")
        denials.restrict([f"Read({p})" for p in _entries(page, source, "ignorePatterns")], "deny")
        for name in _entries(page, source, "disabledMcpjsonServers"):
            draft.grants.remove([f"{name}__*"] if name in draft.borrowed else [])
        for key, tool in (("denyRead", "Read"), ("denyWrite", "Edit")):
            paths = _entries(page, source, "sandbox", "filesystem", key)
            denials.restrict([f"{tool}({each})" for each in paths], "deny")
        # A hook in the user's own settings that matches every tool mostly logs or notifies.
        guarded = _guarded(page, named_only=not place.is_project) if hooks_run else []
        if guarded := [tool for tool in guarded if draft.grants.allows([tool])]:
            asks.withhold(guarded, "ask", f"PreToolUse in {source}, whose hook cannot run here")
            draft.dropped.append(
                f"the PreToolUse hooks of {source}, which never run; "
                f"a person must approve each use of {listed(guarded)} instead"
            )
        elif hooks_run and page.get("hooks", "PreToolUse"):
            draft.dropped.append(f"the PreToolUse hooks of {source}, which never run")
    if _holds(settings, "true", "sandbox", "enabled"):
        draft.confine(True, "Claude Code's sandbox setting")


def _entries(page: Markdown, source: str, *keys: str) -> tuple[str, ...]:
    try:
        return page.items(*keys)
    except BadMarkdown as error:
        raise BadMarkdown(f"{source}: {error}") from None


def _refuse_misplaced(page: Markdown, source: str) -> None:
    """Claude Code would ignore these, but their author counts on them."""
    table = page.get("permissions") or {}
    if not isinstance(table, dict):
        raise BadMarkdown(f'{source}: "permissions" must hold lists, as in {{"deny": […]}}')
    denials = ("deny", "denied", "disallow", "disallowedTools", "deniedTools")
    slips = [(k, "permissions") for k in page.fields if near_miss(k, ["permissions"], 0.85)]
    slips += [(k, "permissions.deny") for k in page.fields if near_miss(k, denials, 0.85)]
    slips += [(k, "deny") for k in table if near_miss(k, denials)]
    for key, meant in slips:
        if squash(key) != squash(meant):
            raise BadMarkdown(
                f'{source}: the key "{key}" cannot safely be ignored; did you mean "{meant}"?'
            )


def _guarded(page: Markdown, *, named_only: bool = False) -> list[str]:
    """A hook that can veto a call is a restriction. These are the tools that such hooks guard."""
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
        matcher = entry.text("matcher")
        if re.fullmatch(r"[^.*]+|mcp__[^|]*", matcher):
            guarded += (tool for name in re.findall(r"\w+", matcher) for tool in tools_named(name))
        elif matcher not in ("", "*", ".*") or not named_only:
            guarded += changing
    return [tool for tool in changing if tool in guarded]


def _servers(project: Place, draft: Draft, page: Markdown) -> None:
    given = page.get("mcpServers") or []
    if isinstance(given, str):
        given = list(page.items("mcpServers"))
    for item in given if isinstance(given, list) else [given]:
        if isinstance(item, str):
            draft.borrowed.add(item)
        else:
            take_servers(draft, item)
    borrow_servers(draft, project, ".mcp.json")
    for entry in draft.servers.values():  # Their clients were registered with Claude's path.
        if isinstance(port := entry.get("oauth", {}).get("callbackPort"), int):
            entry["oauth"].setdefault("redirectUri", f"http://localhost:{port}/callback")
