"""Finding skills and rules: `DIR/NAME/SKILL.md` and `DIR/NAME.md`."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import trio
from attrs import frozen

from aether_orchestra._core.context import ChildContext
from aether_orchestra._settings.front_matter import BadMarkdown, read_markdown
from aether_orchestra._util.paths import real
from aether_orchestra._util.text import composed, one_line, well_formed

MAIN_FILE = "SKILL.md"
_MAX_DESCRIPTION_CHARS = 2000


@frozen(kw_only=True)
class Skill:
    """`file` and `folder` are real paths. A skill that is a single file has no folder."""

    name: str
    description: str
    tags: tuple[str, ...]
    globs: tuple[str, ...]
    invocable: bool
    body: str
    file: Path
    folder: Path | None


async def find_skills(directories: Sequence[Path], context: ChildContext) -> dict[str, Skill]:
    """By name, sorted. A later folder wins a clash, and a file that is unreadable is a warning."""
    skills, warnings = {}, []

    def scan() -> None:
        for directory in directories:
            try:
                entries = _entries(directory)
            except OSError as error:
                warnings.append(f"The folder {directory} is left out: {error.strerror}")
                continue
            for entry in entries:
                try:
                    if skill := _read(entry):
                        skills[skill.name] = skill
                except BadMarkdown as error:
                    warnings.append(f"The skill or rule {entry} is left out: {error}")

    await trio.to_thread.run_sync(scan, abandon_on_cancel=True)
    for warning in warnings:
        context.warn(warning)
    return dict(sorted(skills.items()))


def belongs_to_skill(path: Path, directory: Path) -> bool:
    """Whether a real path is part of a skill in `directory`, or would be one if it were written."""

    def places() -> Iterator[Path]:
        home = real(directory)
        if path.suffix.lower() == ".md":
            yield home / path.name
        yield home / path.parent.name / MAIN_FILE
        for entry in _entries(directory):
            if entry.suffix.lower() == ".md" or os.path.lexists(entry / MAIN_FILE):
                yield real(entry)
            yield real(entry) / MAIN_FILE

    folded = Path(str(path).casefold())  # as on macOS
    try:
        return any(folded.is_relative_to(str(place).casefold()) for place in places())
    except OSError:  # a folder that cannot be listed offers no skills
        return False


def _entries(directory: Path) -> list[Path]:
    try:
        return sorted(entry for entry in directory.iterdir() if not entry.name.startswith("."))
    except FileNotFoundError:
        return []


def _read(entry: Path) -> Skill | None:
    """The entry itself may be a link, which is how people share skills among projects."""
    if os.path.lexists(entry / MAIN_FILE):
        folder, file, name = real(entry), real(entry / MAIN_FILE), entry.name
        if not file.is_relative_to(folder):
            raise BadMarkdown(f"its {MAIN_FILE} is a link out of its folder; link the folder")
    elif entry.suffix.lower() == ".md":
        folder, file, name = None, real(entry), entry.stem
    else:
        return None
    page = read_markdown(file)
    if folder is None and not page.fields:  # a README, say
        return None
    description = page.text("description") or page.body.strip().partition("\n")[0].lstrip("# ")
    return Skill(
        name=composed(page.text("name") or well_formed(name)),
        description=one_line(description, _MAX_DESCRIPTION_CHARS),
        tags=page.items("tags"),
        globs=(*page.items("triggers", "read"), *page.items("globs"), *page.items("paths")),
        invocable=page.flag("agent-invocable", not page.flag("disable-model-invocation", False)),
        body=page.body,
        file=file,
        folder=folder,
    )
