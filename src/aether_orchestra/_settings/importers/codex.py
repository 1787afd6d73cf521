"""Codex: `.codex/agents/**/*.toml`, and the `[agents.NAME]` tables of `.codex/config.toml`."""

import os
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from aether_orchestra._rules import Rule
from aether_orchestra._settings.front_matter import Markdown
from aether_orchestra._settings.importers import grants as our
from aether_orchestra._settings.importers.codex_rules import command_rules
from aether_orchestra._settings.importers.draft import Draft, page_of
from aether_orchestra._settings.importers.inline import take_servers
from aether_orchestra._settings.importers.places import Place, parse_toml

_USED = (
    *("developer_instructions", "model_reasoning_effort", "sandbox_mode", "approval_policy"),
    *("mcp_servers", "web_search", "features", "model_provider", "default_permissions"),
)
# This can only widen a sandbox.
_UNUSED = ("sandbox_workspace_write", "tool_output_token_limit")
_PROFILES = {":workspace": "workspace-write", ":danger-full-access": "danger-full-access"}


def drafts(place: Place, other: Place) -> Iterator[Draft]:
    @cache
    def beyond() -> tuple[Markdown, list[Rule]]:
        """What else restricts these agents: the other place's configuration, and rules files."""
        page = other.toml(other.base / ".codex/config.toml")
        return page, [*command_rules(place), *command_rules(other)]

    def read(draft: Draft, page: Markdown) -> None:
        theirs, rules = beyond()
        projects, users = (shared, theirs) if place.is_project else (theirs, shared)
        _read(draft, page, (page, projects, users))
        bounds = draft.bound_by("~/.codex/config.toml")
        _read(
            bounds, page, (users, page, projects) if place.is_project else (page, users, projects)
        )
        draft.add_rules(*([rule] for rule in rules))

    folder = place.base / ".codex"
    config, shared = Draft("", place.shown(folder / "config.toml")), Markdown({}, "")
    roles: dict[str, Markdown] = {}
    with config.reading():
        shared = parse_toml(place.optional_text(folder / "config.toml"))
        tables = page_of(shared.get("agents") or {}, "agents").fields
        roles = {name: page_of(t, name) for name, t in tables.items() if isinstance(t, dict)}
    declared = set()
    for name, role in roles.items():
        draft = Draft(name, config.source)
        with draft.reading():
            page = Markdown({}, "")
            if file := role.text("config_file"):
                path = place.admit(folder / file)
                declared.add(os.path.realpath(path))
                draft.source = place.shown(Path(os.path.normpath(path)))
                page = parse_toml(place.text(path))
            read(draft, page)
            draft.description = draft.description or role.text("description")
        yield draft
    for path in place.walk(folder / "agents", ".toml"):
        if os.path.realpath(path) not in declared:
            # A config.toml that cannot be read may have restricted every agent.
            draft = Draft(path.stem, place.shown(path), error=config.error)
            with draft.reading():
                page = parse_toml(place.text(path))
                draft.name = page.text("name") or draft.name
                read(draft, page)
            yield draft
    if config.error:
        place.warnings.append(config.error)


def _read(draft: Draft, page: Markdown, layers: Sequence[Markdown]) -> None:
    """Of the `layers`, the first that has a setting decides it."""

    def setting(*keys: str) -> str:
        return next(filter(None, (each.text(*keys) for each in layers)), "").lower()

    draft.begin(page, _USED, _UNUSED)
    draft.prompt = page.text("developer_instructions")
    draft.options["instruction_files"] = (("AGENTS.override.md", "AGENTS.md"),)
    if (provider := page.text("model_provider")) and draft.models:
        draft.models = (f"{provider}/{draft.models[0]}",)
    draft.take_effort(page.text("model_reasoning_effort"))
    take_servers(draft, page.get("mcp_servers"), expands=False)

    # Neither sandbox has a network; searching the web is a setting of its own.
    extras = [f"{server}__*" for server in draft.servers]
    if (search := setting("web_search")) in ("live", "cached"):
        extras += our.SEARCH_WEB
    elif search:
        draft.grants.remove(our.WEB)
    policy = next(filter(None, (each.get("approval_policy") for each in layers)), None)
    # A table of approvals says which requests to leave the sandbox are put to a person.
    if policy not in (None, "never", "on-request", "on-failure") and not isinstance(policy, dict):
        draft.grants.remove(our.SHELL + our.CHANGE)
        draft.dropped.append("the shell and changes to files, which approval_policy restricts")
    if setting("features", "shell_tool") not in ("", "true"):
        draft.grants.remove(our.SHELL)
    mode = next(filter(None, map(_sandbox_mode, layers)), "danger-full-access")
    if mode != "danger-full-access":
        writes = mode == "workspace-write"
        changes = our.WRITE + our.EDIT if writes else ()
        # A mode or a profile that we do not know may hide files, which a shell would show.
        shell = our.SHELL if writes or mode in ("read-only", ":read-only") else ()
        draft.grants.keep((*our.LOOK, *our.GIT, *changes, *shell, *extras))
        draft.confine(writes or "read-only", f"sandbox_mode: {mode}")
        if not shell:
            draft.dropped.append(f'the shell and changes to files, as "{mode}" is no known mode')


def _sandbox_mode(page: Markdown) -> str:
    if profile := page.text("default_permissions"):
        return _PROFILES.get(profile, profile)
    return page.text("sandbox_mode").lower() or ("(empty)" if page.has("sandbox_mode") else "")
