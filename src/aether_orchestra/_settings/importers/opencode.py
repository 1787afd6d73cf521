"""opencode: `.opencode/{agent,agents}/**/*.md`, and the agents in `opencode.json`."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TypeAlias

from attrs import define, evolve, field

from aether_orchestra._settings.front_matter import Markdown
from aether_orchestra._settings.importers.draft import Draft, page_of
from aether_orchestra._settings.importers.opencode_rules import KEYS, restrict
from aether_orchestra._settings.importers.places import Place

_USED = (
    *KEYS,
    *("mode", "disable", "disabled", "temperature", "top_p", "steps", "maxSteps"),
    *("variant", "reasoningEffort", "prompt", "system"),
)
# opencode's own agents, which a table may adjust without defining one.
_BUILT_IN = ("build", "plan", "general", "explore", "title", "summary", "compaction")


_Layers: TypeAlias = list[tuple[str, Markdown]]
# Spawning that no rule names is not granted, but neither has the user forbidden it.
_MAY_SPAWN = ("", Markdown({"permission": {"task": "allow"}}, ""))


@define
class _Shared:
    """The configuration that lies beneath an agent's own, with the user's tables by agent."""

    is_projects_agent: bool
    users: _Layers = field(factory=list)
    projects: _Layers = field(factory=list)
    users_tables: dict[str, _Layers] = field(factory=dict)


def drafts(place: Place, other: Place) -> Iterator[Draft]:
    folder = _folder(place)
    shared = _Shared(place.is_project)
    tables: dict[str, list[tuple[Path, Markdown]]] = {}
    fault = None
    for owner, path in [(each, path) for each in (other, place) for path in _configs(each)]:
        with (config := Draft("", owner.shown(path))).reading():
            layers = shared.projects if owner.is_project else shared.users
            layers.append((config.source, page := owner.json(path)))
            for key in ("agent", "agents"):
                for name, table in page_of(page.get(key) or {}, key).fields.items():
                    entry = page_of(table, name)
                    if owner is place:
                        tables.setdefault(name, []).append((path, entry))
                    elif place.is_project:
                        shared.users_tables.setdefault(name, []).append((config.source, entry))
        fault = fault or config.error
        if config.error and owner is place:
            place.warnings.append(config.error)
    for agents in (folder / "agent", folder / "agents"):
        for path in place.walk(agents, ".md"):
            name = path.relative_to(agents).with_suffix("").as_posix()
            own = [(place.shown(at), page) for at, page in tables.pop(name, ())]
            for draft in place.markdown(path, name, partial(_read, shared, own)):
                # A file that cannot be read may have restricted every agent.
                yield evolve(draft, error=draft.error or fault)
    for name, [*earlier, (path, page)] in tables.items():
        with (draft := Draft(name, place.shown(path), error=fault)).reading():
            _read(shared, [(place.shown(at), each) for at, each in earlier], draft, page)
            draft.prompt = _with_files(draft.prompt, path.parent, place)
        if name not in _BUILT_IN:
            yield draft


def _folder(place: Place) -> Path:
    return place.base / (".opencode" if place.is_project else ".config/opencode")


def _configs(place: Place) -> list[Path]:
    parents = (place.base, _folder(place)) if place.is_project else (_folder(place),)
    return [each / name for each in parents for name in ("opencode.json", "opencode.jsonc")]


def _with_files(prompt: str, folder: Path, place: Place) -> str:
    return re.sub(r"\{file:([^{}]+)\}", lambda match: place.text(folder / match[1]), prompt)


def _read(
    shared: _Shared,
    beneath: Sequence[tuple[str, Markdown]],
    draft: Draft,
    top: Markdown,
) -> None:
    own = (*beneath, (draft.source, top))
    fields = {key: value for _, page in own for key, value in page.fields.items()}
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
    draft.options["instruction_files"] = (("AGENTS.md", "CLAUDE.md"),)
    users = shared.users_tables.get(draft.name, [])
    restrict(draft, (*shared.users, *shared.projects, *users, *own))
    bounds = draft.bound_by("~/.config/opencode")
    restrict(bounds, (_MAY_SPAWN, *shared.users, *(users if shared.is_projects_agent else own)))
