"""From the arguments of `run` to jobs and their options."""

import json
import sys
from collections.abc import Sequence
from functools import cache
from typing import Any, BinaryIO

import click
from attrs import evolve, frozen

from aether_orchestra._core.errors import UsageError
from aether_orchestra._core.journal import BatchOptions
from aether_orchestra._core.limits import Limits
from aether_orchestra._core.outcomes import Job
from aether_orchestra._delegation.arguments import SpawnRequest, parse_spawn
from aether_orchestra._delegation.jobs import MAX_PROMPT_CHARS, check_jobs, check_options
from aether_orchestra._settings import MAX_JSON_BYTES, parse_json

_MAX_PROMPT_BYTES = MAX_PROMPT_CHARS * 4


@frozen
class RunRequest:
    jobs: tuple[Job, ...]
    options: BatchOptions
    detach: bool


def read_request(
    file: BinaryIO | None,
    pairs: Sequence[tuple[str, str]],
    max_cost: float | None,
    **fields: Any,
) -> RunRequest:
    """The file's tasks, then one for each pair. `fields` are those of the pairs' jobs."""
    if not pairs and file is None:
        raise click.UsageError("Give at least one task: -t AGENT PROMPT, or --tasks FILE.")
    if not pairs and any(value is not None for value in fields.values()):
        raise click.UsageError(
            "--worktree, --check and --each are for -t tasks. "
            'In a task file, give each task its "isolation", "check" or "each".'
        )
    if file is sys.stdin.buffer and any(prompt == "-" for _, prompt in pairs):
        raise click.UsageError("stdin can be the task file or a prompt, not both.")
    given = SpawnRequest(()) if file is None else _read_file(file)
    text = cache(text_or_stdin)  # Several prompts of - are the same text.
    jobs = (*given.jobs, *(Job(agent, text(prompt), **fields) for agent, prompt in pairs))
    limits = given.options.get("limits", Limits())
    if max_cost is not None:
        limits = evolve(limits, max_cost_usd=max_cost)
    options = check_options(limits, given.options.get("context"))
    return RunRequest(check_jobs(jobs), options, given.options.get("detach", False))


def text_or_stdin(argument: str) -> str:
    if argument != "-":
        return argument
    data = sys.stdin.buffer.read(_MAX_PROMPT_BYTES + 1)
    if len(data) > _MAX_PROMPT_BYTES:
        raise UsageError(
            f"stdin has over {MAX_PROMPT_CHARS:,} characters; put long material in a file and "
            "name it"
        )
    # JSON's rules tell UTF-8, -16 and -32 apart, with a BOM or without.
    text = data.decode(json.detect_encoding(data), errors="replace")
    return text.replace("\r\n", "\n").rstrip("\n")


def _read_file(file: BinaryIO) -> SpawnRequest:
    name = str(getattr(file, "name", "<stdin>"))
    arguments = parse_json(file.read(MAX_JSON_BYTES + 1), name)
    try:
        return parse_spawn(arguments)
    except UsageError as error:
        shape = '{"tasks": [{"agentName": "…", "prompt": "…"}]}'
        raise UsageError(f"{name}: {error}\nA task file looks like {shape}") from None
