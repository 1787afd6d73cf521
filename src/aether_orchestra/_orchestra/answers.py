"""What a parent's tool answers about batches, in the form that its caller reads."""

import sys
from collections.abc import Collection, Iterable

from attrs import Factory, frozen

from aether_orchestra._core.batch import Batch
from aether_orchestra._core.graph import needs
from aether_orchestra._core.messages import Json
from aether_orchestra._delegation.call import Caller
from aether_orchestra._delegation.fit import fit_page, in_page_order
from aether_orchestra._delegation.pages import Offsets, Pages
from aether_orchestra._delegation.result import batch_result
from aether_orchestra._delegation.rows import rows_of
from aether_orchestra._delegation.short import shorten_ids
from aether_orchestra._delegation.short_apply import short_apply
from aether_orchestra._delegation.wording import reword
from aether_orchestra._git.applied import Applied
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
        if not caller.short:
            if wanted.diff:
                rows = rows_of(in_page_order(result, batch.jobs))
                rows = rows if wanted.detail else rows[wanted.offset :]
                await self._add_diffs((row.child, row.child["childId"]) for row in rows)
            if wanted.detail:
                return result
            cap = self._runtime.settings.max_result_chars
            return fit_page(result, batch.jobs, cap, offset=wanted.offset)
        whole_ids = {row.child["taskId"]: row.child["childId"] for row in rows_of(result)}
        shorten_ids(result, _id_chars(caller))
        again: Json = {"batchId": result["batchId"]}
        if wanted.child_id:
            again = {"childId": result["results"][0]["childId"]}
        pages = Pages(
            result=result,
            cap=self._max_bytes(caller),
            again=again | ({"diff": True} if wanted.diff else {}),
            handed_on=() if wanted.child_id else _handed_on(batch, result),
            offsets=self.offsets,
        )
        # The items of an `each` are read in pages, as a batch's children are.
        detail = wanted.detail and not result["results"][0].get("items")
        most = sys.maxsize
        if wanted.diff:
            rows = rows_of(result) if detail else pages.pending(wanted.offset)
            children = ((row.child, whole_ids[row.child["taskId"]]) for row in rows)
            most = await self._add_diffs(children, sys.maxsize if detail else pages.cap)
        return pages.detail(wanted.offset) if detail else pages.page(wanted.offset, most)

    async def _add_diffs(self, items: Iterable[tuple[Json, str]], room: int = sys.maxsize) -> int:
        """To items, by their whole ids, until `room` is used up. Returns how many it reached."""
        # Another process may have run the batch, so that this one has met no `.env` file yet.
        await self._runtime.reloader.environment().find_secrets()
        count = 0
        for item, child_id in items:
            if room <= 0:
                break
            if item["reason"] and item.get("changes", {}).get("files"):
                item["diff"] = await self._runtime.saved.readable_diff(child_id)
                room -= len(item["diff"])
            count += 1
        return count

    def of_apply(self, applied: Applied | None, caller: Caller) -> Json:
        """None is an apply that goes on."""
        if applied is None:
            advice = "It goes on. Call apply_subagent_changes with the same arguments, for its end."
            return {"status": "running", "next": advice}
        result = reword(applied.as_json())
        if not caller.short:
            return result
        for child in result["children"]:
            shorten_ids(child, _id_chars(caller))
        return short_apply(result, self._max_bytes(caller))

    def _max_bytes(self, caller: Caller) -> int:
        caps = self._runtime.settings.max_result_chars, caller.max_bytes
        return min(filter(None, caps), default=sys.maxsize)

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
