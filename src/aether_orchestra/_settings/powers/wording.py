"""Showing a person what a project's file says, without the secrets that it may hold."""

import json
import re
from pathlib import Path

from aether_orchestra._settings.nodes import shown_path
from aether_orchestra._settings.trust import Power
from aether_orchestra._settings.variables import variables_in
from aether_orchestra._util.paths import real

_MAX_CHARS = 2000
_SECRET_NAME = re.compile(r"auth|key|token|secret|cookie|pass|credential|signature|jwt", re.I)
_NAMES_A_SECRET = re.compile(r"(Env|File)$|^auth$")
_IN_ADDRESS = re.compile(r"(?<=//)[^/?#\\]*(?=@)|(?<=\?).+")


def shown(value: object) -> str:
    text = json.dumps(_without_secrets(value), ensure_ascii=False)
    if len(text) > _MAX_CHARS:
        return f"{text[:_MAX_CHARS]}… and {len(text) - _MAX_CHARS:,} more characters; read the file"
    return text


def outside(source: str, verb: str, path: Path, root: Path) -> Power:
    """The power to use a path that is not in the project."""
    target = real(root / path)
    link = f" (as {shown_path(path, root)})" if path != target else ""
    return Power.of(source, f"{verb} {target}{link}, outside the project", verb, target)


def _without_secrets(value: object, name: str = "") -> object:
    if isinstance(value, dict):
        return {key: _without_secrets(item, key) for key, item in value.items()}
    if not isinstance(value, str):
        return value
    if _SECRET_NAME.search(name) and not _NAMES_A_SECRET.search(name):
        return _variables(value)
    if re.fullmatch(r"https?://\S+", value, re.I):
        return _IN_ADDRESS.sub(lambda match: _variables(match[0]), value)
    return value


def _variables(text: str) -> str:
    """Which of the user's variables it takes is the part that a person must see."""
    return "…" + "".join(f"${name}…" for name in sorted(variables_in(text)))
