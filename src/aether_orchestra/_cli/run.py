"""`aether-orchestra run` and `resume`."""

from collections.abc import Sequence
from typing import BinaryIO

import click
import trio
from attrs import evolve

from aether_orchestra._cli.foreground import run_in_foreground
from aether_orchestra._cli.options import command, json_option, model_option, say
from aether_orchestra._core.batch_state import BatchState
from aether_orchestra._core.errors import UsageError
from aether_orchestra._core.outcomes import Job
from aether_orchestra._delegation.arguments import SpawnRequest, parse_spawn
from aether_orchestra._delegation.jobs import check_options
from aether_orchestra._orchestra.history import open_history
from aether_orchestra._orchestra.runtime import Runtime
from aether_orchestra._settings import MAX_JSON_BYTES, parse_json


@command
@click.option(
    "-t",
    "--task",
    "pairs",
    nargs=2,
    multiple=True,
    metavar="AGENT PROMPT",
    help="One task. Repeat it for more.",
)
@click.option(
    "--tasks",
    "file",
    type=click.File("rb"),
    help="spawn_subagent's arguments as JSON; - is stdin. These tasks come first.",
)
@model_option
@json_option
def run(
    root: str,
    pairs: Sequence[tuple[str, str]],
    file: BinaryIO | None,
    model: str | None,
    as_json: bool,
) -> None:
    """Run one batch of tasks at once, and print their reports in order."""
    if not pairs and file is None:
        raise click.UsageError("Give at least one task: -t AGENT PROMPT, or --tasks FILE.")
    request = SpawnRequest(()) if file is None else _read(file)
    request = evolve(request, jobs=(*request.jobs, *(Job(*pair) for pair in pairs)))

    options = dict(request.options)
    detach = options.pop("detach", False)

    async def begin(runtime: Runtime) -> BatchState:
        start = runtime.batches.detach if detach else runtime.batches.start
        batch = await start(request.jobs, check_options(**options), None)
        say(f"batch {batch.id}", err=True)
        return batch

    raise click.exceptions.Exit(trio.run(run_in_foreground, begin, root, model, as_json))


def _read(file: BinaryIO) -> SpawnRequest:
    name = str(getattr(file, "name", "<stdin>"))
    arguments = parse_json(file.read(MAX_JSON_BYTES + 1), name)
    try:
        return parse_spawn(arguments)
    except UsageError as error:
        shape = '{"tasks": [{"agentName": "…", "prompt": "…"}]}'
        raise UsageError(f"{name}: {error}\nA task file looks like {shape}") from None


@command
@click.argument("key", metavar="BATCH")
@model_option
@json_option
def resume(root: str, key: str, model: str | None, as_json: bool) -> None:
    """Continue a batch's interrupted children, each from its last recorded turn.

    The start of an id is enough. The batch keeps its --model unless another is given.
    """
    raise click.exceptions.Exit(trio.run(_resume, root, key, model, as_json))


async def _resume(root: str, key: str, model: str | None, as_json: bool) -> int:
    async with open_history(root) as journal:
        key = await journal.complete(key)
        model = model or (await journal.batch(key)).model

    async def begin(runtime: Runtime) -> BatchState:
        batch = await runtime.batches.reopen(key, None)
        say(f"batch {batch.id}" + (" has nothing to resume" if batch.done else ""), err=True)
        return batch

    return await run_in_foreground(begin, root, model, as_json)
