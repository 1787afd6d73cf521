"""Jobs that wait for each other, and jobs with a child for each item. Plain functions."""

import json
import re
from collections.abc import Collection, Iterable, Sequence
from difflib import get_close_matches
from graphlib import CycleError, TopologicalSorter

from attrs import evolve

from aether_orchestra._core.errors import SetupError, UsageError
from aether_orchestra._core.outcomes import Failed, Job, Outcome, Report, Running, Succeeded
from aether_orchestra._util.text import label, one_line, well_formed

_CHILD_ID = re.compile(r"[0-9a-f]{4,32}")
_MAX_EXPANDED_CHARS = 200_000_000


def title(name: str | None, item: str | None, index: str) -> str:
    """What people call a task, or one item of it."""
    return (label(name, 400) if name else index) + ("" if item is None else f"[{label(item, 120)}]")


def each_from(job: Job, source: str) -> str | None:
    """The `glob` or the `task` that a job's items come from, if they do."""
    return job.each.get(source) if isinstance(job.each, dict) else None


def needs(job: Job, names: Collection[str]) -> tuple[str, ...]:
    """The names that a job waits for, among its batch's."""
    named = (*job.after, each_from(job, "task"), job.start_from)
    return tuple(dict.fromkeys(name for name in named if name is not None and name in names))


def check_graph(jobs: Sequence[Job]) -> None:
    """Raises `UsageError` for a repeated or unknown name, or a cycle."""
    named: dict[str, Job] = {}
    for job in jobs:
        if job.name in named:
            raise UsageError(f"two tasks are named {job.name!r}; rename one")
        if job.name is not None:
            named[job.name] = job
    for index, job in enumerate(jobs):
        if fault := _bad_reference(job, named):
            raise UsageError(f"task {repr(job.name) if job.name else index}: {fault}")
    try:
        TopologicalSorter({name: needs(job, named) for name, job in named.items()}).prepare()
    except CycleError as error:
        cycle = one_line(" -> ".join(reversed(error.args[1])), 400)
        raise UsageError(f"these tasks wait for each other in a cycle: {cycle}") from None


def _bad_reference(job: Job, named: dict[str, Job]) -> str | None:
    start = job.start_from
    if start in named and named[start].each is not None:
        return f"startFrom needs one child's changes, and {start!r} has `each`; use `after`"
    references = [*(("after", name) for name in job.after), ("each", each_from(job, "task"))]
    if start is not None and not _CHILD_ID.fullmatch(start):
        references.append(("startFrom", start))
    for key, name in references:
        if name is not None and name not in named:
            near = get_close_matches(name, named, 1)
            hint = f"did you mean {near[0]!r}?" if near else 'give that task a "name"'
            return f"{key} names {one_line(name, 80)!r}, but no task has that name; {hint}"
    return None


def dependents(jobs: Sequence[Job], changed: Iterable[int]) -> set[int]:
    """The places of the jobs that wait for any of these, however indirectly."""
    places = {job.name: index for index, job in enumerate(jobs) if job.name}
    waiting: dict[int, list[int]] = {}
    for index, job in enumerate(jobs):
        for name in needs(job, places):
            waiting.setdefault(places[name], []).append(index)
    found: set[int] = set()
    todo = list(changed)
    while todo:
        new = set(waiting.pop(todo.pop(), ())) - found
        found |= new
        todo += new
    return found


def longest_chain(jobs: Sequence[Job], seconds: Sequence[float]) -> float:
    """How long jobs take together, given each one's own time: only a wait makes times add up."""
    places = {job.name: index for index, job in enumerate(jobs) if job.name}
    waits = {index: [places[name] for name in needs(job, places)] for index, job in enumerate(jobs)}
    ends = list(seconds)
    for index in TopologicalSorter(waits).static_order():
        ends[index] += max((ends[each] for each in waits[index]), default=0)
    return max(ends, default=0)


def is_enough(outcome: Outcome) -> bool:
    """Whether what waits for this can run: one success is enough, once no item is left undone."""
    successes = any(isinstance(item, Succeeded) for item in outcome.items or ())
    return isinstance(outcome, Succeeded) or (successes and outcome.reason != "interrupted")


def known_children(job: Job) -> int:
    """How many children a job is known to have before it starts."""
    if job.each is None or isinstance(job.each, int):
        return 1 if job.each is None else job.each
    return 0 if isinstance(job.each, dict) else len(job.each)


def given_items(job: Job) -> list[str]:
    """Those of a list or a count, which counts from 1."""
    if isinstance(job.each, int):
        return [str(number + 1) for number in range(job.each)]
    return list(job.each or ())


def reported_items(source: Outcome) -> list[str]:
    """The array in a task's `report.data`, or its successful items' arrays. Raises `SetupError`."""
    items: list[str] = []
    for each in [source] if source.items is None else source.items:
        if not isinstance(each, Succeeded):
            continue
        report = each.report
        data = json.loads(report.data_json) if report.data_json else report.data
        if not isinstance(data, list | tuple):
            raise SetupError(
                f"`each` needs an array in the report.data of {source.name!r}; give that task an "
                'outputSchema such as {"type": "array", "items": {"type": "string"}}'
            )
        items += (v if isinstance(v, str) else json.dumps(v, ensure_ascii=False) for v in data)
    return list(map(well_formed, items))


def item_jobs(job: Job, items: Sequence[str]) -> list[Job]:
    """An item goes in as text, once: braces in it mean nothing. Raises `SetupError`."""
    template = job.prompt
    if "{item}" not in template and not isinstance(job.each, int):
        template += "\n\nYour item: {item}"
    uses = template.count("{item}")
    if uses and sum(len(template) + uses * len(item) for item in items) > _MAX_EXPANDED_CHARS:
        raise SetupError(
            f"The prompts of its {len(items):,} items have over {_MAX_EXPANDED_CHARS:,} characters "
            "together; put what they share in `context`"
        )
    return [evolve(job, each=None, prompt=template.replace("{item}", item)) for item in items]


def outcome_of_items(items: Sequence[Outcome | Running]) -> Outcome:
    """A task with `each` succeeds if all its items do, and otherwise ends as the first did not."""
    lost = [each for each in items if not isinstance(each, Succeeded | Running)]
    if not lost:
        said = f"All {len(items):,} items succeeded." if items else "There were no items to run."
        return Succeeded(Report(said))
    # What can be resumed comes first, and what a person stopped last.
    chief = min(lost, key=lambda o: (o.reason != "interrupted", not isinstance(o, Failed)))
    error = (
        f"{len(lost):,} of {len(items):,} items did not succeed, among them "
        f"{one_line(chief.item or '', 80)!r}: {one_line(chief.error, 300)}"
    )
    return type(chief)(chief.reason, error)  # type: ignore[arg-type]
