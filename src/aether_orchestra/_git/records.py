"""What is stored of a child's changes. A released spelling never changes."""

import json
import logging
import os
from pathlib import Path

from attrs import field, frozen

from aether_orchestra._core.outcomes import Changes
from aether_orchestra._util.text import well_formed

logger = logging.getLogger("aether_orchestra")

VERSION = 2
TAKEN_BACK = "-"  # in `Landed.files`: a child that started from this one undid its change
UNFINISHED = "unfinished"  # the `reason` of a child that was stopped
_KEYS = (
    *("child_id", "batch_id", "root", "origin", "common", "name", "prefix", "base", "result"),
    *("applied", "open", "paths", "crlf", "insertions", "deletions", "conflicts_with"),
    *("version", "head", "task_id", "agent_name", "sandboxed", "reason", "summary", "ignored"),
    *("stranded", "sources", "history", "superseded", "resolved_at", "discarded"),
)


@frozen
class Landed:
    """What `apply` has written of a child's work.

    `files` has the results that went into the working tree at `top`, each with the blob that its
    paths had before, or "" for none. `committed` are those that went onto a branch.
    """

    top: str = ""
    files: dict[str, dict[str, str]] = field(factory=dict)
    committed: list[str] = field(factory=list)

    def in_files(self, top: Path) -> dict[str, dict[str, str]]:
        return self.files if self.top == str(top) else {}

    def as_text(self) -> str:
        return json.dumps({"top": self.top, "files": self.files, "committed": self.committed})


@frozen(kw_only=True)
class Saved:
    """One child's work: from the commit `base` to its child, `result`.

    `origin` is the directory that it was copied from, where the user was at the commit `head`.
    `paths` are from the repository's top, and `prefix` is the project's. While `open`, the
    worktree's files are the truth, and `result` may be behind them.
    """

    child_id: str
    batch_id: str
    root: str
    origin: str
    common: str
    name: str
    prefix: str
    base: str
    result: str = ""
    applied: str = ""  # in version 1, the `result` that was last applied
    open: bool = False
    paths: list[str] = field(factory=list)
    crlf: list[str] = field(factory=list)
    insertions: int = 0
    deletions: int = 0
    conflicts_with: list[str] = field(factory=list)
    version: int = VERSION
    head: str = ""
    task_id: str = ""
    agent_name: str = ""
    sandboxed: bool = False
    reason: str = ""  # how it last ended
    summary: str = ""
    ignored: list[str] = field(factory=list)  # those of `paths` that git ignores
    stranded: str = ""  # what `result` lacks, and where that is
    sources: list[str] = field(factory=list)  # the children that it started from
    history: list[str] = field(factory=list)  # earlier results, its own and theirs, that it has
    superseded: int = 0  # how many of those are from before a conflict gave it a new `base`
    resolved_at: float = 0.0
    discarded: bool = False
    landed: Landed = field(factory=Landed)  # from a file of its own

    @property
    def is_applied(self) -> bool:
        return self.result in self.landed.files or self.result in self.landed.committed

    @property
    def is_wanted(self) -> bool:
        """Whether deleting it would lose work."""
        waiting = (self.paths or self.landed.files) and self.result and not self.is_applied
        return bool(waiting or self.open or self.stranded)

    @property
    def top(self) -> Path:
        return Path(self.root).joinpath(*(".." for _ in Path(self.prefix).parts)).resolve()

    @property
    def results(self) -> list[str]:
        """Each result that it has, oldest first."""
        return list(dict.fromkeys(filter(None, (*self.history, self.result))))

    @property
    def since_base(self) -> list[str]:
        """Those of `results` that were made on `base`."""
        return [each for each in self.results if each not in self.history[: self.superseded]]

    @property
    def commits(self) -> list[str]:
        return list(filter(None, (self.base, *self.results)))

    @property
    def changes(self) -> Changes:
        files, others = self.shown(self.paths), tuple(self.conflicts_with)
        return Changes(files, self.insertions, self.deletions, others, applied=self.is_applied)

    def shown(self, paths: list[str]) -> tuple[str, ...]:
        """Paths as results give them: from the project's root."""
        return tuple(well_formed(os.path.relpath(f"/{p}", f"/{self.prefix}")) for p in paths)

    def as_text(self) -> str:
        return json.dumps({key: getattr(self, key) for key in _KEYS})


def read_saved(path: Path) -> Saved | None:
    try:
        return Saved(**{"version": 1, **json.loads(path.read_bytes())})
    except (OSError, ValueError, TypeError) as error:
        logger.debug("%s cannot be read: %s", path, error)
        return None


def read_landed(path: Path) -> Landed:
    try:
        return Landed(**json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        return Landed()


def write_whole(path: Path, text: str) -> None:
    draft = path.with_name(f"{path.name}.new")
    draft.write_text(text)
    draft.replace(path)
