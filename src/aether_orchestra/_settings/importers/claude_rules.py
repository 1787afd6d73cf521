"""Claude Code's names for tools, and its permission rules, such as `Bash(git push:*)`."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from attrs import frozen

from aether_orchestra._rules import Action, Effect, Rule
from aether_orchestra._settings.front_matter import BadMarkdown
from aether_orchestra._settings.importers import grants as our
from aether_orchestra._settings.importers.draft import Draft, listed
from aether_orchestra._settings.spelling import near_miss, squash
from aether_orchestra._util.text import one_line

# Each with the action that the pattern in its brackets is about.
_TOOLS: dict[str, tuple[tuple[str, ...], Action | None]] = {
    "Read": (our.READ, "read"),
    "Write": (our.WRITE, "edit"),
    "Edit": (our.EDIT, "edit"),
    "MultiEdit": (our.EDIT, "edit"),
    "Bash": (our.SHELL, "run"),
    "Grep": (our.GREP, "read"),
    "Glob": (our.FIND, "read"),
    "LS": (our.LIST, "read"),
    "LSP": (our.LSP, "read"),
    "WebFetch": (our.FETCH, "fetch"),
    "WebSearch": (our.SEARCH_WEB, None),
    "Agent": (our.SPAWN, "spawn"),
    "Task": (our.SPAWN, "spawn"),
}
_SPELLING = {name.lower(): name for name in _TOOLS}
# What a denial in another product's words, or in ours, can only mean.
_SYNONYMS = {
    synonym: name
    for name, synonyms in {
        "Bash": "shell sh terminal execute exec command runshellcommand runcommands runinterminal",
        "Read": "readfile view",
        "Write": "writefile create createfile",
        "Edit": "editfile editfiles replace patch applypatch update strreplace",
        "Grep": "search",
        "Glob": "find",
        "LS": "list listfiles",
        "WebFetch": "fetch",
        "Agent": "subagent spawn spawnsubagent",
    }.items()
    for synonym in synonyms.split()
}
_ABSENT = re.compile(
    r"Todo\w+|Notebook\w+|Task\w+|BashOutput|Kill\w+|\w+PlanMode|\w+Worktree|Cron\w+|Team\w+"
    r"|Skill|SlashCommand|AskUserQuestion|SendMessage|ToolSearch|PowerShell|Monitor"
)
_ENTRY = re.compile(r"([\w*.-]+)\s*(?:\((.*)\))?", re.DOTALL)
_PARAMETER = re.compile(r"(model|isolation|run_in_background|subagent_type|timeout):[^*]")
_MAX_BRACES = 3
_MAX_CHOICES = 20


def tools_named(name: str) -> tuple[str, ...]:
    """Ours, for a name without brackets."""
    if match := re.fullmatch(r"mcp__([^*]+?)(?:__([^*]*\*?))?", name):
        built_in = match[1] in ("coding", "subagents")  # There, this names some other server.
        return () if built_in else (f"{match[1]}__{match[2] or '*'}",)
    if name == "*":
        return ("*",)
    return _TOOLS[known][0] if (known := _SPELLING.get(name.lower())) else ()


@frozen
class Permissions:
    """Applies the entries that one file has under `key`. A path after one `/` starts at `base`."""

    draft: Draft
    key: str
    source: str
    root: Path
    base: Path

    def allow_only(self, entries: Sequence[str], besides: Sequence[str] = ()) -> None:
        """A tool that is listed only with patterns is limited to them."""
        parsed = [_parse(entry) or (entry, "") for entry in entries]
        whole = {name.lower() for name, pattern in parsed if not pattern}
        names, allowed = [], list[Rule]()
        for entry, (name, pattern) in zip(entries, parsed, strict=True):
            if pattern and name.lower() not in whole:
                rules = list(self._rules(_SPELLING.get(name.lower(), ""), pattern, "allow", entry))
                allowed += rules
                name = name if rules else entry
            names.append(name)
        self.draft.allow_only([*names, *besides], tools_named)
        origin = f'"{self.key}" in {self.source}'
        actions = dict.fromkeys(rule.action for rule in allowed)
        self.draft.add_rules([*(Rule(each, "deny", "*", origin) for each in actions), *allowed])

    def restrict(self, entries: Sequence[str], effect: Effect) -> None:
        """Raises `BadMarkdown` for an entry that cannot be read."""
        rules: list[Rule] = []
        for entry in entries:
            if not (parsed := _parse(entry)):
                raise self._unreadable(entry)
            name, pattern = parsed
            if name.startswith("mcp__") or name == "*":
                self._restrict_by_name(name, effect, entry)
                continue
            for tool in self._meant(name, entry):
                found = list(self._rules(tool, pattern, effect, entry)) if pattern else []
                rules += found
                if pattern and not found:
                    self.draft.dropped.append(f"{tool}, as {one_line(entry, 80)} cannot be checked")
                if not found:
                    self.withhold(_TOOLS[tool][0], effect, self._origin(entry))
        self.draft.add_rules(rules)

    def withhold(self, tools: Sequence[str], effect: Effect, origin: str) -> None:
        """These, and the tools of ours that would do the same."""
        tools = [*tools, *(our.RENAME if {*tools} & {*our.CHANGE} else ())]
        tools += our.GIT if {*tools} & {*our.READ} else ()
        if effect == "deny":
            self.draft.grants.remove(tools)
        else:
            self.draft.add_rules(Rule("call", effect, tool, origin) for tool in tools)

    def _restrict_by_name(self, name: str, effect: Effect, entry: str) -> None:
        origin = self._origin(entry)
        if ours := tools_named(name):
            self.withhold(ours, effect, origin)
        elif "*" in name:
            pattern = name.removeprefix("mcp__")
            built_in = (Rule("call", "allow", f"{s}__*", origin) for s in ("coding", "subagents"))
            self.draft.add_rules([Rule("call", effect, pattern, origin), *built_in])

    def _meant(self, name: str, entry: str) -> list[str]:
        """A restriction is read widely: by wildcard, by synonym, and misspelt."""
        if "*" in name:
            pattern = ".*".join(map(re.escape, name.split("*")))
            return [tool for tool in _TOOLS if re.fullmatch(pattern, tool, re.IGNORECASE)]
        word = squash(name.removeprefix("coding__").removeprefix("subagents__"))
        if known := _SPELLING.get(word) or _SYNONYMS.get(word):
            return [known]
        if re.fullmatch(_ABSENT.pattern, name, re.IGNORECASE):
            return []
        if meant := near_miss(name, _TOOLS):
            return [meant]
        # Claude Code gains tools all the time, and spells them all this way.
        if not re.fullmatch(r"(?:[A-Z][a-z]+)+", name):
            raise self._unreadable(entry)
        self.draft.dropped.append(f"{self._origin(entry)}, which names no tool here")
        return []

    def _unreadable(self, entry: str) -> BadMarkdown:
        meant = near_miss(re.split(r"\W", entry.strip())[0], _TOOLS, 0.6)
        fix = f'did you mean "{meant}"? ' if meant else ""
        return BadMarkdown(
            f"{self._origin(entry)} cannot be read, and cannot safely be ignored; {fix}"
            f'write each entry of "{self.key}" as a tool, or as Bash(rm *). '
            f"The tools are {listed(_TOOLS)} and mcp__SERVER__TOOL"
        )

    def _origin(self, entry: str) -> str:
        return f"{one_line(entry, 120)} in {self.source}"

    def _rules(self, tool: str, pattern: str, effect: Effect, entry: str) -> Iterator[Rule]:
        """None at all if the pattern cannot be checked here."""
        action, origin = _TOOLS.get(tool, ((), None))[1], self._origin(entry)
        if action is None or _PARAMETER.match(pattern):
            return
        if action == "run":
            # `npm test:*` is a prefix of whole words, and scripts have names like test:unit.
            for each in dict.fromkeys((re.sub(r"\s*:\*$", " *", pattern), pattern)):
                yield Rule(action, effect, each, origin)
        elif action == "spawn":
            yield from (Rule(action, effect, name.strip(), origin) for name in pattern.split(","))
        elif action == "fetch" and "://" in pattern and not pattern.startswith("domain:"):
            yield Rule(action, effect, f"{pattern.rstrip('*')}*", origin)
        elif action == "fetch":
            host = re.sub(r"^domain:\s*|\w+://|(?::\d+)?/.*|:\d+$", "", pattern)
            yield Rule(action, effect, host, origin, "domain")
        elif pattern.startswith("!") and effect != "allow":
            for path in self._paths(pattern[1:], wide=False):
                yield Rule(action, "allow", path, origin, "glob")
        else:
            for path in self._paths(pattern, wide=effect != "allow"):
                yield Rule(action, effect, path, origin, "glob")

    def _paths(self, pattern: str, *, wide: bool) -> Iterator[str]:
        """As in .gitignore. A restriction also covers what its author may have meant."""
        patterns = [re.sub(r"^\$\{?HOME\}?/", "~/", pattern)]
        for _ in range(_MAX_BRACES):
            patterns = [each for one in patterns for each in _without_first_braces(one)]
        for each in patterns:
            if each.startswith(("//", "~/")):
                yield each.removeprefix("/")
            elif each.startswith("/"):
                yield each[1:] or "**" if self.base == self.root else f"{self.base}{each}"
                yield from [each] if wide and each.strip("/*") else []
            elif each.startswith("../"):
                yield os.path.normpath(self.root / each)
            elif "/" in (each.removesuffix("/**") if wide else each).rstrip("/") or each == ".":
                yield os.path.normpath(each) if each.strip("./") else "**"
            else:
                yield f"**/{each.rstrip('/')}"


def _parse(entry: str) -> tuple[str, str] | None:
    """A tool's name and its pattern, which is empty if the entry covers the whole tool."""
    if not (match := _ENTRY.fullmatch(entry.strip())):
        return None
    pattern = (match[2] or "").strip()
    return match[1], "" if pattern in ("*", ":*", "*:*", "domain:*") else pattern


def _without_first_braces(pattern: str) -> list[str]:
    if not (match := re.search(r"\{([^{}]*,[^{}]*)\}", pattern)):
        return [pattern]
    if len(words := match[1].split(",")) > _MAX_CHOICES:
        raise BadMarkdown(f'"{one_line(pattern, 60)}" has over {_MAX_CHOICES} choices in braces')
    return [pattern[: match.start()] + word + pattern[match.end() :] for word in words]
