"""Gemini CLI: `.gemini/agents/*.md`."""

from collections.abc import Iterator, Sequence
from functools import cache, partial

from aether_orchestra._rules import Effect, Rule
from aether_orchestra._settings.front_matter import Markdown
from aether_orchestra._settings.importers import grants as our
from aether_orchestra._settings.importers.draft import Draft, page_of
from aether_orchestra._settings.importers.inline import borrow_servers, take_servers
from aether_orchestra._settings.importers.places import Place
from aether_orchestra._util.text import one_line

_TOOLS = {
    "*": ("*",),
    "read_file": our.READ,
    "read_many_files": our.READ,
    "write_file": our.WRITE,
    "replace": our.EDIT,
    "run_shell_command": our.SHELL,
    "grep_search": our.GREP,
    "search_file_content": our.GREP,
    "glob": our.FIND,
    "list_directory": our.LIST,
    "web_fetch": our.FETCH,
    "google_web_search": our.SEARCH_WEB,
}
_SHELL = "run_shell_command"
# Older settings name a tool by its class.
_CLASSES = {
    "ShellTool": _SHELL,
    "ReadFileTool": "read_file",
    "WriteFileTool": "write_file",
    "EditTool": "replace",
    "GrepTool": "grep_search",
    "GlobTool": "glob",
    "LSTool": "list_directory",
    "WebFetchTool": "web_fetch",
    "WebSearchTool": "google_web_search",
}
_USED = ("kind", "tools", "temperature", "max_turns", "timeout_mins", "mcp_servers")


def drafts(place: Place, other: Place) -> Iterator[Draft]:
    @cache
    def settings() -> list[tuple[str, Markdown]]:
        paths = ((each, each.base / ".gemini/settings.json") for each in (place, other))
        return [(each.shown(path), each.json(path)) for each, path in paths]

    def read(draft: Draft, page: Markdown) -> None:
        _read(draft, page)
        project = place if place.is_project else other
        borrow_servers(draft, project, ".gemini/settings.json")
        for source, each in settings():
            _obey_settings(draft, each, source)
        _obey_ignore_file(draft, project)
        for each_place in (place, other):
            _obey_policies(draft, each_place)

    for path in place.walk(place.base / ".gemini" / "agents", ".md", deep=False):
        if not path.name.startswith("_"):
            yield from place.markdown(path, path.stem, read)


def _read(draft: Draft, page: Markdown) -> None:
    draft.name = page.text("name") or draft.name
    if page.text("kind").lower() not in ("", "local") or page.has("agent_card_url"):
        draft.invocable = False
        draft.dropped.append("the agent, as only local ones can be imported")
        return
    draft.begin(page, _USED)
    take_servers(draft, page.get("mcp_servers"))
    if page.has("tools"):
        _allow_only(draft, page.items("tools"), f'"tools" in {draft.source}')
    draft.options["instruction_files"] = (("GEMINI.md", "AGENTS.md"),)
    draft.take_sampling(page)
    draft.take_limit(page, "max_turns", "max_turns")
    draft.take_limit(page, "timeout_mins", "timeout_seconds", 60)


def _split(entry: str) -> tuple[str, str]:
    """A tool's name, and for the shell the start of a command, as in `run_shell_command(ls)`."""
    name, _, rest = entry.partition("(")
    return _CLASSES.get(name.strip(), name.strip()), rest.removesuffix(")").strip()


def _allow_only(draft: Draft, entries: Sequence[str], origin: str) -> None:
    parsed = list(map(_split, entries))
    names = [name if name == _SHELL or not start else f"{name}({start})" for name, start in parsed]
    draft.allow_only(names, partial(_translate, draft))
    if all(starts := [start for name, start in parsed if name == _SHELL]) and starts:
        allowed = (Rule("run", "allow", f"{start} *", origin) for start in starts)
        draft.add_rules([Rule("run", "deny", "*", origin), *allowed])


def _restrict(draft: Draft, name: str, start: str, effect: Effect, origin: str) -> None:
    tools = _translate(draft, name)
    tools += (our.RENAME if {*tools} & {*our.CHANGE} else ()) + (our.GIT * (tools == our.READ))
    if start and name == _SHELL:
        draft.add_rules([Rule("run", effect, f"{start} *", origin)])
    elif effect == "deny":
        draft.grants.remove(tools)
    else:
        draft.add_rules(Rule("call", effect, tool, origin) for tool in tools)


def _obey_settings(draft: Draft, page: Markdown, source: str) -> None:
    if core := page.items("tools", "core") or page.items("coreTools"):
        servers = ["mcp_*"] if draft.servers else []
        _allow_only(draft, [*core, *servers], f"the core tools of {source}")
    for entry in page.items("tools", "exclude") + page.items("excludeTools"):
        _restrict(draft, *_split(entry), "deny", f"{one_line(entry, 120)} in {source}")
    if page.get("tools", "sandbox") not in (None, "false"):
        draft.confine(True, f"tools.sandbox in {source}")


def _obey_ignore_file(draft: Draft, project: Place) -> None:
    rules = []
    for line in map(str.strip, project.optional_text(project.root / ".geminiignore").split("\n")):
        if (path := line.removeprefix("!").rstrip("/")) and not line.startswith("#"):
            pattern = path.lstrip("/") if "/" in path else f"**/{path}"
            effect: Effect = "allow" if line.startswith("!") else "deny"
            rules.append(Rule("read", effect, pattern, f"{line} in .geminiignore", "glob"))
    draft.add_rules(rules)


def _obey_policies(draft: Draft, place: Place) -> None:
    """Every rule that restricts holds, whatever its priority. One about arguments asks a person."""
    for path in place.walk(place.base / ".gemini" / "policies", ".toml", deep=False):
        origin = f"in {place.shown(path)}"
        rules = place.toml(path).get("rule") or []
        for rule in (page_of(each, f"a rule {origin}") for each in rules):
            if (decision := rule.text("decision")) == "allow" or rule.items("modes") == ("plan",):
                continue
            unchecked = rule.has("argsPattern") or rule.has("commandRegex")
            effect: Effect = "ask" if decision == "ask_user" or unchecked else "deny"
            is_shell = rule.has("commandPrefix") or rule.has("commandRegex")
            server = f"mcp_{rule.text('mcpName')}_" if rule.has("mcpName") else ""
            for name in rule.items("toolName") or [_SHELL if is_shell else "*"]:
                for start in rule.items("commandPrefix") or [""]:
                    _restrict(draft, server + name, start, effect, origin)


def _translate(draft: Draft, name: str) -> tuple[str, ...]:
    if name == "mcp_*":
        return tuple(f"{server}__*" for server in draft.servers)
    if name.startswith("mcp_"):
        rest = name.removeprefix("mcp_")
        owners = (server for server in draft.servers if rest.startswith(f"{server}_"))
        server = max(owners, key=len, default=rest.partition("_")[0])
        tool = rest[len(server) + 1 :]
        return (f"{server}__{tool}",) if tool and server not in ("coding", "subagents") else ()
    return _TOOLS.get(name, ())
