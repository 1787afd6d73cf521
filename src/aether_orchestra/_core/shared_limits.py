"""The limits that children share, as each level of a tree narrows them."""

import trio
from attrs import define, evolve, frozen

from aether_orchestra._core.budget import Amount, Budget, budgets_of
from aether_orchestra._core.errors import UsageError
from aether_orchestra._core.limits import Limits
from aether_orchestra._core.reservation import BudgetQueue, Reservation


@define(eq=False)
class _ChildCount:
    cap: int
    taken: int = 0


@frozen(kw_only=True)
class SharedLimits:
    """Permits come narrowest first. All take them in that order, so none can deadlock."""

    permits: tuple[trio.Semaphore, ...] = ()
    budgets: tuple[Budget, ...] = ()
    counts: tuple[_ChildCount, ...] = ()
    _budget_queue: BudgetQueue | None = None

    def narrowed(self, limits: Limits) -> "SharedLimits":
        """These limits within a fresh cap for each shared limit that is set."""
        narrow = self
        if limits.max_concurrency is not None:
            narrow = evolve(narrow, permits=(trio.Semaphore(limits.max_concurrency), *self.permits))
        if limits.max_children is not None:
            narrow = evolve(narrow, counts=(_ChildCount(limits.max_children), *self.counts))
        return narrow.within(budgets_of(limits))

    def within(self, budgets: tuple[Budget, ...]) -> "SharedLimits":
        if not budgets:
            return self
        queue = self._budget_queue or BudgetQueue()
        return evolve(self, budgets=(*budgets, *self.budgets), budget_queue=queue)

    def admit(self, children: int) -> None:
        """Count these children in, all or none. A full tree refuses; it never waits."""
        for count in self.counts:
            if count.taken + children > count.cap:
                raise UsageError(
                    f"{children:,} tasks are too many: limits.maxChildren is {count.cap:,}"
                    + (f", and {count.taken:,} have been started" if count.taken else "")
                )
        for count in self.counts:
            count.taken += children

    def recall(self, outer: "SharedLimits", spent: Amount, children: int = 0) -> None:
        """Count an earlier run's work against the caps that this has beyond `outer`."""
        for budget in set(self.budgets) - set(outer.budgets):
            budget.charge(spent)
        own = tuple(count for count in self.counts if count not in outer.counts)
        evolve(self, counts=own).admit(children)

    def reservation(self) -> Reservation | None:
        """A new child's reservation, if there is any budget."""
        return Reservation(self.budgets, self._budget_queue) if self._budget_queue else None
