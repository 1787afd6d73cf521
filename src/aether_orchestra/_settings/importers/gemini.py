"""Gemini CLI: `.gemini/agents/*.md`."""

from collections.abc import Iterator
from functools import partial

from aether_orchestra._settings.front_matter import Markdown
from aether_orchestra._settings.importers import grants as our
from aether_orchestra._settings.importers.draft import Draft
from aether_orchestra._settings.importers.inline import take_servers
from aether_orchestra._settings.importers.places import Place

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
_USED = ("kind", "tools", "temperature", "max_turns", "timeout_mins", "mcp_servers")


def drafts(place: Place) -> Iterator[Draft]:
    for path in place.walk(place.base / ".gemini" / "agents", ".md", deep=False):
        if not path.name.startswith("_"):
            yield from place.markdown(path, path.stem, _read)


def _read(draft: Draft, page: Markdown) -> None:
    draft.name = page.text("name") or draft.name
    if page.text("kind").lower() not in ("", "local") or page.has("agent_card_url"):
        draft.invocable = False
        draft.dropped.append("the agent, as only local ones can be imported")
        return
    draft.begin(page, _USED)
    take_servers(draft, page.get("mcp_servers"))
    if page.has("tools"):
        draft.allow_only(page.items("tools"), partial(_translate, draft))
    draft.take_sampling(page)
    draft.take_limit(page, "max_turns", "max_turns")
    draft.take_limit(page, "timeout_mins", "timeout_seconds", 60)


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
