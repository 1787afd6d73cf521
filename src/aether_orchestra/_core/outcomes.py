"""What a child is asked, and how it ends."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias, TypeVar, final

from attrs import field, frozen

_Number = TypeVar("_Number", int, float)


def _tupled(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


@final
@frozen
class Job:
    """A request that one agent do one thing.

    `model` is a key of `modelAliases`. `resume` is the id of an ended child of the same agent:
    the prompt then follows up on that child's history. `output_schema` is the shape of the
    report's `data`: a JSON Schema, an attrs class, a dataclass or a pydantic model.

    `name` labels it. `after` names the jobs that must end first, whose reports it is given.
    `start_from` names a job or an earlier child, with whose changes its worktree begins. `each`
    makes a child for each item: of a list of strings, a count, `{"glob": PATTERN}`, or
    `{"task": NAME}` for the array in that job's `report.data`. `{item}` in the prompt is the item.
    """

    agent_name: str
    prompt: str
    model: str | None = field(default=None, kw_only=True)
    check: str | None = field(default=None, kw_only=True)  # a key of `checks`
    sandbox: bool = field(default=False, kw_only=True)  # even if the agent asks for none
    read_only: bool = field(default=False, kw_only=True)  # keeps only the tools that read
    isolation: Literal["worktree"] | None = field(default=None, kw_only=True)
    resume: str | None = field(default=None, kw_only=True)
    output_schema: dict[str, Any] | type | None = field(default=None, kw_only=True, hash=False)
    name: str | None = field(default=None, kw_only=True)
    after: Sequence[str] = field(default=(), kw_only=True, converter=_tupled)
    start_from: str | None = field(default=None, kw_only=True)
    each: Sequence[str] | int | dict[str, str] | None = field(
        default=None, kw_only=True, hash=False, converter=_tupled
    )


@final
@frozen
class Artifact:
    """A file that a report mentions."""

    path: str
    relation: Literal["read", "modified", "discovered"] = "read"
    note: str = ""


@final
@frozen
class Report:
    """A child's own account of its work.

    `data` fits the job's `output_schema`, and is an instance if that is a class. `data_json` is
    the same as JSON text. Without a schema, both are None. An `outcome` other than `done` fails
    the child as `incomplete`.
    """

    summary: str
    artifacts: tuple[Artifact, ...] = ()
    decisions: tuple[str, ...] = ()
    next_steps: tuple[str, ...] = ()
    details: str | None = None
    outcome: Literal["done", "partial", "blocked"] = field(default="done", kw_only=True)
    data: Any = field(default=None, kw_only=True, eq=False)
    data_json: str | None = field(default=None, kw_only=True, repr=False)


@final
@frozen(kw_only=True)
class Usage:
    """What a child and its descendants used. None means unknown.

    `cached_tokens` is a part of `input_tokens`.
    """

    turns: int = 0
    input_tokens: int | None = 0
    cached_tokens: int | None = 0
    output_tokens: int | None = 0
    cost_usd: float | None = 0.0
    seconds: float = 0.0

    def __add__(self, other: "Usage") -> "Usage":
        def add(a: _Number | None, b: _Number | None) -> _Number | None:
            return None if a is None or b is None else a + b

        return Usage(
            turns=self.turns + other.turns,
            input_tokens=add(self.input_tokens, other.input_tokens),
            cached_tokens=add(self.cached_tokens, other.cached_tokens),
            output_tokens=add(self.output_tokens, other.output_tokens),
            cost_usd=add(self.cost_usd, other.cost_usd),
            # Children overlap, so their times do not add up.
            seconds=max(self.seconds, other.seconds),
        )


@final
@frozen
class Command:
    """A command that a child started.

    `exit_code` is -1 if it was stopped, and None if it is running or its end was never seen.
    """

    command: str
    exit_code: int | None = None


@final
@frozen
class UnsupportedClaim:
    """An artifact of a report that the record contradicts. `path` is as the report has it."""

    path: str
    why: str


@final
@frozen(kw_only=True)
class Evidence:
    """The runtime's record of a child and its descendants.

    Paths are relative to the child's directory, or absolute if they lie outside it.
    """

    files_read: tuple[str, ...] = ()
    files_changed: tuple[str, ...] = ()
    commands: tuple[Command, ...] = ()
    unsupported_claims: tuple[UnsupportedClaim, ...] = ()


@final
@frozen
class Check:
    """A run of one of the project's `checks`. `exit_code` is 0 for a pass, -1 for a timeout."""

    name: str
    exit_code: int
    output: str


@final
@frozen
class Changes:
    """How a child's worktree differs from what it began with. Paths are from the project's root.

    `conflicts_with` has the ids of the siblings whose changes do not merge with these.
    `applied` is whether they have been written to the project's files, or to a branch.
    """

    files: tuple[str, ...] = ()
    insertions: int = 0
    deletions: int = 0
    conflicts_with: tuple[str, ...] = ()
    applied: bool = field(default=False, kw_only=True)


@frozen(kw_only=True)
class _Child:
    """What the runtime knows of a child, however it ends. `output` is its latest text.

    `name` is its job's. A job with `each` has its children in `items`, each with its `item`.
    `earlier_attempts` are the ids of the children that a retry replaced; `usage` includes theirs.
    """

    child_id: str = ""
    agent_name: str = ""
    model: str | None = None
    output: str | None = None
    usage: Usage = Usage()
    evidence: Evidence = field(factory=Evidence)
    warnings: tuple[str, ...] = ()
    check: Check | None = None
    changes: Changes | None = None
    name: str | None = None
    item: str | None = None
    items: "tuple[Outcome | Running, ...] | None" = None
    earlier_attempts: tuple[str, ...] = ()


@final
@frozen
class Succeeded(_Child):
    """The child finished and reported."""

    report: Report
    reason: Literal["done"] = field(default="done", kw_only=True)


FailureReason: TypeAlias = Literal[
    "unknown_agent",
    "setup_failed",
    "provider_error",
    "quota",
    "refused",
    "no_report",
    "incomplete",
    "unsupported_claim",
    "check_failed",
    "internal",
]


@final
@frozen
class Failed(_Child):
    """Something went wrong; `error` says what."""

    reason: FailureReason
    error: str
    report: Report | None = None


LimitReason: TypeAlias = Literal["max_turns", "timeout", "budget"]
StopReason: TypeAlias = Literal[LimitReason, "cancelled", "interrupted", "skipped"]


@final
@frozen
class Stopped(_Child):
    """A limit, a cancellation or the end of its process stopped the child, or it was skipped.

    `report` covers its partial work, if it can.
    """

    reason: StopReason
    error: str
    report: Report | None = None


@final
@frozen
class Running(_Child):
    """A child that has not ended. `activity` says what it is doing, in a few words."""

    activity: str
    idle_seconds: float


Outcome: TypeAlias = Succeeded | Failed | Stopped

UNKNOWN_USAGE = Usage(input_tokens=None, cached_tokens=None, output_tokens=None, cost_usd=None)
CANCELLED = Stopped("cancelled", "Agent cancelled")
INTERRUPTED = Stopped(
    "interrupted", "Its process ended first; `aether-orchestra resume` continues it"
)
