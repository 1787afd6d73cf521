"""Reading tool filters, and catching the denial that would deny nothing."""

import re
from collections.abc import Sequence

from aether_orchestra._settings.definitions import (
    PYTHON_PREFIX,
    BuiltinServer,
    Matcher,
    Server,
    ToolFilter,
)
from aether_orchestra._settings.keys import check_restriction_keys
from aether_orchestra._settings.nodes import Node
from aether_orchestra._settings.spelling import did_you_mean, near_miss, squash

HINTS = ("readOnly", "destructive", "idempotent", "openWorld")

# Every name that the settings format has had for its built-in tools, served here or not.
_BUILTIN_TOOLS = {
    "coding": "read_file write_file edit_file bash grep find list_files web_fetch web_search "
    "lsp_symbol lsp_check_errors lsp_rename lsp_document lsp_workspace_search ast_grep "
    "read_background_bash git",
    "skills": "list_skills get_skills save_note search_notes",
    "tasks": "task_create task_update task_list task_get",
    "subagents": "spawn_subagent",
    "review": "review_artifact",
    "survey": "ask_user",
    "plan": "write_plan edit_plan submit_plan",
    "proxy": "call_tool",
}


def read_matcher(node: Node) -> Matcher:
    if isinstance(node.value, str):
        node.text()
        return node.string()
    if not isinstance(node.value, dict):
        raise node.expected('a tool\'s name, or hints such as {"readOnly": true}')
    check_restriction_keys(node, HINTS)
    hints = {hint: node[hint] for hint in HINTS if node[hint].written}
    for value in hints.values():
        if not isinstance(value.value, bool):
            raise value.expected("true or false")
    return {hint: value.flag() for hint, value in hints.items()}


def read_filter(node: Node, servers: Sequence[Server], python: Sequence[str] = ()) -> ToolFilter:
    """An agent's `tools`. A flawed denial is an error; a flawed allowance only grants less.

    `python` names the tools that the program has given.
    """
    if not node.written:
        return ToolFilter()
    if not isinstance(node.value, dict):
        raise node.expected('{"allow": [...], "deny": [...]}')
    check_restriction_keys(node, ("allow", "deny"))
    lists: dict[str, list[Matcher]] = {"allow": [], "deny": []}
    for key, matchers in lists.items():
        for item in node[key].items() if node[key].written else ():
            matchers.append(matcher := read_matcher(item))
            if why := _flaw_beside(python, matcher, servers):
                if key == "deny":
                    raise item.error(f"denies nothing: {why}")
                item.warn(f"allows nothing: {why}")
    if node["allow"].written and not any(lists.values()):
        node["allow"].warn('an empty list allows every tool; for none, write "deny": ["*"]')
    # Deferred tools were once all reached through this one, so denying it denied them.
    names = tuple(m for m in lists["deny"] if isinstance(m, str) and m.startswith("proxy"))
    if not ToolFilter(deny=names).passes("proxy__call_tool", {}):
        lists["deny"] += [f"{server.name}__*" for server in servers if server.deferred]
    return ToolFilter(tuple(lists["allow"]), tuple(lists["deny"]))


def flaw(matcher: Matcher, servers: Sequence[Server]) -> str | None:
    """Why this cannot match what it seems to mean. Naming a server that is absent is no flaw."""
    if not isinstance(matcher, str):
        return None if matcher else 'name a hint, such as {"destructive": true}'
    stem, wild = matcher.removesuffix("*"), matcher.endswith("*")
    if "*" in stem:
        return "* is a wildcard only at the end; list the tools one by one"
    names = [server.name for server in servers]
    if wild and any(f"{name}__".startswith(stem) for name in (*names, *_BUILTIN_TOOLS)):
        return None
    owners = [server for server in servers if stem.startswith(f"{server.name}__")]
    if not owners:
        return _server_flaw(matcher, names)
    server = max(owners, key=lambda owner: len(owner.name))
    tool = stem.removeprefix(f"{server.name}__")
    if not re.fullmatch(r"[\w./-]+", tool):
        return f'write one name in each string, as "{server.name}__TOOL" or "{server.name}__*"'
    known = _BUILTIN_TOOLS.get(server.name, "").split() if isinstance(server, BuiltinServer) else []
    if not known or any(name.startswith(tool) if wild else name == tool for name in known):
        return None
    meant = near_miss(tool, known) or next((n for n in known if n.startswith(tool.lower())), None)
    fix = f'did you mean "{server.name}__{meant}"?' if meant else "correct or remove it"
    return f'"{server.name}" has no tool "{tool}"; {fix}'


def check_own_denial(node: Node, server: str) -> None:
    """Raise unless this name, in a built-in server's own entry, is one of its tools."""
    name, known = node.text(), _BUILTIN_TOOLS.get(server, "").split()
    if known and all(ToolFilter(deny=(name,)).passes(tool, {}) for tool in known):
        fix = did_you_mean(name.removeprefix(f"{server}__"), known) or "; correct or remove it"
        raise node.error(f'denies nothing: "{server}" has no such tool{fix}')


def _flaw_beside(python: Sequence[str], matcher: Matcher, servers: Sequence[Server]) -> str | None:
    """`flaw`, where the program has given tools of these names."""
    why = flaw(matcher, servers)
    if not isinstance(matcher, str):
        return why
    if any(ToolFilter((matcher,)).passes_python(name, {}) for name in python):
        return None
    if why or (matcher.startswith(PYTHON_PREFIX) and all(s.name != "python" for s in servers)):
        meant = near_miss(matcher.removeprefix(PYTHON_PREFIX), python)
        return f'did you mean "{PYTHON_PREFIX}{meant}"?' if meant else why
    return None


def _server_flaw(matcher: str, names: Sequence[str]) -> str | None:
    if matcher.startswith("mcp__"):
        return f'names have no "mcp__" here; write "{matcher.removeprefix("mcp__")}"'
    server, separator, tool = matcher.partition("__")
    if server and separator:
        meant = None if server in _BUILTIN_TOOLS else near_miss(server, names)
        return meant and f'there is no server "{server}"; did you mean "{meant}__{tool}"?'
    guesses = {name: f"{name}__*" for name in names}
    for name in names:
        for tool in _BUILTIN_TOOLS.get(name, "").split():
            guesses[tool] = guesses[squash(name + tool)] = f"{name}__{tool}"
    meant = near_miss(matcher, guesses)
    return 'a tool is named "SERVER__TOOL"' + (
        f'; did you mean "{guesses[meant]}"?' if meant else ""
    )
