"""What the runtime keeps of a child."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

import trio
from attrs import evolve

from aether_orchestra._core.actions import Action, ActionLog
from aether_orchestra._core.budget import Amount
from aether_orchestra._core.events import (
    Event,
    Notice,
    TextDelta,
    ToolEnded,
    ToolStarted,
    TurnStarted,
)
from aether_orchestra._core.journal import ChildProgress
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

_Outcome = TypeVar("_Outcome", bound=Outcome | Running)

_NO_USAGE = Usage()
_UNREAD = "It ended before it read this message: "


class ChildState:
    """A child's work so far. The batch holds it, so it outlives a cancellation.

    Others read its attributes, and change them only through its methods. `usage` and `spent` are
    the child's own, `requests` counts the attempts that it has sent, and `inbox` holds the
    messages that it has not yet seen. `secrets` are hidden in its events and its outcome.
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
        self.heard_at = self._began = trio.current_time()
        self._text: str | None = None
        self._streamed: list[str] = []

    @property
    def text(self) -> str | None:
        """The latest text, even if its turn is unfinished."""
        streamed = "".join(self._streamed)
        return well_formed(streamed) if streamed.strip() else self._text

    @property
    def seconds(self) -> float:
        return trio.current_time() - self._began

    def total_usage(self) -> Usage:
        return sum((child.total_usage() for child in self.children), self.usage)

    def total_spent(self) -> Amount:
        spent = self.spent
        for child in self.children:
            spent = spent.plus(child.total_spent())
        return spent

    def descendants(self) -> Iterator["ChildState"]:
        for child in self.children:
            yield child
            yield from child.descendants()

    # What happens to it.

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
        self.spent = self.spent.plus(amount)

    def add_children(self, children: Iterable["ChildState"]) -> None:
        self.actions.note("spawned")
        self.children += tuple(children)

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
            spent=self.spent,
            model=self.model,
            warnings=self.warnings,
            check=self.check,
            retries=self.retries,
            unread=self.inbox,
            actions=self.actions.take_unsaved(),
        )

    def adopt(self, progress: ChildProgress) -> None:
        """Take over the account of the child's work that was kept elsewhere."""
        self.usage, self.model = progress.usage, progress.model or self.model
        self.check, self.retries = progress.check, progress.retries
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
    ) -> None:
        """Stand as at an entry of the journal. Unless `running`, the time since does not count."""
        self.adopt(progress)
        self.spent, self.inbox = Amount(*progress.spent), progress.unread
        self.actions, self.children = ActionLog.of(actions), tuple(children)
        self.activity, self.heard_at = activity, trio.current_time() - idle_seconds
        self._began = (self.heard_at if running else trio.current_time()) - progress.usage.seconds

    # What callers get.

    def complete_outcome(self, outcome: _Outcome) -> _Outcome:
        """Fill in what the runtime knows, whatever the runner claimed."""
        if isinstance(outcome, Failed | Stopped) and outcome.report is None:
            outcome = evolve(outcome, report=self.report)
        unread = () if isinstance(outcome, Running) else self.inbox
        completed = evolve(
            outcome,
            child_id=self.child_id,
            agent_name=self.agent_name,
            model=self.model,
            output=self.text,
            evidence=self._evidence(reported=getattr(outcome, "report", None) is not None),
            changes=self.changes,
            check=self.check,
            usage=evolve(self.total_usage(), seconds=self.seconds),
            warnings=(*self.warnings, *(_UNREAD + one_line(text) for text in unread)),
        )
        return self.secrets.hide(completed)

    def running(self) -> Running:
        heard_at = max(each.heard_at for each in (self, *self.descendants()))
        return self.complete_outcome(Running(self.activity, trio.current_time() - heard_at))

    def written(self) -> Iterator[str]:
        """The files that it and its descendants changed in its directory."""
        yield from self.actions.names("changed")
        for child in self.children:
            # What it wrote in a worktree of its own has not reached this child's directory.
            if child.actions.time_of("isolated") is None:
                yield from child.written()

    def _evidence(self, *, reported: bool) -> Evidence:
        logs = [each.actions for each in (self, *self.descendants())]
        exact = self.changes.files if self.changes else None
        return Evidence(
            files_read=tuple(sorted({name for each in logs for name in each.names("read")})),
            files_changed=tuple(sorted({*self.written(), *(exact or ())})),
            commands=tuple(command for each in logs for command in each.commands()),
            unsupported_claims=self.actions.unsupported(exact) if reported else (),
        )
