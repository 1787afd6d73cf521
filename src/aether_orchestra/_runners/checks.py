"""Holding a child's success back until the project's own commands agree with it."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path

from attrs import frozen

from aether_orchestra._core.context import ChildContext, Confinement
from aether_orchestra._core.errors import SetupError
from aether_orchestra._core.events import Notice
from aether_orchestra._core.messages import UserMessage
from aether_orchestra._core.outcomes import Check, Failed, Job, Outcome, Succeeded
from aether_orchestra._process import run_command
from aether_orchestra._runners.check_programs import require_checks
from aether_orchestra._runners.protocol import ChildRunner, Work, reviewed
from aether_orchestra._runners.services import Services
from aether_orchestra._settings.checks import unknown_check
from aether_orchestra._settings.definitions import AgentDefinition
from aether_orchestra._tools.toolset import ToolEnvironment

ATTEMPTS = 3
TIMEOUT_SECONDS = 600
_HEAD_AND_TAIL_BYTES = (2000, 6000)
_RETRY = """\
Your work failed the check "{name}", with exit code {code}. That was attempt {n} of {most}. \
Fix the cause without weakening the check, then send your whole report again.

Command: {command}
Output:
{output}"""


def with_checks(
    inner: ChildRunner, job: Job, agent: AgentDefinition, services: Services
) -> ChildRunner:
    """A task's check adds to its agent's. Raises `SetupError` for an unknown name."""
    known = services.settings.checks
    try:
        commands = {name: known[name] for name in (agent.check, job.check) if name}
    except KeyError as error:
        raise SetupError(unknown_check(error.args[0], known)) from None
    if not commands:
        return inner
    checked = reviewed(inner, _Checks(commands, services).enforce)

    @asynccontextmanager
    async def runner(job: Job, context: ChildContext) -> AsyncIterator[Work[Outcome]]:
        if not (job.resume or context.transcript.prompted):  # It may have broken that itself.
            await require_checks(commands, context, services)
        async with checked(job, context) as work:
            yield work

    return runner


@frozen
class _Checks:
    """The commands that one child must pass, by name, in the order that they run."""

    _commands: Mapping[str, str]
    _services: Services

    async def enforce(self, work: Work[Outcome], _: Job, context: ChildContext) -> Outcome:
        """A pass is never remembered: a resumed child's checks run again."""
        state = context.state
        if state.check and not state.check.exit_code:
            state.record_check(None)  # It says nothing of the work that follows.
        while isinstance(outcome := await work(), Succeeded):
            state.record_report(outcome.report)
            state.record_check(check := await self._verdict(context))
            if not check.exit_code:
                break
            if state.retries + 1 >= ATTEMPTS:
                error = f"Check '{check.name}' still failed after {ATTEMPTS} attempts"
                return Failed("check_failed", error, outcome.report)
            # The count and the message reach the journal in one entry, so no kill parts them.
            state.count_retry()
            await context.transcript.append(self._retry(check, state.retries))
        return outcome

    def _retry(self, check: Check, attempt: int) -> UserMessage:
        text = _RETRY.format(
            name=check.name,
            code=check.exit_code,
            n=attempt,
            most=ATTEMPTS,
            command=self._services.tools.secrets.hide(self._commands[check.name]),
            output=check.output or "(none)",
        )
        return UserMessage(text)

    async def _verdict(self, context: ChildContext) -> Check:
        """The first check that fails, or else the last."""
        context.state.actions.note("may_change")
        services = self._services
        for name, command in self._commands.items():
            async with services.worktrees.permits.check(services.settings, context), context.step():
                context.emit(Notice(f"running the check {name}"))
                ran = await run_check(command, context.directory, context.sandbox, services.tools)
            check = Check(name, *ran)
            context.emit(Notice(f"the check {name} {'failed' if check.exit_code else 'passed'}"))
            if check.exit_code:
                break
        return check


async def run_check(
    command: str, directory: Path, sandbox: Confinement | None, tools: ToolEnvironment
) -> tuple[int, str]:
    """Its exit code and its output."""
    checkout = tools.checkout_in(directory)
    argv = ["bash", "-c", "--", checkout.relocate_command(command) if checkout else command]
    try:
        ended = await run_command(
            sandbox.command(argv, directory) if sandbox else argv,
            cwd=directory,
            env=tools.environ_in(directory),
            timeout=TIMEOUT_SECONDS,
            keep=_HEAD_AND_TAIL_BYTES,
            merge_stderr=True,
            secrets=tools.secrets,
        )
    except OSError as error:
        return 127, f"The check could not start: {error}"
    output = ended.stdout.text().replace("\0", "\ufffd")
    if ended.timed_out:
        return -1, f"{output}\n[The check was stopped after {TIMEOUT_SECONDS} s.]".lstrip()
    return ended.exit_code if ended.exit_code >= 0 else 128 - ended.exit_code, output
