"""An agent's rules, applied where one child works."""

import glob
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Literal

from attrs import field, frozen

from aether_orchestra._core.errors import ToolError
from aether_orchestra._rules import patterns, programs
from aether_orchestra._rules.rules import AccessRules, Action, Rule
from aether_orchestra._rules.script import Command, UnreadableScript, commands_in
from aether_orchestra._util.text import one_line

_MAX_SHELLS = 8  # inside each other
_MAX_GLOB_MATCHES = 1000
_SCRATCH = ("/dev/", "/tmp/", "/private/tmp/")
_VERBS = {"edit": "change", "call": "use"}
# The child whose call this task is making with a person's approval.
_APPROVED: ContextVar[str | None] = ContextVar("approved", default=None)


class Refused(ToolError):
    """A rule stands in the way. If its effect is `ask`, a person may approve the call."""

    def __init__(self, rule: Rule, subject: str, allowed: list[str]) -> None:
        self.rule = rule
        self.what = f"{_VERBS.get(rule.action, rule.action)} {one_line(subject, 400)}"
        only = f" What is allowed: {one_line(', '.join(allowed), 800)}." if allowed else ""
        super().__init__(
            f"You may not {self.what}, by the rule {rule.origin}.{only} "
            "Nothing was done. Do not try another way to do it; say so in your report."
        )


def _covers_redirection(command: str, rule: Rule) -> bool:
    return rule.is_default or (">" in rule.pattern and patterns.matches_command(rule, command))


@frozen
class ChildRules:
    """Each `check_` method returns if the child may go ahead, and raises `Refused` if not.

    `directory` is the child's copy of the project at `root`. Paths are absolute.
    """

    rules: AccessRules = field(factory=AccessRules)
    root: Path = Path()
    directory: Path = Path()
    home: Path = Path()
    child_id: str = ""

    @contextmanager
    def approved(self) -> Iterator[None]:
        """For one call that a person has approved: rules that ask pass, and denials still hold."""
        token = _APPROVED.set(self.child_id)
        try:
            yield
        finally:
            _APPROVED.reset(token)

    def check_path(self, path: Path, *, write: bool = False) -> None:
        """Both the path and where it leads must pass. What cannot be read cannot be changed."""
        if self.rules.lists:
            self._check_path("read", path, defaults=not write)
            if write:
                self._check_path("edit", path)

    def may_read(self, path: Path) -> bool:
        """Whether a search, a listing or a diff may show this."""
        try:
            self.check_path(path)
        except Refused:
            return False
        return True

    def check_command(self, script: str, cwd: Path) -> None:
        """Judge each command that the text shows, and the files that well-known ones name."""
        if not self.rules.limit("run", "read", "edit"):
            return
        try:
            self._check_script(script, cwd, 0)
        except UnreadableScript as error:
            raise ToolError(
                f"The command was not run. It must be checked against your rules, and {error}."
            ) from None

    def check_url(self, url: str) -> None:
        self._check("fetch", url, lambda rule: patterns.matches_url(rule, url))

    def check_tool(self, name: str) -> None:
        self._check("call", name, lambda rule: patterns.matches_name(rule, name))

    def check_spawn(self, agent_name: str) -> None:
        self._check("spawn", agent_name, lambda rule: patterns.matches_name(rule, agent_name))

    def may_offer(self, action: Literal["spawn", "call"], name: str) -> bool:
        """Whether to offer the agent or the tool, though a person may have to approve."""
        rule = self.rules.objection(action, lambda rule: patterns.matches_name(rule, name))
        return rule is None or rule.effect == "ask"

    def summary(self) -> str:
        """What a child would otherwise learn by a refusal, or from a search never."""
        lines = []
        if hidden := [rule for rule in self.rules.about("read") if rule.effect != "allow"]:
            names = one_line(", ".join(dict.fromkeys(rule.pattern for rule in hidden)), 600)
            lines.append(
                f"Rules close some files to you, and searches and listings leave them out: {names}"
            )
        default = self.rules.default("run")
        if default and default.effect == "deny" and (allowed := self._exceptions(default)):
            lines.append(f"You may run only these commands: {one_line(', '.join(allowed), 800)}")
        return "\n".join(lines)

    def _exceptions(self, default: Rule) -> list[str]:
        siblings = next(rules for rules in self.rules.lists if default in rules)
        found = [r.pattern for r in siblings if (r.action, r.effect) == (default.action, "allow")]
        # Claude's `npm test:*` stands beside `npm test *`, which says it more plainly.
        return [each for each in found if f"{each.removesuffix(':*')} *" not in found]

    def _check(self, action: Action, subject: str, matches: Callable[[Rule], bool]) -> None:
        rule = self.rules.objection(action, matches)
        if rule is None or (rule.effect == "ask" and _APPROVED.get() == self.child_id):
            return
        raise Refused(rule, subject, self._exceptions(rule) if rule.is_default else [])

    def _check_path(self, action: Action, path: Path, *, defaults: bool = True) -> None:
        if not self.rules.limit(action):
            return
        real = Path(os.path.realpath(path))
        is_folder = os.path.isdir(real)  # noqa: PTH112  # This cannot raise.
        shown = os.path.normpath(path).removeprefix(f"{self._projects[0]}/")
        for each in dict.fromkeys((Path(os.path.normpath(path)), real)):
            # An exception cannot open a file in a folder that is closed as a whole.
            excepts = any(r.effect == "allow" for r in self.rules.about(action))
            for at in (*(reversed(each.parents) if excepts else ()), each):
                # A folder is open unless a rule names it: some of what it holds may be allowed.
                folder = at != each or (is_folder and action == "read")
                spellings = self._spellings(at, "/" if is_folder and not folder else "")
                matches = partial(self._matches, spellings, folder, defaults)
                self._check(action, shown, matches)

    def _matches(
        self, spellings: tuple[list[str], list[str]], folder: bool, defaults: bool, rule: Rule
    ) -> bool:
        if folder and rule.syntax != "glob":
            return False
        if rule.is_default:
            return defaults
        relative, absolute = spellings
        if anchored := self._anchored.get(rule):
            return any(patterns.matches_path(rule, each, absolute) for each in anchored)
        if rule.syntax == "wildcard":  # Such a pattern may begin with `./`, or match anywhere.
            relative = [*relative, *(f"./{each}" for each in relative)] or absolute
        return patterns.matches_path(rule, rule.pattern, relative)

    def _spellings(self, path: Path, end: str = "") -> tuple[list[str], list[str]]:
        """From the project and from the root. A worktree's file counts as the project's."""
        text = str(path)
        for project in self._projects:
            if text == project or text.startswith(f"{project}/"):
                inside = text[len(project) + 1 :]
                return [inside + end] if inside else [], [str(self.root / inside) + end]
        return [], [text + end]

    @cached_property
    def _projects(self) -> list[str]:
        return [os.path.realpath(self.directory), str(self.directory), str(self.root)]

    @cached_property
    def _anchored(self) -> dict[Rule, set[str]]:
        """Each absolute pattern, as it is written and with the links at its start followed."""
        found = {}
        for rule in (*self.rules.about("read"), *self.rules.about("edit")):
            if match := re.match(r"(~?)((?:/[^/*?\[\\]+(?=/|$))*)(/.*|$)", rule.pattern, re.S):
                start = f"{self.home if match[1] else ''}{match[2]}"
                starts = {start, os.path.realpath(start).rstrip("/") if start else ""}
                quote = glob.escape if rule.syntax == "glob" else str
                found[rule] = {f"{quote(each)}{match[3]}" for each in starts}
        return found

    def _check_script(self, script: str, cwd: Path, depth: int) -> None:
        if depth > _MAX_SHELLS:
            raise UnreadableScript("it is nested too deeply")
        self._check("run", script, lambda rule: patterns.matches_script(rule, script))
        places: dict[tuple[int, ...], Path] = {(): cwd}
        for command in commands_in(script):
            scope = command.scope
            here = next(places[s] for n in range(len(scope), -1, -1) if (s := scope[:n]) in places)
            self._check_simple(command, here, depth)
            words = [word.value for word in command.words if not word.value.startswith("-")]
            if words[:1] in (["cd"], ["pushd"]):
                places[scope] = here / self._expanded(words[1] if words[1:] else "~", here)

    def _check_simple(self, command: Command, cwd: Path, depth: int) -> None:
        written = " ".join(word.written for word in command.words)

        def check(text: str, *, defaults: bool) -> None:
            def matches(rule: Rule) -> bool:
                return defaults if rule.is_default else patterns.matches_command(rule, text)

            self._check("run", written, matches)

        def is_folder(name: str) -> bool:
            return os.path.isdir(cwd / self._expanded(name, cwd))  # noqa: PTH112

        # A command must be allowed as it is written. Its other spellings can only be denied.
        if written:
            check(written, defaults=command.words[0].written != "cd")
        for words in programs.spellings([word.value for word in command.words]):
            check(" ".join(words), defaults=False)
            if (script := programs.script_of(words)) is not None:
                self._check_script(script, cwd, depth + 1)
            for action, name in programs.files_of(words, is_folder):
                self._check_argument(action, name, cwd)
        for operator, target in command.redirects:
            self._check_argument("edit" if ">" in operator else "read", target.value, cwd)
            # To allow `git diff *` is not to allow writing a file with it.
            path = cwd / self._expanded(target.value, cwd).replace("\0", "")
            if ">" in operator and not self._is_scratch(path):
                text = f"{written} {operator} {target.written}".strip()
                self._check("run", text, partial(_covers_redirection, text))

    def _check_argument(self, action: Action, name: str, cwd: Path) -> None:
        if not self.rules.limit("read", "edit") or "\0" in name:
            return
        name = self._expanded(name, cwd)
        found = islice(glob.iglob(name, root_dir=cwd), _MAX_GLOB_MATCHES)  # noqa: PTH207
        for path in [cwd / each for each in found] or [cwd / name]:
            # What is not there may be no file at all, but a flag's value.
            if action == "read" and not os.path.lexists(path):
                continue
            if action == "edit":
                self._check_path("read", path, defaults=False)
            self._check_path(action, path, defaults=not self._is_scratch(path))

    def _is_scratch(self, path: Path) -> bool:
        real = os.path.realpath(path)
        temporary = real.startswith(_SCRATCH) and not self._spellings(Path(real))[0]
        return temporary or os.path.normpath(path).startswith("/dev/")

    def _expanded(self, name: str, cwd: Path) -> str:
        name = re.sub(r"^(?:~|\$HOME|\$\{HOME\})(?=/|$)", lambda _: str(self.home), name)
        return re.sub(r"^(?:\$PWD|\$\{PWD\}|\$\(pwd\))(?=/|$)", lambda _: str(cwd), name)
