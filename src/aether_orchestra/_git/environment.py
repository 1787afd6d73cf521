"""An environment whose paths lead to a worktree, not to the tree that it was copied from."""

import ast
import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

# Each would have git, or an installer, write to the caller's repository or environment.
_DROPPED = frozenset(
    {"GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX"}
    | {"GIT_OBJECT_DIRECTORY", "VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT"}
)
_MAPPING = re.compile(r"^MAPPING\b.*?= (\{.*\})$", re.MULTILINE)


def environment(environ: Mapping[str, str], top: Path, prefix: str, copy: Path) -> dict[str, str]:
    """For processes in `copy`, a worktree of the repository at `top`.

    The copy's folders come first in each search path. The caller's stay behind them, for the
    programs and libraries that are ignored by git, and so were not copied.
    """

    def moved(paths: list[str]) -> list[str]:
        real = (Path(os.path.realpath(path)) for path in paths if Path(path).is_absolute())
        return [str(copy / path.relative_to(top)) for path in real if path.is_relative_to(top)]

    programs = os.get_exec_path(environ)
    modules = list(filter(None, environ.get("PYTHONPATH", "").split(os.pathsep)))
    prefixes = [top / prefix / ".venv", top / ".venv", Path(sys.prefix)]
    prefixes += (Path(folder).parent for folder in programs)
    prefixes += (Path(path) for path in [environ.get("VIRTUAL_ENV")] if path)
    editable = [path for each in dict.fromkeys(prefixes) for path in _editable_roots(each)]
    paths = {
        "PATH": [str(copy / prefix / ".venv" / "bin"), *moved(programs), *programs],
        "PYTHONPATH": [*moved(modules + editable), *modules],
    }
    kept = {name: value for name, value in environ.items() if name not in _DROPPED}
    return kept | {name: os.pathsep.join(dict.fromkeys(v)) for name, v in paths.items() if v}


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
