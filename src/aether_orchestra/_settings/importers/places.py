"""Finding a product's files, in the project or in the user's home."""

import os
import re
import tomllib
from collections.abc import Callable, Iterator
from pathlib import Path

from attrs import frozen

from aether_orchestra._settings.documents import parse_json
from aether_orchestra._settings.front_matter import BadMarkdown, Markdown, read_markdown, read_text
from aether_orchestra._settings.importers.draft import Draft, page_of
from aether_orchestra._settings.nodes import shown_path
from aether_orchestra._util.json_values import too_deep
from aether_orchestra._util.text import printable

MAX_ENTRIES = 5000
_STRING = r'("(?:[^"\\]|\\.)*+"?)'
_COMMENT = re.compile(rf"{_STRING}|//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_LAST_COMMA = re.compile(rf"{_STRING}|,(?=\s*[}}\]])", re.DOTALL)


def parse_toml(text: str) -> Markdown:
    try:
        if not too_deep(table := tomllib.loads(text)):
            return page_of(table, "")
    except ValueError as error:
        raise BadMarkdown(f"not valid TOML: {error}") from None
    except RecursionError:
        pass
    raise BadMarkdown("nested too deeply")


@frozen
class Place:
    """`base` is the project's root or the user's home. `files` collects all that is looked at.

    A `confined` place reads nothing outside the project, whatever its links and paths say.
    """

    root: Path
    base: Path
    confined: bool
    files: list[Path]
    warnings: list[str]

    @property
    def is_project(self) -> bool:
        return self.base == self.root

    def shown(self, path: Path) -> str:
        return printable(shown_path(path, self.root))

    def admit(self, path: Path) -> Path:
        if "\0" in str(path):
            raise BadMarkdown("a path holds a NUL character")
        if self.confined and not Path(os.path.realpath(path)).is_relative_to(self.root):
            raise BadMarkdown(
                f"{self.shown(path)} leads out of the project; "
                'to allow that, set "import" in .aether/orchestra.json'
            )
        self.files.append(path)
        return path

    def text(self, path: Path) -> str:
        """A file that an agent's own file names."""
        self.admit(path)
        try:
            return read_text(path)
        except BadMarkdown as error:
            raise BadMarkdown(f"{self.shown(path)}: {error}") from None

    def optional_text(self, path: Path) -> str:
        if os.path.lexists(path):
            return self.text(path)
        self.files.append(path)
        return ""

    def json(self, path: Path) -> Markdown:
        """A file that need not be there, and may have comments and trailing commas."""
        text, source = self.optional_text(path), self.shown(path)
        text = _COMMENT.sub(lambda match: match[1] or "\n" * match[0].count("\n"), text)
        text = _LAST_COMMA.sub(lambda match: match[1] or "", text)
        return page_of(parse_json(text.encode(), source) if text.strip() else {}, source)

    def toml(self, path: Path) -> Markdown:
        """A file that need not be there."""
        text = self.optional_text(path)
        try:
            return parse_toml(text)
        except BadMarkdown as error:
            raise BadMarkdown(f"{self.shown(path)}: {error}") from None

    def walk(self, folder: Path, suffix: str, *, deep: bool = True) -> Iterator[Path]:
        """In name order. Each folder is noted too, so that a new file in it counts as an edit."""
        pending, seen, count = [folder], set(), 0
        while pending:
            if (real := os.path.realpath(at := pending.pop(0))) in seen:
                continue
            seen.add(real)
            try:
                names = sorted(entry.name for entry in self.admit(at).iterdir())
            except (FileNotFoundError, NotADirectoryError):
                continue
            except (OSError, BadMarkdown) as error:
                self.warnings.append(f"{self.shown(at)}: not imported: {error}")
                continue
            if (count := count + len(names)) > MAX_ENTRIES:
                self.warnings.append(
                    f"{self.shown(folder)}: holds over {MAX_ENTRIES:,} entries; "
                    "the rest are not imported"
                )
                return
            for path in (at / name for name in names if not name.startswith(".")):
                if os.path.isdir(path):  # noqa: PTH112  # This cannot raise.
                    pending += [path] if deep else []
                elif path.name.lower().endswith(suffix):
                    yield path

    def markdown(
        self, path: Path, name: str, read: Callable[[Draft, Markdown], None]
    ) -> Iterator[Draft]:
        """The file's agent, unless it is a plain page such as a README."""
        draft = Draft(name, self.shown(path))
        with draft.reading():
            if not (page := read_markdown(self.admit(path))).fields:
                if path.stem.lower() != "readme":
                    self.warnings.append(
                        f"{draft.source}: not imported, as it does not begin with front matter"
                    )
                return
            read(draft, page)
        yield draft
