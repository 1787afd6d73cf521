"""What a caller and a worker say to each other.

A message goes to an address: `ATTEMPT` for the attempt as a whole, and one more for each run of a
child and each call that awaits an answer. Any change here needs a new `PROTOCOL`.
"""

import re
from typing import Any, TypeAlias

from attrs import field, frozen
from attrs.validators import in_, optional

from aether_orchestra._core.actions import Action, Finding
from aether_orchestra._core.budget import Amount, Budget, CostEstimate, Measure
from aether_orchestra._core.events import Notice, TextDelta, ToolEnded, ToolStarted, TurnStarted
from aether_orchestra._core.inputs import TaskInputs
from aether_orchestra._core.journal import BatchOptions, ChildProgress
from aether_orchestra._core.limits import Limits
from aether_orchestra._core.messages import Message
from aether_orchestra._core.outcomes import Changes, Job, Outcome, Report
from aether_orchestra._rules import AccessRules
from aether_orchestra._settings.definitions import ToolFilter

PROTOCOL = 6
ATTEMPT = "door"


class Lost(Exception):
    """The other side has gone. The message says how that showed."""


class Unavailable(Exception):
    """Temporal or its workers cannot be used. The message names the cause and the fix."""


def _is_id(_: object, attribute: Any, value: str) -> None:
    # Ids become names of folders and refs.
    if not re.fullmatch(r"[0-9a-f]{32}", value):
        raise ValueError(f"{attribute.name} is not an id")


def _is_commit(_: object, attribute: Any, value: Any) -> None:
    for each in value if isinstance(value, tuple) else [value]:
        if not re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", each):
            raise ValueError(f"{attribute.name} is not a commit's id")


@frozen
class Hello:
    """A worker has taken the attempt. This one message never changes."""

    protocol: int
    worker: str


@frozen
class Filter:
    allow: tuple[Any, ...] = ()
    deny: tuple[Any, ...] = ()

    def read(self) -> ToolFilter:
        if not all(isinstance(each, str | dict) for each in (*self.allow, *self.deny)):
            raise ValueError("a tool filter holds something that is neither a name nor hints")
        return ToolFilter(self.allow, self.deny)


@frozen
class Bounds:
    """What the caller's settings impose on an agent. A worker adds them to its own."""

    tools: tuple[Filter, ...]
    sandbox: bool
    check: str | None
    isolated: bool
    read_only: bool
    rules: AccessRules


@frozen
class Order:
    """The files to work on: `result`, which is `base` until the child has changed something."""

    base: str = field(validator=_is_commit)
    result: str = field(validator=_is_commit)
    origin: str
    model: str | None
    agents: dict[str, Bounds]
    head: str | None = field(default=None, validator=optional(_is_commit))  # the caller's own


@frozen
class Cap:
    """One of the caller's budgets, as it stood when the child started."""

    key: str
    measure: int = field(validator=in_(tuple(Measure)))
    cap: int
    spent: int
    children: int

    def read(self) -> Budget:
        budget = Budget(self.key, Measure(self.measure), self.cap)
        budget.spent, budget.children = self.spent, max(1, self.children)
        return budget


@frozen(kw_only=True)
class Start:
    """Run a child, from where it has got to. Whatever is said of it goes to `address`."""

    address: str
    job: Job
    shared_text: str
    child_id: str = field(validator=_is_id)
    batch_id: str = field(validator=_is_id)
    task_id: str
    depth: int
    limits: Limits
    caps: tuple[Cap, ...]
    messages: tuple[Message, ...]
    prompted: bool
    progress: ChildProgress
    earlier: tuple[Action, ...] | None
    elapsed: float
    inputs: TaskInputs
    is_item: bool
    resumable_calls: tuple[str, ...]


@frozen
class Stop:
    """From the caller, cancels a child. From a worker, cancels a `Spawn`."""


@frozen
class Want:
    """Asks for the order's commits, less what these already hold."""

    haves: tuple[str, ...] = field(validator=_is_commit)


@frozen
class Pack:
    """git objects, in base64."""

    data: str = field(repr=False)


@frozen
class Files:
    """A worktree as it stands. `base` is the order's, or what a `setup` made of that."""

    base: str = field(validator=_is_commit)
    result: str = field(validator=_is_commit)
    crlf: tuple[str, ...]
    pack: Pack
    ignored: tuple[str, ...] = ()


@frozen
class Progress:
    """An entry for the journal, with the files that its messages speak of, if those changed."""

    messages: tuple[Message, ...]
    progress: ChildProgress
    text: str | None
    elapsed: float
    files: Files | None


@frozen
class Reserve:
    """Asks for a slice of the budget that covers one request. The answer goes to `reply`."""

    reply: str
    estimate: CostEstimate


@frozen
class Granted:
    output_tokens: int
    held: Amount


@frozen
class Settle:
    spent: Amount
    keep: Amount


@frozen
class Spawn:
    """`reply` gets a `Start` for each child that is to run, then `Spawned` or `Refused`."""

    reply: str
    jobs: tuple[Job, ...]
    options: BatchOptions


@frozen
class Spawned:
    batch_id: str
    outcomes: tuple[Outcome, ...]
    warnings: tuple[str, ...]


@frozen
class Refused:
    """Unasked, at a child's own address, it says that a cap is used up."""

    why: str


@frozen
class End:
    """A child's last message. `changes` are those of a nested child's own worktree."""

    outcome: Outcome
    report: Report | None = None
    findings: tuple[Finding, ...] = ()
    changes: Changes | None = None


@frozen
class Leaving:
    """In place of `End`: the worker is stopping, and has sent all that the child did."""


Said: TypeAlias = Notice | TextDelta | ToolEnded | ToolStarted | TurnStarted

KINDS: dict[str, type] = {
    kind.__name__: kind
    for kind in (
        *(Hello, Order, Start, Stop, Want, Pack, Progress, Reserve, Granted, Settle),
        *(Spawn, Spawned, Refused, End, Leaving),
        *(Notice, TextDelta, ToolEnded, ToolStarted, TurnStarted),
    )
}
