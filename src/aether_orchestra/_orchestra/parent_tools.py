"""What the parent's tools do. `_delegation` has their definitions and the forms of their results.

Between starting a batch and returning its call there is no checkpoint: a cancellation there would
orphan the batch.
"""

from collections.abc import Awaitable, Callable, Collection, Iterable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import trio
from attrs import evolve

from aether_orchestra._core.batch import Batch
from aether_orchestra._core.errors import UsageError
from aether_orchestra._core.messages import Json, ToolSpec
from aether_orchestra._core.outcomes import Job
from aether_orchestra._core.questions import OnQuestion
from aether_orchestra._delegation.arguments import spawn_request
from aether_orchestra._delegation.call import Caller, ParentCall
from aether_orchestra._delegation.conversion import read
from aether_orchestra._delegation.definitions import (
    WAIT_SECONDS,
    ApplyArguments,
    CancelArguments,
    MessageArguments,
    RetryArguments,
    SpawnArguments,
    ToolArguments,
    WaitArguments,
)
from aether_orchestra._delegation.result import batch_result
from aether_orchestra._delegation.wording import errors_for_parent, reword
from aether_orchestra._orchestra.answers import SHORT_ID_CHARS, Answers, Wanted
from aether_orchestra._orchestra.apply_calls import ApplyCalls
from aether_orchestra._orchestra.project import expand_model, spawn_choices
from aether_orchestra._orchestra.runtime import Runtime
from aether_orchestra._runners.agents import named_models
from aether_orchestra._settings.powers import require_trust
from aether_orchestra._util.text import one_line

if TYPE_CHECKING:
    from aether_orchestra._orchestra.orchestra import Orchestra

_Behaviour = Callable[[Any, Caller, OnQuestion | None], Awaitable[ParentCall]]
_WHOLE_BATCH = Wanted()
_READ_ONLY = "Your session is read-only, so these sub-agents have only the tools that read."


class ParentTools:
    def __init__(self, orchestra: "Orchestra", runtime: Runtime) -> None:
        self._orchestra = orchestra
        self._runtime = runtime
        self._answers = Answers(runtime)
        self._applies = ApplyCalls(runtime.nursery)
        self._messaging = trio.Lock()
        self._tools: dict[type[ToolArguments], _Behaviour] = {
            SpawnArguments: self._spawn,
            WaitArguments: self._wait,
            CancelArguments: self._cancel,
            MessageArguments: self._message,
            ApplyArguments: self._apply,
            RetryArguments: self._retry,
        }

    def specs(self, without: Collection[str] = ()) -> list[ToolSpec]:
        choices = spawn_choices(self._runtime.settings)
        if self._runtime.journal.paths.own is None:  # Another process could not find its work.
            without = [*without, "detach"]
        return [tool.spec(choices, without) for tool in self._tools]

    async def start(
        self, name: str, arguments: object, caller: Caller, on_question: OnQuestion | None
    ) -> ParentCall:
        tool = next((tool for tool in self._tools if tool.tool == name), None)
        if tool is None:
            names = ", ".join(tool.tool for tool in self._tools)
            raise UsageError(f"unknown tool {name[:128]!r}; use {names}")
        given, began = read(tool, arguments), trio.current_time()
        with errors_for_parent():
            await self._orchestra.refresh()
            call = await self._tools[tool](given, caller, on_question)
        if caller.max_seconds is None:
            return call
        left = max(0, began + caller.max_seconds - trio.current_time())
        return evolve(call, seconds=left if call.seconds is None else min(call.seconds, left))

    async def spawn_whole(self, arguments: object) -> ParentCall:
        """For a caller with no other tool: it waits for the end, and nothing is cut."""
        request = spawn_request(read(SpawnArguments, arguments))
        with errors_for_parent():
            batch = await self._orchestra.start(request.jobs, **request.options)

        async def result() -> Json:
            return reword(batch_result(batch))

        return ParentCall(result, batch, owns=True)

    async def _spawn(
        self, given: SpawnArguments, caller: Caller, ask: OnQuestion | None
    ) -> ParentCall:
        request = spawn_request(given)
        jobs = request.jobs
        if caller.read_only:
            jobs = tuple(evolve(job, read_only=True) for job in jobs)
            caller = evolve(caller, warnings=(*caller.warnings, _READ_ONLY))
        batch = await self._orchestra.start(jobs, on_question=ask, **request.options)
        if given.run_in_background:
            return self._answer(caller, batch, None, owns=True)
        if given.detach:  # A host that exits may cancel its calls first.
            return self._answer(caller, batch, given.wait_seconds or 0)
        return self._answer(caller, batch, given.wait_seconds, owns=True)

    async def _wait(
        self, given: WaitArguments, caller: Caller, ask: OnQuestion | None
    ) -> ParentCall:
        if given.batch_id is None and given.child_id is None:
            if not caller.local:
                raise UsageError('$: "batchId" is missing')
            return ParentCall(self._answers.recent)
        batch, child_id = await self._find(caller, given.batch_id, given.child_id, ask)
        wanted = Wanted(
            child_id=child_id, detail=bool(child_id), offset=given.offset, diff=given.diff
        )
        seconds = 0 if self._answers.offsets.is_ready(given.offset) else given.wait_seconds
        return self._answer(caller, batch, seconds, wanted)

    async def _cancel(self, given: CancelArguments, caller: Caller, _: object) -> ParentCall:
        batch, child_id = await self._find(caller, given.batch_id, given.child_id)
        if child_id is not None:  # It may be at work on a follow-up, in a later batch.
            latest = await self._orchestra.batch(child_id)
            if batch_result(latest, child_id)["results"][0]["status"] == "running":
                batch = latest
        batch.cancel(child_id)
        wanted = Wanted(child_id=child_id if caller.short else None)
        # Bounded, since the process that runs it may be suspended.
        return evolve(self._answer(caller, batch, WAIT_SECONDS, wanted), until=child_id)

    async def _message(
        self, given: MessageArguments, caller: Caller, ask: OnQuestion | None
    ) -> ParentCall:
        child_id = await self._whole_id(caller, given.child_id)
        async with self._messaging:  # so that a follow-up has one owner
            before = await self._orchestra.batch(child_id, on_question=ask)
            _require_harmless(caller, before.jobs)
            batch = await self._orchestra.message(child_id, given.message, on_question=ask)
        owns = batch.id != before.id  # a steered child is in another call's batch
        return self._answer(caller, batch, given.wait_seconds, Wanted(child_id=child_id), owns=owns)

    async def _retry(
        self, given: RetryArguments, caller: Caller, ask: OnQuestion | None
    ) -> ParentCall:
        if given.model is not None:
            self._require_named(given.model)
        before, _ = await self._find(caller, given.batch_id, None)
        _require_harmless(caller, before.jobs)
        batch = await self._orchestra.retry(before.id, model=given.model, on_question=ask)
        wanted = Wanted(offset=self._answers.past_successes(batch, caller))
        if wanted.offset:
            note = "Earlier successes are left out; wait_subagents has their reports."
            caller = evolve(caller, warnings=(*caller.warnings, note))
        return self._answer(caller, batch, given.wait_seconds, wanted, owns=not batch.done)

    def _require_named(self, model: str) -> None:
        """A model must not pick where the user's code and money go."""
        settings = self._runtime.settings
        named = named_models(settings)
        with suppress(UsageError):
            if named.issuperset(expand_model(model, settings).split(",")):
                return
        choices = ", ".join(dict.fromkeys((*settings.catalog.usable_aliases(), *sorted(named))))
        raise UsageError(
            f"$.model: the settings do not name {one_line(model, 80)!r}; "
            f"leave it out, or use one of: {choices}"
        )

    async def _apply(
        self, given: ApplyArguments, caller: Caller, ask: OnQuestion | None
    ) -> ParentCall:
        if caller.read_only:
            raise UsageError("your session is read-only, so nothing was applied; the changes stay")
        runtime, check, resolve = self._runtime, given.check, given.resolve
        if check is not None or resolve:  # now, while the host can still ask its user
            require_trust(runtime.settings)
        whole = await runtime.saved.complete(given.id) if _is_short(caller, given.id) else given.id
        apply = partial(runtime.apply, [whole], check=check, resolve=resolve, on_question=ask)

        async def result() -> Json:
            with errors_for_parent():
                done = await self._applies.run((whole, check, resolve), apply, caller.max_seconds)
            return self._answers.of_apply(done, caller)

        return ParentCall(result)

    async def _whole_id(self, caller: Caller, given: str) -> str:
        return await self._runtime.journal.complete(given) if _is_short(caller, given) else given

    async def _find(
        self,
        caller: Caller,
        batch_id: str | None,
        child_id: str | None,
        ask: OnQuestion | None = None,
    ) -> tuple[Batch, str | None]:
        """With no `batch_id`, the latest batch that the child is in."""
        child_id = child_id and await self._whole_id(caller, child_id)
        whole = child_id or "" if batch_id is None else await self._whole_id(caller, batch_id)
        batch = await self._orchestra.batch(whole, on_question=ask)
        if batch_id and batch.id != whole:  # taking it for its batch would cancel its siblings
            raise UsageError(f"{batch_id} is a childId; its batchId is {batch.id}")
        if child_id is not None:
            batch_result(batch, child_id)  # refuses a child of another batch
        return batch, child_id

    def _answer(
        self,
        caller: Caller,
        batch: Batch,
        seconds: float | None,
        wanted: Wanted = _WHOLE_BATCH,
        *,
        owns: bool = False,
    ) -> ParentCall:
        result = partial(self._answers.of_batch, batch, caller, wanted)
        return ParentCall(result, batch, wanted.child_id, seconds, owns, until=wanted.child_id)


def _is_short(caller: Caller, given: str) -> bool:
    """Whether to complete an id. Over a network, knowing all of it is the only right needed."""
    return caller.local and (given == "last" or len(given) >= SHORT_ID_CHARS)


def _require_harmless(caller: Caller, jobs: Iterable[Job]) -> None:
    if caller.read_only and not all(job.read_only for job in jobs):
        raise UsageError(
            "your session is read-only, and that batch was started with tools that write; "
            "start a new one with spawn_subagent"
        )
