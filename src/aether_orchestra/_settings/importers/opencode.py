"""opencode: `.opencode/{agent,agents}/**/*.md`, and the agents in `opencode.json`."""

import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from attrs import evolve

from aether_orchestra._settings.documents import parse_json
from aether_orchestra._settings.front_matter import BadMarkdown, Markdown
from aether_orchestra._settings.importers import grants as our
from aether_orchestra._settings.importers.draft import Draft, listed, page_of
from aether_orchestra._settings.importers.places import Place
from aether_orchestra._settings.spelling import near_miss

_ACTIONS = {
    "read": our.READ,
    "edit": our.CHANGE,
    "bash": our.SHELL,
    "grep": our.GREP,
    "glob": our.FIND,
    "list": our.LIST,
    "lsp": our.LSP,
    "webfetch": our.FETCH,
    "websearch": our.SEARCH_WEB,
    "task": our.SPAWN,
}
_SAME = {"write": "edit", "patch": "edit", "multiedit": "edit", "shell": "bash", "subagent": "task"}
_ABSENT = ("todowrite", "todoread", "codesearch", "skill", "question")
_EVERYTHING = ("*", "**", "**/*")
_RULE_KEYS = ("tools", "permission", "permissions")
_USED = (
    *_RULE_KEYS,
    *("mode", "disable", "disabled", "temperature", "top_p", "steps", "maxSteps"),
    *("variant", "reasoningEffort", "prompt", "system"),
)
# opencode's own agents, which a table may adjust without defining one.
_BUILT_IN = ("build", "plan", "general", "explore", "title", "summary", "compaction")
_STRING = r'("(?:[^"\\]|\\.)*+"?)'
_COMMENT = re.compile(rf"{_STRING}|//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_LAST_COMMA = re.compile(rf"{_STRING}|,(?=\s*[}}\]])", re.DOTALL)


def drafts(place: Place) -> Iterator[Draft]:
    folder = place.base / (".opencode" if place.is_project else ".config/opencode")
    shared: list[Markdown] = []
    tables: dict[str, list[tuple[Path, Markdown]]] = {}
    fault = None
    for parent in (place.base, folder) if place.is_project else (folder,):
        for path in (parent / "opencode.json", parent / "opencode.jsonc"):
            with (config := Draft("", place.shown(path))).reading():
                shared.append(page := _parse(place.optional_text(path), config.source))
                for key in ("agent", "agents"):
                    for name, table in page_of(page.get(key) or {}, key).fields.items():
                        tables.setdefault(name, []).append((path, page_of(table, name)))
            fault = fault or config.error
    for agents in (folder / "agent", folder / "agents"):
        for path in place.walk(agents, ".md"):
            name = path.relative_to(agents).with_suffix("").as_posix()
            own = [page for _, page in tables.pop(name, ())]
            for draft in place.markdown(path, name, partial(_read, shared, own)):
                # A file that cannot be read may have restricted every agent.
                yield evolve(draft, error=draft.error or fault)
    for name, [*earlier, (path, page)] in tables.items():
        with (draft := Draft(name, place.shown(path), error=fault)).reading():
            _read(shared, [page for _, page in earlier], draft, page)
            draft.prompt = _with_files(draft.prompt, path.parent, place)
        if name not in _BUILT_IN:
            yield draft
    if fault:
        place.warnings.append(fault)


def _parse(text: str, source: str) -> Markdown:
    """JSON with comments and trailing commas."""
    text = _COMMENT.sub(lambda match: match[1] or "\n" * match[0].count("\n"), text)
    text = _LAST_COMMA.sub(lambda match: match[1] or "", text)
    return page_of(parse_json(text.encode(), source) if text.strip() else {}, source)


def _with_files(prompt: str, folder: Path, place: Place) -> str:
    return re.sub(r"\{file:([^{}]+)\}", lambda match: place.text(folder / match[1]), prompt)


def _read(
    shared: Sequence[Markdown], beneath: Sequence[Markdown], draft: Draft, top: Markdown
) -> None:
    fields = {key: value for page in (*beneath, top) for key, value in page.fields.items()}
    draft.begin(page := evolve(top, fields=fields), _USED)
    draft.prompt = draft.prompt or page.text("prompt") or page.text("system")
    off = page.flag("disable", False) or page.flag("disabled", False)
    if off or page.text("mode").lower() == "primary":
        draft.invocable = False
        draft.mapped.append(f"not offered, as it is {'disabled' if off else 'a primary agent'}")
    model, _, variant = page.text("model").partition("#")
    draft.models = (model,) if model else ()
    draft.take_effort(page.text("reasoningEffort") or page.text("variant") or variant)
    draft.take_sampling(page)
    draft.take_limit(page, "maxSteps", "max_turns")
    draft.take_limit(page, "steps", "max_turns")
    _restrict(draft, (*shared, *beneath, top))


def _restrict(draft: Draft, layers: Sequence[Markdown]) -> None:
    """The last rule wins within one key, and a later layer over an earlier. Keys must all agree."""
    verdicts: dict[str, str] = {}
    for layer in layers:
        by_key = [_verdicts(layer, key, verdicts) for key in _RULE_KEYS if layer.get(key)]
        for action in {action for found in by_key for action in found}:
            said = [found[action] for found in by_key if action in found]
            verdicts[action] = next((word for word in said if word != "allow"), "allow")
    if verdicts.get("read") == "part":  # These would show the files that it hides.
        verdicts |= {"grep": "part", "lsp": "part"}
    if partly := [action for action in _ACTIONS if verdicts.get(action) in ("part", "ask")]:
        draft.dropped.append(f"tools allowed only in part, or after asking: {listed(partly)}")
    allowed = [action for action in _ACTIONS if verdicts.get(action, "allow") == "allow"]
    if verdicts:
        # Spawning can reach wider agents, so it must be asked for by name.
        wanted = (action for action in allowed if action != "task" or "task" in verdicts)
        draft.grants.keep(tool for action in wanted for tool in _ACTIONS[action])


def _verdicts(page: Markdown, key: str, before: dict[str, str]) -> dict[str, str]:
    found: dict[str, str] = {}
    spelt: dict[str, str] = {}
    for name, resource, effect in _rules(page.get(key), key):
        word = {"true": "allow", "allow": "allow", "false": "deny", "deny": "deny"}.get(effect)
        for action in _actions(name, word == "allow"):
            was = found.get(action, before.get(action, "allow"))
            # `write: false` stands, whatever `edit` says.
            if was != "allow" and "*" not in spelt.get(action, "*") and spelt[action] != name:
                continue
            spelt[action] = name
            if resource in _EVERYTHING:
                found[action] = word or "ask"
            elif was != word:
                found[action] = "part"
    return found


def _actions(name: str, allows: bool) -> list[str]:
    names = {action: action for action in _ACTIONS} | _SAME
    found = [action for each, action in names.items() if fnmatchcase(each, name.lower())]
    if not found and not allows and name.lower() not in _ABSENT and "*" not in name:
        return [names[meant]] if (meant := near_miss(name, names)) else []
    return list(dict.fromkeys(found))


def _rules(value: object, key: str) -> Iterator[tuple[str, str, str]]:
    """Each is a tool's name, the arguments that it covers, and its effect."""
    if isinstance(value, str) and value.lower() in ("allow", "ask", "deny"):
        yield "*", "*", value.lower()
    elif isinstance(value, dict):
        for name, rule in value.items():
            for resource, effect in rule.items() if isinstance(rule, dict) else [("*", rule)]:
                yield name, resource, str(effect).lower()
    elif isinstance(value, list) and all(isinstance(rule, dict) for rule in value):
        for rule in (Markdown(rule, "") for rule in value):
            yield rule.text("action") or "*", rule.text("resource") or "*", rule.text("effect")
    elif key == "tools":  # A list of names, as other products have.
        yield "*", "*", "deny"
        yield from ((name, "*", "allow") for name in Markdown({key: value}, "").items(key))
    else:
        raise BadMarkdown(f'"{key}" must map tools to allow, ask or deny')
