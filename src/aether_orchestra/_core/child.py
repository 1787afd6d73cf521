"""What the runtime keeps of a child."""

from collections.abc import Iterable, Iterator
from itertools import islice
from secrets import token_hex
from typing import TypeVar

import trio
from attrs import evolve

from aether_orchestra._core.actions import Action, ActionLog
from aether_orchestra._core.budget import NOTHING, Amount
from aether_orchestra._core.errors import REFUSED
from aether_orchestra._core.events import (
    Event,
    Notice,
    TextDelta,
    ToolEnded,
    ToolStarted,
    TurnStarted,
)
from aether_orchestra._core.journal import ChildProgress, Cursor
from aether_orchestra._core.outcomes import (
    Changes,
    Check,
    Evidence,
    Failed,
    Outcome,
    Report,
    Running,
    Stopped,
    Usage,
)
from aether_orchestra._util.secrets import NO_SECRETS, Secrets
from aether_orchestra._util.text import one_line, well_formed

Standing = TypeVar("Standing", bound=Outcome | Running)

_NO_USAGE = Usage()
_MOST_REFUSALS = 20
_UNREAD = "It ended before it read this message: "


def new_id() -> str:
    return token_hex(16)


class ChildState:
    """A child's work so far. The batch holds it, so it outlives a cancellation.

    Others read its attributes, and change them only through its methods. `usage` and `spent` are
    the child's own, `requests` counts the attempts that it has sent, and `inbox` holds the
    messages that it has not yet seen. `secrets` are hidden in its events and its outcome.
    Its totals count its `children`, its `items` and the `earlier_attempts` that it replaced.
    """

    def __init__(self, child_id: str, agent_name: str, secrets: Secrets = NO_SECRETS) -> None:
        self.child_id = child_id
        self.agent_name = agent_name
        self.secrets = secrets
        self.model: str | None = None
        self.usage = _NO_USAGE
        self.spent = Amount()
        self.requests = 0
        self.children: tuple[ChildState, ...] = ()
        self.items: tuple[ChildState, ...] = ()
        self.earlier_attempts: tuple[ChildState, ...] = ()
        self.inputs = ""  # the fingerprint of those that it has been told
        self.cancelled = False  # by its id, as opposed to with its batch or its parent
        self.resumable_calls: frozenset[str] = frozenset()  # spawns that an earlier run had begun
        self.cursor: Cursor | None = None  # while a worker may have more to say of it
        self.warnings: tuple[str, ...] = ()
        self.inbox: tuple[str, ...] = ()
        self.actions = ActionLog()
        self.check: Check | None = None  # the latest that ran
        self.retries = 0  # how often a check has sent it back to work
        self.report: Report | None = None  # the latest, for an ending that has none
        self.changes: Changes | None = None  # known once its worktree is saved
        self.calls: dict[str, ToolStarted] = {}  # those in progress, by id
        self.notice: Notice | None = None  # what holds it up, if that was its latest event
        self.activity = "starting"
        self.heard_at = trio.current_time()
        self._began: float | None = None  # it may wait for other tasks first
        self._earlier_seconds = 0.0
        self._at_risk = NOTHING
        self._text: str | None = None
        self._streamed: list[str] = []

    @property
    def text(self) -> str | None:
        """The latest text, even if its turn is unfinished."""
        streamed = "".join(self._streamed)
        return well_formed(streamed) if streamed.strip() else self._text

    @property
    def seconds(self) -> float:
        since = 0 if self._began is None else trio.current_time() - self._began
        return self._earlier_seconds + since

    def total_usage(self) -> Usage:
        return sum((child.total_usage() for child in self._counted()), self.usage)

    def total_spent(self, *, this_attempt: bool = False) -> Amount:
        spent = self.spent
        for child in self.children if this_attempt else self._counted():
            spent = spent.plus(child.total_spent())
        return spent

    def descendants(self) -> Iterator["ChildState"]:
        for child in (*self.children, *self.items):
            yield child
            yield from child.descendants()

    def _counted(self) -> tuple["ChildState", ...]:
        return self.children + self.items + self.earlier_attempts

    # What happens to it.

    def wait_for(self, names: Iterable[str]) -> None:
        waited = ", ".join(islice(names, 8))
        self.activity = one_line(f"waiting for {waited}") if waited else "starting"

    def start_clock(self) -> None:
        self.activity = "starting"
        self.heard_at = self._began = trio.current_time()

    def record_inputs(self, fingerprint: str) -> None:
        self.inputs = fingerprint

    def record_cancellation(self, by_id: bool) -> None:
        self.cancelled = by_id

    def record_cursor(self, cursor: Cursor | None) -> None:
        self.cursor = cursor

    def use_model(self, name: str) -> None:
        self.model = name

    def begin_request(self) -> None:
        """Count an attempt, and drop what the one before it streamed."""
        self.requests += 1
        self._streamed.clear()

    def settle_text(self, text: str) -> None:
        """End a model attempt. Its text, if it had any, replaces what was streamed."""
        self._streamed.clear()
        self._text = text if text.strip() else self._text

    def add_usage(self, usage: Usage) -> None:
        self.usage += usage

    def add_spending(self, amount: Amount) -> None:
        self.spent, self._at_risk = self.spent.plus(amount), NOTHING

    def risk(self, amount: Amount) -> None:
        """Have the journal count this as spent, until `add_spending` says what was."""
        self._at_risk = amount

    def add_children(self, children: Iterable["ChildState"], *, resumed: bool = False) -> None:
        """Those that are `resumed` take the place of their earlier selves."""
        self.actions.note("spawned")
        added = {child.child_id: child for child in children}
        kept = (child for child in self.children if not (resumed and child.child_id in added))
        self.children = (*kept, *added.values())

    def add_items(self, items: Iterable["ChildState"]) -> None:
        self.items += tuple(items)

    def replace(self, attempts: Iterable["ChildState"]) -> None:
        self.earlier_attempts = tuple(attempts)

    def warn(self, message: str) -> None:
        if (message := well_formed(message)) not in self.warnings:
            self.warnings += (message,)

    def record_check(self, check: Check | None) -> None:
        self.check = check

    def count_retry(self) -> None:
        self.retries += 1

    def record_report(self, report: Report | None) -> None:
        self.report = report

    def record_changes(self, changes: Changes) -> None:
        self.changes = changes
        self.actions.note("isolated")

    def note(self, event: Event) -> None:
        self.heard_at = trio.current_time()
        self.notice = event if isinstance(event, Notice) else None
        match event:
            case TextDelta(text):
                self._streamed.append(text)
            case TurnStarted():
                self.activity = "asking the model"
                self.calls.clear()
            case ToolStarted(name, call_id):
                self.activity = one_line(name)
                self.calls[call_id] = event
            case ToolEnded(_, call_id):
                self.calls.pop(call_id, None)
            case Notice(message):
                self.activity = one_line(message)

    def clear_notice(self) -> None:
        self.notice = None

    # Its inbox.

    def send(self, message: str) -> None:
        self.inbox += (message,)

    def withdraw(self, message: str) -> bool:
        """False if the child has read it already."""
        unread = list(self.inbox)
        if message in unread:
            unread.remove(message)
        withdrawn, self.inbox = len(unread) < len(self.inbox), tuple(unread)
        return withdrawn

    def take_inbox(self) -> list[str]:
        messages, self.inbox = self.inbox, ()
        return list(messages)

    def put_back(self, messages: Iterable[str]) -> None:
        self.inbox = (*messages, *self.inbox)

    # To and from the journal.

    def take_progress(self) -> ChildProgress:
        """For the journal's next entry, which alone gets the new actions."""
        return ChildProgress(
            usage=evolve(self.usage, seconds=self.seconds),
            spent=self.spent.plus(self._at_risk)[:2],
            model=self.model,
            warnings=self.warnings,
            check=self.check,
            retries=self.retries,
            unread=self.inbox,
            inputs=self.inputs,
            cancelled=self.cancelled,
            cursor=self.cursor,
            actions=self.actions.take_unsaved(),
        )

    def adopt(self, progress: ChildProgress) -> None:
        """Take over the account of the child's work that was kept elsewhere."""
        self.usage, self.model = progress.usage, progress.model or self.model
        self.check, self.retries = progress.check, progress.retries
        self.inputs = progress.inputs
        for warning in progress.warnings:
            self.warn(warning)

    def restore(
        self,
        progress: ChildProgress,
        actions: Iterable[Action],
        children: Iterable["ChildState"] = (),
        *,
        activity: str = "starting",
        idle_seconds: float = 0,
        running: bool = False,
        resumable_calls: Iterable[str] = (),
    ) -> None:
        """Stand as at an entry of the journal. Unless `running`, the time since does not count."""
        self.adopt(progress)
        self.spent, self.inbox = Amount(*progress.spent), progress.unread
        self.actions, self.children = ActionLog.of(actions), tuple(children)
        self.activity, self.heard_at = activity, trio.current_time() - idle_seconds
        self._began = self.heard_at if running else None
        self._earlier_seconds = progress.usage.seconds
        self.resumable_calls, self.cursor = frozenset(resumable_calls), progress.cursor

    def follow(self, progress: ChildProgress) -> None:
        """Stand as at the next entry that another process has written."""
        self.adopt(progress)
        self.actions.extend(progress.actions)
        self.spent, self.inbox = Amount(*progress.spent), progress.unread
        self.heard_at = self._began = trio.current_time()
        self._earlier_seconds = progress.usage.seconds

    # What callers get.

    def complete_outcome(self, outcome: Standing) -> Standing:
        """Fill in what the runtime knows, whatever the runner claimed."""
        if isinstance(outcome, Failed | Stopped) and outcome.report is None:
            outcome = evolve(outcome, report=self.report)
        unread = () if isinstance(outcome, Running) else self.inbox
        refusals = islice(dict.fromkeys(self._refusals()), _MOST_REFUSALS)
        completed = evolve(
            outcome,
            child_id=self.child_id,
            agent_name=self.agent_name,
            model=self.model,
            output=self.text,
            evidence=self._evidence(reported=getattr(outcome, "report", None) is not None),
            changes=self.changes,
            check=self.check,
            earlier_attempts=tuple(each.child_id for each in self.earlier_attempts),
            usage=evolve(self.total_usage(), seconds=self.seconds),
            warnings=(*self.warnings, *refusals, *(_UNREAD + one_line(text) for text in unread)),
        )
        return self.secrets.hide(completed)

    def running(self) -> Running:
        heard_at = max(each.heard_at for each in (self, *self.descendants()))
        return Running(self.activity, trio.current_time() - heard_at)

    def written(self) -> Iterator[str]:
        """The files that it and its descendants changed in its directory."""
        yield from self.actions.names("changed")
        for child in (*self.children, *self.items):
            # What it wrote in a worktree of its own has not reached this child's directory.
            if child.actions.time_of("isolated") is None:
                yield from child.written()

    def _refusals(self) -> Iterator[str]:
        """What its descendants were not allowed to do, which its own report could leave out."""
        for child in () if self.items else self.descendants():
            for warning in child.warnings:
                if warning.startswith(REFUSED):
                    yield f"Its sub-agent {child.agent_name}{warning.removeprefix('It')}"

    def _evidence(self, *, reported: bool) -> Evidence:
        if self.items:  # Each of them has its own.
            return Evidence()
        logs = [each.actions for each in (self, *self.descendants())]
        exact = self.changes.files if self.changes else None
        return Evidence(
            files_read=tuple(sorted({name for each in logs for name in each.names("read")})),
            files_changed=tuple(sorted({*self.written(), *(exact or ())})),
            commands=tuple(command for each in logs for command in each.commands()),
            unsupported_claims=self.actions.unsupported(exact) if reported else (),
        )
