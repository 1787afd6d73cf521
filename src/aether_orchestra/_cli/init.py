"""Setting a project up: a starter, the lines that register the server, and the schema."""

import json
import os
import shlex
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from aether_orchestra._cli.hosts.entries import HOSTS, NAME, server_program
from aether_orchestra._cli.options import command, model_option, say, say_json
from aether_orchestra._cli.project_tests import find_test_command
from aether_orchestra._core.errors import SettingsError, UsageError
from aether_orchestra._git.status import top_of
from aether_orchestra._orchestra import project
from aether_orchestra._settings.catalog import Catalog
from aether_orchestra._settings.coding_agents import PREFIX, installed
from aether_orchestra._settings.default_model import CHOICES, has_key, model_from_keys
from aether_orchestra._settings.ownership import find_project

_READ_ONLY = {"allow": [{"readOnly": True, "openWorld": False}]}
_AGENTS = (
    (
        "explorer",
        "Finds and explains code. It only reads, so many can run at once.",
        "Answer the question from the project's files. Search before you read, and follow the "
        "code to where the behaviour is decided. Give a path and a line for each claim, and say "
        "what you looked for and did not find.",
        _READ_ONLY,
    ),
    (
        "reviewer",
        "Reviews files, a branch or uncommitted changes, for bugs and missing tests. "
        "It only reads, git's diffs and history too.",
        "Review what you are given, with its callers and its tests. For changes that are only "
        "named, get the diff from the git tool. Look first for wrong results, lost data and unsafe "
        "input, then for missing tests. For each finding give the path, the line, a case that "
        "shows it and a fix, the most serious first. If all is well, say so.",
        _READ_ONLY,
    ),
    (
        "builder",
        "Makes one well-defined change: edits files, and runs commands and tests.",
        "Make the change that you are asked for, and no other. Read the code around it first and "
        "keep to its style. Add or update tests, and run them. Report what you changed, what you "
        "ran and what still fails.",
        None,
    ),
)


@command
@model_option
def init(root: str, model: str | None) -> None:
    """Write starter agents, and show how to register the server. Nothing is overwritten."""
    folder = Path(root).resolve()
    if not folder.is_dir():
        raise UsageError(f"The project root {folder} is not a directory; name one that exists")
    needs_key = not model and not any(has_key(name, os.environ) for name in CHOICES)
    product = next(iter(installed(os.environ)), None) if needs_key else None
    model = PREFIX + product.name if product else model
    try:
        chosen = Catalog().expand(model) if model else model_from_keys(os.environ)
    except SettingsError as error:
        raise UsageError(f"model: {error}") from None
    imported: list[str] = []
    with suppress(SettingsError):
        imported += project.load_project(folder).imported

    path = folder / ".aether" / "settings.json"
    if _create(path, json.dumps(_starter(chosen), indent=2) + "\n"):
        say(f"Wrote {path}: explorer, reviewer and builder, on {chosen}.")
        if product:
            say(f"No key is set, so they run on your installed {product.name}, with its sign-in.")
            if not shutil.which(product.argv[0]):
                say(f"That needs its adapter first: {product.install}")
        elif needs_key:
            keys = ", ".join(variable for variable, _ in CHOICES.values())
            say(f"No key is set (looked for {keys}). Set the first, or change the agents' model.")
        written = [".aether/settings.json", *_set_up_builder(folder)]
        with suppress(SettingsError):
            settings = project.load_project(folder)
            # Only what was just written: the project's other files may be a stranger's.
            settings.approvals.add(p for p in settings.powers if p.source in written)
            if imported and not settings.imported:
                say(
                    f"These are no longer imported unasked: {', '.join(imported)}. "
                    'To keep them, set "import" in .aether/orchestra.json.'
                )
        words = [
            "aether-orchestra",
            "run",
            *(["--dir", str(folder)] if folder != find_project() else []),
        ]
        say(f'Try: {shlex.join(words)} -t explorer "What does this project do?"')
    else:
        say(f"Kept {path}, which already exists.")
    say(_registration(folder))


@command
def schema(root: str) -> None:
    """Print the JSON Schema of orchestra.json."""
    from aether_orchestra._settings.schema import orchestra_schema

    say_json(orchestra_schema())


def _starter(model: str) -> dict[str, Any]:
    return {
        "mcps": [{"type": "inline", "servers": {"coding": {"type": "in-memory"}}}],
        "agents": [
            {
                "name": name,
                "description": description,
                "model": model,
                "userInvocable": True,
                "agentInvocable": True,
                "prompts": [
                    {"type": "text", "text": prompt},
                    {"type": "file", "path": "AGENTS.md", "optional": True},
                ],
            }
            | ({"tools": tools} if tools else {})
            for name, description, prompt, tools in _AGENTS
        ],
    }


def _set_up_builder(folder: Path) -> list[str]:
    """Give it a worktree and the project's tests. Returns the files written."""
    name, tests, isolated = ".aether/orchestra.json", find_test_command(folder), top_of(folder)
    builder = {"isolation": "worktree"} if isolated else {}
    builder |= {"check": "tests"} if tests else {}
    options = {**({"checks": {"tests": tests}} if tests else {}), "agents": {"builder": builder}}
    wrote = bool(builder) and _create(folder / name, json.dumps(options, indent=2) + "\n")
    if wrote:
        rules = ["works in a worktree"] * bool(isolated) + [f"must pass `{tests}`"] * bool(tests)
        say(f"Wrote {folder / name}: builder {' and '.join(rules)}.")
    elif builder:
        say(f"Kept {folder / name}. For builders that work side by side, add {json.dumps(options)}")
    if not isolated:
        say("This is not a git repository, so builder has no worktree, and edits your own files.")
    if not tests:
        say(f'No test command was found. To hold builder to one, give it a "check" in {name}.')
    return [name] * wrote


def _create(path: Path, text: str) -> bool:
    """False if something has that name already, even a link to nothing."""
    try:
        path.parent.mkdir(exist_ok=True)
        with suppress(FileExistsError), path.open("x", encoding="utf-8") as file:
            file.write(text)
            return True
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror or error}") from None
    return False


def _registration(folder: Path) -> str:
    install = ["aether-orchestra", "install", "HOST"]
    install += ["--dir", str(folder)] if folder != find_project() else []
    # Aether expands variables in these.
    program, *args = (
        word.replace("$", "$$") for word in (server_program(), "--project-root", str(folder))
    )
    server = {"type": "stdio", "command": program, "args": args}
    entry = json.dumps({"type": "inline", "servers": {NAME: server}}, ensure_ascii=False)
    return (
        f"\nTo delegate from a host ({', '.join(HOSTS)}), run\n  {shlex.join(install)}\n"
        f'\nAether: add to the "mcps" of the agent that delegates\n  {entry}'
    )
