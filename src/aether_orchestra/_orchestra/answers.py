"""What a parent's tool answers about batches, in the form that its caller reads."""

import sys
from collections.abc import Collection, Iterable

from attrs import Factory, frozen

from aether_orchestra._core.batch import Batch
from aether_orchestra._core.graph import needs
from aether_orchestra._core.messages import Json
from aether_orchestra._delegation.call import Caller
from aether_orchestra._delegation.fit import fit_result
from aether_orchestra._delegation.pages import Offsets, Pages
from aether_orchestra._delegation.result import batch_result
from aether_orchestra._delegation.rows import rows_of
from aether_orchestra._delegation.short import shorten_ids
from aether_orchestra._delegation.wording import reword
from aether_orchestra._orchestra.runtime import Runtime
from aether_orchestra._util.text import one_line

SHORT_ID_CHARS = 8
_RECENT = 10
_PROMPT_CHARS = 80


@frozen(kw_only=True)
class Wanted:
    """Which part of a batch's result. `detail` is all that is known of the one child."""

    child_id: str | None = None
    detail: bool = False
    offset: int = 0
    diff: bool = False


@frozen
class Answers:
    _runtime: Runtime
    offsets: Offsets = Factory(Offsets)

    async def of_batch(self, batch: Batch, caller: Caller, wanted: Wanted) -> Json:
        result = reword(batch_result(batch, wanted.child_id))
        if caller.warnings:
            result["warnings"] = [*caller.warnings, *result.get("warnings", ())]
        cap = self._runtime.settings.max_result_chars
        if not caller.short:
            return result if wanted.detail else fit_result(result, cap, offset=wanted.offset)
        shorten_ids(result, _id_chars(caller))
        again = {"batchId": result["batchId"]}
        if wanted.child_id:
            again = {"childId": result["results"][0]["childId"]}
        pages = Pages(
            result=result,
            cap=min(cap or sys.maxsize, caller.max_bytes or sys.maxsize),
            again=again,
            handed_on=() if wanted.child_id else _handed_on(batch, result),
            offsets=self.offsets,
        )
        return pages.detail(wanted.offset) if wanted.detail else pages.page(wanted.offset)

    def past_successes(self, batch: Batch, caller: Caller) -> int:
        """The offset for a caller that has had the reports of all that have succeeded so far."""
        children = (row.child for row in rows_of(batch_result(batch)))
        had = [
            each["childId"][: _id_chars(caller)] for each in children if each["reason"] == "done"
        ]
        return self.offsets.key(had) if had and caller.short else 0

    async def recent(self) -> Json:
        batches = [
            {
                "batchId": summary.id,
                "createdAt": summary.created_at.isoformat(timespec="seconds"),
                "firstPrompt": one_line(summary.first_prompt, _PROMPT_CHARS),
                "reasons": summary.reasons,
            }
            for summary in await self._runtime.journal.batches(_RECENT)
        ]
        advice = (
            "Newest first. With a batchId, wait_subagents has the reports, and retry_subagents "
            "goes on with what did not succeed."
        )
        return {"batches": batches} | ({"next": advice} if batches else {})


def _id_chars(caller: Caller) -> int:
    return SHORT_ID_CHARS if caller.short and caller.local else sys.maxsize


def _handed_on(batch: Batch, result: Json) -> Collection[str]:
    """The tasks whose reports a later one has used, or may yet."""
    names = {job.name for job in batch.jobs if job.name}
    tasks: Iterable[Json] = result["results"]
    return {
        name
        for job, task in zip(batch.jobs, tasks, strict=True)
        if task["status"] in ("success", "running")
        for name in needs(job, names)
    }
