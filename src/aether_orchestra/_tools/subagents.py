"""The built-in `subagents` server: a child's own `spawn_subagent`."""

import json
import os
from argparse import Namespace
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from functools import lru_cache
from pathlib import Path

import trio
from attrs import evolve, frozen

from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.errors import OrchestraError, SetupError, ToolError, UsageError
from aether_orchestra._core.messages import Json, ToolResult, ToolSpec
from aether_orchestra._core.outcomes import Job
from aether_orchestra._core.protocols import ChildTool
from aether_orchestra._delegation.arguments import parse_spawn
from aether_orchestra._delegation.conversion import read
from aether_orchestra._delegation.definitions import (
    LEAVE_RUNNING,
    ApplyArguments,
    SpawnArguments,
    SpawnChoices,
    spawn_instructions,
)
from aether_orchestra._delegation.fit import fit_page
from aether_orchestra._delegation.result import batch_result, result_text
from aether_orchestra._delegation.wording import reword
from aether_orchestra._git.applying import apply_changes
from aether_orchestra._git.store import Store
from aether_orchestra._rules import Refused
from aether_orchestra._settings.definitions import Settings
from aether_orchestra._tools.access import child_rules
from aether_orchestra._tools.flags import Flags
from aether_orchestra._tools.saved_output import KEEP_BYTES, BatchOutput
from aether_orchestra._tools.toolset import ToolEnvironment, Toolset

# A longer result would be cut in the middle, as any tool's is.
_MAX_RESULT_BYTES = 2 * KEEP_BYTES
_RAN_TO_THE_END = "{} has no effect for a sub-agent: these tasks have already ended."
_AT_MAX_DEPTH = (
    "You are as deep as limits.maxDepth allows, so spawn_subagent will refuse. "
    "Do the work yourself."
)


@lru_cache(maxsize=128)
def _parse(args: tuple[str, ...]) -> Namespace:
    flags = Flags("subagents")
    flags.add_argument("--project-root", "--dir", type=Path, default=Path(), metavar="DIR")
    return flags.parse_args(args)


def check_args(args: Sequence[str], settings: Settings) -> None:
    """Another project's agents would be outside this one's tool ceiling."""
    given = _parse(tuple(args)).project_root
    if os.path.realpath(settings.root / given) != os.path.realpath(settings.root):
        raise SetupError(
            f'bad "args" for the subagents server: --project-root is {given}, but children can '
            "spawn only this project's agents; remove the flag"
        )


@asynccontextmanager
async def open_server(
    args: Sequence[str], context: ChildContext, environment: ToolEnvironment
) -> AsyncIterator[Toolset]:
    check_args(args, environment.settings)
    deepest = context.limits.max_depth
    at_max_depth = deepest is not None and context.depth >= deepest
    choices, rules = environment.spawn_choices, child_rules(context, environment)
    tools: list[ChildTool] = [environment.shared(_Spawn)]
    if rules.rules.limit("spawn"):
        agents = {n: about for n, about in choices.agents.items() if rules.may_offer("spawn", n)}
        choices = evolve(choices, agents=agents)
        tools = [_Spawn(environment, choices)] if agents else []
    instructions = _AT_MAX_DEPTH if at_max_depth else spawn_instructions(choices)
    if any((each / ".git").exists() for each in (context.directory, *context.directory.parents)):
        tools.append(
            _Apply(Store(environment.environ), ApplyArguments.spec(choices, ("check", "resolve")))
        )
    yield Toolset(tools, instructions, logs_actions=True)


@frozen
class _Apply:
    """Merges the changes of a child that was made from this one's directory."""

    _store: Store
    spec: ToolSpec

    async def __call__(self, arguments: Json, context: ChildContext, /) -> ToolResult:
        try:
            given = read(ApplyArguments, arguments)
            if given.check is not None or given.resolve:
                raise UsageError('nothing was applied, as a sub-agent has no "check" or "resolve"')
            result = await apply_changes(self._store, given.id, context.directory)
        except OrchestraError as error:
            raise ToolError(str(error)) from None
        for name in result.files:
            context.state.actions.note("changed", name)
        return ToolResult(result_text(result.as_json()))


class _Spawn:
    def __init__(self, environment: ToolEnvironment, choices: SpawnChoices | None = None) -> None:
        self._environment = environment
        self._settings = environment.settings
        # A nested batch never outlives its call.
        self.spec = SpawnArguments.spec(choices or environment.spawn_choices, without=LEAVE_RUNNING)

    async def __call__(self, arguments: Json, context: ChildContext, /) -> ToolResult:
        try:
            request = parse_spawn(arguments)
            if request.options.get("detach"):
                raise UsageError('your sub-agents end when you do, so leave out "detach"')
            rules = child_rules(context, self._environment)
            for job in request.jobs:
                rules.check_spawn(job.agent_name)
            if context.sandbox:
                _refuse_setups(request.jobs, self._settings)
            batch = await context.spawn(request.jobs, **request.options)
        except Refused:
            raise
        except OrchestraError as error:
            raise ToolError(f"Nothing was started: {error}") from None
        result = reword(batch_result(batch))
        if request.run_in_background or request.wait_seconds is not None:
            unused = "runInBackground" if request.run_in_background else "waitSeconds"
            result["warnings"] = [*result.get("warnings", ()), _RAN_TO_THE_END.format(unused)]
        return ToolResult(await self._text(result, batch.jobs, context.batch_id))

    async def _text(self, result: Json, jobs: Sequence[Job], batch_id: str) -> str:
        if _bytes(result) <= _MAX_RESULT_BYTES:
            return result_text(result)
        with suppress(OSError):  # an unwritable state directory costs the copy, not the result
            path = BatchOutput(self._environment, batch_id).new_file()
            whole = json.dumps(result, ensure_ascii=False, indent=1)
            await trio.Path(path).write_bytes(whole.encode())
            result = {"wholeResultFile": str(path)} | result
        return result_text(fit_page(result, jobs, _MAX_RESULT_BYTES, size=_bytes))


def _refuse_setups(jobs: Sequence[Job], settings: Settings) -> None:
    """A worktree's `setup` is not confined, and would run on what a sandboxed parent wrote."""
    for job in jobs:
        agent = settings.agents.get(job.agent_name)
        if agent and agent.setup and (job.isolation or agent.isolation or job.start_from):
            raise UsageError(
                f"a worktree for '{agent.name}' needs a setup command, which cannot run from "
                "your sandbox; use another agent, or do the work yourself"
            )


def _bytes(result: Json) -> int:
    return len(result_text(result).encode())
