"""Reading a built-in server's `args`."""

import os
from argparse import ArgumentParser
from pathlib import Path
from typing import NoReturn

from aether_orchestra._core.errors import SetupError


class Flags(ArgumentParser):
    """A parser whose complaints fail the child. It never prints or exits."""

    def __init__(self, server: str) -> None:
        super().__init__(prog=server, add_help=False, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        usage = " ".join(self.format_usage().split())
        raise SetupError(f'bad "args" for the {self.prog} server: {message} ({usage})')


def relocate(path: Path, root: Path, directory: Path) -> Path:
    """Where a path that was configured for the project at `root` is for a child in `directory`."""
    if path.is_absolute():
        for spelling in (path, Path(os.path.realpath(path))):
            if spelling.is_relative_to(root):
                return directory / spelling.relative_to(root)
    return directory / path
