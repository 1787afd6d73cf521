"""A stored batch's children for `show` and its page, each with its items and earlier attempts."""

from collections.abc import Iterator

from attrs import evolve, frozen

from aether_orchestra._core.batch_state import BatchState, Slot
from aether_orchestra._core.messages import Json
from aether_orchestra._core.outcomes import Usage
from aether_orchestra._delegation.result import batch_result
from aether_orchestra._journal.reading import StoredBatch, StoredChild
from aether_orchestra._journal.restore import batch_of


@frozen
class Node:
    """`item` is its part of the batch result. `after` has the title and id of each task that it
    waits for. `attempt` counts from 1, and is None unless a retry has replaced it.
    """

    stored: StoredChild
    item: Json
    usage: Usage
    after: tuple[tuple[str, str], ...] = ()
    attempt: int | None = None
    below: tuple["Node", ...] = ()

    def with_all_below(self) -> Iterator["Node"]:
        yield self
        for each in self.below:
            yield from each.with_all_below()


def nodes_of(stored: StoredBatch, batch: BatchState, above: str = "") -> list[Node]:
    """`batch` is made from `stored`. `above` is the task id of the child that spawned it."""

    def node(child: StoredChild, slot: Slot, item: Json) -> Node:
        item["taskId"] = f"{above}/{item['taskId']}" if above else item["taskId"]
        items = map(node, child.items, slot.items, item.get("items", ()))
        needed = [] if slot.task else batch.needs(slot)
        return Node(
            child,
            item,
            slot.outcome.usage if slot.outcome else slot.standing().usage,
            tuple((each.title, each.child.child_id) for each in needed),
            below=(*items, *_attempts(stored, child, item)),
        )

    return list(map(node, stored.children, batch.slots, batch_result(batch.handle)["results"]))


def _attempts(stored: StoredBatch, child: StoredChild, latest: Json) -> Iterator[Node]:
    if not child.earlier_attempts:
        return
    batch = batch_of(evolve(stored, children=child.earlier_attempts, live=False))
    items = batch_result(batch.handle)["results"]
    each = zip(child.earlier_attempts, items, batch.snapshot(), strict=True)
    for number, (attempt, item, outcome) in enumerate(each, 1):
        yield Node(attempt, item | {"taskId": latest["taskId"]}, outcome.usage, attempt=number)
