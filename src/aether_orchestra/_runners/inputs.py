"""Giving a child the results of the tasks that it waited for, cut to fit its context window."""

from bisect import bisect_right
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from functools import partial
from itertools import accumulate
from weakref import WeakKeyDictionary

import trio
from attrs import define, evolve, field

from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.errors import SetupError, WorktreeError
from aether_orchestra._core.inputs import Input, TaskInputs, inputs_text
from aether_orchestra._core.outcomes import Job, Outcome
from aether_orchestra._git.patches import child_patch
from aether_orchestra._runners.protocol import ChildRunner, Work
from aether_orchestra._runners.services import Services
from aether_orchestra._settings.coding_agents import is_coding_agent
from aether_orchestra._settings.definitions import AgentDefinition
from aether_orchestra._tools.access import child_rules
from aether_orchestra._tools.saved_output import BatchOutput

_SHARE_OF_WINDOW = 0.4
_ASSUMED_WINDOW = 32_000
_CODING_AGENT_WINDOW = 200_000
_MOST_TOKENS = 100_000  # A child pays for them in every turn, however large its window.
_BYTES_PER_TOKEN = 3
_NOTE_BYTES = 100  # for what is said around one result's text
_CUT = "\n[cut]"


@define
class _Prepared:
    """What a task's items share, so that the first of them does the work."""

    lock: trio.Lock = field(factory=trio.Lock)
    with_diffs: TaskInputs | None = None
    fitted: dict[int, tuple[str, str]] = field(factory=dict)


_prepared: WeakKeyDictionary[TaskInputs, _Prepared] = WeakKeyDictionary()


async def with_diffs(context: ChildContext, services: Services) -> ChildContext:
    """The context, with its inputs' diffs. Saved changes are with the caller, not a worker."""
    inputs = context.inputs
    if not any(each.has_changes for each in inputs.results):
        return context
    may_read = child_rules(context, services.tools).may_read

    async def diffed(each: Input) -> Input:
        if not each.has_changes:
            return each
        try:
            diff = await child_patch(services.worktrees.store, each.child_id, may_read)
        except (WorktreeError, OSError) as error:
            diff = f"[they cannot be read: {error}]"
        # On Temporal, a nested child's changes are with its worker, which looks again.
        return evolve(each, has_changes=not diff, diff=context.state.secrets.hide(diff))

    prepared = _prepared.setdefault(inputs, _Prepared())
    async with prepared.lock:
        if prepared.with_diffs is None:
            results = tuple([await diffed(each) for each in inputs.results])
            prepared.with_diffs = evolve(inputs, results=results)
    return evolve(context, inputs=prepared.with_diffs)


def with_inputs(
    inner: ChildRunner, job: Job, agent: AgentDefinition, services: Services
) -> ChildRunner:
    if services.custom:  # A program gets them whole.
        return inner
    return partial(_open, inner, agent, services)


def _open(
    inner: ChildRunner, agent: AgentDefinition, services: Services, job: Job, context: ChildContext
) -> AbstractAsyncContextManager[Work[Outcome]]:
    if not context.inputs.results:
        return inner(job, context)

    @asynccontextmanager
    async def told() -> AsyncIterator[Work[Outcome]]:
        room = await _room(agent, services)
        async with inner(job, await _told(context, room, services)) as work:
            yield work

    return told()


async def _room(agent: AgentDefinition, services: Services) -> int:
    """In bytes."""
    windows: list[int | None] = [_CODING_AGENT_WINDOW] if is_coding_agent(agent.model) else []
    for name in map(str.strip, agent.model.split(",")):
        with suppress(SetupError):  # Its runner says so.
            windows.append((await services.providers.facts_for(agent, name)).context_window)
    window = min(filter(None, windows), default=_ASSUMED_WINDOW)
    return int(min(window * _SHARE_OF_WINDOW, _MOST_TOKENS) * _BYTES_PER_TOKEN)


async def _told(context: ChildContext, room: int, services: Services) -> ChildContext:
    prepared, results = _prepared.setdefault(context.inputs, _Prepared()), context.inputs.results
    async with prepared.lock:
        if room not in prepared.fitted:
            text, where = inputs_text(results), ""
            if _size(text) > room:
                where = await _save(text, BatchOutput(services.tools, context.batch_id))
                text = f"{_fit(results, room)}\n\nSome of that is cut. {where}"
            prepared.fitted[room] = text, where
    text, where = prepared.fitted[room]
    if context.transcript.prompted and where:  # The file that it was told of ended with that run.
        context.state.send(f"The file of the results that you were given has moved. {where}")
    if not context.is_item:
        return context.with_note(text)
    return evolve(context, shared_text="\n\n".join(filter(None, (context.shared_text, text))))


async def _save(text: str, saved: BatchOutput) -> str:
    try:
        path = saved.new_file()
        await trio.Path(path).write_bytes(text.encode())
    except OSError as error:
        return f"The whole could not be saved: {error}"
    return f"The whole is in {path}; read or search it for what you need."


def _fit(results: Sequence[Input], room: int) -> str:
    """Short texts stay whole, and long ones get equal shares. Reports come before diffs."""
    frames = list(accumulate(_size(each.tag) + _NOTE_BYTES for each in results))
    shown = results[: max(1, bisect_right(frames, room // 2))]
    room -= frames[len(shown) - 1]
    reports, diffs = [_size(each.report) for each in shown], [_size(each.diff) for each in shown]
    for_reports = _share(reports, room - min(sum(diffs), room // 3))
    for_diffs = _share(diffs, room - sum(min(size, for_reports) for size in reports))
    text = inputs_text(
        evolve(each, report=_cut(each.report, for_reports), diff=_cut(each.diff, for_diffs))
        for each in shown
    )
    rest = len(results) - len(shown)
    return f"{text}\n\n[{rest:,} more results]" if rest else text


def _share(sizes: Sequence[int], room: int) -> int:
    """The most that any one can keep, if all are to fit."""
    caps = range(max(room, 0) + 1)
    return max(0, bisect_right(caps, room, key=lambda cap: sum(min(s, cap) for s in sizes)) - 1)


def _cut(text: str, size: int) -> str:
    data = text.encode()
    return text if len(data) <= size else data[:size].decode(errors="ignore") + _CUT


def _size(text: str) -> int:
    return len(text.encode())
