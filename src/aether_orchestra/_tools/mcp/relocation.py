"""Pointing a stdio server's paths at a child's own copy of the project."""

import re
from pathlib import Path

from attrs import evolve

from aether_orchestra._settings.definitions import StdioServer
from aether_orchestra._tools.flags import relocate

# git ignores what is installed, so a worktree has these only if its setup made them.
_INSTALLED = frozenset({".venv", "venv", "node_modules"})


def relocated(server: StdioServer, root: Path, directory: Path) -> StdioServer:
    """The server as configured for `root`, by `${WORKSPACE}` or in full, for use in `directory`."""
    cwd = relocate(Path(server.cwd), root, directory) if server.cwd else directory
    if directory == root:
        return evolve(server, cwd=str(cwd))
    if not cwd.exists():  # git may ignore it
        cwd = root / server.cwd
    mention = re.compile(rf"(?<![\w.~-]){re.escape(str(root))}(/[^\s:;,'\"]*|(?![\w.~-]))")

    def move(text: str) -> str:
        def new(match: re.Match[str]) -> str:
            copy = f"{directory}{match[1]}"
            installed = not _INSTALLED.isdisjoint(match[1].split("/"))
            return match[0] if installed and not Path(copy).exists() else copy

        return mention.sub(new, text)

    command = server.command
    if "/" in command:
        original = Path(server.cwd, command)
        copy = relocate(original, root, directory)
        command = str(copy if copy.exists() else root / original)
    return evolve(
        server,
        command=command,
        cwd=str(cwd),
        args=tuple(map(move, server.args)),
        env=tuple((name, move(value)) for name, value in server.env),
    )
