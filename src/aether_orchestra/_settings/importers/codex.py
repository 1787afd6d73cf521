"""Codex: `.codex/agents/**/*.toml`, and the `[agents.NAME]` tables of `.codex/config.toml`."""

import os
import shutil
import tomllib
from collections.abc import Iterator
from pathlib import Path

from aether_orchestra._settings.front_matter import BadMarkdown, Markdown
from aether_orchestra._settings.importers import grants as our
from aether_orchestra._settings.importers.draft import Draft, page_of
from aether_orchestra._settings.importers.inline import take_servers
from aether_orchestra._settings.importers.places import Place
from aether_orchestra._util.json_values import too_deep

_USED = (
    *("developer_instructions", "model_reasoning_effort", "sandbox_mode", "approval_policy"),
    *("mcp_servers", "web_search", "features", "model_provider"),
)
# This can only widen a sandbox.
_UNUSED = ("sandbox_workspace_write", "tool_output_token_limit")


def drafts(place: Place) -> Iterator[Draft]:
    folder = place.base / ".codex"
    config, shared = Draft("", place.shown(folder / "config.toml")), Markdown({}, "")
    roles: dict[str, Markdown] = {}
    with config.reading():
        shared = _parse(place.optional_text(folder / "config.toml"))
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
                page = _parse(place.text(path))
            _read(draft, page, shared)
            draft.description = draft.description or role.text("description")
        yield draft
    for path in place.walk(folder / "agents", ".toml"):
        if os.path.realpath(path) not in declared:
            # A config.toml that cannot be read may have restricted every agent.
            draft = Draft(path.stem, place.shown(path), error=config.error)
            with draft.reading():
                page = _parse(place.text(path))
                draft.name = page.text("name") or draft.name
                _read(draft, page, shared)
            yield draft
    if config.error:
        place.warnings.append(config.error)


def _parse(text: str) -> Markdown:
    try:
        if not too_deep(table := tomllib.loads(text)):
            return page_of(table, "")
    except ValueError as error:
        raise BadMarkdown(f"not valid TOML: {error}") from None
    except RecursionError:
        pass
    raise BadMarkdown("nested too deeply")


def _read(draft: Draft, page: Markdown, shared: Markdown) -> None:
    def setting(*keys: str) -> str:
        return (page.text(*keys) or shared.text(*keys)).lower()

    draft.begin(page, _USED, _UNUSED)
    draft.prompt = page.text("developer_instructions")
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
    mode = setting("sandbox_mode")
    if mode == "workspace-write":
        if shutil.which("bwrap"):
            draft.options["sandbox"] = True
            extras += our.SHELL
            draft.mapped.append("sandbox_mode: workspace-write puts its commands in a sandbox")
        else:
            draft.dropped.append("the shell, as sandbox_mode: workspace-write needs bwrap here")
        draft.grants.keep((*our.LOOK, *our.WRITE, *our.EDIT, *extras))
    elif mode not in ("", "danger-full-access") or (not mode and page.has("sandbox_mode")):
        draft.grants.keep((*our.LOOK, *extras))
        draft.mapped.append(f"sandbox_mode: {mode} leaves only tools that read")
    policy = page.get("approval_policy") or shared.get("approval_policy")
    if policy not in (None, "never", "on-request", "on-failure"):
        draft.grants.remove(our.SHELL + our.CHANGE)
        draft.dropped.append("the shell and changes to files, which approval_policy restricts")
    if setting("features", "shell_tool") not in ("", "true"):
        draft.grants.remove(our.SHELL)
