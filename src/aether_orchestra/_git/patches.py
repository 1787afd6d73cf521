"""Saved changes as patches."""

from collections.abc import Callable, Sequence
from pathlib import Path

from aether_orchestra._git.combining import in_order
from aether_orchestra._git.records import Saved
from aether_orchestra._git.selection import Selection
from aether_orchestra._git.store import Store
from aether_orchestra._util.text import one_line

READABLE = ("-p",)  # Binary files are only named.
WHOLE = ("-p", "--binary")
STAT = ("--stat=100", "--summary")


async def child_patch(store: Store, child_id: str, may_read: Callable[[Path], bool]) -> str:
    """For a reader who may see only some files. It is empty if the child has no changes."""
    if (saved := store.load(child_id)) is None:
        return ""
    top = saved.top
    closed = [path for path in saved.paths if not may_read(top / path)]
    form = (*READABLE, "--", *(f":(exclude,literal){path}" for path in closed))
    patch = (await patches(store, [saved], form)).get(child_id, b"").decode(errors="replace")
    return patch + "[Files that your rules close to you are left out.]\n" * bool(closed)


async def patch_of(store: Store, selection: Selection, form: Sequence[str]) -> bytes:
    """For `git apply`, which passes over the lines that name each of several children."""
    # It cannot delete a file that the same patch makes, so a child stands for those it built on.
    built_on = {result for each in selection.children for result in each.since_base[:-1]}
    children = [each for each in in_order(selection.children) if each.result not in built_on]
    found = await patches(store, children, form, in_turn=True)
    if len(children) == 1:
        return b"".join(found.values())
    return b"\n".join(
        one_line(f"# child {s.child_id}, {s.task_id or 'a task'} ({s.agent_name})").encode()
        + b"\n"
        + found[s.child_id]
        for s in children
        if found.get(s.child_id)
    )


async def patches(
    store: Store,
    children: Sequence[Saved],
    form: Sequence[str] = READABLE,
    *,
    in_turn: bool = False,
) -> dict[str, bytes]:
    """By child. With `in_turn`, each leaves out what it shares with those before it."""
    spans, shown = {}, set[str]()
    for saved in (each for each in children if each.result):
        since = [saved.base, *(each for each in saved.since_base if each in shown)][-1]
        if since != saved.result:
            spans[saved.child_id] = saved.result, since
        shown.update(saved.results if in_turn else ())
    if not spans:
        return {}
    lines = "".join(f"{result} {since}\n" for result, since in spans.values())
    git = store.git(next(each for each in children if each.result))
    options = ("-c", "core.quotePath=false", "diff-tree", "--stdin", "--always", "-r", "-M", *form)
    rest = b"\n" + (await git.run(*options, stdin=lines.encode())).stdout.data
    # Each begins with its commit on a line, which no line of a patch can be.
    found, end = {}, len(rest)
    for child_id, (result, _) in reversed(spans.items()):
        start = rest.rindex(heading := f"\n{result}\n".encode(), 0, end) + 1
        found[child_id], end = rest[start + len(heading) - 1 : end], start
    return dict(reversed(found.items()))
