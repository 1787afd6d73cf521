"""A worktree as the tools that work in it know it."""

import os
import re
import shlex
from collections.abc import Collection, Mapping
from pathlib import Path

from attrs import field, frozen

from aether_orchestra._git.worktree import Worktree

_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""", re.DOTALL)
_LIBRARY = re.compile(r"/lib(?:64)?/[^/]+/site-packages(?![\w.-])")


@frozen(kw_only=True)
class Checkout:
    """`originals` are the folders that it is a copy of, and `state` is the state directory.

    `layers` has its own Python environment for each of the user's, and `objects` the folders that
    its git reads.
    """

    worktree: Worktree
    originals: tuple[Path, ...]
    state: Path
    layers: Mapping[Path, Path]
    objects: tuple[Path, ...]
    environ: Mapping[str, str] = field(repr=False)

    def relocate(self, path: Path, spared: Collection[Path]) -> Path:
        """Where a path into the project leads here. The project's `spared` folders stay."""
        for spelling in (Path(os.path.normpath(path)), Path(os.path.realpath(path))):
            for old, moves in self._places(spared).items():
                if spelling.is_relative_to(old):
                    return self.worktree.path / spelling.relative_to(old) if moves else path
        return path

    def library_file(self, path: Path) -> Path | None:
        """The user's own, for an installed file that this checkout's environment lacks."""
        for theirs, ours in self.layers.items():
            for place in (ours, theirs, Path(os.path.realpath(theirs))):
                if path.is_relative_to(place):
                    name = path.relative_to(place)
                    if _LIBRARY.match(f"/{name}") and not (ours / name).is_file():
                        return Path(os.path.realpath(theirs / name))
        return None

    def relocate_command(self, command: str, spared: Collection[Path] = ()) -> str:
        """A shell command, with the project's paths as `relocate` gives them."""
        # The user's packages are there alone, for reading.
        libraries = [site for each in self.layers for site in each.glob("lib/*/site-packages")]
        spellings: dict[str, bool] = {}
        for old, moves in self._places([*spared, *libraries]).items():
            spellings |= dict.fromkeys((str(old), str(old).replace(" ", r"\ ")), moves)
        mention = re.compile(rf"(?<![\w.~/-])({'|'.join(map(re.escape, spellings))})(?![\w.~-])")
        quotes = [match.span() for match in _QUOTED.finditer(command)]
        copy = str(self.worktree.path)

        def new(match: re.Match[str]) -> str:
            if not spellings[match[0]]:
                return match[0]
            return copy if any(a < match.start() < b for a, b in quotes) else shlex.quote(copy)

        return mention.sub(new, command)

    def note_written(self, path: Path) -> None:
        """Have a file saved with the child's changes, even if git ignores it."""
        if path.is_relative_to(top := self.worktree.path):
            self.worktree.note("written", [str(path.relative_to(top))])

    def _places(self, spared: Collection[Path]) -> dict[Path, bool]:
        """Whether the paths under each folder move. The deepest folder comes first."""
        places = dict.fromkeys((self.state, *spared), False) | dict.fromkeys(self.originals, True)
        return dict(sorted(places.items(), key=lambda pair: -len(str(pair[0]))))
