"""Comparing a report's artifacts with what the child was seen to do.

A claim is listed only if it is unsupported under every reading of its path. The cost is a few
`stat` calls for each artifact and one read of each changed file. No folder is ever listed.
"""

import math
import os
import re
import sys
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from aether_orchestra._core.actions import Finding, Kind, name_of, with_folders
from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.errors import WorktreeError
from aether_orchestra._core.messages import AssistantMessage, ToolMessage
from aether_orchestra._core.outcomes import Artifact, Report, UnsupportedClaim
from aether_orchestra._core.versions import ABSENT, Versions
from aether_orchestra._git.status import WorkingTree, read_small
from aether_orchestra._util.paths import real

MAX_CLAIMS = 1000
_MAX_PATH_CHARS = 4096
_COARSE_SECONDS = 2  # FAT's clock, the coarsest
_PLACE_IN_FILE = re.compile(r"[:#]| \(|\(\d|,? lines? \d")
_MOVING = re.compile(r"\bmv\b|\bmov(e|ing)|renam", re.IGNORECASE)
_WILDCARD = re.compile(r"[^/]*[*?{].*")
_METADATA = re.compile(r"\b(?:ch(?:mod|own|grp)|touch|setfacl|xattr)\b[^;&|\n]*")
_REMOVAL = re.compile(r"\b(?:rm|mv|unlink)\b[^;&|\n]*")
_PUT_AWAY = re.compile(r"\bgit stash\b|\bgit commit\b.*\bgit (?:checkout|switch)\b", re.DOTALL)
_REMOTE = re.compile(r"\b(?:ssh|scp|rsync|docker|podman|kubectl|gh|glab|curl|aws|gcloud|gsutil)\b")
_LOCAL_TOOLS = ("coding__", "subagents__", "acp__read", "acp__search", "acp__edit", "acp__execute")

_MISSING = "it does not exist"
_UNREAD = "said to be read, but no tool call read it"
_NO_TOOL = "said to be {}, but the child used no tool"
_UNWRITTEN = "said to be modified, but no tool call changed it"
_OLD = "said to be modified, but it has not changed since the child began"
_UNTOUCHED = "said to be modified, but none of the child's commands or tool calls changed it"
_UNDONE = "said to be modified, but it is as it was: the change has been undone, or was none"


async def judge(
    report: Report,
    context: ChildContext,
    project: Path,
    prompts: Iterable[object],
    tree: WorkingTree | None,
) -> list[UnsupportedClaim]:
    """Put the findings on a report in the action log, and return the changes that did not happen.

    Files among `prompts` count as read. `tree` is where the child's commands were watched.
    """
    context.state.actions.record_findings(())
    if not report.artifacts:
        return []
    if len(report.artifacts) > MAX_CLAIMS:
        context.warn(f"Only the first {MAX_CLAIMS:,} artifacts were compared with the evidence.")
    known = _Claims(context, project, [each for each in prompts if isinstance(each, Path)])
    claims = {(each.path, each.relation): each for each in report.artifacts[:MAX_CLAIMS]}
    found = {artifact: known.finding(artifact) for artifact in claims.values()}
    if tree:
        with suppress(WorktreeError):
            found |= await known.ruled_out_in(tree)
    context.state.actions.record_findings(filter(None, found.values()))
    return [f.claim for a, f in found.items() if f and f.sure and a.relation == "modified"]


class _Claims:
    def __init__(self, context: ChildContext, project: Path, prompts: Sequence[Path]) -> None:
        state, self._project = context.state, project
        self._messages = context.transcript.messages
        self._directory = real(context.directory)
        self._logs = [
            actions
            for each in (state, *state.descendants())
            for actions in (each.actions, each.actions.earlier)
            if actions
        ]
        self._roots = dict.fromkeys(
            [self._directory, *(self._directory / name for name in self._names("root"))]
        )
        self._own = state.actions
        self._open: dict[Artifact, list[Path]] = {}  # changes that only times or names support
        self._changed = with_folders(map(_folded, self._names("changed", "maybe_changed")))
        self._seen = self._changed | with_folders(map(_folded, self._names("read")))
        self._shown = self._names("shown") | set(map(self._name, self._with_copies(prompts)))
        times = (log.time_of(kind) for log in self._logs for kind in ("may_change", "ran"))
        self._since = min((at for at in times if at is not None), default=math.inf)
        self._may_read = self._since < math.inf or bool(self._names("may_read"))
        self._used = self._may_read or bool(self._names("used"))

    def finding(self, artifact: Artifact) -> Finding | None:
        given = artifact.path.strip().removeprefix("file://")
        if "://" in given or not given:
            return None  # not a file
        spellings = _spellings(given) if len(given) <= _MAX_PATH_CHARS and "\0" not in given else []
        spelt = map(os.path.expanduser, spellings)
        paths = self._with_copies([root / each for each in spelt for root in self._roots])
        links = (name_of(real(path.parent) / path.name, self._directory) for path in paths)
        names = tuple(dict.fromkeys((*map(self._name, paths), *links)))  # A link is a file too.
        modified = artifact.relation == "modified"
        if not (self._changed if modified else self._seen).isdisjoint(map(_folded, names)):
            if modified and self._is_undone(names):
                return Finding(UnsupportedClaim(artifact.path, _UNDONE), (), sure=True)
            return None
        if modified and self._was_sent_elsewhere(spellings):
            return None
        sure, why = True, None
        if present := [path for path in paths if not _is_missing(path)]:
            if modified:
                why = self._why_unchanged(present)
            elif artifact.relation == "read":
                why = self._why_unread(present)
        elif not (self._may_read and self._was_named(spellings)):
            # A command may have deleted it. Only exact changes can tell, and only inside.
            sure = not any(map(self._may_have_gone, paths))
            if sure or (modified and not any(name.startswith("/") for name in names)):
                why = _MISSING
        if modified and not (why and sure):
            self._open[artifact] = list(map(real, paths))
        return Finding(UnsupportedClaim(artifact.path, why), names, sure) if why else None

    async def ruled_out_in(self, tree: WorkingTree) -> dict[Artifact, Finding]:
        """Decide what `finding` left open, if all that the child's commands changed is known."""
        if not self._open or not all(log.all_watched() for log in self._logs):
            return {}
        seen = await tree.seen_by_status({path for each in self._open.values() for path in each})
        return {
            artifact: Finding(
                UnsupportedClaim(artifact.path, _UNTOUCHED if present else _MISSING), (), sure=True
            )
            for artifact, paths in self._open.items()
            for present in [[path for path in paths if not _is_missing(path)]]
            if seen.issuperset(present or paths) and not any(map(_is_folder, present))
            if not any(map(self._may_not_show, paths))
            # One command can make a file and delete it.
            if present or not self._was_named(_spellings(artifact.path))
        }

    def _may_not_show(self, path: Path) -> bool:
        """Whether its own commands may have changed a file in a way that its content hides."""
        script = "\n".join(self._commands)
        signs = (path.name, "*", " -R", "{}", "$")
        metadata = (sign in part for part in _METADATA.findall(script) for sign in signs)
        return any(metadata) or bool(_PUT_AWAY.search(script))

    def _is_undone(self, names: Sequence[str]) -> bool:
        versions = {n: self._own.versions.get(n) for n in names if _folded(n) in self._changed}
        if any(self._may_not_show(Path(name)) for name in versions):
            return False
        if any(each and self._has_cleaned_up(name, each) for name, each in versions.items()):
            return False
        others = {n for log in self._logs if log is not self._own for n in log.names("changed")}
        unseen = not self._own.all_watched()  # Then it may have rewritten its own words.
        with suppress(OSError):
            return all(
                each is not None
                and name not in others
                and (Versions(each.original) if unseen else each).is_undone_in(
                    read_small(self._directory / name)
                )
                for name, each in versions.items()
            )
        return False

    def _has_cleaned_up(self, name: str, versions: Versions) -> bool:
        """To make a file and delete it is to have changed it."""
        removals = _REMOVAL.findall("\n".join(self._commands))
        return versions.original == ABSENT and any(Path(name).name in each for each in removals)

    def _was_sent_elsewhere(self, spellings: list[str]) -> bool:
        """A server or a command can change a file of the same name on another machine."""
        return any(each in self._outgoing for each in spellings if each)

    @cached_property
    def _outgoing(self) -> str:
        calls = (c for m in self._messages if isinstance(m, AssistantMessage) for c in m.calls)
        worked = {
            m.call_id
            for m in self._messages
            if isinstance(m, ToolMessage) and not m.result.is_error
        }
        sent = (
            c.arguments for c in calls if c.id in worked and not c.name.startswith(_LOCAL_TOOLS)
        )
        external = self._names("may_change")
        return "\n".join([*(sent if external else ()), *filter(_REMOTE.search, self._commands)])

    @cached_property
    def _commands(self) -> list[str]:
        return [each.command for log in self._logs for each in log.commands()]

    def _why_unchanged(self, paths: list[Path]) -> str | None:
        if self._since == math.inf:
            return _UNWRITTEN if self._used else _NO_TOOL.format("modified")
        # A folder's own time says nothing of what is deep inside it.
        if any(_is_folder(p) or self._is_new(p) or self._may_have_moved(p) for p in paths):
            return None
        return None if any(self._is_new(real(path)) for path in paths) else _OLD

    def _why_unread(self, paths: list[Path]) -> str | None:
        if self._may_read or not self._shown.isdisjoint(with_folders(map(self._name, paths))):
            return None
        if not self._used:
            return _NO_TOOL.format("read")
        return None if any(map(_is_folder, paths)) else _UNREAD

    def _may_have_gone(self, path: Path) -> bool:
        """Removing an entry dates the folder that held it."""
        if self._since == math.inf:
            return False
        folder = next((each for each in path.parents if not _is_missing(each)), path)
        return self._is_new(real(folder)) or self._may_have_moved(folder / "_")

    def _may_have_moved(self, path: Path) -> bool:
        """Moving a folder dates it and its new parent, but not the files in it.

        So does an edit in each of the two, which is far more common. But an edit sets a folder's
        mtime too, so where that is as new, it takes a hint that anything was moved.
        """
        return any(
            self._is_new(each) and self._is_new(each.parent) and (self._moves or _was_moved(each))
            for each in path.parents
            if not self._directory.is_relative_to(each)
        )

    @cached_property
    def _moves(self) -> bool:
        return any(map(_MOVING.search, (self._traffic, *self._commands)))

    def _is_new(self, path: Path) -> bool:
        """By ctime, which, unlike mtime, no program can set back."""
        try:
            changed = path.lstat().st_ctime
        except OSError:
            return True
        return changed + _COARSE_SECONDS * changed.is_integer() >= self._since

    def _was_named(self, spellings: list[str]) -> bool:
        """A command or a server can reach files that are not here: in git's history, say."""
        return any(spelling in self._traffic for spelling in spellings if spelling)

    @cached_property
    def _traffic(self) -> str:
        calls = (c for m in self._messages if isinstance(m, AssistantMessage) for c in m.calls)
        arguments = {call.id: call.arguments for call in calls}
        return "\n".join(
            f"{arguments.get(message.call_id)}\n{message.result.text}"
            for message in self._messages
            if isinstance(message, ToolMessage) and not message.result.is_error
        )

    def _names(self, *kinds: Kind) -> set[str]:
        return {name for actions in self._logs for kind in kinds for name in actions.names(kind)}

    def _with_copies(self, paths: Sequence[Path]) -> list[Path]:
        """In a worktree, a path into the project also stands for the child's copy of the file."""
        if self._directory == self._project:
            return list(paths)
        inside = (path for path in paths if path.is_relative_to(self._project))
        return [*paths, *(self._directory / path.relative_to(self._project) for path in inside)]

    def _name(self, path: Path) -> str:
        return name_of(real(path), self._directory)


def _spellings(given: str) -> list[str]:
    """The path as it stands, and without what models put around one."""

    def readings() -> Iterator[str]:
        yield given
        yield (bare := given.strip("`'\""))
        # A colon or a bracket may belong to the name, so each is tried as its end.
        for place in list(_PLACE_IN_FILE.finditer(bare, 1))[:4]:
            yield bare[: place.start()].strip("`'\"")
        if "*" in bare or "{" in bare:
            yield _WILDCARD.sub("", bare, count=1)

    return list(
        dict.fromkeys(
            spelling
            for each in readings()
            for spelling in (each, *(unicodedata.normalize(f, each) for f in ("NFC", "NFD")))
        )
    )


def _folded(name: str) -> str:
    # On macOS, two spellings are one file.
    return name.casefold() if sys.platform == "darwin" else name


def _is_missing(path: Path) -> bool:
    try:
        path.lstat()
    except OSError as error:
        return not isinstance(error, PermissionError)
    return False


def _was_moved(folder: Path) -> bool:
    with suppress(OSError):
        status = folder.lstat()
        return status.st_ctime_ns != status.st_mtime_ns or folder.is_symlink()
    return True


def _is_folder(path: Path) -> bool:
    with suppress(OSError):
        return path.is_dir()
    return True  # what cannot be examined gets a folder's benefit of the doubt
