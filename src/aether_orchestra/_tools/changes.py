"""Finding out which child changed which file.

A command is credited with what differs between the repository's status before it and after it.
Where another child was at work meanwhile, a file is the command's only if its time or the command's
own text decides. Any other goes in the log as `maybe_changed`, which supports a claim, and is not
given out as evidence.
"""

import math
import os
import re
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path

import trio
from attrs import define, field

from aether_orchestra._core.actions import ActionLog, file_time, name_of
from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.errors import WorktreeError
from aether_orchestra._core.versions import Versions, blob_id
from aether_orchestra._git.status import Status, WorkingTree, content_of, read_small, top_of
from aether_orchestra._tools.toolset import ToolEnvironment

MAX_FILES_PER_COMMAND = 2000
_MAX_KEPT_BYTES = 128 * 1024
_CANCELLED_SECONDS = 1
_LATE_SECONDS = 0.5  # by which we may hear of a coding agent's call after it has begun
_WRITES = re.compile(
    r">(?!&| ?/dev/)|\b(?:rm|mv|cp|ln|tee|touch|patch|truncate|chmod|checkout|restore|write\w*)\b"
    r"|\s-(?:\w?i|w|o|-in-place|-write|-fix)\b"
)


@define(eq=False)
class Work:
    """A command's time in a working tree, and what else went on there meanwhile.

    A coding agent's commands and edits are one piece of work, which has `pauses` between them.
    """

    actions: ActionLog
    command: str
    start: float = math.inf
    end: float = math.inf
    others: list["Work"] = field(factory=list)
    written: set[Path] = field(factory=set)  # by file tools
    pauses: list[tuple[float, float]] = field(factory=list)

    def add_command(self, text: str) -> None:
        self.command += f"\n{text}"

    def pause(self) -> None:
        self.pauses.append((time.time(), math.inf))

    def resume(self) -> None:
        if self.pauses and self.pauses[-1][1] == math.inf:
            self.pauses[-1] = self.pauses[-1][0], file_time() - _LATE_SECONDS

    def covers(self, at: float) -> bool:
        slack = 2 * at.is_integer()  # for a file system whose clock is coarse
        paused = any(begin < at < end - slack for begin, end in self.pauses)
        return self.start - slack <= at <= self.end and not paused

    def says_it_writes(self, path: Path) -> bool:
        named = re.compile(rf"(?<![\w.-]){re.escape(path.name)}(?![\w.-])")
        parts = re.split(r"[;\n]|&&|\|\|", self.command)
        return any(named.search(part) and _WRITES.search(part) for part in parts)

    def made(self, path: Path, moved: set[str]) -> bool:
        others = self.others
        with suppress(OSError):
            if self.covers(at := path.lstat().st_ctime):
                others = [other for other in others if other.covers(at)]
            elif at < self.start and path.name not in moved:
                return False  # Only git's view of it changed.
            elif at >= self.start:
                return self.says_it_writes(path)
        if not others and path not in self.written:
            return True
        return self.says_it_writes(path) and not any(o.says_it_writes(path) for o in others)


class ChangeWatcher:
    """Watches the commands and file tools of all the children in one directory."""

    def __init__(self, environment: ToolEnvironment) -> None:
        self._environ = environment.environ
        self._trees: dict[Path, WorkingTree] = {}
        self._running: set[Work] = set()

    def tree_of(self, directory: Path) -> WorkingTree | None:
        if (top := top_of(Path(os.path.realpath(directory)))) is None:
            return None
        if top not in self._trees:
            self._trees[top] = WorkingTree(top, self._environ)
        return self._trees[top]

    @contextmanager
    def file(self, actions: ActionLog, name: str, path: Path) -> Iterator[None]:
        """Around a file tool's change to a real path."""
        self._tell_running(path)
        versions = None
        with suppress(OSError):
            before = read_small(path, _MAX_KEPT_BYTES)
            versions = Versions(blob_id(before), before)
        yield
        self._tell_running(path)
        with suppress(OSError):
            if versions:
                after = read_small(path, _MAX_KEPT_BYTES)
                versions = Versions(versions.original, versions.before, after)
        actions.change(name, versions)

    def _tell_running(self, path: Path) -> None:
        for run in self._running:
            run.written.add(path)

    @asynccontextmanager
    async def command(self, context: ChildContext, number: int, text: str) -> AsyncIterator[None]:
        """Around the command that has this number in the child's log."""
        async with self._watch(context, Work(context.state.actions, text), number):
            yield

    @asynccontextmanager
    async def work(self, context: ChildContext) -> AsyncIterator[Work]:
        """Around a coding agent's prompt, which begins in a pause."""
        async with self._watch(context, run := Work(context.state.actions, ""), None):
            run.pause()
            yield run

    @asynccontextmanager
    async def _watch(
        self, context: ChildContext, run: Work, number: int | None
    ) -> AsyncIterator[None]:
        for other in self._running:
            if other.actions is not run.actions:
                other.others.append(run)
                run.others.append(other)
        self._running.add(run)
        tree, before = self.tree_of(context.directory), None
        try:
            with suppress(WorktreeError):
                before = await tree.status() if tree else None
            run.start = file_time()
            yield
        finally:
            run.end = time.time()  # Linux dates a file that was just looked at by this finer clock.
            # Shielded if cancelled already: what a stopped command changed is evidence too.
            cancelled = trio.current_effective_deadline() == -math.inf
            scope = trio.move_on_after(_CANCELLED_SECONDS if cancelled else math.inf)
            scope.shield = cancelled
            try:
                with scope, suppress(WorktreeError):
                    whole = tree and before and await _credit(run, tree, before, context)
                    if whole and number is not None:
                        run.actions.note("watched", str(number))
            finally:
                self._running.remove(run)
                run.others = []


async def _credit(run: Work, tree: WorkingTree, before: Status, context: ChildContext) -> bool:
    """Log what has changed since `before`. False if that is too much to log."""
    after = await tree.status()
    paths = {*before.dirty, *after.dirty, *await tree.committed_between(before.head, after.head)}

    def has_changed(path: Path) -> bool:
        old = before.dirty.get(path)
        return old is None or not old.same_as(after.dirty.get(path) or content_of(path, old))

    def sort_out() -> list[tuple[Path, bool]]:
        changed = sorted(filter(has_changed, paths))
        gone = {path.name for path in changed if not os.path.lexists(path)}
        return [(path, run.made(path, gone)) for path in changed[: MAX_FILES_PER_COMMAND + 1]]

    changed = await trio.to_thread.run_sync(sort_out) if paths else []
    directory = Path(os.path.realpath(context.directory))
    for path, own in changed[:MAX_FILES_PER_COMMAND]:
        name = name_of(path, directory)
        if not own:
            run.actions.note("maybe_changed", name)
            continue
        committed = after.committed.get(path) if before.head == after.head else None
        original = before.dirty[path].blob if path in before.dirty else committed
        run.actions.change(name, None if original is None else Versions(original))
    if len(changed) > MAX_FILES_PER_COMMAND:
        context.warn(f"filesChanged has only {MAX_FILES_PER_COMMAND:,} of one command's files.")
    return len(changed) <= MAX_FILES_PER_COMMAND
