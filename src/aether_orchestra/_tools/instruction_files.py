"""A project's AGENTS.md and its kind, for the prompt of an imported agent.

Children can write these files, so they are only text: nothing in them runs, and neither a link
nor an `@path` leads out of the project or past the agent's rules.
"""

import os
import re
from collections.abc import Iterator
from html import escape
from pathlib import Path

from attrs import define, field

from aether_orchestra._core.context import ChildContext
from aether_orchestra._rules import ChildRules
from aether_orchestra._settings.definitions import AgentDefinition
from aether_orchestra._settings.front_matter import BadMarkdown, read_text
from aether_orchestra._tools.access import child_rules
from aether_orchestra._tools.toolset import ToolEnvironment

MAX_CHARS = 100_000
_MAX_DEPTH = 5
_MAX_FILES = 100
# Claude Code and Gemini CLI bring in a file that is named like this, outside code.
_IMPORTING = re.compile(r"(?:CLAUDE|GEMINI)[\w.]*\.md")
_IMPORT = re.compile(r"(?s:```.*?(?:```|\Z))|`[^`\n]*`|(?<!\S)@([\w./-]{0,300}\w)")


def project_instructions(
    agent: AgentDefinition, context: ChildContext, environment: ToolEnvironment
) -> str:
    """From the project's root, even for a child in a worktree, so that siblings share the text."""
    root = environment.settings.root
    reader = _Reader(root, child_rules(context, environment), context)
    sections = ["# The project's instructions"]
    for names in agent.instruction_files:
        if name := next((each for each in names if os.path.lexists(root / each)), None):
            imports = _IMPORTING.fullmatch(Path(name).name)
            sections += reader.sections(root / name, _MAX_DEPTH if imports else 0)
    return "\n\n".join(sections) if sections[1:] else ""


@define
class _Reader:
    _root: Path
    _rules: ChildRules
    _context: ChildContext
    _seen: set[Path] = field(factory=set)
    _room: int = MAX_CHARS

    def sections(self, path: Path, depth: int) -> Iterator[str]:
        """The file, then those that it imports, each once."""
        real, name = Path(os.path.realpath(path)), os.path.relpath(path, self._root)
        if real in self._seen or not self._rules.may_read(path):
            return
        self._seen.add(real)
        try:
            text = self._text(real)
        except BadMarkdown as error:
            self._context.warn(f"{name} is left out of the prompt: {error}")
            return
        if len(text) > self._room:
            self._context.warn(f"{name} is cut short: instructions hold {MAX_CHARS:,} characters")
            text = f"{text[: self._room]}\n[The rest of this file is left out.]"
        self._room = max(self._room - len(text), 0)
        if text:
            body = text.replace("</file>", "&lt;/file>")
            yield f'<file path="{escape(name)}">\n{body}\n</file>'
        for match in _IMPORT.finditer(text) if depth and self._room else ():
            named = match[1] and path.parent / match[1]
            # An @ also begins the names of people and packages.
            if named and len(self._seen) < _MAX_FILES and os.path.isfile(named):  # noqa: PTH113
                yield from self.sections(named, depth - 1)

    def _text(self, real: Path) -> str:
        if not real.is_relative_to(self._root):
            raise BadMarkdown("it leads out of the project")
        return read_text(real).strip()
