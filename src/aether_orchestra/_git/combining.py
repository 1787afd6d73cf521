"""Merging children's changes into one tree, in turn. Only git's objects are written.

A child's result can hold earlier ones: its own before a follow-up, and those that it started
from. Whichever of them the tree has already is not merged again, unless the user has undone it.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import pairwise

from attrs import define, field, frozen

from aether_orchestra._git.merging import ChangeSet, differences, merge, merge_in_turn, rebased
from aether_orchestra._git.records import TAKEN_BACK, Saved
from aether_orchestra._git.trees import Scan, commit, replace_paths


@frozen
class Step:
    """One child's turn, and the tree after it. `had` are its results that were there before."""

    saved: Saved
    tree: str
    work: ChangeSet | None = None
    conflicts: tuple[str, ...] = ()
    had: Collection[str] = ()


@frozen
class Combined:
    tree: str
    steps: Sequence[Step]

    @property
    def merged(self) -> list[Step]:
        return [step for step in self.steps if not step.conflicts]

    @property
    def conflicting(self) -> list[Step]:
        return [step for step in self.steps if step.conflicts]


def in_order(children: Sequence[Saved]) -> list[Saved]:
    """Each after those that it was made on, and otherwise as given."""
    resolved = {each.child_id: each.resolved_at for each in children}

    def place(saved: Saved) -> tuple[float, int]:
        sources = [resolved[each] for each in saved.sources if each in resolved]
        return max([saved.resolved_at, *sources]), len(sources)

    return sorted(children, key=place)


@define
class Combiner:
    """Merges into `now`. `landed` has the results that earlier applies wrote there."""

    _now: Scan
    _landed: Mapping[str, Mapping[str, str]]
    _merged: set[str] = field(factory=set, init=False)
    _changed: dict[tuple[str, str], set[str]] = field(factory=dict, init=False)

    async def combine(self, children: Sequence[Saved], blocked: Collection[str] = ()) -> Combined:
        """A child that conflicts, or that changes one of the `blocked` paths, is left out."""
        tree, steps = self._now.tree, []
        # One that an applied child has built on must not come back over it.
        built_on = {
            result
            for each in children
            if each.result in self._landed
            for result in each.since_base[:-1]
        }
        for group in self._groups(children):
            turns = []
            for saved in group:
                work = None if saved.result in built_on else await self._work(saved)
                had = [r for r in saved.since_base if r in self._merged or r in self._landed]
                in_the_way = tuple(path for path in saved.paths if path in blocked)
                turns.append((saved, None if in_the_way else work, in_the_way, had))
            works = [(saved.child_id, work) for saved, work, _, _ in turns if work]
            git = self._now.git
            merges = iter(await merge_in_turn(git, tree, works, markers=False) if works else ())
            for saved, work, conflicts, had in turns:
                if work:
                    merged = next(merges)
                    tree, conflicts = merged.tree if merged.clean else tree, merged.conflicts
                if not conflicts and saved.result not in built_on:
                    self._merged.update(saved.results)
                steps.append(Step(saved, tree, work, conflicts, had))
        return Combined(tree, steps)

    def _groups(self, children: Sequence[Saved]) -> Iterable[list[Saved]]:
        """Runs of children whose work does not depend on whether the others merge."""
        group: list[Saved] = []
        undecided: set[str] = set()
        for saved in children:
            if not undecided.isdisjoint(saved.results):
                yield group
                group, undecided = [], set()
            group.append(saved)
            undecided |= {*saved.results} - self._merged
        yield group

    async def _work(self, saved: Saved) -> ChangeSet | None:
        """What the tree lacks of a child's changes."""
        if not saved.result or saved.result in self._merged:
            return None
        git, chain = self._now.git, [saved.base]
        for result in saved.since_base:
            if result in self._merged:
                chain = [result]
            elif result in self._landed:
                chain.append(result)
        since = chain[-1]
        if undone := await self._undone(saved, chain):
            for earlier, paths in undone.items():
                since = await replace_paths(git, since, earlier, paths)
            since = await commit(git, since, saved.base, "What is still applied")
        if since == saved.result:
            return None
        whole = ChangeSet(saved.base, saved.result)
        return whole if since == saved.base else await rebased(git, whole, since)

    async def _undone(self, saved: Saved, chain: Sequence[str]) -> dict[str, list[str]]:
        """The paths that are again as they were before an apply, by the commit to go back to."""
        undone: dict[str, list[str]] = {}
        seen: set[str] = set()
        for earlier, result in pairwise(chain):
            is_whole = (earlier, result) == (saved.base, saved.result)
            paths = set(saved.paths) if is_whole else await self._differing(earlier, result)
            before, moved = self._landed[result], await self._differing(earlier, self._now.tree)
            back = {p for p in paths if p not in moved or before.get(p) == self._now.ids.get(p, "")}
            if result == saved.result and paths - back:
                back |= paths - await self._showing(earlier, result)
            is_the_users_doing = result == saved.result or any(
                before.get(p) != TAKEN_BACK for p in back
            )
            if is_the_users_doing and back - seen:
                undone[earlier] = sorted(back - seen)
                seen |= back
        return undone

    async def _showing(self, earlier: str, result: str) -> set[str]:
        """The paths that still have some of a change: taking it out would alter them."""
        git, tree = self._now.git, self._now.tree
        reverse = await rebased(git, ChangeSet(result, earlier), result)
        [without] = await merge(git, tree, [reverse])
        return {*without.conflicts} | await self._differing(tree, without.tree)

    async def _differing(self, old: str, new: str) -> set[str]:
        if (old, new) not in self._changed:
            self._changed[old, new] = {d.path for d in await differences(self._now.git, old, new)}
        return self._changed[old, new]
