"""What a child does, logged as it happens.

Tools write here, the journal takes what is new with each entry, and `_agent/claims.py` compares
the whole with the report. A file's name is relative to the child's directory, so that it holds in
another copy of that directory, or absolute if the file lies outside.
"""

import sys
import time
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath
from typing import Literal, NamedTuple, TypeAlias

from attrs import define, field, frozen

from aether_orchestra._core.messages import Message, ToolMessage
from aether_orchestra._core.outcomes import Command, UnsupportedClaim
from aether_orchestra._core.transcript import unanswered
from aether_orchestra._core.versions import Versions
from aether_orchestra._util.text import well_formed

STOPPED = -1
MAX_COMMAND_CHARS = 2000
# Linux dates files by CLOCK_REALTIME_COARSE, which runs up to a tick behind the usual clock.
_FILE_CLOCK = 5 if sys.platform == "linux" else time.CLOCK_REALTIME

Kind: TypeAlias = Literal[
    "began",
    "used",  # any tool
    "spawned",
    "read",
    "changed",
    "shown",  # the file, or any under the folder, may have been seen
    "may_read",  # something ran that can read any file unseen
    "may_change",  # or change it too
    "ran",  # a command, which can do the same unless it is watched
    "watched",  # all that the command of this number changed in the repository is known
    "maybe_changed",  # during a command of its own, but perhaps by someone else
    "corrected",  # it has been sent back for a claim
    "isolated",  # its changes went to a worktree of its own
    "root",  # a folder that its tools take paths from
    "started",
    "ended",
]


@frozen
class Action:
    """One fact. `name` is a file's or a command line, and `at` a time on the files' clock."""

    kind: Kind
    name: str = ""
    at: float = 0.0
    number: int = 0  # of a command, among the child's in one batch
    exit_code: int = 0


class Finding(NamedTuple):
    """A claim, and the names that it can mean. Unless `sure`, only exact changes can uphold it."""

    claim: UnsupportedClaim
    names: tuple[str, ...]
    sure: bool


@define
class ActionLog:
    """One child's actions in one batch. A follow-up has those of its past batches in `earlier`.

    `versions` is not journalled: a child that is resumed starts without it.
    """

    earlier: "ActionLog | None" = None
    findings: Sequence[Finding] = ()
    versions: dict[str, Versions] = field(factory=dict)
    _facts: dict[Kind, dict[str, float]] = field(factory=dict)
    _commands: dict[int, Command] = field(factory=dict)
    _unsaved: list[Action] = field(factory=list)

    @classmethod
    def of(cls, actions: Iterable[Action]) -> "ActionLog":
        log = cls()
        for action in actions:
            log._apply(action)
        return log

    def recall(self, earlier: Iterable[Action]) -> None:
        self.earlier = ActionLog.of(earlier)

    def begin(self, history: tuple[Message, ...]) -> None:
        """Note the start of work, allowing for what a child with a past may have done unlogged."""
        past = [each for each in (self, self.earlier) if each]
        times = (each.time_of("began") for each in past)
        began = min((at for at in times if at is not None), default=0.0)
        self.note("began")
        if (
            unanswered(history)
            or (self.earlier and self.earlier.time_of("spawned") is not None)
            or (not began and any(isinstance(message, ToolMessage) for message in history))
        ):
            self.note("may_change", at=began)

    def record_findings(self, findings: Iterable[Finding]) -> None:
        self.findings = tuple(findings)

    def note(self, kind: Kind, name: str = "", *, at: float | None = None) -> None:
        """Record a fact, unless it is known. For `may_change`, call this before the act."""
        known = self._facts.get(kind, {}).get(name)
        if known is None or (at is not None and at < known):
            if at is None:
                at = file_time() if kind in ("began", "may_change", "ran") else 0.0
            self._add(Action(kind, name, at))

    def start(self, command: str) -> int:
        """Record a command that is about to run, and return its number, for `end`."""
        self.note("ran")
        if len(command) > MAX_COMMAND_CHARS:
            command = f"{command[: MAX_COMMAND_CHARS - 1]}…"
        self._add(Action("started", command, number=(number := len(self._commands))))
        return number

    def end(self, number: int, exit_code: int) -> None:
        self._add(Action("ended", number=number, exit_code=exit_code))

    def change(self, name: str, versions: Versions | None) -> None:
        """Record a change to a file. Only one that was seen from its start can be found undone."""
        known = any(name in log.names("changed") for log in (self, self.earlier) if log)
        first = self.versions.pop(name, None)
        if versions and (first or not known):
            self.versions[name] = first.then(versions) if first else versions
        self.note("changed", name)

    def forget_texts(self) -> None:
        """Keep only what tells whether a sibling later puts a file back as it was."""
        self.versions = {name: Versions(each.original) for name, each in self.versions.items()}

    def all_watched(self) -> bool:
        """Whether each change that it can have made in the repository is in the log."""
        watched = self._facts.get("watched", {})
        return self.time_of("may_change") is None and len(watched) == len(self._commands)

    def names(self, kind: Kind) -> Iterable[str]:
        return self._facts.get(kind, ())

    def time_of(self, kind: Kind) -> float | None:
        """When a fact without a name first held, or None if it does not."""
        return self._facts.get(kind, {}).get("")

    def actions(self) -> tuple[Action, ...]:
        """What `of` needs to make this log again."""
        facts = (Action(k, *fact) for k, names in self._facts.items() for fact in names.items())
        commands = self._commands.items()
        starts = (Action("started", each.command, number=n) for n, each in commands)
        codes = ((n, each.exit_code) for n, each in commands)
        ends = (Action("ended", number=n, exit_code=code) for n, code in codes if code is not None)
        return (*facts, *starts, *ends)

    def extend(self, actions: Iterable[Action]) -> None:
        """Record what the child has done in another process."""
        for action in actions:
            self._add(action)

    def take_unsaved(self) -> tuple[Action, ...]:
        unsaved, self._unsaved = self._unsaved, []
        return tuple(unsaved)

    def put_back(self, unsaved: Sequence[Action]) -> None:
        """Have the next entry carry what the journal failed to take."""
        self._unsaved[:0] = unsaved

    def commands(self) -> Sequence[Command]:
        return tuple(self._commands.values())

    def unsupported(self, exact: Sequence[str] | None) -> tuple[UnsupportedClaim, ...]:
        """`exact` are a worktree's changes: they clear claims, and decide those left open."""
        if exact is None or not self.findings:
            return tuple(each.claim for each in self.findings if each.sure)
        changed = with_folders(exact)
        return tuple(each.claim for each in self.findings if changed.isdisjoint(each.names))

    def _add(self, action: Action) -> None:
        self._apply(action)
        self._unsaved.append(action)

    def _apply(self, action: Action) -> None:
        if action.kind == "started":
            self._commands[action.number] = Command(action.name)
        elif action.kind == "ended":
            if started := self._commands.get(action.number):
                self._commands[action.number] = Command(started.command, action.exit_code)
        else:
            facts = self._facts.setdefault(action.kind, {})
            facts[action.name] = min(action.at, facts.get(action.name, action.at))


def file_time() -> float:
    """Now, on the clock that dates files."""
    return time.clock_gettime(_FILE_CLOCK)


def with_folders(names: Iterable[str]) -> set[str]:
    """The names, and those of all the folders that they lie in."""
    return {str(each) for path in map(PurePosixPath, names) for each in (path, *path.parents)}


def name_of(path: Path, directory: Path) -> str:
    """A file's name in the action log. Both paths are real."""
    return "." if path == directory else well_formed(str(path).removeprefix(f"{directory}/"))
