"""Whether the language tools could answer for a project."""

import os
from collections.abc import Mapping
from contextlib import suppress

import trio

from aether_orchestra._core.errors import ToolError
from aether_orchestra._tools.coding.lsp.languages import BY_SUFFIX, LANGUAGES, Language
from aether_orchestra._tools.toolset import ToolEnvironment
from aether_orchestra._tools.walk import walk

_MAX_ANSWERS = 256


class InstalledServers:
    """It looks once for each batch, so a server that is installed later is found."""

    def __init__(self, environment: ToolEnvironment) -> None:
        self._root = environment.settings.root
        self._answers: dict[tuple[str, str | None], bool] = {}
        self._looking = trio.Lock()

    async def serve_project(self, batch_id: str, environ: Mapping[str, str]) -> bool:
        """Whether one reads the project's files. A project with no code yet may get any."""
        if (key := (batch_id, environ.get("PATH"))) not in self._answers:
            async with self._looking:
                if key not in self._answers:
                    answer = await self._look(environ)
                    self._answers = dict(list(self._answers.items())[-_MAX_ANSWERS:]) | {
                        key: answer
                    }
        return self._answers[key]

    async def _look(self, environ: Mapping[str, str]) -> bool:
        installed: set[Language] = set()
        for language in LANGUAGES:
            with suppress(ToolError):
                language.command(environ)
                installed.add(language)
        if not installed:
            return False
        suffixes = {os.path.splitext(entry.name)[1] for entry in await walk(self._root)}  # noqa: PTH122
        written = {BY_SUFFIX[suffix] for suffix in suffixes & BY_SUFFIX.keys()}
        return not written or not installed.isdisjoint(written)
