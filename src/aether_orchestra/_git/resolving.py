"""Giving a conflict back to its child.

The child's record then has the merged tree as its base, and the conflict as its changes. The
former record waits beside it, and comes back unless the child succeeds and leaves no marker.
"""

import time
from collections.abc import Sequence

from attrs import evolve

from aether_orchestra._git.combining import Step
from aether_orchestra._git.command import Git
from aether_orchestra._git.merging import differences, merge_in_turn, with_markers
from aether_orchestra._git.records import UNFINISHED, Saved, write_whole
from aether_orchestra._git.store import Store
from aether_orchestra._git.trees import commit
from aether_orchestra._util.text import one_line

PROMPT = "Your changes conflict with others that were made meanwhile."
_HOW = """\
Your files now hold both. These need you:
{files}

In each conflict, the others' text follows `<<<<<<<` and yours follows `=======`. Edit the files \
so that they keep what both sides meant, with no markers. Do not commit. Then report again."""
_NO_MARKERS = " (no markers: one side deleted or replaced it, or it is binary)"
_MOST_LISTED = 100


async def give_back(store: Store, git: Git, step: Step, tree: str) -> str:
    """Put a claimed child's work on top of `tree`, conflicts and all. Returns what to tell it."""
    saved = step.saved
    assert step.work is not None
    [merge] = await merge_in_turn(git, tree, [(saved.child_id, step.work)], markers=True)
    base = await commit(git, tree, None, "The project's files")
    result = await commit(git, merge.tree, base, f"Conflicts of child {saved.child_id}")
    await store.objects(saved.common).keep(git, base, result)
    history = [each for each in saved.results if each not in step.had]
    paths = [each.path for each in await differences(git, base, result)]
    write_whole(store.file(saved, "former"), saved.as_text())
    store.save(
        evolve(
            saved,
            base=base,
            result=result,
            paths=paths,
            history=history,
            superseded=len(history),
            resolved_at=time.time(),
            reason=UNFINISHED,
        )
    )
    marked = await with_markers(git, result, merge.conflicts, saved.child_id)
    return f"{PROMPT} {_HOW.format(files=_listed(saved, merge.conflicts, marked))}"


async def reminder(store: Store, saved: Saved) -> str:
    """What to tell a child that has left markers, if it has."""
    if not (left := await _unresolved(store, saved)):
        return ""
    listed = _listed(saved, left, left)
    return f"{PROMPT} These still have conflict markers. Resolve them, then report:\n{listed}"


async def conclude(store: Store, saved: Saved) -> Saved:
    """Keep a claimed child's resolution, or go back to its former record."""
    if not (former := store.file(saved, "former")).exists():
        return saved
    if saved.reason == "done" and not await _unresolved(store, saved):
        former.unlink()
        return saved
    former.replace(store.file(saved, "json"))
    return store.load(saved.child_id, saved.batch_id) or saved


async def _unresolved(store: Store, saved: Saved) -> list[str]:
    return await with_markers(store.git(saved), saved.result, saved.paths) if saved.paths else []


def _listed(saved: Saved, paths: Sequence[str], marked: Sequence[str]) -> str:
    lines = [
        f"- {one_line(shown, 400)}" + _NO_MARKERS * (path not in marked)
        for path, shown in zip(paths, saved.shown(list(paths)), strict=True)
    ]
    more = [f"- and {len(lines) - _MOST_LISTED:,} more"] * (len(lines) > _MOST_LISTED)
    return "\n".join([*lines[:_MOST_LISTED], *more])
