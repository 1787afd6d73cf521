"""From the arguments of `spawn_subagent` to jobs."""

from collections.abc import Mapping
from typing import Any

from attrs import asdict, evolve, field, frozen

from aether_orchestra._core.outcomes import Job
from aether_orchestra._delegation.conversion import read
from aether_orchestra._delegation.definitions import SpawnArguments
from aether_orchestra._delegation.jobs import check_jobs, check_text
from aether_orchestra._util.json_values import whole


@frozen
class SpawnRequest:
    """One call of `spawn_subagent`. `options` are keyword arguments for `Orchestra.start`.

    `wait_seconds` is how long the caller will wait for an answer; None is until the end.
    """

    jobs: tuple[Job, ...]
    run_in_background: bool = False
    options: Mapping[str, Any] = field(factory=dict)
    wait_seconds: float | None = None


def parse_spawn(arguments: object) -> SpawnRequest:
    """Read the tool's arguments, or raise `UsageError`. Keys may also be in snake_case."""
    return spawn_request(read(SpawnArguments, arguments))


def spawn_request(given: SpawnArguments) -> SpawnRequest:
    tasks = (evolve(task, each=whole(task.each)) for task in given.tasks)
    jobs = check_jobs(Job(**asdict(task, recurse=False)) for task in tasks)
    options: dict[str, Any] = {"detach": True} if given.detach else {}
    if given.limits is not None:
        options["limits"] = given.limits
    if given.context:
        options["context"] = check_text(given.context, "$.context")
    return SpawnRequest(jobs, given.run_in_background, options, given.wait_seconds)
