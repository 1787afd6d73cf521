"""Which children's saved changes some ids stand for."""

import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import trio
from attrs import evolve, frozen

from aether_orchestra._core.errors import UsageError, WorktreeError
from aether_orchestra._git.records import UNFINISHED, VERSION, Saved
from aether_orchestra._git.resolving import conclude
from aether_orchestra._git.store import Store
from aether_orchestra._util.text import one_line

RUNNING = "running"
# How each child of a batch, or one child, has ended there, in order. Empty if it is not known.
Reasons: TypeAlias = Callable[[str], Awaitable[Mapping[str, str]]]
_ENDING_SECONDS = 5  # long enough for a child that has ended to be saved


@frozen
class Selection:
    """`children` are in order. Those `left_out` are a batch's that did not succeed."""

    children: Sequence[Saved]
    left_out: Sequence[Saved] = ()

    @property
    def warnings(self) -> list[str]:
        failed = (each for each in self.children if each.result and each.reason not in ("", "done"))
        said = [f"child {each.child_id} did not succeed ({each.reason})" for each in failed]
        said += (
            f"child {each.child_id} is still running, and is left out"
            if each.reason == RUNNING
            else f"child {each.child_id} did not succeed ({each.reason}), and is left out; "
            "name it to include it"
            for each in self.left_out
        )
        return said


async def unknown(_: str) -> Mapping[str, str]:
    return {}


async def select(
    store: Store, ids: Sequence[str], directory: Path, reasons: Reasons = unknown
) -> Selection:
    """A batch stands for its children that succeeded. Raises `UsageError` or `WorktreeError`."""
    chosen: dict[str, Saved] = {}
    others: dict[str, Saved] = {}
    for key in ids:
        known = await reasons(key) if isinstance(key, str) else {}
        for saved in await records_of(store, key, directory, known):
            named, reason = saved.child_id == key, known.get(saved.child_id, "")
            if reason == RUNNING and not named:
                others[saved.child_id] = evolve(saved, reason=RUNNING)
                continue
            saved = await at_rest(store, saved)
            if saved.reason in ("", UNFINISHED) and reason not in ("", RUNNING):
                # An earlier success says nothing of a follow-up that was stopped.
                saved = evolve(saved, reason=saved.reason or reason if reason == "done" else reason)
            if saved.discarded and named:
                raise UsageError(f"the changes of child {key} were discarded")
            if named or (saved.reason in ("", "done") and not saved.discarded):
                chosen[saved.child_id] = saved
            elif saved.paths:
                others[saved.child_id] = saved
    return Selection([*chosen.values()], [s for s in others.values() if s.child_id not in chosen])


async def records_of(
    store: Store, key: object, directory: Path, known: Mapping[str, str]
) -> list[Saved]:
    """A child's, or those of a batch: the `known` children, or else all that began in it."""

    def read(key: str) -> list[Saved]:
        if saved := store.load(key):
            return [saved]
        own = {each.child_id: each for each in store.of_batch(key)}
        if not known:
            return sorted(own.values(), key=lambda s: [*map(int, re.findall(r"\d+", s.task_id))])
        others = {*store.ids()} - {*own}
        found = (store.load(each) if each in others else own.get(each) for each in known)
        return list(filter(None, found))

    found = []
    if isinstance(key, str) and re.fullmatch(r"[0-9a-f]{1,64}", key):
        found = await trio.to_thread.run_sync(read, key)
    if not found:
        raise UsageError(
            f"no changes are saved under the id {one_line(str(key), 80)!r}. It must be that of a "
            'child that ran with "isolation": "worktree", or of its batch'
        )
    for saved in found:
        if str(directory) not in (saved.root, saved.origin):
            raise UsageError(f"{key} belongs to the project at {saved.root}; use it there")
    return found


async def at_rest(store: Store, saved: Saved) -> Saved:
    """With whatever a crash or an earlier release left taken in. Raises if the child runs."""
    busy = saved.open or store.is_claimed(saved) or store.file(saved, "former").exists()
    if not busy and saved.version == VERSION:
        return saved
    async with store.claim(saved.child_id, wait=_ENDING_SECONDS):
        if (latest := await store.settled(saved.child_id, saved.batch_id)) is None:
            raise WorktreeError(f"the changes of child {saved.child_id} have just been deleted")
        return await conclude(store, latest)
