"""`aether-orchestra list` and `prune`."""

import re
from datetime import timedelta
from functools import partial

import click
import trio

from aether_orchestra._cli.display import local_time
from aether_orchestra._cli.figures import cost
from aether_orchestra._cli.options import command, json_option, say, say_json
from aether_orchestra._core.messages import Json
from aether_orchestra._journal import RETENTION
from aether_orchestra._journal.summaries import BatchSummary
from aether_orchestra._orchestra.history import list_batches, prune_batches
from aether_orchestra._util.text import one_line

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks", "": "days"}

all_option = click.option("--all", "everywhere", is_flag=True, help="Of every project.")


@command
@all_option
@click.option("-n", "--limit", type=click.IntRange(1, 10**9), metavar="N", help="The newest N.")
@json_option
def list_command(root: str, everywhere: bool, limit: int | None, as_json: bool) -> None:
    """List this project's past and running batches, newest first."""
    found = trio.run(partial(list_batches, root, all_projects=everywhere, limit=limit))
    if as_json:
        say_json([_as_json(batch) for batch in found])
        return
    for batch in found:
        counts = ", ".join(f"{count} {reason}" for reason, count in batch.reasons.items())
        where = f"  {one_line(str(batch.root), 400)}" if everywhere else ""
        spent = cost(batch.cost_usd)
        say(f"{batch.id}  {local_time(batch.created_at)}  {spent:>7}  {counts}{where}")
        say("  " + one_line(f"{', '.join(batch.agent_names)}: {batch.first_prompt}", 96))
    if not found:
        hint = "" if everywhere else " for this project; --all lists every project's"
        say(f"The journal has no batches{hint}.", err=True)


def _as_json(batch: BatchSummary) -> Json:
    return {
        "batchId": batch.id,
        "projectRoot": str(batch.root),
        "createdAt": batch.created_at.isoformat(),
        "model": batch.model,
        "agentNames": batch.agent_names,
        "firstPrompt": batch.first_prompt,
        "reasons": batch.reasons,
        "costUsd": batch.cost_usd and round(batch.cost_usd, 9),
    }


def _age(_context: click.Context, _option: click.Parameter, text: str) -> timedelta:
    if not (match := re.fullmatch(r"(\d{1,8}(?:\.\d+)?) ?([smhdw]?)", text.strip())):
        raise click.BadParameter(f"{text!r} is not an age such as 90m, 12h, 7d, 2w or 0")
    return timedelta(**{_UNITS[match[2]]: float(match[1])})


@command
@click.option(
    "--older-than",
    "age",
    default=f"{RETENTION.days}d",
    show_default=True,
    callback=_age,
    metavar="AGE",
    help="Such as 90m, 12h, 7d or 2w. A bare number is days, so 0 is all that has ended.",
)
@all_option
@json_option
def prune(root: str, age: timedelta, everywhere: bool, as_json: bool) -> None:
    """Delete this project's old batches, and output that dead processes left.

    Running work is never deleted. Batches older than the default also go by themselves.
    """
    gone = trio.run(partial(prune_batches, root, all_projects=everywhere, older_than=age))
    if as_json:
        say_json({"pruned": gone})
    else:
        say(f"Pruned {len(gone)} {'batch' if len(gone) == 1 else 'batches'}.")
