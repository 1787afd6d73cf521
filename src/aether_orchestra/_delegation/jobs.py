"""Checking jobs and their options, wherever they come from."""

from collections.abc import Iterable
from itertools import islice

from attrs import evolve

from aether_orchestra._core.errors import UsageError
from aether_orchestra._core.journal import BatchOptions
from aether_orchestra._core.limits import Limits
from aether_orchestra._core.outcomes import Job
from aether_orchestra._schema import output_schema_of
from aether_orchestra._util.text import composed, one_line, well_formed

MAX_JOBS = 100_000
MAX_PROMPT_CHARS = 4_000_000
MAX_NAME_CHARS = 1_000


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
        if not isinstance(job.sandbox, bool):
            raise UsageError(f"task {index}: sandbox must be True or False")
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
    return tuple(map(_respelt, checked))


def _respelt(job: Job) -> Job:
    """The job, with its names spelt as the settings hold them."""
    job = evolve(job, check=job.check and composed(well_formed(job.check)))
    return evolve(job, agent_name=composed(job.agent_name), model=job.model and composed(job.model))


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
