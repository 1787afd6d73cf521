"""Applying saved changes, as every way in does it.

Checks and resolutions take long, so the user's tree is not locked meanwhile. After each, the merge
is made again from the files as they then are, and only a tree that has passed is written.
"""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeAlias

import trio
from attrs import define, evolve, field

from aether_orchestra._core.errors import UsageError, WorktreeError
from aether_orchestra._core.outcomes import Check
from aether_orchestra._git.applied import Applied, AppliedChild
from aether_orchestra._git.branching import Branch, plan_branch, require_new
from aether_orchestra._git.combining import Combined, Combiner, Step, in_order
from aether_orchestra._git.command import Repository, find_repository
from aether_orchestra._git.landing import land
from aether_orchestra._git.merging import (
    differences,
    may_collide,
    merge_in_turn,
    rebased,
    with_markers,
)
from aether_orchestra._git.records import TAKEN_BACK, Saved, write_whole
from aether_orchestra._git.resolving import conclude, give_back, reminder
from aether_orchestra._git.selection import RUNNING, Reasons, select, unknown
from aether_orchestra._git.store import Store
from aether_orchestra._git.transaction import Transaction
from aether_orchestra._git.trees import Scan
from aether_orchestra._util.groups import gather
from aether_orchestra._util.text import one_line

# Runs a check on a tree that holds these children's changes.
RunCheck: TypeAlias = Callable[[str, Sequence[Saved]], Awaitable[Check]]
# Continues a child with a message. Returns why it did not succeed, if it did not.
FollowUp: TypeAlias = Callable[[str, str], Awaitable[str | None]]
_ATTEMPTS = 3


async def apply_changes(
    store: Store,
    ids: str | Sequence[str],
    directory: Path,
    *,
    reasons: Reasons = unknown,
    check: RunCheck | None = None,
    resolve: FollowUp | None = None,
    markers: bool = False,
    branch: str | None = None,
) -> Applied:
    """Merge into `directory`: the children's project, or the worktree of their parent."""
    if markers and (resolve or branch is not None):
        raise UsageError("markers are left in your files, so they rule out resolve and branch")
    try:
        chosen = await select(store, [ids] if isinstance(ids, str) else ids, directory, reasons)
        if not chosen.children:
            why = "; ".join(chosen.warnings[:3]) or "the changes were discarded"
            raise UsageError(f"there is nothing to apply, as {why}")
        parent = store.owner_of(directory)
        repository = await find_repository(
            Path(parent.root) if parent else directory, store.environ
        )
        for saved in chosen.children:
            if saved.result and Path(saved.common) != repository.common:
                raise WorktreeError(f"the changes are of {saved.common}, not {repository.common}")
        if branch is not None:
            await require_new(repository, branch)
        target = store.worktree(parent).repository if parent else repository
        run = _Apply(store, target, list(chosen.children), check, resolve, markers, branch)
        async with store.objects(repository.common).held():
            result = await run.run()
    except (WorktreeError, OSError) as error:
        raise WorktreeError(f"nothing was applied: {error}") from None
    whole = result.applied and not any(each.reason == RUNNING for each in chosen.left_out)
    return evolve(result, applied=whole, warnings=(*chosen.warnings, *result.warnings))


@define
class _Apply:
    _store: Store
    _repository: Repository
    _children: list[Saved]
    _check: RunCheck | None
    _resolve: FollowUp | None
    _markers: bool
    _branch: str | None
    _checks: dict[str, Check] = field(factory=dict, init=False)  # by tree
    _given_back: set[str] = field(factory=set, init=False)
    _blocked: list[set[str]] = field(factory=list, init=False)  # by attempt
    _warnings: list[str] = field(factory=list, init=False)

    async def run(self) -> Applied:
        store, repository = self._store, self._repository
        while True:
            async with store.transactions.open(repository.top) as transaction:
                records = await trio.to_thread.run_sync(self._reload)
                paths = {path for saved in self._children for path in saved.paths}
                now, branch = await store.scan(repository, paths), None
                landed: dict[str, dict[str, str]] = {}
                if self._branch is not None:
                    branch = await plan_branch(repository, self._branch, now)
                    now = branch.start
                else:
                    for saved in records:
                        landed |= saved.landed.in_files(repository.top)
                # What was in the way only once was an edit that came during the merge.
                blocked = set().union(*self._blocked[1:])
                plan = await Combiner(now, landed).combine(in_order(self._children), blocked)
                conflicts = self._to_resolve(plan)
                if not conflicts and not self._needs_check(plan):
                    if (check := self._checks.get(plan.tree)) and check.exit_code:
                        return self._result(plan, (), ())
                    if branch:
                        return await self._commit(branch, plan, records)
                    if result := await self._write(transaction, now, plan, records):
                        return result
                    continue
            if conflicts:
                await gather(*(partial(self._give_back, now, each, plan) for each in conflicts))
            else:
                await self._run_check(now, plan)

    def _reload(self) -> list[Saved]:
        """The children and those that they started from, with what is now applied of each."""
        store = self._store
        self._children = [store.with_landed(saved) for saved in self._children]
        named = {saved.child_id for saved in self._children}
        sources = {s: each for each in self._children for s in each.sources if s not in named}
        found = (store.load(source, each.batch_id) for source, each in sources.items())
        return [*self._children, *filter(None, found)]

    def _to_resolve(self, plan: Combined) -> list[Step]:
        """Those that touch different files, and so can be resolved at once."""
        chosen: list[Step] = []
        for step in plan.conflicting if self._resolve else ():
            collides = may_collide(step.saved.paths)
            is_new = step.work and step.saved.child_id not in self._given_back
            if is_new and not any(collides(each.saved.paths) for each in chosen):
                chosen.append(step)
        return chosen

    async def _give_back(self, now: Scan, step: Step, plan: Combined) -> None:
        assert self._resolve is not None
        store, child_id = self._store, step.saved.child_id
        self._given_back.add(child_id)
        async with store.claim(child_id):
            if store.load(child_id, step.saved.batch_id) != step.saved:
                raise WorktreeError(f"child {child_id} has just changed; apply again")
            message = await give_back(store, now.git, step, plan.tree)
        for _ in range(_ATTEMPTS):
            failure = await self._resolve(child_id, message)
            saved = store.load(child_id, step.saved.batch_id) or step.saved
            if failure or not (message := await reminder(store, saved)):
                break
        async with store.claim(child_id):
            saved = await conclude(store, await store.settled(child_id, saved.batch_id) or saved)
        if saved.result == step.saved.result:
            why = failure or "it kept leaving markers"
            self._warnings.append(f"child {child_id} did not resolve its conflict: {why}")
        else:
            self._children[self._children.index(step.saved)] = saved

    def _needs_check(self, plan: Combined) -> bool:
        return bool(self._check and plan.merged and plan.tree not in self._checks)

    async def _run_check(self, now: Scan, plan: Combined) -> None:
        assert self._check is not None
        if len(self._checks) == _ATTEMPTS:
            raise WorktreeError(f"your files changed during each of {_ATTEMPTS} runs of the check")
        await self._store.objects(self._repository.common).keep(now.git, plan.tree)
        self._checks[plan.tree] = await self._check(plan.tree, [s.saved for s in plan.merged])

    async def _write(
        self, transaction: Transaction, now: Scan, plan: Combined, records: Sequence[Saved]
    ) -> Applied | None:
        """None if something was in the way."""
        tree, written = plan.tree, plan.merged
        if self._markers:
            tree, written = await self._mark(now, plan)
        crlf = {path for step in written for path in step.saved.crlf}
        notes = partial(self._notes, now, written, records)
        files, blocked = await land(transaction, now, tree, crlf, notes)
        if blocked:
            if len(self._blocked) == _ATTEMPTS:
                raise WorktreeError(f"{one_line(', '.join(blocked), 400)} could not be replaced")
            self._blocked.append(set(blocked))
            return None
        if parent := self._store.owner_of(transaction.top):
            self._store.worktree(parent).note("written", files)
        return self._result(plan, files, written)

    async def _mark(self, now: Scan, plan: Combined) -> tuple[str, list[Step]]:
        """The tree with the conflicts in it, and the steps that it holds whole."""
        tree, whole, marked = plan.tree, plan.merged, set[str]()
        for step in plan.conflicting:
            saved = step.saved
            if not step.work:
                continue
            work = step.work
            if earlier := [each for each in saved.since_base if each in marked]:
                work = await rebased(now.git, work, earlier[-1])
            [merge] = await merge_in_turn(now.git, tree, [(saved.child_id, work)], markers=True)
            tree = merge.tree
            marked.update(saved.results)
            paths = merge.conflicts
            shown = await with_markers(now.git, tree, paths, saved.child_id) if paths else []
            if bare := [path for path in paths if path not in shown]:
                names = one_line(", ".join(saved.shown(bare)), 400)
                self._warnings.append(
                    f"no markers can show the conflict in {names}; "
                    f"compare with `aether-orchestra diff {saved.child_id}`"
                )
            else:
                whole.append(step)
        return tree, whole

    def _notes(
        self, now: Scan, steps: Sequence[Step], records: Sequence[Saved], changed: Collection[str]
    ) -> Mapping[Path, str]:
        top, notes, changed = self._repository.top, {}, set(changed)
        results = {result for step in steps for result in step.saved.results}
        for saved in records:
            known = saved.landed.in_files(top)
            touched = changed.intersection({*saved.paths}.union(*known.values()))
            before = {path: now.ids.get(path, "") for path in touched}
            files = {r: before for r in saved.results if r in results} | known
            for step in (each for each in steps if saved.result in each.saved.since_base[:-1]):
                taken_back = dict.fromkeys({*saved.paths} - {*step.saved.paths}, TAKEN_BACK)
                files[saved.result] = files[saved.result] | taken_back
            if files != known:
                landed = evolve(saved.landed, top=str(top), files=files)
                notes[self._store.file(saved, "landed")] = landed.as_text()
        return notes

    async def _commit(self, branch: Branch, plan: Combined, records: Sequence[Saved]) -> Applied:
        whole = []
        for step in plan.merged:
            if names := one_line(", ".join(step.saved.shown(branch.left_out(step.saved))), 400):
                self._warnings.append(
                    f"the branch lacks what child {step.saved.child_id} changed in submodules and "
                    f"ignored files: {names}"
                )
            else:
                whole.append(step)
        results = {result for step in whole for result in step.saved.results}
        # Shielded: a branch that is made must be told of. Each git command has its bound.
        with trio.CancelScope(shield=True):
            tip = await branch.write(plan.merged)
            changed = await differences(branch.start.git, branch.head, tip)
        for saved in (each for each in records if each.result in results):
            landed = evolve(saved.landed, committed=[saved.result])
            with suppress(OSError):  # The branch is made all the same.
                write_whole(self._store.file(saved, "landed"), landed.as_text())
        result = self._result(plan, [each.path for each in changed], whole)
        return evolve(result, branch=None if tip == branch.head else branch.name)

    def _result(self, plan: Combined, files: Sequence[str], written: Sequence[Step]) -> Applied:
        steps = {step.saved.child_id: step for step in plan.steps}
        done = {step.saved.child_id for step in written}
        children = []
        for saved in self._children:
            if saved.stranded:
                self._warnings.append(f"child {saved.child_id}: {saved.stranded}")
            conflicts = saved.shown(list(steps[saved.child_id].conflicts))
            applied = saved.child_id in done and not saved.stranded
            children.append(AppliedChild(saved.child_id, applied, conflicts))
        return Applied(
            all(child.applied and not child.conflicts for child in children),
            self._children[0].shown(list(files)),
            tuple(sorted({path for child in children for path in child.conflicts})),
            children=tuple(children),
            check=self._checks.get(plan.tree),
            warnings=tuple(self._warnings),
        )
