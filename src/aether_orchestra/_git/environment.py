"""An environment whose paths lead to a worktree, not to the tree that it was copied from."""

import ast
import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from aether_orchestra._git.git_directory import GLOBAL_CONFIG

_ACTIVE = ("VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT")
# Each would have git, or an installer, write to the caller's repository or environment.
_DROPPED = frozenset(
    {"GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX"}
    | {"GIT_OBJECT_DIRECTORY", "UV_SYSTEM_PYTHON", *_ACTIVE}
)
_MAPPING = re.compile(r"^MAPPING\b.*?= (\{.*\})$", re.MULTILINE)


def environment(
    environ: Mapping[str, str], top: Path, prefix: str, copy: Path, layers: Mapping[Path, Path]
) -> dict[str, str]:
    """For processes in `copy`, a worktree of the repository at `top`.

    `layers` has the child's own Python environment for each of the caller's, which it replaces.
    In the rest of each search path the copy's folders come first. The caller's stay behind them,
    for the programs and libraries that are ignored by git, and so were not copied.
    """
    layers = {Path(os.path.realpath(theirs)): ours for theirs, ours in layers.items()}

    def layer(path: str | Path) -> Path | None:
        return layers.get(Path(os.path.realpath(path))) if Path(path).is_absolute() else None

    def moved(paths: list[str]) -> list[str]:
        real = (Path(os.path.realpath(path)) for path in paths if Path(path).is_absolute())
        inside = (p for p in real if p.is_relative_to(top) and not p.is_relative_to(copy.parent))
        return [str(copy / path.relative_to(top)) for path in inside]

    programs = [
        str(ours / "bin") if (ours := layer(Path(folder).parent)) else folder
        for folder in os.get_exec_path(environ)
    ]
    modules = list(filter(None, environ.get("PYTHONPATH", "").split(os.pathsep)))
    prefixes = [Path(sys.prefix), *(Path(folder).parent for folder in programs)]
    others = (each for each in dict.fromkeys(prefixes) if not each.is_relative_to(copy.parent))
    editable = [path for each in others for path in _editable_roots(each)]
    paths = {
        "PATH": [str(copy / prefix / ".venv" / "bin"), *moved(programs), *programs],
        "PYTHONPATH": [*moved(modules + editable), *modules],
    }
    return {
        **{name: value for name, value in environ.items() if name not in _DROPPED},
        **{name: str(ours) for name in _ACTIVE if (ours := layer(environ.get(name, "")))},
        **{name: os.pathsep.join(dict.fromkeys(v)) for name, v in paths.items() if v},
        "GIT_CONFIG_GLOBAL": str(copy / ".git" / GLOBAL_CONFIG),
        "PIP_REQUIRE_VIRTUALENV": "1",  # Any other Python is the user's.
        "UV_VENV_CLEAR": "1",  # A `setup` may expect no environment.
    }


def _editable_roots(prefix: Path) -> Iterator[str]:
    """The folders that a Python environment imports editable installs from."""
    for site in prefix.glob("lib/python*/site-packages"):
        for file in site.glob("*.pth"):
            with suppress(OSError):
                yield from os.fsdecode(file.read_bytes()).splitlines()
        # For a flat layout, setuptools writes a table of packages instead.
        for file in site.glob("__editable___*_finder.py"):
            with suppress(OSError, ValueError, SyntaxError):
                for table in _MAPPING.findall(file.read_text("utf-8")):
                    for name, path in ast.literal_eval(table).items():
                        yield str(Path(path).parents[name.count(".")])
