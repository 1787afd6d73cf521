"""The runner that has workers run children, and finds another worker when one is lost."""

import secrets
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from importlib import import_module
from typing import TYPE_CHECKING

import trio
from attrs import define, evolve, field

from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.errors import WorktreeError
from aether_orchestra._core.events import Notice
from aether_orchestra._core.outcomes import Failed, Job, Outcome, Stopped, Succeeded
from aether_orchestra._core.protocols import ChildTool
from aether_orchestra._core.timer import Timer
from aether_orchestra._git.command import is_passing
from aether_orchestra._journal.codec import DamagedRecord
from aether_orchestra._runners.temporal import messages as m
from aether_orchestra._runners.temporal.attempt import SPAWNED_BY, Attempt, Left
from aether_orchestra._runners.temporal.channel import Channel, open_channel
from aether_orchestra._runners.temporal.progress import Backlog
from aether_orchestra._runners.temporal.remote_changes import RemoteChanges
from aether_orchestra._runners.worktree import Worktrees, failing_as, wants_worktree
from aether_orchestra._settings.definitions import AgentDefinition
from aether_orchestra._settings.given import source_of
from aether_orchestra._settings.temporal import INSTALL, TemporalSettings
from aether_orchestra._util.text import one_line

if TYPE_CHECKING:
    from aether_orchestra._runners.temporal.service import Service

_MAX_LOSSES = 3
_MAX_DROPS = 10
_LOOK_SECONDS = 5  # how often a queued child makes sure that any worker is left
_WITHDRAW_SECONDS = 3
_NOT_STEERED = (
    "A message cannot steer a child on a Temporal worker; it came as a follow-up, after the report."
)


class _Dropped(m.Lost):
    """A machine that has vanished still takes an attempt for each open poll. No work is lost."""


def require_sdk() -> None:
    try:
        import_module("aether_orchestra._runners.temporal.service")
    except ImportError as error:
        raise m.Unavailable(f"Temporal's SDK is missing ({error}); run: {INSTALL}") from None


@define(kw_only=True)
class TemporalRunner:
    """`model` is what replaces every agent's own."""

    worktrees: Worktrees
    temporal: TemporalSettings
    environ: Mapping[str, str] = field(repr=False)
    model: str | None
    python_tools: Callable[[str], Sequence[ChildTool]]
    _service: "Service | None" = field(default=None, init=False)
    _opening: trio.Lock = field(factory=trio.Lock, init=False)

    async def __call__(self, job: Job, agent: AgentDefinition, context: ChildContext) -> Outcome:
        if what := self._stranded(agent):
            why = f'{what} cannot reach a Temporal worker; do without, or remove "temporal"'
            return Failed("setup_failed", f"{why} from orchestra.json")
        # The worker keeps the child's clock, as only it knows which waits are the child's doing.
        with context.waiting():
            if (spawned := SPAWNED_BY.get()) is not None:
                attempt, address = spawned
                try:
                    await attempt.backlog.catch_up(context)
                    return await attempt.run(job, context, address)
                except (m.Lost, m.Unavailable) as error:
                    return Stopped("interrupted", f"Its worker was lost: {error}")
            # One permit covers a child and its descendants. A step would restart the real clock.
            async with evolve(context, timer=Timer()).step():
                outcome = await self._run(agent, job, context)
        if isinstance(outcome, Succeeded) and context.state.inbox:
            context.warn(_NOT_STEERED)
        return outcome

    def _stranded(self, agent: AgentDefinition) -> str | None:
        """What the agent needs that exists in this process alone."""
        if agent.source == source_of(agent.name):
            return f"{agent.source} is defined in Python, and"
        if agent.model.startswith("python:"):
            return "A model that is a Python object"
        filters = (*self.worktrees.settings.tools, agent.tools)
        specs = (tool.spec for tool in self.python_tools(agent.name))
        names = [s.name for s in specs if all(f.passes_python(s.name, s.hints) for f in filters)]
        return f"Function tools ({one_line(', '.join(names))})" if names else None

    async def _run(self, agent: AgentDefinition, job: Job, context: ChildContext) -> Outcome:
        async with AsyncExitStack() as stack:
            with failing_as("The project cannot be sent to a worker"):
                await stack.enter_async_context(self.worktrees.store.claim(context.child_id))
                changes = await RemoteChanges.open(self.worktrees, job, agent, context)
            outcome = None
            try:
                outcome = await self._on_workers(job, context, changes)
            finally:
                await changes.close(context, outcome, wants_worktree(job, agent))
        return outcome

    async def _on_workers(self, job: Job, context: ChildContext, changes: RemoteChanges) -> Outcome:
        losses = drops = 0
        while True:
            try:
                return await self._attempt(job, context, changes)
            except Left:
                pass
            except _Dropped:
                if (drops := drops + 1) == _MAX_DROPS:
                    why = f"Workers took it {drops} times, and never began; see their logs"
                    return Stopped("interrupted", why)
            except m.Lost as error:
                if (losses := losses + 1) == _MAX_LOSSES:
                    return Stopped("interrupted", f"It lost {losses} workers; last, {error}")
                context.warn(f"A worker was lost, as {error}; the child went on elsewhere.")
            except m.Unavailable as error:
                if context.transcript.prompted or context.state.cursor:
                    return Stopped("interrupted", f"It cannot go on, as {error}")
                return Failed("setup_failed", f"It cannot start, as {error}")
            except (WorktreeError, OSError) as error:
                why = f"Its changes could not be kept: {error}"
                return Stopped("interrupted", why) if is_passing(error) else Failed("internal", why)
            except DamagedRecord as error:
                return Failed("internal", f"Its worker's message cannot be read: {error}")

    async def _attempt(self, job: Job, context: ChildContext, changes: RemoteChanges) -> Outcome:
        context.emit(Notice("waiting for a worker"))
        service = await self._connected()
        await service.require_worker(context.batch_id)
        backlog = Backlog(service, changes)
        await backlog.catch_up(context)
        name = f"{context.child_id}/{secrets.token_hex(8)}"
        down, up = service.streams(name)
        async with AsyncExitStack() as unfinished:
            # Shielded, so that whatever is made is also closed. Each call has its bound.
            with trio.CancelScope(shield=True):
                await service.call(down.create)
                await service.call(up.create)
            async with open_channel(service, down, up, "c", self.worktrees.secrets) as channel:
                await trio.lowlevel.checkpoint_if_cancelled()
                unfinished.push_async_callback(_withdraw, service, name)
                with trio.CancelScope(shield=True):
                    await service.offer(name)
                hello = await _queue(service, channel, name, context.batch_id)
                worker = one_line(hello.worker, 100)
                if hello.protocol != m.PROTOCOL:
                    raise m.Unavailable(
                        f"the worker {worker} has another version of aether-orchestra; "
                        "install the same one on both"
                    )
                context.emit(Notice(f"on the worker {worker}"))
                channel.send(m.ATTEMPT, self._order(context, changes))
                attempt = Attempt(channel, changes, backlog, name, worker)
                outcome = await attempt.run(job, context, m.ATTEMPT)
                unfinished.pop_all()
        return outcome

    def _order(self, context: ChildContext, changes: RemoteChanges) -> m.Order:
        settings, saved = self.worktrees.settings, changes.saved
        agents = {
            name: m.Bounds(
                tuple(m.Filter(each.allow, each.deny) for each in (*settings.tools, agent.tools)),
                bool(agent.sandbox),
                agent.check,
                bool(agent.isolation),
                agent.sandbox == "read-only",
                agent.rules,
            )
            for name, agent in settings.agents.items()
        }
        model = context.model or (self.model and settings.catalog.expand(self.model))
        origin = str(context.directory)
        return m.Order(
            saved.base, saved.result or saved.base, origin, model, agents, saved.head or None
        )

    async def _connected(self) -> "Service":
        async def hold(task_status: trio.TaskStatus[None]) -> None:
            await trio.to_thread.run_sync(require_sdk)
            from aether_orchestra._runners.temporal.service import open_service

            root = self.worktrees.settings.root
            async with open_service(self.temporal, root, self.environ) as self._service:
                task_status.started()
                await trio.sleep_forever()

        async with self._opening:
            if self._service is None:
                with trio.CancelScope(shield=True):  # It only imports, and starts a thread.
                    await self.worktrees.nursery.start(hold)
        assert self._service is not None
        return self._service


async def _queue(service: "Service", channel: Channel, name: str, batch_id: str) -> m.Hello:
    """Wait for a worker to take the attempt, for as long as there is any worker."""

    async def look() -> None:
        while True:
            await trio.sleep(_LOOK_SECONDS)
            await service.require_worker(batch_id)

    async def expire() -> None:
        await trio.sleep(_LOOK_SECONDS)  # Most are taken sooner, and save the server a call.
        if await service.dropped(name):
            raise _Dropped("it took the child, and never began")
        raise Left("it was queued for too long")

    try:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(look)
            nursery.start_soon(expire)
            hello = await channel.expect(m.ATTEMPT, m.Hello)
            nursery.cancel_scope.cancel()
    except ExceptionGroup as group:  # An outage fails all three at once.
        raise group.exceptions[0] from None
    return hello


async def _withdraw(service: "Service", name: str) -> None:
    with trio.move_on_after(_WITHDRAW_SECONDS, shield=True):
        await service.withdraw(name)
