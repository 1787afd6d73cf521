"""Where a batch runs, and which limits each of its children is under."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import trio
from attrs import evolve, field, frozen

from aether_orchestra._core.batch_state import BatchState
from aether_orchestra._core.budget import Ledger, daily_budget, default_budget
from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.errors import UsageError
from aether_orchestra._core.journal import BatchOptions, Journal
from aether_orchestra._core.limits import DEFAULT_COST_USD, Limits, excess, lowest
from aether_orchestra._core.outcomes import Job
from aether_orchestra._core.protocols import BatchTracing, RunChild
from aether_orchestra._core.questions import OnQuestion
from aether_orchestra._core.shared_limits import SharedLimits
from aether_orchestra._util.secrets import NO_SECRETS, Secrets
from aether_orchestra._util.text import camel

FindSpawned: TypeAlias = Callable[
    [ChildContext, BatchState, Sequence[Job], BatchOptions], Awaitable[BatchState | None]
]


@frozen(kw_only=True)
class BatchEnvironment:
    """An agent's limits replace the project's, up or down. A call's can only lower either.

    What is shared only ever narrows: an agent's budget or `max_children` is one more cap, over
    each of its children with their descendants, and its concurrency one more, over all of them.
    """

    runner: RunChild
    directory: Path
    journal: Journal
    limits: Limits
    agent_limits: Mapping[str, Limits] = field(factory=dict)
    secrets: Secrets = NO_SECRETS
    find_secrets: Callable[[], Awaitable[None]] = trio.lowlevel.checkpoint  # before each batch
    live: dict[str, BatchState] = field(factory=dict)  # the running batches, nested ones too
    on_question: OnQuestion | None = None
    tracing: Callable[[], BatchTracing | None] = lambda: None
    # The files that a pattern matches under a directory. Raises `SetupError`.
    glob: Callable[[Path, str], Awaitable[Sequence[str]]] | None = None
    # The batch that an earlier run of this child had spawned with these jobs, made ready to go on.
    find_spawned: FindSpawned | None = None
    parent: ChildContext | None = None
    options: BatchOptions = field(factory=BatchOptions)
    ledger: Ledger | None = None  # of the user's day
    levels: int | None = None  # of children, if this process runs under a child of another
    shared: SharedLimits = field()
    agent_permits: Mapping[str, tuple[trio.Semaphore, ...]] = field()
    _ceiling: Limits = field(factory=Limits)

    @shared.default
    def _own_permits(self) -> SharedLimits:
        daily = daily_budget(self.limits, self.ledger) if self.ledger else ()
        return _concurrency(self.limits).within(daily)

    @agent_permits.default
    def _agents_permits(self) -> Mapping[str, tuple[trio.Semaphore, ...]]:
        return {name: _concurrency(own).permits for name, own in self.agent_limits.items()}

    def after_reload(self, old: "BatchEnvironment") -> "BatchEnvironment":
        """This in place of one whose batches may still run: unchanged caps stay shared."""
        same = self.limits.max_concurrency == old.limits.max_concurrency
        kept = {
            name: old.agent_permits[name]
            for name, own in self.agent_limits.items()
            if (was := old.agent_limits.get(name)) and own.max_concurrency == was.max_concurrency
        }
        same_day = self.limits.max_daily_cost_usd == old.limits.max_daily_cost_usd
        shared = old.shared if same_day else self.shared
        return evolve(
            self,
            shared=evolve(shared, permits=(old.shared if same else self.shared).permits),
            agent_permits={**self.agent_permits, **kept},
        )

    def for_batch(self, children: int, options: BatchOptions) -> "BatchEnvironment":
        """That of one batch. Raises `UsageError` if there is no room for it."""
        caps = asked = options.limits
        if asked.max_daily_cost_usd:
            raise UsageError("limits.maxDailyCostUsd covers all batches, so a call cannot set it")
        if self.levels == 0:
            raise UsageError(
                "you are a sub-agent that cannot spawn others, by limits.maxDepth or by its "
                "tools; do the work yourself"
            )
        if self.parent is None:
            asked = lowest(asked, Limits(max_depth=self.levels))
            caps = lowest(evolve(self.limits, max_concurrency=None), asked)
        default = () if self.parent else default_budget(self.limits, asked)
        shared = self.shared.within(default).narrowed(caps)
        shared.admit(children)
        options = evolve(options, model=options.model or self.options.model)
        return evolve(self, shared=shared, options=options, ceiling=lowest(self._ceiling, asked))

    def for_nested(self, parent: ChildContext, shared: SharedLimits) -> "BatchEnvironment":
        """That of a child's own batches. Raises `UsageError` if it may have none."""
        deepest = parent.limits.max_depth
        if deepest is not None and parent.depth >= deepest:
            raise UsageError(
                f"a sub-agent at depth {parent.depth} cannot spawn others, as limits.maxDepth is "
                f"{deepest}; do the work yourself"
            )
        return evolve(
            self,
            directory=parent.directory,
            shared=shared,
            parent=parent,
            ceiling=lowest(self._ceiling, Limits(max_depth=deepest)),
        )

    def limits_for(self, job: Job) -> tuple[Limits, SharedLimits, tuple[trio.Semaphore, ...]]:
        """A child's limits, what it shares with its descendants, and the permits for its steps."""
        shared = self.shared
        if own := self.agent_limits.get(job.agent_name):
            shared = shared.narrowed(evolve(own, max_concurrency=None))
        permits = self.agent_permits.get(job.agent_name, ()) + shared.permits
        return self._limits_of(job.agent_name), shared, permits

    def warnings(self, jobs: Sequence[Job], asked: Limits) -> tuple[str, ...]:
        """A warning for each limit that a call tried to raise."""
        default = Limits(max_cost_usd=DEFAULT_COST_USD)
        warnings = (
            f"limits.{camel(limit)} is {cap:,}, not the {getattr(asked, limit):,} asked for: "
            "a call can only lower a limit."
            for name in dict.fromkeys(job.agent_name for job in jobs)
            for limit, cap in excess(asked, self._limits_of(name).over(default)).items()
        )
        return tuple(dict.fromkeys(warnings))

    def _limits_of(self, agent: str) -> Limits:
        own = self.agent_limits.get(agent)
        return lowest(own.over(self.limits) if own else self.limits, self._ceiling)


def _concurrency(limits: Limits) -> SharedLimits:
    return SharedLimits().narrowed(Limits(max_concurrency=limits.max_concurrency))
