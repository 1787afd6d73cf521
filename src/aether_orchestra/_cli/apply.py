"""`aether-orchestra apply`, `diff` and `discard`."""

import signal
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager
from typing import TypeVar

import click
import trio

from aether_orchestra._cli.options import (
    INTERRUPTED,
    command,
    invocation,
    json_option,
    say,
    say_json,
)
from aether_orchestra._cli.terminal import Terminal
from aether_orchestra._cli.trust import ask_for_trust
from aether_orchestra._git.applied import Applied
from aether_orchestra._git.patches import READABLE, STAT, WHOLE
from aether_orchestra._orchestra.history import open_history, open_store
from aether_orchestra._orchestra.runtime import open_runtime
from aether_orchestra._orchestra.saved_changes import SavedChanges
from aether_orchestra._program.agents import Program
from aether_orchestra._settings.ownership import project_root
from aether_orchestra._util.groups import unwrapped

T = TypeVar("T")


@command
@click.argument("keys", metavar="ID...", nargs=-1, required=True)
@click.option(
    "--check", metavar="NAME", help="Write nothing unless the merged files pass this check."
)
@click.option("--resolve", is_flag=True, help="Give each conflict back to its child.")
@click.option("--markers", is_flag=True, help="Write conflicts into your files, with markers.")
@click.option(
    "--branch", metavar="NAME", help="Commit each child on a new branch, and leave your files."
)
@json_option
def apply(
    root: str,
    keys: Sequence[str],
    check: str | None,
    resolve: bool,
    markers: bool,
    branch: str | None,
    as_json: bool,
) -> None:
    """Merge the changes of children that had worktrees into your files, in one transaction.

    A batch stands for its children that succeeded. Those that conflict are left out and named,
    and the exit code is then 1.
    """
    if markers and (resolve or branch is not None):
        raise click.UsageError("--markers cannot go with --resolve or --branch.")
    ids: list[str] = []

    async def merge() -> Applied:
        async with _open_saved(root) as saved:
            ids.extend([await saved.complete(key) for key in keys])
            if check is None and not resolve:  # Then broken settings are no obstacle.
                return await saved.apply(ids, markers=markers, branch=branch)
        async with open_runtime(
            root, Program(), on_question=Terminal().ask, journal=True
        ) as opened:
            doing = ["resolving any conflicts"] * resolve + [f"running {check}"] * bool(check)
            say(f"Merging, then {' and '.join(doing)}.", err=True)
            return await opened.apply(
                ids, check=check, resolve=resolve, markers=markers, branch=branch
            )

    if check is not None or resolve:
        trio.run(ask_for_trust, root)
    result = trio.run(_until_signal, merge)
    if as_json:
        say_json(result.as_json())
    else:
        for warning in result.warnings:
            say(f"warning: {warning}", err=True)
        say("\n".join(_lines(result, markers)))
        if result.conflicts and not markers:
            ways = ["--resolve"] * (not resolve) + ["--markers"] * (branch is None)
            if ways and result.branch is None:
                again = " ".join([invocation("apply", ids[0]), *ids[1:]])
                say(f"To go on: {again} {', or with '.join(ways)}", err=True)
    if not result.applied:
        raise click.exceptions.Exit(1)


def _lines(result: Applied, markers: bool) -> Iterator[str]:
    if (check := result.check) and check.exit_code:
        yield f"Nothing was changed, as the check {check.name} exited with {check.exit_code}:"
        yield from (f"  {line}" for line in check.output.rstrip().splitlines())
    else:
        if check:
            yield f"The check {check.name} passed."
        if result.files:
            yield f"Committed to {result.branch}:" if result.branch else "Applied:"
            yield from (f"  {name}" for name in result.files)
        else:
            yield "Nothing was changed." if result.conflicts else "There was nothing to change."
    if result.conflicts:
        marked = markers and result.files
        yield "Resolve these conflicts in your files:" if marked else "Left out, for conflicts:"
        for child in (each for each in result.children if each.conflicts):
            yield f"  {child.child_id}: {', '.join(child.conflicts)}"


@command
@click.argument("key", metavar="ID")
@click.option("--stat", is_flag=True, help="Only the files, with their counts of lines.")
def diff(root: str, key: str, stat: bool) -> None:
    """Print a child's changes as a git patch, or those of a batch's children that succeeded."""
    on_terminal = sys.stdout.isatty()

    async def read() -> tuple[bytes, list[str]]:
        async with _open_saved(root) as saved:
            form = STAT if stat else READABLE if on_terminal else WHOLE
            return await saved.diff(await saved.complete(key), form)

    patch, warnings = trio.run(read)
    for warning in warnings:
        say(f"warning: {warning}", err=True)
    if not patch:
        say("There are no changes.", err=True)
    elif on_terminal:
        say(patch.decode(errors="replace").removesuffix("\n"))
    else:
        click.echo(patch, nl=False)


@command
@click.argument("key", metavar="ID")
def discard(root: str, key: str) -> None:
    """Delete the saved changes of a child, or of all a batch's children. Your files stay."""

    async def delete() -> list[str]:
        async with _open_saved(root) as saved:
            return await saved.discard(await saved.complete(key))

    gone = trio.run(_until_signal, delete)
    say("\n  ".join(["Discarded the changes of:", *gone]) if gone else "There were no changes.")


@asynccontextmanager
async def _open_saved(root: str) -> AsyncIterator[SavedChanges]:
    store = open_store()
    await trio.to_thread.run_sync(store.transactions.settle_all)
    async with open_history(root) as journal:
        yield SavedChanges(store, journal, project_root(root))


async def _until_signal(work: Callable[[], Awaitable[T]]) -> T:
    """A signal cancels the work, which then leaves all that it writes or none."""
    results: list[T] = []

    async def run() -> None:
        results.append(await work())
        nursery.cancel_scope.cancel()

    # Under nohup, a hangup must stay ignored.
    hangup = () if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else (signal.SIGHUP,)
    with unwrapped(), trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, *hangup) as signals:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(run)
            await anext(signals)
            nursery.cancel_scope.cancel()
    if not results:
        say("Stopped, with nothing half done. Run it again to finish.", err=True)
        raise click.exceptions.Exit(INTERRUPTED)
    return results[0]
