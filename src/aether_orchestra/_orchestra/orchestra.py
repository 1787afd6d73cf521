"""What a program can ask of an open project."""

from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import final

from aether_orchestra._core.batch import Batch
from aether_orchestra._core.errors import UsageError
from aether_orchestra._core.limits import Limits
from aether_orchestra._core.messages import Message, ToolSpec
from aether_orchestra._core.outcomes import Job, Outcome
from aether_orchestra._core.protocols import Model
from aether_orchestra._core.questions import OnQuestion
from aether_orchestra._delegation.call import Caller, ParentCall
from aether_orchestra._delegation.definitions import (
    LEAVE_RUNNING,
    ApplyArguments,
    SpawnArguments,
    spawn_instructions,
)
from aether_orchestra._delegation.jobs import check_jobs, check_message, check_options
from aether_orchestra._delegation.tool import SpawnTool, framework_tool
from aether_orchestra._git.applied import Applied
from aether_orchestra._git.patches import STAT, WHOLE
from aether_orchestra._orchestra.parent_tools import ParentTools
from aether_orchestra._orchestra.project import StrPath, spawn_choices
from aether_orchestra._orchestra.runtime import Runtime, open_runtime
from aether_orchestra._program.agents import Agent, Program
from aether_orchestra._program.protocols import Runner
from aether_orchestra._program.tools import GivenTool
from aether_orchestra._settings.definitions import AgentDefinition, Problem
from aether_orchestra._util.groups import unwrapped


@final
class Orchestra:
    """Runs batches for one project. Get one from `open_orchestra`."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._batches = runtime.batches
        self._tools = ParentTools(self, runtime)

    @property
    def agents(self) -> Sequence[AgentDefinition]:
        """The agents that a job can name, in the settings' order."""
        return self._runtime.settings.invocable

    @property
    def problems(self) -> Sequence[Problem]:
        """What was wrong in the configuration, short of making it unusable."""
        return self._runtime.reloader.problems

    @property
    def spawn_spec(self) -> ToolSpec:
        """The name, description and schema of `spawn_subagent`, for this project."""
        return SpawnArguments.spec(spawn_choices(self._runtime.settings))

    @property
    def apply_spec(self) -> ToolSpec:
        """The name, description and schema of `apply_subagent_changes`."""
        return ApplyArguments.spec(spawn_choices(self._runtime.settings))

    @property
    def spawn_tool(self) -> SpawnTool:
        """`spawn_subagent` alone, for another framework. It answers with the whole result."""
        spec = SpawnArguments.spec(spawn_choices(self._runtime.settings), LEAVE_RUNNING)
        return framework_tool(spec, self._tools.spawn_whole)

    @property
    def parent_tools(self) -> Sequence[SpawnTool]:
        """All the MCP server's tools, with its short results, for another framework."""
        specs = self._tools.specs(without=["runInBackground"])
        start = partial(self.start_call, caller=Caller(short=True))
        return [framework_tool(spec, partial(start, spec.name)) for spec in specs]

    @property
    def spawn_instructions(self) -> str:
        """When to delegate, and to whom: text for a parent's system prompt."""
        return spawn_instructions(spawn_choices(self._runtime.settings))

    @property
    def max_result_chars(self) -> int:
        """The project's cap on a result for an MCP host, to give `fit_result`. 0 is no cap."""
        return self._runtime.settings.max_result_chars

    async def run(
        self,
        jobs: Iterable[Job],
        *,
        limits: Limits | None = None,
        context: str | None = None,
        on_question: OnQuestion | None = None,
    ) -> list[Outcome]:
        """Run the jobs at once and return their outcomes in input order.

        The children belong to the caller's scope: cancelling the call stops them.
        `limits` can lower the orchestra's for this batch, never raise them. Every child gets
        `context` before its prompt. `on_question` replaces the orchestra's.
        """
        options = check_options(limits, context)
        self._batches.require_outside_tools()
        batch_run = await self._batches.open(check_jobs(jobs), options, on_question)
        with unwrapped():
            await batch_run.run()
        return await batch_run.batch.wait()

    async def start(
        self,
        jobs: Iterable[Job],
        *,
        limits: Limits | None = None,
        context: str | None = None,
        on_question: OnQuestion | None = None,
        detach: bool = False,
    ) -> Batch:
        """Record and start the jobs. The children belong to the orchestra, not to the caller.

        If this is cancelled, nothing has started. With `detach`, they belong to a process of
        their own, which outlives the orchestra; that needs a journal, and agents that the
        settings define. The other options are `run`'s.
        """
        options = check_options(limits, context)
        start = self._batches.detach if detach else self._batches.start
        return (await start(check_jobs(jobs), options, on_question)).handle

    async def batch(self, id: str, *, on_question: OnQuestion | None = None) -> Batch:
        """A running or past batch, by its id; or by a child's, the latest that the child is in.

        If another process runs it, `on_question` answers its children's questions from here.
        """
        return (await self._batches.find(id, on_question)).handle

    async def resume(self, batch_id: str, *, on_question: OnQuestion | None = None) -> Batch:
        """Start a batch's interrupted children again, each from its last recorded turn.

        With none to start, the batch is returned as it ended.
        """
        return (await self._batches.reopen(await self._whole(batch_id), on_question)).handle

    async def retry(
        self, batch_id: str, *, model: str | None = None, on_question: OnQuestion | None = None
    ) -> Batch:
        """Run again, in the same batch, all that did not succeed and what waits for that.

        Interrupted and cancelled children go on from their history. The others start afresh,
        under new ids. `model` is a model or an alias for all of them.
        """
        batch_id = await self._whole(batch_id)
        return (await self._batches.reopen(batch_id, on_question, retry=True, model=model)).handle

    async def message(
        self, child_id: str, message: str, *, on_question: OnQuestion | None = None
    ) -> Batch:
        """Steer a running child before its next turn, or continue an ended one with its history.

        Returns the batch that the child is now in: its present one, or a new one of its own.
        """
        child_id = await self._whole(child_id)
        return (await self._batches.message(child_id, check_message(message), on_question)).handle

    async def _whole(self, id: str) -> str:
        """As the commands take it: an id, its start, or `last`."""
        self._batches.require_open()
        return await self._runtime.journal.complete(id)

    async def apply(
        self,
        id: str | Sequence[str],
        *,
        check: str | None = None,
        resolve: bool = False,
        markers: bool = False,
        branch: str | None = None,
        on_question: OnQuestion | None = None,
    ) -> Applied:
        """Merge ended children's changes three-way into the project's files, in one transaction.

        A batch's id stands for its children that succeeded. Those that conflict are left out,
        unless `resolve` has them mend that, or `markers` leaves it in the files. Nothing is
        written unless the merged tree passes `check`. With `branch`, each child is a commit on
        a new branch of that name, and the files stay as they are.

        Raises `UsageError` if there is nothing to apply, and `WorktreeError` if a named child
        still runs, or git or the disk fails.
        """
        self._batches.require_open()
        given = id if isinstance(id, list | tuple) and id else [id]
        ids = [await self._runtime.saved.complete(each) for each in given]  # type: ignore[arg-type]
        return await self._runtime.apply(
            ids,
            check=check,
            resolve=resolve,
            markers=markers,
            branch=branch,
            on_question=on_question,
        )

    async def diff(self, id: str, *, stat: bool = False) -> str:
        """What `apply` would merge of a child or a batch, as a git patch or its `stat`."""
        self._batches.require_open()
        saved = self._runtime.saved
        patch, _ = await saved.diff(await saved.complete(id), STAT if stat else WHOLE)
        return patch.decode(errors="replace")

    async def discard(self, id: str) -> list[str]:
        """Delete a child's saved changes, or all of a batch's. Returns the ids that had any."""
        self._batches.require_open()
        saved = self._runtime.saved
        gone = await saved.discard(await saved.complete(id))
        await self._batches.recall_changes()
        return gone

    async def start_call(
        self,
        name: str,
        arguments: object,
        *,
        caller: Caller | None = None,
        on_question: OnQuestion | None = None,
    ) -> ParentCall:
        """Begin a call of one of `parent_tools`, for a server that does its own waiting.

        A mistake in the call raises `UsageError`, and starts nothing.
        """
        return await self._tools.start(name, arguments, caller or Caller(), on_question)

    async def transcript(self, child_id: str) -> Sequence[Message]:
        """All that a child was told and has said, follow-ups included."""
        return await self._runtime.journal.transcript(child_id)

    async def refresh(self) -> bool:
        """Take up edited settings now, as every new batch does. Returns whether there were any.

        After a broken edit, `problems` says why, and no batch starts until it is mended.
        """
        self._batches.require_open()
        return await self._runtime.reloader.refresh()


@asynccontextmanager
async def open_orchestra(
    root: StrPath = ".",
    *,
    agents: Iterable[Agent] = (),
    tools: Iterable[GivenTool] = (),
    limits: Limits | None = None,
    model: str | Model | None = None,
    runner: Runner | None = None,
    on_question: OnQuestion | None = None,
    journal: bool | StrPath = False,
    trust: bool = False,
) -> AsyncIterator[Orchestra]:
    """Load the project at `root`, by default the one that the current folder is in.

    Leaving the block cancels and joins whatever still runs.

    `agents` join the project's, and `tools` reach every agent whose filter allows them.
    `runner` runs every child in place of our loop.
    `limits` replace those of `orchestra.json`, and `model` replaces every agent's model.
    `on_question` answers what children ask a person. `journal` keeps the work beyond the block:
    in the file that the command line and the server use if true, or in the one that it names.
    `trust` approves all that the project's files ask for, in this block. Without it, a batch
    raises `TrustError` until the user has approved.
    Raises `SettingsError` if the configuration cannot be used at all.
    """
    if not isinstance(trust, bool):  # "false" must not approve
        raise UsageError(f"trust must be True or False, not {trust!r}")
    program = Program(agents, tools, model, runner)
    async with open_runtime(
        root, program, limits=limits, on_question=on_question, journal=journal, trust=trust
    ) as runtime:
        yield Orchestra(runtime)
