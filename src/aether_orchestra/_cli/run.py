"""`aether-orchestra run`, `resume` and `retry`."""

import math
from collections.abc import Sequence
from functools import partial
from typing import BinaryIO, TypeVar

import click
import trio

from aether_orchestra._cli.dry_run import show_dry_run
from aether_orchestra._cli.foreground import open_for_command, run_in_foreground
from aether_orchestra._cli.options import (
    command,
    invocation,
    json_option,
    model_option,
    say,
    say_json,
)
from aether_orchestra._cli.request import RunRequest, read_request
from aether_orchestra._cli.trust import ask_for_trust
from aether_orchestra._core.batch_state import BatchState
from aether_orchestra._delegation.result import batch_result
from aether_orchestra._orchestra.history import open_history
from aether_orchestra._orchestra.runtime import Runtime
from aether_orchestra._util.text import one_line

T = TypeVar("T")


def _once(_context: click.Context, _option: click.Parameter, given: Sequence[T]) -> T | None:
    """click would keep only the last, and so drop a check, a cap or tasks without a word."""
    if len(given) > 1:
        raise click.BadParameter("give it only once")
    if "" in given:
        raise click.BadParameter("it is empty")
    return given[0] if given else None


def _dollars(context: click.Context, option: click.Parameter, given: Sequence[str]) -> float | None:
    if (text := _once(context, option, given)) is None:
        return None
    try:
        amount = float(text.removeprefix("$"))
    except ValueError:
        amount = math.nan
    if not 0 < amount < 2**63:
        raise click.BadParameter(f"{text!r} is not an amount above 0, such as 5 or 0.25")
    return amount


def _refuse_extra(_context: click.Context, _option: click.Parameter, words: Sequence[str]) -> None:
    if words:
        raise click.UsageError(
            f"{one_line(words[0], 60)!r} belongs to no option. Put quotes around a prompt, and "
            "around the pattern of --each, so that the shell leaves them whole."
        )


_single_option = partial(click.option, multiple=True, callback=_once)


@command
@click.option(
    "-t",
    "--task",
    "pairs",
    nargs=2,
    multiple=True,
    metavar="AGENT PROMPT",
    help="One task. Repeat it for more. A prompt of - is stdin.",
)
@_single_option(
    "--tasks",
    "file",
    type=click.File("rb"),
    help="spawn_subagent's arguments as JSON; - is stdin. These tasks come first.",
)
@_single_option(
    "--each",
    metavar="GLOB",
    help="Run each -t task once for every match, from the project's root. "
    "{item} in its prompt is the path.",
)
@click.option("--worktree", is_flag=True, help="Give the children of -t tasks a worktree each.")
@_single_option("--check", metavar="NAME", help="A key of checks, which the -t tasks must pass.")
@_single_option(
    "--max-cost", metavar="USD", callback=_dollars, help="The most that the batch may spend."
)
@click.option("--dry-run", is_flag=True, help="Show the tasks and the cap, and run nothing.")
@click.option("--detach", is_flag=True, help="Print the batch's id and return; it goes on.")
@click.argument("extra", nargs=-1, metavar="", callback=_refuse_extra, expose_value=False)
@model_option
@json_option
def run(
    root: str,
    pairs: Sequence[tuple[str, str]],
    file: BinaryIO | None,
    each: str | None,
    worktree: bool,
    check: str | None,
    max_cost: float | None,
    dry_run: bool,
    detach: bool,
    model: str | None,
    as_json: bool,
) -> None:
    """Run one batch of tasks, and print their reports in order."""
    request = read_request(
        file,
        pairs,
        max_cost,
        each=None if each is None else {"glob": each},
        isolation="worktree" if worktree else None,
        check=check,
    )
    start = show_dry_run if dry_run else _detach if detach or request.detach else _run
    raise click.exceptions.Exit(trio.run(start, request, root, model, as_json))


async def _run(request: RunRequest, root: str, model: str | None, as_json: bool) -> int:
    async def begin(runtime: Runtime) -> BatchState:
        batch = await runtime.batches.start(request.jobs, request.options, None)
        say(f"batch {batch.id}", err=True)
        return batch

    return await run_in_foreground(begin, root, model, as_json)


async def _detach(request: RunRequest, root: str, model: str | None, as_json: bool) -> int:
    await ask_for_trust(root)
    async with open_for_command(root, model) as runtime:
        batch = await runtime.batches.detach(request.jobs, request.options, None)
        if as_json:
            say_json(batch_result(batch.handle))
        else:
            say(batch.id)
        for warning in batch.warnings:
            say(f"warning: {warning}", err=True)
    say(f"To follow it: {invocation('watch', batch.id)}", err=True)
    return 0


@command
@click.argument("key", metavar="BATCH")
@model_option
@json_option
def resume(root: str, key: str, model: str | None, as_json: bool) -> None:
    """Continue a batch's interrupted children, each from its last recorded turn.

    The batch keeps its --model unless another is given.
    """
    raise click.exceptions.Exit(trio.run(partial(_reopen, root, key, model, as_json, retry=False)))


@command
@click.argument("key", metavar="BATCH")
@model_option
@json_option
def retry(root: str, key: str, model: str | None, as_json: bool) -> None:
    """Run again, in the same batch, all that did not succeed and what waits for that.

    Interrupted and cancelled children go on from their history, and the others start afresh.
    The batch keeps its --model unless another is given.
    """
    raise click.exceptions.Exit(trio.run(partial(_reopen, root, key, model, as_json, retry=True)))


async def _reopen(root: str, key: str, model: str | None, as_json: bool, *, retry: bool) -> int:
    async with open_history(root) as journal:
        key = await journal.complete(key)
        stored = await journal.batch(key)

    async def begin(runtime: Runtime) -> BatchState:
        # A retry's model is kept with the batch, where only another one replaces it.
        kept = model if retry or stored.options.model else None
        batch = await runtime.batches.reopen(key, None, retry=retry, model=kept)
        idle = f" has nothing to {'retry' if retry else 'resume'}"
        say(f"batch {batch.id}{idle * batch.done}", err=True)
        return batch

    return await run_in_foreground(begin, root, model or stored.model, as_json)
