"""What can be known of a batch's jobs from the project and the journal, before any spending."""

import json
from collections.abc import Sequence

from attrs import evolve, frozen

from aether_orchestra._core.environment import BatchEnvironment
from aether_orchestra._core.errors import SetupError, UsageError
from aether_orchestra._core.graph import each_from, known_children, needs
from aether_orchestra._core.limits import Limits, lowest
from aether_orchestra._core.outcomes import Job
from aether_orchestra._git.store import Store
from aether_orchestra._journal import SqliteJournal
from aether_orchestra._schema import output_schema_of


@frozen
class Admission:
    """`custom` says that a program's runner makes the reports, whose data then needs no schema."""

    _journal: SqliteJournal
    _changes: Store
    _custom: bool

    async def complete(self, jobs: Sequence[Job]) -> list[Job]:
        """The jobs with what they name of earlier children filled in. Raises `UsageError`."""
        named = {job.name: job for job in jobs if job.name}
        completed = []
        for job in jobs:
            if (source := named.get(each_from(job, "task") or "")) and not self._custom:
                _require_array(source)
            if job.start_from and job.start_from not in named:
                job = evolve(job, start_from=await self._earlier(job.start_from))
            completed.append(await self._follow_up(job, job.resume) if job.resume else job)
        return completed

    async def _earlier(self, start: str) -> str:
        child_id = await self._journal.complete(start)
        if not (self._changes.load(child_id) or await self._journal.has(child_id)):
            raise UsageError(f"startFrom names {start!r}, which is no task and no known child")
        return child_id

    async def _follow_up(self, job: Job, child_id: str) -> Job:
        """A follow-up, under the check and the confinement of the child's last job.

        A child that worked in an ancestor's worktree must not go on in the project's files.
        """
        await self._journal.require_own(child_id)
        was = await self._journal.last_run(child_id)
        owner = next(filter(self._changes.load, was.ancestors), None)
        if owner and not self._changes.load(child_id):
            raise UsageError(f"child {child_id} worked in the worktree of {owner}; message that")
        kept = ("check", "sandbox", "read_only")
        return evolve(job, **{key: getattr(job, key) or getattr(was.job, key) for key in kept})


async def glob_items(
    jobs: Sequence[Job], environment: BatchEnvironment, asked: Limits
) -> dict[int, Sequence[str]]:
    """What each glob matches now, by its job's place. Raises `UsageError` if that is too much.

    That of a job which waits is read again when it starts, so it is not yet too much.
    """
    cap = lowest(environment.limits, asked).max_children
    names = {job.name for job in jobs if job.name}
    children, found = sum(map(known_children, jobs)), {}
    for index, job in enumerate(jobs):
        if (pattern := each_from(job, "glob")) is None or environment.glob is None:
            continue
        task = f"task {repr(job.name) if job.name else index}"
        try:
            found[index] = items = await environment.glob(environment.directory, pattern)
        except SetupError as error:
            raise UsageError(f"{task}: {error}") from None
        children += 0 if needs(job, names) else len(items)
        if cap is not None and children > cap and items:
            raise UsageError(
                f"with the {len(items):,} matches of the `each` of {task}, {children:,} tasks are "
                f"too many: limits.maxChildren is {cap:,}"
            )
    return found


def _require_array(source: Job) -> None:
    given = source.output_schema
    schema = None if given is None else json.loads(output_schema_of(given).text)
    if schema is None or "array" not in str(schema.get("type", "array")):
        raise UsageError(
            f"`each` takes its items from the report.data of {source.name!r}, so give that task an "
            'outputSchema such as {"type": "array", "items": {"type": "string"}}'
        )
