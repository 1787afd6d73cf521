"""Short results, for a parent whose model reads them: each report once, in pages that fit.

An `offset` stands for the children that the parent has had. For a batch that had ended at the
first page, it counts them. Until then their order can change, so it is a key to a set in memory.
A key that has been forgotten starts again from the first: a report may come twice, but not never.
"""

import json
import secrets
import sys
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache

from attrs import Factory, define, frozen

from aether_orchestra._core.messages import Json
from aether_orchestra._delegation import short
from aether_orchestra._delegation.result import result_text
from aether_orchestra._delegation.rows import Row, regrouped, rows_of
from aether_orchestra._delegation.slicing import cut, greatest, length

_FIRST_KEY = 10**8
_MOST_KEYS = 256
_MOST_RUNNING = 10
_LEAST_ROW_BYTES = 50
# On a page that cannot hold everything, a report may take this share before it is cut.
_ROWS_PER_PAGE = 8
_FACTS_PER_PAGE = 60
_WORTH_A_RETRY = ("provider_error", "timeout", "interrupted")


def size(result: Json) -> int:
    """In bytes, and quoted once more, as a host does when its model calls tools from a script."""
    return len(json.dumps(result_text(result), ensure_ascii=False).encode())


@frozen
class _Progress:
    had: frozenset[str]
    left_over: bool


@define
class Offsets:
    """The keys that one orchestra has given out."""

    _keys: dict[int, _Progress] = Factory(dict)

    def key(self, had: Iterable[str], *, left_over: bool = False) -> int:
        key = _FIRST_KEY + secrets.randbelow(9 * _FIRST_KEY)
        self._keys[key] = _Progress(frozenset(had), left_over)
        if len(self._keys) > _MOST_KEYS:
            del self._keys[next(iter(self._keys))]
        return key

    def is_ready(self, offset: int) -> bool:
        """Whether the page at this offset has something already, and so need not be waited for."""
        return offset in self._keys and self._keys[offset].left_over

    def had(self, offset: int, ended: Sequence[Row]) -> frozenset[str]:
        if offset < _FIRST_KEY:
            return frozenset(row.child["childId"] for row in ended[:offset])
        return self._keys[offset].had if offset in self._keys else frozenset()


def _urgency(row: Row) -> int:
    """Failures, then what was only stopped, then successes."""
    return {"cancelled": 1, "skipped": 1, "done": 2}.get(row.child["reason"], 0)


@frozen(kw_only=True)
class Pages:
    """Of one full `result`. `again` has the arguments for the next call, besides its offset.

    `handed_on` names the tasks whose reports went to later ones, in the parent's place.
    """

    result: Json
    cap: int = sys.maxsize
    again: Json
    handed_on: Collection[str] = ()
    offsets: Offsets

    def pending(self, offset: int) -> list[Row]:
        """The ended children that the parent has not had, in the order that it gets them."""
        ended = [row for row in rows_of(self.result) if row.child["reason"]]
        ended.sort(key=lambda row: (_urgency(row), self._is_handed_on(row)))
        had = self.offsets.had(offset, ended)
        return [row for row in ended if row.child["childId"] not in had]

    def page(self, offset: int, most: int = sys.maxsize) -> Json:
        """At most `most` ended children, and always one, so that paging ends."""
        rows, pending = rows_of(self.result), self.pending(offset)
        running = [row for row in rows if not row.child["reason"]]
        counted = not running and offset < _FIRST_KEY
        most = min(most, len(pending), self.cap // _LEAST_ROW_BYTES + 1)
        child = self._writer(pending[:most])

        def form(shown: Sequence[Row], width: int, key: int = 10 * _FIRST_KEY) -> Json:
            left = len(pending) - len(shown)
            more = {"nextOffset": offset + len(shown) if counted else key}
            if not (left or (running and len(running) < len(rows))):
                more = {}
            listed = [*shown, *running[: 0 if left else self._most_running]]
            results = regrouped(listed, lambda item: child(item, width), short.identity)
            advice = self._advice(results, more, left=left, running=len(running))
            return self._head(len(running)) | more | advice | {"results": results}

        def fits(count: int, width: int) -> bool:
            return size(form(pending[:count], width)) <= self.cap

        shown, width = pending[:most], self.cap
        if most == len(pending) and (not most or fits(most, width)):
            ids = {row.child["childId"] for row in shown}
            shown = [row for row in rows if row.child["childId"] in ids]
        elif not fits(most, width):
            least = max(1, self.cap // _ROWS_PER_PAGE)
            count = greatest(1, most, lambda count: fits(count, least))
            least = least if fits(count, least) else 1
            shown, width = pending[:count], greatest(least, width, lambda w: fits(count, w))
        if counted:
            return form(shown, width)
        later = {row.child["childId"] for row in (*pending[len(shown) :], *running)}
        had = (row.child["childId"] for row in rows if row.child["childId"] not in later)
        return form(shown, width, self.offsets.key(had, left_over=len(shown) < len(pending)))

    def detail(self, offset: int) -> Json:
        """All that is known of the result's one child, from `offset` in that."""
        [item] = self.result["results"]
        body = short.body(item, detailed=True)

        def form(end: int) -> Json:
            part = short.stretch(body, offset, end)
            more: Json = {"nextOffset": part.pop("nextOffset")} if "nextOffset" in part else {}
            if more:
                more["next"] = f"For the rest, call {self._call({'offset': end})}."
            elif not item["reason"]:
                more["next"] = f"For its result, call {self._call({})}."
            head = {key: self.result[key] for key in ("batchId", "warnings") if key in self.result}
            return head | more | {"results": [short.identity(item) | part]}

        if size(whole := form(end := length(body))) <= self.cap:
            return whole
        width = greatest(1, end - offset, lambda width: size(form(offset + width)) <= self.cap)
        return form(offset + width)

    def _is_handed_on(self, row: Row) -> bool:
        item, task = row
        return item["reason"] == "done" and (task or item).get("name") in self.handed_on

    @property
    def _room(self) -> int:
        return min(max(self.cap // _FACTS_PER_PAGE, 40), 2000)

    @property
    def _most_running(self) -> int:
        return min(_MOST_RUNNING, self.cap // 2000)

    def _writer(self, rows: Iterable[Row]) -> Callable[[Json, int], Json]:
        """From an item to its short form, with its body cut at a width. Sizing calls it often."""
        by_id = {row.child["childId"]: row for row in rows}

        @cache
        def parts(child_id: str) -> tuple[Json, Json, int]:
            item = by_id[child_id].child
            body = short.body(item)
            # A report that is left out still counts, so that an offset holds for the detail.
            start = length(body["report"]) if self._is_handed_on(by_id[child_id]) else 0
            return short.facts(item, self._room), body, start

        def write(item: Json, width: int) -> Json:
            if not item["reason"]:
                doing = {key: item[key][:80] for key in ("item", "activity") if key in item}
                return short.identity(item) | doing
            facts, body, start = parts(item["childId"])
            return facts | short.stretch(body, start, start + width)

        return write

    def _head(self, running: int) -> Json:
        result, usage = self.result, self.result["usage"]
        head: Json = short.without_empties(
            {
                "batchId": result["batchId"],
                "successCount": result["successCount"],
                "errorCount": result["errorCount"],
                "runningCount": running or None,
                "usage": {"costUsd": round(usage["costUsd"] or 0, 4) or None},
                "warnings": cut(result.get("warnings", []), max(self.cap // 10, 200))[0],
            }
        )
        return head

    def _advice(self, results: Sequence[Json], more: Json, *, left: int, running: int) -> Json:
        items = [item for task in results for item in task.get("items") or [task]]
        diff = ", diff true" * ("diff" in self.again)
        call = self._call({"offset": more["nextOffset"]} if more else {})
        sentences = {
            f"{left} more have ended. For their reports, call {call}.": left,
            f"The rest go on. For their reports, call {call}.": running and not left,
            f"For the rest of a truncated one, call wait_subagents with its childId{diff}, and its "
            "own nextOffset as offset.": any("truncated" in item for item in items),
            "Reports that went to later tasks are left out; wait_subagents with a childId has "
            "them.": any(item["status"] == "success" and "report" not in item for item in items),
            "To run again just what did not succeed, call retry_subagents.": not (left or running)
            and any(item.get("reason") in _WORTH_A_RETRY for item in items),
            "Unapplied changes are not in your files. Read them with wait_subagents and diff, and "
            "merge them with apply_subagent_changes.": "diff" not in self.again
            and any(map(_is_unapplied, items)),
        }
        text = " ".join(sentence for sentence, holds in sentences.items() if holds)
        return {"next": text} if text else {}

    def _call(self, arguments: Json) -> str:
        words = (f"{key} {json.dumps(value)}" for key, value in (self.again | arguments).items())
        return "wait_subagents with " + ", ".join(words).replace('"', "")


def _is_unapplied(item: Json) -> bool:
    return "files" in item.get("changes", ()) and not item["changes"].get("applied")
