"""Which children go on when a budget may not cover them all, so that some finish.

Each child that has begun claims what it probably still needs. Those that have spent most go first,
and the others wait for as long as the claims ahead of theirs leave no room.
"""

from collections.abc import Callable, Hashable

# Until some have finished, or once past their mean, a child claims this multiple of its spending.
# A hard cap is often meant to be tight. A default must not slow a batch that needs half of it.
_HARD_GROWTH, _SOFT_GROWTH = 8, 1
_REVIEWS_PER_ROUND = 16  # so that ranking costs little for each request, however many children


class Priority:
    """For one budget, of which `left` says what is unspent."""

    def __init__(self, left: Callable[[], int], *, hard: bool) -> None:
        self._left = left
        self._growth = _HARD_GROWTH if hard else _SOFT_GROWTH
        self._spent: dict[Hashable, int] = {}  # by each child that has begun and not ended
        self._requests = self._requests_cost = 0
        self._finished = self._finished_cost = 0
        self._paused: set[Hashable] = set()
        self._spare = 0.0
        self._changes_to_review = 0

    def spent_by(self, child: Hashable) -> int:
        return self._spent.get(child, 0)

    def allows(self, child: Hashable) -> bool:
        if self._changes_to_review <= 0:
            self._review()
        if child in self._spent:
            return child not in self._paused
        return not self._paused and self._claim(0) <= self._spare

    def begin(self, child: Hashable) -> None:
        if child not in self._spent:
            self._spent[child] = 0
            self._spare -= self._claim(0)

    def record(self, child: Hashable, cost: int) -> None:
        if cost and child in self._spent:
            self._spent[child] += cost
            self._requests += 1
            self._requests_cost += cost
            self._changes_to_review -= 1

    def end(self, child: Hashable, *, finished: bool) -> None:
        if (spent := self._spent.pop(child, None)) is not None:
            self._paused.discard(child)
            self._changes_to_review -= 1
            if finished and spent:
                self._finished += 1
                self._finished_cost += spent

    def _claim(self, spent: int) -> float:
        mean = self._finished_cost / (self._finished or 1)
        after_next = spent + self._requests_cost / (self._requests or 1)
        # At most half, so that one child that runs away does not hold up all the others.
        unknown = min(self._growth * (after_next - mean), self._left() / 2)
        return max(mean - spent, unknown, 0)

    def _review(self) -> None:
        self._spare, self._paused = self._left(), set()
        ranked = sorted(self._spent, key=self._spent.__getitem__, reverse=True)
        for index, child in enumerate(ranked):
            self._spare -= self._claim(self._spent[child])
            if self._spare < 0:
                self._paused = set(ranked[index or 1 :])
                break
        self._changes_to_review = 1 + len(ranked) // _REVIEWS_PER_ROUND
