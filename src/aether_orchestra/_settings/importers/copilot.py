"""GitHub Copilot: `.github/agents/NAME.agent.md` or `NAME.md`."""

import re
from collections.abc import Iterator
from functools import partial

from aether_orchestra._rules import Rule
from aether_orchestra._settings.front_matter import Markdown
from aether_orchestra._settings.importers import grants as our
from aether_orchestra._settings.importers.draft import Draft
from aether_orchestra._settings.importers.inline import borrow_servers, take_servers
from aether_orchestra._settings.importers.places import Place
from aether_orchestra._settings.spelling import squash

# `search` and `codebase` show whole files, and nothing here is edited before it is read.
_SEARCH = our.READ + our.GREP + our.FIND + our.LIST
_SETS = {
    "execute": our.SHELL,
    "runcommands": our.SHELL,
    "runtasks": our.SHELL,
    "read": our.READ,
    "edit": our.READ + our.WRITE + our.EDIT,
    "search": _SEARCH + our.GIT,
    "web": our.WEB,
    "agent": our.SPAWN,
    "vscode": (),
    "todo": (),
}
# An editor writes one of these alone, or after its set's name. It grants only itself.
_MEMBERS = {
    "runinterminal": our.SHELL,
    "createandruntask": our.SHELL,
    "readfile": our.READ,
    "editfiles": our.READ + our.EDIT,
    "createfile": our.WRITE,
    "codebase": _SEARCH,
    "changes": our.GIT,
    "textsearch": our.GREP,
    "filesearch": our.FIND,
    "listdirectory": our.LIST,
    "fetch": our.FETCH,
    "runsubagent": our.SPAWN,
}
# Older names, other products' names, and the names that the editor shows its model.
_ALIASES = {
    name: tools
    for names, tools in {
        "shell bash powershell terminal terminalcommand runcommand runterminalcommand": our.SHELL,
        "view": our.READ,
        "write writefile create": our.WRITE,
        "editfiles": _SETS["edit"],
        "multiedit editfile applypatch inserteditintofile": _MEMBERS["editfiles"],
        "replacestringinfile multireplacestringinfile": _MEMBERS["editfiles"],
        "semanticsearch": _SEARCH,
        "grep grepsearch": our.GREP,
        "glob": our.FIND,
        "listdir": our.LIST,
        "getchangedfiles": our.GIT,
        "webfetch fetchwebpage": our.FETCH,
        "websearch": our.SEARCH_WEB,
        "task customagent": our.SPAWN,
    }.items()
    for name in names.split()
}
_INSTRUCTIONS = ((".github/copilot-instructions.md",), ("AGENTS.md", "CLAUDE.md", "GEMINI.md"))
_USED = ("tools", "mcp-servers", "disable-model-invocation", "infer", "agents", "hooks")


def drafts(place: Place, other: Place) -> Iterator[Draft]:
    if place.is_project:
        for path in place.walk(place.base / ".github" / "agents", ".md", deep=False):
            name = re.sub(r"(?i)\.agent$", "", path.stem)
            yield from place.markdown(path, name, partial(_read, place))


def _read(place: Place, draft: Draft, page: Markdown) -> None:
    draft.begin(page, _USED, ["metadata", "handoffs"])
    draft.label = page.text("name")
    draft.options["instruction_files"] = _INSTRUCTIONS
    if page.flag("disable-model-invocation", not page.flag("infer", True)):
        draft.invocable = False
        draft.mapped.append("not offered, as models may not invoke it")
    take_servers(draft, page.get("mcp-servers"))
    if page.has("tools"):
        draft.allow_only(page.items("tools"), _translate)
    borrow_servers(draft, place, ".vscode/mcp.json", ".mcp.json")
    if page.has("agents") and "*" not in (names := page.items("agents")):
        origin = f'"agents" in {draft.source}'
        allowed = [Rule("spawn", "allow", name, origin) for name in names]
        draft.add_rules([Rule("spawn", "deny", "*", origin), *allowed])
        draft.grants.remove(() if names else our.SPAWN)
    if page.get("hooks"):
        draft.dropped.append("hooks, which never run")
        if "pretooluse" in str(page.get("hooks")).lower():
            draft.grants.remove(our.SHELL + our.CHANGE)
            draft.dropped.append("the shell and changes to files, which a hook would have guarded")


def _translate(name: str) -> tuple[str, ...]:
    first, slash, member = name.partition("/")
    first = squash(first) or first
    if not slash:
        whole = ("*",) if name == "*" else ()
        return _SETS.get(first) or _ALIASES.get(first) or _MEMBERS.get(first, whole)
    if first in _SETS:
        return _SETS[first] if member == "*" else _MEMBERS.get(squash(member), ())
    # A name with a dot is an editor's extension.
    is_server = re.fullmatch(r"[\w-]+/([\w.-]+|\*)", name) and first not in ("coding", "subagents")
    return (name.replace("/", "__"),) if is_server else ()
