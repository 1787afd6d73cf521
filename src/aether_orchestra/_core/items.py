"""Giving a job with `each` its children."""

from aether_orchestra._core.batch_state import BatchState, Slot
from aether_orchestra._core.child import ChildState, new_id
from aether_orchestra._core.environment import BatchEnvironment
from aether_orchestra._core.errors import SetupError, UsageError
from aether_orchestra._core.graph import each_from, given_items, item_jobs, reported_items
from aether_orchestra._core.journal import Expanded, save


async def expand(task: Slot, batch: BatchState, environment: BatchEnvironment) -> set[Slot]:
    """Add a slot for each item that has none from an earlier run. Raises `SetupError`.

    Returns the earlier ones that are no longer listed.
    """
    job, dropped = task.job, set[Slot]()
    if source := batch.named(each_from(job, "task")):
        items, dropped = _compare(reported_items(source.result()), task)
    elif task.items:  # A glob is not read again, as its children may have added files.
        return dropped
    elif (pattern := each_from(job, "glob")) is None:
        items = given_items(job)
    elif environment.glob is None:
        raise SetupError("`each` with a glob needs a project")
    else:
        items = list(await environment.glob(environment.directory, pattern))
    if isinstance(job.each, dict):  # The others were counted when the batch was opened.
        try:
            environment.shared.admit(len(items))
        except UsageError as error:
            raise SetupError(f"`each` of {task.title!r}: {error}") from None
    children = tuple(
        (new_id(), each, item) for each, item in zip(item_jobs(job, items), items, strict=True)
    )
    await save(environment.journal, Expanded(batch.id, task.child.child_id, children))
    batch.add_items(
        task,
        (
            (ChildState(child_id, job.agent_name, environment.secrets), each, item)
            for child_id, each, item in children
        ),
    )
    return dropped


def _compare(items: list[str], task: Slot) -> tuple[list[str], set[Slot]]:
    """The items that have no slot, and the slots that have no item. Either may repeat."""
    unmatched: dict[str | None, list[Slot]] = {}
    for slot in reversed(task.items):
        unmatched.setdefault(slot.item, []).append(slot)
    new = []
    for item in items:
        if unmatched.get(item):
            unmatched[item].pop()
        else:
            new.append(item)
    return new, {slot for slots in unmatched.values() for slot in slots}
