"""GitHub Copilot: `.github/agents/NAME.agent.md` or `NAME.md`."""

import re
from collections.abc import Iterator

from aether_orchestra._settings.front_matter import Markdown
from aether_orchestra._settings.importers import grants as our
from aether_orchestra._settings.importers.draft import Draft
from aether_orchestra._settings.importers.inline import take_servers
from aether_orchestra._settings.importers.places import Place

_SETS = {
    "execute": our.SHELL,
    "read": our.READ,
    "edit": our.WRITE + our.EDIT,
    "search": our.GREP + our.FIND + our.LIST,
    "web": our.WEB,
    "agent": our.SPAWN,
    "vscode": (),
    "todo": (),
}
# An editor writes one of these alone, or after its set's name. It grants only itself.
_MEMBERS = {
    "runinterminal": our.SHELL,
    "readfile": our.READ,
    "editfiles": our.EDIT,
    "createfile": our.WRITE,
    "codebase": our.GREP + our.FIND,
    "textsearch": our.GREP,
    "filesearch": our.FIND,
    "listdirectory": our.LIST,
    "fetch": our.FETCH,
    "runsubagent": our.SPAWN,
}
_ALIASES = {
    "*": ("*",),
    "shell": our.SHELL,
    "bash": our.SHELL,
    "runcommands": our.SHELL,
    "view": our.READ,
    "write": our.WRITE,
    "multiedit": our.EDIT,
    "grep": our.GREP,
    "glob": our.FIND,
    "webfetch": our.FETCH,
    "websearch": our.SEARCH_WEB,
    "task": our.SPAWN,
    "custom-agent": our.SPAWN,
}
_USED = ("tools", "mcp-servers", "disable-model-invocation", "infer", "agents", "hooks")


def drafts(place: Place) -> Iterator[Draft]:
    if place.is_project:
        for path in place.walk(place.base / ".github" / "agents", ".md", deep=False):
            yield from place.markdown(path, re.sub(r"(?i)\.agent$", "", path.stem), _read)


def _read(draft: Draft, page: Markdown) -> None:
    draft.begin(page, _USED, ["metadata", "handoffs"])
    if page.flag("disable-model-invocation", not page.flag("infer", True)):
        draft.invocable = False
        draft.mapped.append("not offered, as models may not invoke it")
    take_servers(draft, page.get("mcp-servers"))
    if page.has("tools"):
        draft.allow_only(page.items("tools"), _translate)
    if page.has("agents") and "*" not in page.items("agents") and draft.grants.names("subagents"):
        draft.grants.remove(our.SPAWN)
        draft.dropped.append('sub-agents, as "agents" allows only some')
    if page.get("hooks"):
        draft.dropped.append("hooks, which never run")
        if "pretooluse" in str(page.get("hooks")).lower():
            draft.grants.remove(our.SHELL + our.CHANGE)
            draft.dropped.append("the shell and changes to files, which a hook would have guarded")


def _translate(name: str) -> tuple[str, ...]:
    first, slash, member = name.lower().partition("/")
    if not slash:
        return _SETS.get(first) or _MEMBERS.get(first) or _ALIASES.get(first, ())
    if first in _SETS:
        return _SETS[first] if member == "*" else _MEMBERS.get(member, ())
    # A name with a dot is an editor's extension.
    is_server = re.fullmatch(r"[\w-]+/([\w.-]+|\*)", name) and first not in ("coding", "subagents")
    return (name.replace("/", "__"),) if is_server else ()
