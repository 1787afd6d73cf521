"""Rules: instructions that come with the first file read that matches their globs."""

from collections.abc import Sequence
from pathlib import Path

import trio
from attrs import define, field

from aether_orchestra._core.context import ChildContext
from aether_orchestra._tools.skills.catalog import Skill, find_skills


@define
class Rules:
    """The rules that one child has yet to see. Globs start at any of `roots`."""

    _directories: Sequence[Path]
    _roots: Sequence[Path]
    _context: ChildContext
    _unseen: list[Skill] | None = field(default=None, init=False)
    _lock: trio.Lock = field(factory=trio.Lock, init=False)

    async def reminders(self, path: Path) -> str:
        """What to append to the content of the file at this real path."""
        if not self._directories:
            return ""
        inside = (path.relative_to(root) for root in self._roots if path.is_relative_to(root))
        spellings = {str(spelling) for spelling in (path, *inside)}
        async with self._lock:
            if self._unseen is None:
                found = await find_skills(self._directories, self._context)
                self._unseen = [rule for rule in found.values() if rule.globs and rule.body]
            due = [rule for rule in self._unseen if self._matches(rule, spellings)]
            self._unseen = [rule for rule in self._unseen if rule not in due]
        return "".join(f"\n\n<system-reminder>\n{rule.body}\n</system-reminder>" for rule in due)

    def _matches(self, rule: Skill, spellings: set[str]) -> bool:
        from wcmatch import glob

        flags = glob.GLOBSTAR | glob.BRACE | glob.DOTGLOB | glob.MATCHBASE

        def hit(patterns: list[str]) -> bool:
            patterns = [pattern.removeprefix("./") for pattern in patterns]
            return bool(patterns and glob.globfilter(list(spellings), patterns, flags=flags))

        try:
            wanted = hit([pattern for pattern in rule.globs if pattern[0] != "!"])
            return wanted and not hit([pattern[1:] for pattern in rule.globs if pattern[0] == "!"])
        except Exception as error:  # wcmatch has no public class for its limit on braces
            self._context.warn(f"The rule {rule.file} is left out: {error}")
            return False
