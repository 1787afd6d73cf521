"""Which folder is the project, and which files are its own and not the user's."""

import os
from collections.abc import Mapping
from pathlib import Path

from attrs import frozen

from aether_orchestra._settings.variables import expand_tilde
from aether_orchestra._util.paths import real

_MARKERS = (
    ".aether/settings.json",
    ".aether/orchestra.json",
    *(f".{product}/agents" for product in ("claude", "codex", "opencode", "gemini", "github")),
    ".opencode/agent",
    "opencode.json",
    "opencode.jsonc",
)


def aether_home(environ: Mapping[str, str]) -> Path:
    # MCP hosts pass variables with no shell to expand a tilde.
    return real(expand_tilde(Path(environ.get("AETHER_HOME") or "~/.aether"), environ))


def find_project(folder: str | os.PathLike[str] = ".") -> Path:
    """The nearest folder, from this one up, that has settings or agents; or else this one.

    The search ends at the top of a git repository, below your home folder, and below a folder
    that is somebody else's.
    """
    start = real(Path(folder))
    home, settings = real(expand_tilde(Path("~"), os.environ)), aether_home(os.environ)
    for at in (start, *start.parents):
        if at == home or at / ".aether" == settings or not _has_owner_of(at, start):
            break
        if any(os.path.lexists(at / marker) for marker in _MARKERS):
            return at
        if os.path.lexists(at / ".git"):
            break
    return start


def project_root(root: str | os.PathLike[str]) -> Path:
    """The default, ".", is where a search starts. Any other root is taken as it is."""
    return find_project() if root == "." else real(Path(root))


def _has_owner_of(folder: Path, other: Path) -> bool:
    try:
        return folder.stat().st_uid == other.stat().st_uid
    except OSError:
        return False


@frozen
class Ownership:
    """`root` and `home`, the folder of the user's settings, are real paths.

    `users_prompts` are named in the user's settings, and `programs_agents` were given in code.
    """

    root: Path
    home: Path
    users_prompts: frozenset[Path] = frozenset()
    programs_agents: frozenset[str] = frozenset()

    def is_projects(self, path: Path | str) -> bool:
        """Whether the project decides what is at this path, as it is spelt or as it leads."""
        path = self.root / path
        is_in_home = Path(os.path.normpath(path)).is_relative_to(self.home)
        if is_in_home and self.home.is_relative_to(self.root):
            return False
        return path.is_relative_to(self.root) or not self.is_outside(path)

    def is_outside(self, path: Path | str) -> bool:
        return not real(self.root / path).is_relative_to(self.root)

    def links_out(self, path: Path) -> bool:
        """Whether a path that seems to be in the project leads out of it."""
        inside = Path(os.path.normpath(path)).is_relative_to(self.root)
        return inside and self.is_projects(path) and self.is_outside(path)
