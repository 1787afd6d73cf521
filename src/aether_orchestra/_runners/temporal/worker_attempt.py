"""The worker's side of one attempt.

What an agent is, and so what runs here, comes from the worker's own settings. A caller picks
among those by name, and can add restrictions.
"""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

import trio
from attrs import asdict, evolve, frozen

from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.environment import BatchEnvironment
from aether_orchestra._core.errors import SettingsError, SetupError
from aether_orchestra._core.limits import Limits
from aether_orchestra._core.messages import AssistantMessage, ToolMessage
from aether_orchestra._core.outcomes import Failed, Job, Outcome
from aether_orchestra._core.shared_limits import SharedLimits
from aether_orchestra._journal.codec import DamagedRecord
from aether_orchestra._runners.protocol import ChildRunner, Work
from aether_orchestra._runners.stack import AgentRunner
from aether_orchestra._runners.temporal import messages as m
from aether_orchestra._runners.temporal.channel import Channel
from aether_orchestra._runners.temporal.remote import AttemptState, RemoteChild
from aether_orchestra._runners.temporal.workspace import (
    WORKER_PREFIX,
    Clone,
    WorkerFiles,
    WorkerWorktrees,
    forget,
)
from aether_orchestra._settings.definitions import AgentDefinition, Settings
from aether_orchestra._util.groups import unwrapped
from aether_orchestra._util.text import one_line

logger = logging.getLogger("aether_orchestra")

_ELSEWHERE = "You work in {copy}, your own copy of {origin}. Use its paths, never the original's."
_MOVED = (
    "Your work has moved to {copy}; use its paths from now on. Your edits are there. Files that "
    "git ignores, and processes that you had left running, are not."
)
_OTHER_SETTINGS = (
    "Its worker's .aether/settings.json differs from yours, and the worker's agents ran."
)


@frozen(kw_only=True)
class WorkerConfig:
    """What a worker offers. `model` is its own `--model`.

    `settings` gives the latest, and `build` the environment that runs children here under some.
    """

    settings: Callable[[], Awaitable[Settings]]
    build: Callable[[Settings, trio.Nursery], BatchEnvironment]
    model: str | None


async def run_attempt(config: WorkerConfig, clone: Clone, channel: Channel, name: str) -> None:
    """Run the child that the caller sends, and see its last message off."""
    channel.begin()
    channel.send(m.ATTEMPT, m.Hello(m.PROTOCOL, name))
    try:
        with unwrapped():
            order = await channel.expect(m.ATTEMPT, m.Order)
            start = await channel.expect(m.ATTEMPT, m.Start)
            logger.info("began %s (%s)", start.child_id, one_line(start.job.agent_name, 80))
            try:
                await _run(config, clone, channel, order, start)
            finally:
                logger.info("ended %s", start.child_id)
    except m.Lost as error:
        logger.info("a caller has gone: %s", error)
    except DamagedRecord as error:
        logger.warning("refused a message that is not valid: %s", one_line(str(error)))
    finally:
        await channel.drain()


async def _run(
    config: WorkerConfig, clone: Clone, channel: Channel, order: m.Order, start: m.Start
) -> None:
    try:
        settings = _under(order, await config.settings(), config.model)
    except (SetupError, ValueError) as error:
        channel.send(start.address, m.End(Failed("setup_failed", str(error))))
        return
    async with trio.open_nursery() as nursery:
        environment = config.build(settings, nursery)
        await environment.find_secrets()
        assert isinstance(environment.runner, AgentRunner)
        services = environment.runner.services
        attempt = AttemptState(channel, environment)
        above = SharedLimits().narrowed(Limits(max_concurrency=start.limits.max_concurrency))
        stored_id = WORKER_PREFIX + start.child_id
        child = RemoteChild(attempt, start, settings.root, above, child_id=stored_id)
        local = services.worktrees
        files = WorkerFiles(clone, order, channel, start.address, local.store, local.secrets)
        child.checkpoint = files.checkpoint

        @asynccontextmanager
        async def inside(
            inner: ChildRunner, job: Job, context: ChildContext
        ) -> AsyncIterator[Work[Outcome]]:
            try:
                async with inner(job, _oriented(job, context, order, settings)) as work:
                    yield work
            finally:
                await child.record((), with_files=True)  # what a check or a stopped call left

        parts = asdict(local, recurse=False, filter=lambda each, _: each.init)
        worktrees = WorkerWorktrees(**parts, workspace=files, inside=inside)
        try:
            await child.run(AgentRunner(evolve(services, worktrees=worktrees)), movable=True)
        finally:
            with trio.CancelScope(shield=True):  # Each git command has its bound.
                for child_id in (stored_id, *attempt.nested):
                    await forget(local.store, child_id)
        nursery.cancel_scope.cancel()


def _under(order: m.Order, settings: Settings, own_model: str | None) -> Settings:
    """The worker's settings, with the caller's restrictions added."""
    agents = dict(settings.agents)
    model = None if own_model else order.model
    if model and (strangers := set(model.split(",")) - _models(settings)):
        raise SetupError(
            f"its settings do not name the model {one_line(', '.join(sorted(strangers)))}; "
            "add it to modelAliases there"
        )
    for name, agent in settings.agents.items():
        if bounds := order.agents.get(name):
            agents[name] = _bound(evolve(agent, model=model or agent.model), bounds)
    tools = {name: tuple(f.read() for f in each.tools) for name, each in order.agents.items()}
    return evolve(settings, agents=agents, callers_tools=tools)


def _bound(agent: AgentDefinition, bounds: m.Bounds) -> AgentDefinition:
    if agent.check and bounds.check not in (None, agent.check):
        why = f"its check is '{agent.check}' here and '{bounds.check}' for the caller"
        return evolve(agent, error=agent.error or f"{why}; make the two agree")
    return evolve(
        agent,
        sandbox="read-only" if bounds.read_only else agent.sandbox or bounds.sandbox,
        rules=agent.rules | bounds.rules,
        check=agent.check or bounds.check,
        isolation="worktree" if bounds.isolated else agent.isolation,
    )


def _models(settings: Settings) -> set[str]:
    names = [name for a in settings.agents.values() for name in (a.model, *a.fallback_models)]
    for alias in settings.catalog.aliases:
        with suppress(SettingsError):
            names.append(settings.catalog.expand(alias))
    return {part for name in names for part in name.split(",")}


def _oriented(job: Job, context: ChildContext, order: m.Order, settings: Settings) -> ChildContext:
    """Tell the child where it is, if its prompt or its history would mislead it."""
    copy, history = context.directory, context.transcript.messages
    with suppress(OSError):
        theirs, ours = (each / ".aether" / "settings.json" for each in (copy, settings.root))
        # By words, as two checkouts can differ in their line ends.
        if theirs.read_bytes().split() != ours.read_bytes().split():
            context.warn(_OTHER_SETTINGS)
    notes = [_ELSEWHERE.format(copy=copy, origin=order.origin)] * any(
        order.origin in text for text in (job.prompt, context.shared_text)
    )
    if any(isinstance(each, AssistantMessage) and each.calls for each in history):
        last = history[-1]
        if not context.transcript.prompted:
            notes.append(_MOVED.format(copy=copy))
        elif isinstance(last, ToolMessage) or (isinstance(last, AssistantMessage) and last.calls):
            # It must follow the calls' results. The caller never takes this inbox into its record,
            # so a note left unread is no warning there, and the next worker writes its own.
            context.state.send(_MOVED.format(copy=copy))
    return evolve(context, notes=(*context.notes, *notes))
