"""A result as one row for each child, so that the items of an `each` can be paged like tasks."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from aether_orchestra._core.messages import Json


class Row(NamedTuple):
    """`task` is the `each` task that `child` is an item of."""

    child: Json
    task: Json | None = None


def rows_of(result: Json) -> list[Row]:
    """An `each` with no items is a row itself."""
    rows: list[Row] = []
    for task in result["results"]:
        rows += [Row(item, task) for item in task.get("items") or ()] or [Row(task)]
    return rows


def regrouped(
    rows: Iterable[Row], child: Callable[[Json], Json], task: Callable[[Json], Json]
) -> list[Json]:
    """The rows as `results`, rewritten by `child`. `task` gets an `each` without its `items`."""
    results: dict[str, Json] = {}
    for row in rows:
        if row.task is None:
            results[row.child["taskId"]] = child(row.child)
            continue
        if (key := row.task["taskId"]) not in results:
            head = {name: value for name, value in row.task.items() if name != "items"}
            results[key] = task(head) | {"items": []}
        results[key]["items"].append(child(row.child))
    return list(results.values())
