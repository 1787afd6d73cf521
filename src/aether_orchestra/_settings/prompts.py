"""Prompt sources: found when the settings load, and read for each child."""

import glob
import os
import re
from pathlib import Path

from aether_orchestra._core.errors import SettingsError, SetupError
from aether_orchestra._settings.definitions import AgentDefinition
from aether_orchestra._settings.documents import read_bounded
from aether_orchestra._settings.keys import check_keys
from aether_orchestra._settings.nodes import Node, shown_path
from aether_orchestra._settings.variables import Scope, UndefinedVariable

MAX_PROMPT_BYTES = 4 * 2**20
# Code spans are matched only to pass over them: `println!` and `format!` holds no command.
COMMAND_OR_SPAN = re.compile(r"!`(?P<command>[^`\n]+)`|(?P<ticks>`++).*?(?<!`)(?P=ticks)(?!`)|`+")

_FIELD = {"file": "path", "glob": "pattern", "text": "text"}


def read_prompts(node: Node, scope: Scope) -> tuple[Path | str, ...]:
    return tuple(prompt for source in node.items() for prompt in _resolve(source, scope))


def missing_file(node: Node, path: Path, scope: Scope) -> SettingsError:
    fix = 'create it, correct the path, or write {"type": "file", "path": ..., "optional": true}'
    if node.value.startswith("~"):
        fix = "~ is not expanded; write $HOME"
    elif _is_file(scope.base / ".aether" / node.value):
        fix = f'paths start at the project root; write ".aether/{node.value}"'
    return node.error(f"there is no file {shown_path(path, scope.root)}; {fix}")


def _is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113  # Path.is_file raises for an overlong name.


def _resolve(source: Node, scope: Scope) -> list[Path | str]:
    if isinstance(source.value, str):
        # Strings were once globs. A file of that very name comes first.
        is_glob = re.search(r"[*?[]", source.value) and not _is_file(scope.path(source))
        return (_glob if is_glob else _file)(source, scope, False)
    if not isinstance(source.value, dict):
        raise source.expected('a path, or an object with a "type"')
    kind = source["type"].choice(_FIELD)
    check_keys(source, ("type", _FIELD[kind], "optional"))
    target, optional = source[_FIELD[kind]], source["optional"].flag()
    if kind == "text":
        return [target.string()]
    try:
        return (_glob if kind == "glob" else _file)(target, scope, optional)
    except UndefinedVariable:
        if optional:
            return []
        raise


def _file(node: Node, scope: Scope, optional: bool) -> list[Path | str]:
    if _is_file(path := scope.path(node)):
        scope.prompts[path] = scope.prompts.get(path) or not optional
        return [path]
    if optional:
        return []
    scope.files.append(path)  # So that no child writes it, and its arrival counts as an edit.
    raise missing_file(node, path, scope)


def _glob(node: Node, scope: Scope, optional: bool) -> list[Path | str]:
    node.text()
    start, pattern = scope.start(node), scope.expand(node, glob.escape)
    if Path(pattern).is_absolute():
        start, pattern = Path("/"), pattern.lstrip("/")
    try:
        # Path.glob, unlike glob.glob, does not follow a loop of links under **.
        found = sorted(filter(_is_file, start.glob(re.sub(r"(^|/)\*\*$", r"\1**/*", pattern))))
    except (ValueError, IndexError, OSError) as error:
        raise node.error(f"not a usable pattern: {error}") from None
    if not found and not optional:
        raise node.error(
            f'no file matches "{node.value}"; correct the pattern, '
            'or write {"type": "glob", "pattern": ..., "optional": true}'
        )
    scope.prompts.update({path: False for path in found if path not in scope.prompts})
    return [*found]


def commands_in(text: str) -> list[str]:
    matches = COMMAND_OR_SPAN.finditer(re.sub(r"\r\n?", "\n", text)) if "!`" in text else ()
    return list(dict.fromkeys(match["command"] for match in matches if match["command"]))


def prompt_texts(agent: AgentDefinition) -> list[tuple[Path | None, str]]:
    """The agent's sources as they are now, in order, each with its file if it has one."""
    read = ((None, s) if isinstance(s, str) else (s, read_prompt(s)) for s in agent.prompts)
    return [(path, re.sub(r"\r\n?", "\n", text).rstrip().lstrip("\n")) for path, text in read]


def read_prompt(path: Path) -> str:
    try:
        data = read_bounded(path, MAX_PROMPT_BYTES)
        if len(data) > MAX_PROMPT_BYTES:
            raise OSError(f"it is larger than the limit of {MAX_PROMPT_BYTES >> 20} MiB")
        return data.decode("utf-8-sig")
    except OSError as error:
        raise SetupError(f"Cannot read the prompt {path}: {error.strerror or error}") from None
    except UnicodeDecodeError:
        raise SetupError(f"Cannot read the prompt {path}: save it as UTF-8") from None
