"""An orchestra.json under another name, whose restrictions nothing would read."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from aether_orchestra._core.errors import SettingsError
from aether_orchestra._settings.documents import read_object
from aether_orchestra._settings.nodes import shown_path
from aether_orchestra._settings.orchestra_file import top_level_keys
from aether_orchestra._settings.spelling import near_miss
from aether_orchestra._settings.variables import Scope
from aether_orchestra._util.text import printable

_NAME = "orchestra.json"
_SUFFIXES = (".json", ".jsonc", ".json5", ".yaml", ".yml", ".toml")


def misnamed_files(folder: Path, scope: Scope) -> Iterator[str]:
    """An error for each such file, unless `folder` has the real one."""
    if os.path.lexists(wanted := folder / _NAME):
        return
    found = [folder.parent / _NAME] if _has_our_keys(folder.parent / _NAME) else []
    with suppress(OSError):
        found += (
            path
            for path in sorted(folder.iterdir())
            if path.suffix.lower() in _SUFFIXES and near_miss(path.stem, [wanted.stem], 0.85)
        )
    scope.files.extend(found)  # So that its going counts as an edit.
    for path in found:
        here, there = (shown_path(each, scope.root) for each in (path, wanted))
        yield printable(f"{here}: nothing reads this file; did you mean {there}?")


def _has_our_keys(path: Path) -> bool:
    """Outside .aether/, the name may be another program's."""
    try:
        keys = set(read_object(path, _NAME) or ()) - {"$schema"}
    except SettingsError:
        return False
    return bool(keys) and keys <= set(top_level_keys())
