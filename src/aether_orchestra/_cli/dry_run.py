"""`run --dry-run`: what a batch would do, and what is already known to stop it."""

import math
from collections.abc import Collection, Iterator, Sequence

from aether_orchestra._cli.display import quoted
from aether_orchestra._cli.foreground import open_for_command
from aether_orchestra._cli.options import say, say_json
from aether_orchestra._cli.request import RunRequest
from aether_orchestra._core.batch_run import admitted
from aether_orchestra._core.errors import SetupError
from aether_orchestra._core.graph import each_from, given_items, needs
from aether_orchestra._core.limits import DEFAULT_COST_USD
from aether_orchestra._core.messages import Json
from aether_orchestra._core.outcomes import Job
from aether_orchestra._runners.agents import UnknownAgent, resolve_agent
from aether_orchestra._settings.checks import unknown_check
from aether_orchestra._settings.definitions import Settings
from aether_orchestra._settings.powers import require_trust
from aether_orchestra._settings.trust import TrustError
from aether_orchestra._util.text import one_line


async def show_dry_run(request: RunRequest, root: str, model: str | None, as_json: bool) -> int:
    """Returns the exit code, which is 1 if a task could not start."""
    async with open_for_command(root, model) as runtime:
        jobs, matches = await runtime.batches.preview(request.jobs, request.options)
        environment, settings = runtime.reloader.environment(), runtime.settings
        admitted(jobs, environment, request.options)
        for warning in environment.warnings(jobs, request.options.limits):
            say(f"warning: {warning}", err=True)
    is_trusted = True
    try:
        require_trust(settings)
    except TrustError as error:
        say(str(error), err=True)
        is_trusted = False
    names = {job.name for job in jobs if job.name}
    tasks = [
        _task(index, job, matches.get(index), names, settings) for index, job in enumerate(jobs)
    ]
    allowed = environment.limits.max_cost_usd or DEFAULT_COST_USD
    lowest = min(allowed, request.options.limits.max_cost_usd or allowed)
    cap = None if lowest == math.inf else lowest
    if as_json:
        say_json({"tasks": tasks, "maxCostUsd": cap})
    else:
        for task in tasks:
            say("\n  ".join(_lines(task)) + "\n")
        say(_total(tasks, cap))
    return int(not is_trusted or any(task["error"] for task in tasks))


def _task(
    index: int, job: Job, matches: Sequence[str] | None, names: Collection[str], settings: Settings
) -> Json:
    model = error = None
    checks, isolated = [job.check], bool(job.isolation or job.start_from)
    try:
        agent = resolve_agent(job, settings, custom=False)
        model, checks = agent.model, [agent.check, job.check]
        isolated = isolated or bool(agent.isolation)
        if job.check and job.check not in settings.checks:
            error = unknown_check(job.check, settings.checks)
    except (UnknownAgent, SetupError) as cause:
        error = str(cause)
    if job.each is not None and not isinstance(job.each, dict):
        matches = given_items(job)
    return {
        "taskId": f"task_{index}",
        "name": job.name,
        "agentName": job.agent_name,
        "model": model,
        "prompt": job.prompt,
        "isolation": "worktree" if isolated else None,
        "checks": list(dict.fromkeys(filter(None, checks))),
        "after": list(needs(job, names)),
        "items": matches,
        "itemsFrom": each_from(job, "task"),
        "error": error,
    }


def _lines(task: Json) -> Iterator[str]:
    facts = [
        task["model"],
        task["isolation"],
        *(f"check {name}" for name in task["checks"]),
        task["after"] and f"after {', '.join(task['after'])}",
    ]
    said = ", ".join(filter(None, facts))
    yield one_line(f"{task['name'] or task['taskId']} {task['agentName']}: {said}", 1000)
    yield quoted(one_line(task["prompt"], 300), 2).replace("\n", "\n  ")
    if task["itemsFrom"]:
        yield f"a child for each item that {task['itemsFrom']} reports"
    elif task["items"] is not None:
        yield f"a child for each of {len(task['items']):,} items{':' * bool(task['items'])}"
        yield from (f"  {one_line(item)}" for item in task["items"])
    if task["error"]:
        yield f"cannot start: {one_line(task['error'], 1000)}"


def _total(tasks: list[Json], cap: float | None) -> str:
    known = [task for task in tasks if not task["itemsFrom"]]
    count = sum(1 if task["items"] is None else len(task["items"]) for task in known)
    children = f"{count:,} {'child' if count == 1 else 'children'}"
    children += ", and one for each reported item" * (len(known) < len(tasks))
    spending = "with no cap on cost" if cap is None else f"capped at ${cap:g}"
    return f"Nothing was run. It would be {children}, {spending}."
