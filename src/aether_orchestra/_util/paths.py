"""Paths as the file system resolves them."""

import os
from pathlib import Path


def real(path: Path | str) -> Path:
    """Follow every symlink. Unlike `Path.resolve`, this leaves a loop for `open` to report."""
    return Path(os.path.realpath(path))
