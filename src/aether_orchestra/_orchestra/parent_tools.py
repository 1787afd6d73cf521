"""What the parent's tools do. `_delegation` has their definitions and the forms of their results.

Between starting a batch and returning its call there is no checkpoint: a cancellation there would
orphan the batch.
"""

from collections.abc import Awaitable, Callable, Collection
from typing import TYPE_CHECKING, Any

import trio
from attrs import evolve, frozen

from aether_orchestra._core.batch import Batch
from aether_orchestra._core.errors import UsageError
from aether_orchestra._core.messages import Json, ToolSpec
from aether_orchestra._core.questions import OnQuestion
from aether_orchestra._delegation.arguments import spawn_request
from aether_orchestra._delegation.call import ParentCall
from aether_orchestra._delegation.conversion import read
from aether_orchestra._delegation.definitions import (
    ApplyArguments,
    CancelArguments,
    MessageArguments,
    SpawnArguments,
    ToolArguments,
    WaitArguments,
)
from aether_orchestra._delegation.fit import fit_result
from aether_orchestra._delegation.result import batch_result
from aether_orchestra._orchestra.project import spawn_choices
from aether_orchestra._orchestra.runtime import Runtime

if TYPE_CHECKING:
    from aether_orchestra._orchestra.orchestra import Orchestra


@frozen
class Caller:
    """Who made a call."""

    on_question: OnQuestion | None = None


class ParentTools:
    def __init__(self, orchestra: "Orchestra", runtime: Runtime) -> None:
        self._orchestra = orchestra
        self._runtime = runtime
        self._messaging = trio.Lock()
        self._tools: dict[type[ToolArguments], Callable[[Any, Caller], Awaitable[ParentCall]]] = {
            SpawnArguments: self._spawn,
            WaitArguments: self._wait,
            CancelArguments: self._cancel,
            MessageArguments: self._message,
            ApplyArguments: self._apply,
        }

    def specs(self, without: Collection[str] = ()) -> list[ToolSpec]:
        choices = spawn_choices(self._runtime.settings)
        return [tool.spec(choices, without) for tool in self._tools]

    async def start(self, name: str, arguments: object, caller: Caller) -> ParentCall:
        for tool, behaviour in self._tools.items():
            if tool.tool == name:
                given = read(tool, arguments)
                await self._orchestra.refresh()
                return await behaviour(given, caller)
        names = ", ".join(tool.tool for tool in self._tools)
        raise UsageError(f"unknown tool {name[:128]!r}; use {names}")

    async def spawn_whole(self, arguments: object) -> ParentCall:
        """For a caller with no other tool: it waits for the end, and nothing is cut."""
        request = spawn_request(read(SpawnArguments, arguments))
        batch = await self._orchestra.start(request.jobs, **request.options)

        async def result() -> Json:
            return batch_result(batch)

        return ParentCall(result, batch, owns=True)

    async def _spawn(self, given: SpawnArguments, caller: Caller) -> ParentCall:
        request = spawn_request(given)
        batch = await self._orchestra.start(
            request.jobs, on_question=caller.on_question, **request.options
        )
        if given.run_in_background:
            return self._answer(caller, batch, None, owns=True)
        if given.detach:  # A host that exits may cancel its calls first.
            return self._answer(caller, batch, given.wait_seconds or 0)
        return self._answer(caller, batch, given.wait_seconds, owns=True)

    async def _wait(self, given: WaitArguments, caller: Caller) -> ParentCall:
        batch, child_id = await self._find(caller, given.batch_id, given.child_id)
        return self._answer(caller, batch, given.wait_seconds, child_id=child_id, asked=given)

    async def _cancel(self, given: CancelArguments, caller: Caller) -> ParentCall:
        batch, child_id = await self._find(caller, given.batch_id, given.child_id)
        if child_id is not None:  # It may be at work on a follow-up, in a later batch.
            latest = await self._orchestra.batch(child_id)
            if batch_result(latest, child_id)["results"][0]["status"] == "running":
                batch = latest
        batch.cancel(child_id)
        return evolve(self._answer(caller, batch, None), until=child_id)

    async def _message(self, given: MessageArguments, caller: Caller) -> ParentCall:
        child_id = await self._whole_id(caller, given.child_id)
        async with self._messaging:  # so that a follow-up has one owner
            before = await self._orchestra.batch(child_id)
            batch = await self._orchestra.message(
                child_id, given.message, on_question=caller.on_question
            )
        owns = batch.id != before.id  # a steered child is in another call's batch
        return self._answer(caller, batch, given.wait_seconds, child_id=child_id, owns=owns)

    async def _apply(self, given: ApplyArguments, caller: Caller) -> ParentCall:
        child_id = await self._whole_id(caller, given.child_id)

        async def result() -> Json:
            return (await self._orchestra.apply(child_id)).as_json()

        return ParentCall(result)

    async def _whole_id(self, caller: Caller, given: str) -> str:
        """Every id in a call passes through here."""
        return given

    async def _find(
        self, caller: Caller, batch_id: str, child_id: str | None
    ) -> tuple[Batch, str | None]:
        whole = await self._whole_id(caller, batch_id)
        batch = await self._orchestra.batch(whole)
        if batch.id != whole:  # taking it for its batch would cancel its siblings
            raise UsageError(f"{batch_id} is a childId; its batchId is {batch.id}")
        if child_id is not None:
            child_id = await self._whole_id(caller, child_id)
            batch_result(batch, child_id)  # refuses a child of another batch
        return batch, child_id

    def _answer(
        self,
        caller: Caller,
        batch: Batch,
        seconds: float | None,
        *,
        child_id: str | None = None,
        owns: bool = False,
        asked: WaitArguments | None = None,
    ) -> ParentCall:
        """A call that answers with the batch's result, or one child's."""

        async def result() -> Json:
            whole = batch_result(batch, child_id)
            if asked and child_id:
                return whole
            offset = asked.offset if asked else 0
            return fit_result(whole, self._runtime.settings.max_result_chars, offset=offset)

        return ParentCall(result, batch, child_id, seconds, owns, until=child_id)
