"""Variables in paths and server fields, and where relative paths start."""

import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path

from attrs import field, frozen

from aether_orchestra._core.errors import SettingsError
from aether_orchestra._settings.nodes import Node
from aether_orchestra._util.text import one_line

_VARIABLE = re.compile(r"\$(?:\$|(\w+)|\{((?:[^{}]|\{[^{}]*\})*+)(\}?))", re.ASCII)
# What is inside the braces: ours, the editors' `env:NAME`, and Copilot's `{ secrets.NAME }`.
_BRACED = re.compile(
    r"(?:env:)?(\w+)(?::-(.*))?|\{\s*(?:secrets|vars?)\.(\w+)\s*\}", re.ASCII | re.DOTALL
)


class UndefinedVariable(SettingsError):
    """The file may be right, but this environment lacks what it needs."""


def _parts(match: re.Match[str]) -> tuple[str | None, str | None]:
    """A variable's name, unless it is malformed, and its default, if it has one."""
    braced = _BRACED.fullmatch(match[2]) if match[3] else None
    return (braced[1] or braced[3], braced[2]) if braced else (match[1], None)


def variables_in(text: str) -> set[str]:
    names = set()
    for name, default in map(_parts, _VARIABLE.finditer(text)):
        names |= {name, *variables_in(default or "")} if name else set()
    return names


def expand_tilde(path: Path, environ: Mapping[str, str]) -> Path:
    user = environ.get("HOME") or os.path.expanduser("~")  # noqa: PTH111  # This cannot raise.
    return Path(user, *path.parts[1:]) if path.parts[:1] == ("~",) else path


@frozen
class Scope:
    """What one settings file's sources are resolved against. Relative paths start at `base`.

    `files` collects the configuration files that are read or looked for, and `prompts` the prompt
    files, each with whether a source requires it by name.
    """

    root: Path
    base: Path
    variables: Mapping[str, str] = field(repr=False)
    files: list[Path] = field(factory=list)
    prompts: dict[Path, bool] = field(factory=dict)

    def expand(self, node: Node, quote: Callable[[str], str] = str) -> str:
        """The node's string, in one pass. Each variable's value goes through `quote`."""

        def value(match: re.Match[str]) -> str:
            if match[0] == "$$":
                return "$"
            name, default = _parts(match)
            if not name:
                # The rest is not quoted: a default may be a secret.
                raise UndefinedVariable(
                    node.say("write a variable as $NAME, ${NAME} or ${NAME:-default}, and $$ for $")
                )
            if default is not None and not self.variables.get(name):
                return _VARIABLE.sub(value, default)
            if name not in self.variables:
                raise UndefinedVariable(
                    node.say(
                        f"the variable {one_line(name, 80)} is not set; "
                        "set it, or write $$ for a dollar sign"
                    )
                )
            return quote(self.variables[name])

        if "\0" in (text := _VARIABLE.sub(value, node.string())):
            raise node.error("holds a NUL character; remove it")
        return text

    def start(self, node: Node) -> Path:
        """Where this path starts, if it is relative."""
        has_variable = any(match[0] != "$$" for match in _VARIABLE.finditer(node.string()))
        return self.root if has_variable else self.base

    def path(self, node: Node) -> Path:
        node.text()
        return self.start(node) / self.expand(node)
