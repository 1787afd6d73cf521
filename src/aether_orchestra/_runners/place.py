"""Telling a child where it is."""

import platform
from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager
from datetime import datetime
from functools import partial
from pathlib import Path

from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.messages import UserMessage
from aether_orchestra._core.outcomes import Job, Outcome
from aether_orchestra._git.status import branch_of, top_of
from aether_orchestra._runners.protocol import ChildRunner, Work
from aether_orchestra._runners.services import Services
from aether_orchestra._settings.definitions import AgentDefinition
from aether_orchestra._util.text import one_line

_UNATTENDED = (
    "Nobody is reading along, so a question in your reply gets no answer. Decide for yourself, "
    "and finish the task."
)


def with_place(
    inner: ChildRunner, job: Job, agent: AgentDefinition, services: Services
) -> ChildRunner:
    """The note follows the prompt, so that siblings still share their cached prefix."""
    return partial(_placed, inner, agent, services)


def _placed(
    inner: ChildRunner, agent: AgentDefinition, services: Services, job: Job, context: ChildContext
) -> AbstractAsyncContextManager[Work[Outcome]]:
    checks = services.settings.checks
    lines = [
        *_whereabouts(context.directory, services.settings.root),
        *(
            f'When you report, the check "{name}" must pass. It runs: {checks[name]}'
            for name in dict.fromkeys((agent.check, job.check))
            if name and name in checks
        ),
        _UNATTENDED,
    ]
    note = context.state.secrets.hide("\n".join(["<environment>", *lines, "</environment>"]))
    told = (m.own for m in context.transcript.messages if isinstance(m, UserMessage))
    known = any(note in text for text in told)
    return inner(job, context if known else context.with_note(note))


def _whereabouts(directory: Path, project: Path) -> Iterator[str]:
    system = platform.system().replace("Darwin", "macOS")
    yield f"Directory: {directory}"
    yield f"Platform: {system} {platform.machine()}. Date: {datetime.now().astimezone():%Y-%m-%d}."
    if (top := top_of(directory)) is None:
        yield "It is not in a git repository."
    elif top != top_of(project):
        yield (
            "It is a git worktree, a separate copy of the project with the user's uncommitted "
            "work. Your changes are saved when you finish, with no need to commit."
        )
    else:
        branch = one_line(branch_of(top) or "none (detached HEAD)")
        yield f"Git branch: {branch}. Others may be working here too, so keep their changes."
