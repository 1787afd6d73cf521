"""Making a batch's result smaller without breaking its JSON."""

import json
from collections.abc import Callable, Sequence
from functools import partial

from aether_orchestra._core.errors import UsageError
from aether_orchestra._core.graph import needs
from aether_orchestra._core.messages import Json
from aether_orchestra._core.outcomes import Job
from aether_orchestra._delegation.rows import regrouped, rows_of
from aether_orchestra._delegation.slicing import cut, greatest

# Never cut. Every other field is, so a new one needs no mention here.
_KEPT = frozenset({"taskId", "name", "agentName", "status", "childId", "reason", "model", "usage"})
# How narrow a field gets so that all items fit; and how narrow on a page, where they cannot.
_LEAST_WIDTH = 40
_PAGE_WIDTH = 200
_LEAST_ITEM_CHARS = 50


def _chars(result: Json) -> int:
    return len(json.dumps(result, ensure_ascii=False))


def fit_result(
    result: Json, max_chars: int, *, offset: int = 0, size: Callable[[Json], int] = _chars
) -> Json:
    """A `batch_result` from item `offset` on, within `max_chars` of JSON. 0 is no cap.

    The longest fields are cut first, which marks their item `truncated`. If that is not enough,
    the last items go, and `nextOffset` is the index of the first of them. The counts stay whole.
    One item always stays, even past the cap, so that paging ends. The items of an `each` count
    one by one. `size` measures a result.
    """
    if max_chars < 0 or offset < 0:
        raise UsageError(f"max_chars and offset cannot be negative, got {max_chars} and {offset}")
    items = rows_of(result)[offset:]
    whole = result | {"results": regrouped(items, dict, dict)}
    most = min(len(items), max_chars // _LEAST_ITEM_CHARS + 1)
    if not max_chars or (most == len(items) and size(whole) <= max_chars):
        return whole

    def form(count: int, width: int) -> Json:
        page = {name: value for name, value in result.items() if name != "results"}
        if "warnings" in page:
            page["warnings"] = cut(page["warnings"], max(width, max_chars // 10))[0]
        if count < len(items):
            page["nextOffset"] = offset + count
        narrow = partial(_cut_item, width=width)
        return page | {"results": regrouped(items[:count], narrow, narrow)}

    def fits(count: int, width: int) -> bool:
        return size(form(count, width)) <= max_chars

    count, least = most, _LEAST_WIDTH
    if items and not (most == len(items) and fits(most, least)):
        count = greatest(1, most, lambda count: fits(count, _PAGE_WIDTH))
        least = _PAGE_WIDTH if count > 1 else least
    return form(count, greatest(least, 4 * max_chars, lambda width: fits(count, width)))


def in_page_order(result: Json, jobs: Sequence[Job]) -> Json:
    """The tasks that none waits for come first, so that an `each` does not bury its review.

    It depends on `jobs` alone, so an offset means the same while the batch runs.
    """
    names = {job.name for job in jobs if job.name}
    awaited = {name for job in jobs for name in needs(job, names)}
    ranks = {
        f"task_{index}": (job.name in awaited, job.each is not None)
        for index, job in enumerate(jobs)
    }
    tasks = sorted(result["results"], key=lambda task: ranks.get(task["taskId"], ()))
    return result | {"results": tasks}


def fit_page(
    result: Json,
    jobs: Sequence[Job],
    max_chars: int,
    *,
    offset: int = 0,
    size: Callable[[Json], int] = _chars,
) -> Json:
    """As `fit_result`, with pages filled `in_page_order`. Each page is in input order."""
    places = {task["taskId"]: place for place, task in enumerate(result["results"])}
    page = fit_result(in_page_order(result, jobs), max_chars, offset=offset, size=size)
    page["results"].sort(key=lambda task: places[task["taskId"]])
    return page


def _cut_item(item: Json, width: int) -> Json:
    short = dict(item)
    for name, value in item.items():
        if name in _KEPT:
            continue
        if isinstance(value, dict):  # a section, such as the report, keeps all its keys
            short[name] = {key: cut(part, width)[0] for key, part in value.items()}
            if (claims := value.get("unsupportedClaims")) and not short[name]["unsupportedClaims"]:
                # Cut to nothing, the list would clear the child.
                first = {key: cut(text, width)[0] for key, text in claims[0].items()}
                short[name]["unsupportedClaims"] = [first]
        elif name == "output" and item["status"] == "success":  # it only repeats the report
            short[name] = cut(value, max(min(width, _PAGE_WIDTH), width // 4))[0]
        else:
            short[name] = cut(value, width)[0]
    return item if short == item else short | {"truncated": True}
