"""The built-in `skills` server: instructions that a child loads when it needs them."""

import os
from argparse import Namespace
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Annotated

import trio
from attrs import frozen
from pydantic import Field

from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.errors import SetupError, ToolError
from aether_orchestra._core.messages import Json, ToolResult
from aether_orchestra._settings.definitions import BuiltinServer, Settings
from aether_orchestra._settings.front_matter import BadMarkdown, read_text
from aether_orchestra._settings.spelling import did_you_mean
from aether_orchestra._tools.flags import Flags
from aether_orchestra._tools.interpolation import interpolate
from aether_orchestra._tools.render import Verbatim, render
from aether_orchestra._tools.skills.catalog import MAIN_FILE, Skill, find_skills
from aether_orchestra._tools.toolset import ToolEnvironment, Toolset
from aether_orchestra._tools.typed import READS, Arguments, tool, tools_of
from aether_orchestra._util.text import composed, one_line, well_formed

_MAX_LISTED_FILES = 200
_INSTRUCTIONS = (
    "Skills are this project's own instructions for particular kinds of work. Before you begin, "
    "call list_skills, and load those that fit your task with get_skills."
)


@lru_cache(maxsize=128)
def _parse(args: tuple[str, ...]) -> Namespace:
    flags = Flags("skills")
    flags.add_argument("--dir", type=Path, action="append", required=True, metavar="DIR")
    flags.add_argument("--notes-dir", metavar="DIR")  # Older settings have it; there are no notes.
    return flags.parse_args(args)


def check_args(args: Sequence[str], settings: Settings) -> None:
    _parse(tuple(args))


@asynccontextmanager
async def open_server(
    args: Sequence[str], context: ChildContext, environment: ToolEnvironment
) -> AsyncIterator[Toolset]:
    """One child's skill tools. Like prompts, skills come from the project, wherever it works."""
    directories = [environment.settings.root / path for path in _parse(tuple(args)).dir]
    yield Toolset(tools_of(Skills(directories, environment)), _INSTRUCTIONS)


def skill_directories(environment: ToolEnvironment) -> frozenset[Path]:
    """Every folder that some agent takes skills from."""
    found: set[Path] = set()
    for agent in environment.settings.agents.values():
        for server in agent.servers:
            if isinstance(server, BuiltinServer) and server.name == "skills":
                with suppress(SetupError):
                    found.update(
                        environment.settings.root / path for path in _parse(server.args).dir
                    )
    return frozenset(found)


class Wanted(Arguments):
    name: str = Field(max_length=1000)
    path: str = Field("", max_length=4096, description="One of its availableFiles.")


@frozen
class Skills:
    _directories: Sequence[Path]
    _environment: ToolEnvironment

    @tool(READS)
    async def list_skills(self, context: ChildContext) -> Json:
        """List the skills that you can load, each with what it is for."""
        return {
            "skills": [
                {"name": skill.name, "description": skill.description, "tags": skill.tags or None}
                for skill in (await self._find(context)).values()
            ]
        }

    @tool(READS)
    async def get_skills(
        self,
        requests: Annotated[list[Wanted], Field(min_length=1, max_length=50)],
        context: ChildContext,
    ) -> ToolResult:
        """Load skills by name. Without a path, you get a skill's instructions and the names of
        its other files; with one, you get that file.
        """
        skills = await self._find(context)
        files = [await self._answer(wanted, skills, context) for wanted in requests]
        failed = all("error" in file for file in files)
        return ToolResult("\n\n---\n".join(map(render, files)), is_error=failed)

    async def _find(self, context: ChildContext) -> dict[str, Skill]:
        found = await find_skills(self._directories, context)
        return {name: skill for name, skill in found.items() if skill.invocable}

    async def _answer(
        self, wanted: Wanted, skills: Mapping[str, Skill], context: ChildContext
    ) -> Json:
        name, path = composed(well_formed(wanted.name)), well_formed(wanted.path) or MAIN_FILE
        asked = {"name": name, "path": path}
        if (skill := skills.get(name)) is None:
            hint = did_you_mean(name, list(skills)) or "; call list_skills"
            return asked | {"error": f"There is no such skill{hint}"}
        others = await trio.to_thread.run_sync(_other_files, skill, abandon_on_cancel=True)
        try:
            file = _locate(skill, path)
            text = skill.body if file == skill.file else read_text(file)
        except (ToolError, BadMarkdown) as error:
            return asked | {"error": f"Not read: {error}", "availableFiles": others}
        # In a script or a template, !`…` is that language's own syntax.
        if file == skill.file or file.suffix.lower() == ".md":
            directory = skill.folder or skill.file.parent
            text = await interpolate(text, file, directory, context, self._environment)
        if file != skill.file or not others:
            return asked | {"content": Verbatim(text)}
        folder = well_formed(str(skill.folder))
        return asked | {"directory": folder, "availableFiles": others, "content": Verbatim(text)}


def _locate(skill: Skill, path: str) -> Path:
    """The real place of one of a skill's files."""
    if path in (MAIN_FILE, skill.file.name):
        return skill.file
    if skill.folder is None:
        raise ToolError("this skill has no other files")
    try:
        file = Path(os.path.realpath(skill.folder / path, strict=True))
    except (OSError, ValueError):
        file = None
    # One answer for both, so that it does not tell what exists outside.
    if file is None or not file.is_relative_to(skill.folder):
        raise ToolError(f"there is no {one_line(path)} inside this skill's folder")
    return file


def _other_files(skill: Skill) -> list[str]:
    def walk(folder: Path) -> Iterator[str]:
        for parent, folders, names in os.walk(folder):
            folders[:] = sorted(name for name in folders if not _is_clutter(name))
            for name in sorted(name for name in names if not _is_clutter(name)):
                path = str(Path(parent, name).relative_to(folder))
                with suppress(ToolError):
                    if _locate(skill, path) != skill.file:
                        yield well_formed(path)

    return list(islice(walk(skill.folder), _MAX_LISTED_FILES)) if skill.folder else []


def _is_clutter(name: str) -> bool:
    return name.startswith(".") or name in ("node_modules", "__pycache__")
