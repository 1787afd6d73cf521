"""A batch's result: its reports and total, then its failures and the command to type next."""

import shutil
import sys
from collections import Counter
from collections.abc import Iterator

from aether_orchestra._cli.display import child_text, name_of, usage_text
from aether_orchestra._cli.options import invocation, is_screen, say, say_json
from aether_orchestra._core.batch_state import BatchState
from aether_orchestra._core.messages import Json
from aether_orchestra._delegation.result import batch_result
from aether_orchestra._util.text import one_line

_MOST_FAILURES = 10
_ONLY_STOPPED = ("skipped", "cancelled", "interrupted")


def show_result(result: Json, as_json: bool) -> int:
    """Returns the exit code."""
    if as_json:
        say_json(result)
    else:
        for warning in result.get("warnings", ()):
            say(f"warning: {warning}", err=True)
        items = [each for task in result["results"] for each in (task, *task.get("items", ()))]
        if is_screen(sys.stdout):
            from aether_orchestra._cli.styled import show_children  # rich is slow to import

            show_children(items)
        else:
            for item in items:
                say(child_text(item))
        show_total(result)
    show_next_steps(result)
    return int(result["errorCount"] > 0)


def show_total(result: Json) -> None:
    say(total_line(result))
    children = children_of(result)
    failures = [item for item in children if item["error"]]
    if len(children) == 1:  # Its error is just above.
        return
    # What went wrong by itself comes first, and many that were only stopped are just counted.
    listed = [item for item in failures if item["reason"] not in _ONLY_STOPPED]
    stopped = [item for item in failures if item["reason"] in _ONLY_STOPPED]
    rest = listed[_MOST_FAILURES:] + stopped
    listed = listed[:_MOST_FAILURES]
    if len(failures) <= _MOST_FAILURES:
        listed, rest = listed + rest, []
    width = shutil.get_terminal_size().columns - 2 if is_screen(sys.stdout) else 200
    for item in listed:
        say("  " + one_line(f"{name_of(item)}: {item['reason']}: {item['error']}", max(width, 20)))
    if rest:
        say(f"  {'… and ' * bool(listed)}{_counted(rest)}")


def show_next_steps(result: Json) -> None:
    for purpose, command in _next_steps(children_of(result)):
        say(f"{purpose}: {invocation(command, result['batchId'])}", err=True)


def _next_steps(children: list[Json]) -> Iterator[tuple[str, str]]:
    reasons = {item["reason"] for item in children}
    if None in reasons:
        yield "To follow it", "watch"
        return
    changes = (item.get("changes") for item in children if item["reason"] == "done")
    if any(each and each["files"] and not each["applied"] for each in changes):
        yield "To read the changes", "diff"
        yield "To merge them" if reasons == {"done"} else "To merge those that succeeded", "apply"
    if "interrupted" in reasons:
        yield "To go on", "resume"
    causes = reasons - {"done", "interrupted", "skipped"}
    if "budget" in causes:
        yield "Its spending and any --max-cost stay. If the settings' cap now has room", "retry"
    elif causes or ("skipped" in reasons and "interrupted" not in reasons):
        yield "To run again what did not succeed", "retry"


def children_of(result: Json) -> list[Json]:
    """A task with `each` stands for its items, unless it has none or failed by itself."""
    children: list[Json] = []
    for task in result["results"]:
        items = task.get("items", [])
        if task["reason"] == "done":  # Any others are those that a later list left out.
            items = [item for item in items if item["reason"] == "done"]
        explained = any(item["reason"] != "done" for item in items)
        children += items if items and (explained or not task["error"]) else [*items, task]
    return children


def total_line(result: Json) -> str:
    statuses = Counter(item["status"] for item in children_of(result))
    rest = f", {statuses['running']:,} running" * bool(statuses["running"])
    succeeded = f"{statuses['success']:,} of {statuses.total():,} succeeded"
    return f"{succeeded}{rest}; {usage_text(result['usage'])}"


def counts_line(batch: BatchState, child_id: str | None) -> str:
    return _counted(children_of(batch_result(batch.handle, child_id)))


def _counted(children: list[Json]) -> str:
    counts = Counter(item["reason"] or "running" for item in children)
    return ", ".join(f"{count:,} {reason}" for reason, count in counts.most_common())
