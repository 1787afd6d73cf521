"""Checking jobs and their options, wherever they come from."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

from attrs import evolve

from aether_orchestra._core.errors import UsageError
from aether_orchestra._core.graph import check_graph, each_from
from aether_orchestra._core.journal import BatchOptions
from aether_orchestra._core.limits import Limits
from aether_orchestra._core.outcomes import Job
from aether_orchestra._schema import output_schema_of
from aether_orchestra._util.text import composed, one_line, well_formed

MAX_JOBS = 100_000
MAX_PROMPT_CHARS = 4_000_000
MAX_NAME_CHARS = 1_000
MAX_TASK_NAME_CHARS = 200


def check_jobs(jobs: Iterable[Job]) -> tuple[Job, ...]:
    """The jobs, if all are well-formed and within the size limits."""
    if not isinstance(jobs, Iterable):
        raise UsageError(f"expected a list of jobs, got {one_line(repr(jobs), 60)}")
    checked = tuple(islice(jobs, MAX_JOBS + 1))
    if len(checked) > MAX_JOBS:
        raise UsageError(f"a batch takes at most {MAX_JOBS:,} tasks")
    resumed = set()
    for index, job in enumerate(checked):
        if not (
            isinstance(job, Job) and isinstance(job.agent_name, str) and isinstance(job.prompt, str)
        ):
            got = one_line(repr(job), 60)
            raise UsageError(f"task {index}: expected Job(agent_name: str, prompt: str), got {got}")
        if not isinstance(job.model, str | None):
            raise UsageError(f"task {index}: the model must be a key of modelAliases, as a string")
        if not isinstance(job.check, str | None):
            raise UsageError(f"task {index}: the check must be a key of checks, as a string")
        for flag in "sandbox", "read_only":
            if not isinstance(getattr(job, flag), bool):
                raise UsageError(f"task {index}: {flag} must be True or False")
        if job.isolation not in (None, "worktree"):
            got = one_line(repr(job.isolation), 60)
            raise UsageError(f'task {index}: isolation must be "worktree" or left out, not {got}')
        if job.resume is not None:
            if not isinstance(job.resume, str) or not job.resume or job.resume in resumed:
                raise UsageError(f"task {index}: resume takes a child's id, each once in a batch")
            resumed.add(job.resume)
        if job.output_schema is not None:
            try:
                output_schema_of(job.output_schema)
            except UsageError as error:
                raise UsageError(f"task {index}: the output schema {error}") from None
        if not job.prompt.strip():
            raise UsageError(f"task {index}: the prompt is empty")
        check_text(job.prompt, f"task {index}: the prompt")
        if len(job.agent_name) > MAX_NAME_CHARS:
            raise UsageError(f"task {index}: the agent's name is over {MAX_NAME_CHARS} characters")
        if fault := _graph_fault(job):
            raise UsageError(f"task {index}: {fault}")
    checked = tuple(map(_respelt, checked))
    check_graph(checked)
    return checked


def _graph_fault(job: Job) -> str | None:
    if job.name is not None and not _is_name(job.name):
        return f"name must be one line of at most {MAX_TASK_NAME_CHARS} characters"
    if not (isinstance(job.after, tuple) and all(map(_is_name, job.after))):
        return 'after must be a list of tasks\' names, such as ["plan"]'
    if job.start_from is not None and not _is_name(job.start_from):
        return "startFrom must be a task's name, or a childId"
    if job.resume is not None and (job.each is not None or job.start_from):
        return "resume goes on with one child in its own files, so it takes no each or startFrom"
    each: Any = job.each
    match each:
        case None:
            return None
        case int(count) if not isinstance(count, bool) and count >= 0:
            size = count
        case tuple(items) if all(isinstance(item, str) for item in items):
            size = len(items)
            if sum(map(len, items)) > MAX_PROMPT_CHARS:
                return f"the items of each have over {MAX_PROMPT_CHARS:,} characters together"
        case {"glob": str(text)} | {"task": str(text)} if len(each) == 1 and text.strip():
            return f"each is over {MAX_NAME_CHARS} characters" if text[MAX_NAME_CHARS:] else None
        case _:
            return (
                'each must be a list of strings, a count, {"glob": PATTERN} or {"task": NAME}, '
                f"not {one_line(repr(job.each), 60)}"
            )
    if size > MAX_JOBS:
        name = f" of {job.name!r}" if job.name else ""
        return f"the `each`{name} is past limits.maxChildren, which is at most {MAX_JOBS:,}"
    return None


def _is_name(name: object) -> bool:
    return (
        isinstance(name, str)
        and 0 < len(name.strip()) <= len(name) <= MAX_TASK_NAME_CHARS
        and name.splitlines() == [name]
    )


def _respelt(job: Job) -> Job:
    """The job, with its names spelt as the settings hold them."""

    def name(text: str) -> str:
        return composed(well_formed(text))

    each = job.each
    if isinstance(each, tuple):
        each = tuple(map(well_formed, each))
    elif source := each_from(job, "task"):
        each = {"task": name(source)}
    return evolve(
        job,
        agent_name=composed(job.agent_name),
        model=job.model and composed(job.model),
        check=job.check and name(job.check),
        name=job.name and name(job.name),
        after=tuple(map(name, job.after)),
        start_from=job.start_from and name(job.start_from),
        each=each,
    )


def check_options(limits: Limits | None = None, context: str | None = None) -> BatchOptions:
    if not isinstance(limits, Limits | None):
        raise UsageError(f"limits: expected Limits(…), got {one_line(repr(limits), 60)}")
    context = None if context is None else check_text(context, "the context")
    return BatchOptions(limits=limits or Limits(), context=context)


def check_message(message: str) -> str:
    if not (message := check_text(message, "the message")).strip():
        raise UsageError("the message is empty")
    return message


def check_text(text: object, what: str) -> str:
    if not isinstance(text, str):
        raise UsageError(f"{what}: expected a string, got {one_line(repr(text), 60)}")
    if len(text) > MAX_PROMPT_CHARS:
        raise UsageError(
            f"{what} has {len(text):,} characters, and the limit is {MAX_PROMPT_CHARS:,}; "
            "put long material in a file and name it"
        )
    return well_formed(text)
