"""The built-in `plan` server: plans as Markdown files, and a person's approval of them.

Plans are small, so a change reads and writes without a checkpoint and siblings cannot interleave.
"""

from argparse import REMAINDER, Namespace
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated

from attrs import frozen
from pydantic import Field

from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.errors import ToolError
from aether_orchestra._core.messages import Json
from aether_orchestra._core.questions import ANSWER_SECONDS
from aether_orchestra._process import run_command
from aether_orchestra._settings.definitions import Settings
from aether_orchestra._tools.asking import CONSULTS, ask, form, quoted
from aether_orchestra._tools.coding import disk
from aether_orchestra._tools.coding.edits import Edit, apply_edits
from aether_orchestra._tools.coding.files import nest_edit
from aether_orchestra._tools.coding.workspace import Workspace, explained
from aether_orchestra._tools.documents import MAX_DOCUMENT_BYTES, read_bytes, read_document
from aether_orchestra._tools.flags import Flags, relocate
from aether_orchestra._tools.render import Verbatim
from aether_orchestra._tools.toolset import ToolEnvironment, Toolset
from aether_orchestra._tools.typed import CHANGES, tool, tools_of
from aether_orchestra._util.paths import real
from aether_orchestra._util.text import well_formed

PlanName = Annotated[
    str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]*$", max_length=200), "Such as auth-refactor."
]

_VERDICT = form(["approve", "deny"], feedback="What should change.")


@frozen
class _Plans:
    _workspace: Workspace
    _directory: Path
    _reviewer: Sequence[str]

    @tool(CHANGES)
    async def write_plan(self, plan_name: PlanName, content: str) -> Json:
        """Save a plan in Markdown, replacing any plan of that name."""
        path, data = self._path(plan_name, write=True), well_formed(content).encode()
        self._save(path, data)
        return {"planName": plan_name, "planPath": str(path), "bytesWritten": len(data)}

    @tool(CHANGES, adapt=nest_edit)
    async def edit_plan(
        self, plan_name: PlanName, edits: Annotated[list[Edit], Field(min_length=1, max_length=500)]
    ) -> Json:
        """Replace exact text in a saved plan. Each oldString must match once, unless replaceAll
        is set. All edits apply, or none.
        """
        path = self._path(plan_name, write=True)
        secrets = self._workspace.environment.secrets
        data, lines = apply_edits(read_bytes(path, path.name), edits, secrets)
        self._save(path, data)
        return {"planName": plan_name, "planPath": str(path), "replacementsMade": len(lines)}

    @tool(CONSULTS)
    async def submit_plan(self, context: ChildContext, plan_name: PlanName) -> Json:
        """Send a saved plan for review, and wait for the verdict and any feedback."""
        path = self._path(plan_name)
        if not (text := read_document(path, path.name)).strip():
            raise ToolError(f"{path.name} is empty.")
        if self._reviewer:
            return {"approved": False, "feedback": Verbatim(await self._review(path, context))}
        message = f"Approve the plan {path}?\n\n{quoted(text)}"
        answer = await ask(context, message, _VERDICT, need="A plan needs a person's approval")
        return {
            "approved": answer.data.get("decision") == "approve",
            "feedback": answer.data.get("feedback", "").strip() or None,
        }

    def _path(self, name: str, *, write: bool = False) -> Path:
        return self._workspace.resolve(str(self._directory / f"{name}-plan.md"), write=write)

    def _save(self, path: Path, data: bytes) -> None:
        if not data.strip():
            raise ToolError("A plan cannot be empty.")
        if len(data) > MAX_DOCUMENT_BYTES:
            raise ToolError(f"A plan can be {MAX_DOCUMENT_BYTES:,} bytes; split it.")
        with explained(path.name):
            disk.replace(path, data)

    async def _review(self, path: Path, context: ChildContext) -> str:
        """What the reviewer command prints. It has no way to say yes but in those words."""
        environment, program = self._workspace.environment, self._reviewer[0]
        try:
            async with context.awaiting_person():
                ended = await run_command(
                    context.confined([*self._reviewer, str(path)], context.directory),
                    cwd=context.directory,
                    env=environment.environ_in(context.directory),
                    timeout=ANSWER_SECONDS,
                    secrets=environment.secrets,
                )
        except OSError as error:
            raise ToolError(f"The reviewer, {program}, could not start: {error}") from None
        if ended.timed_out:
            raise ToolError(f"The reviewer, {program}, took over {ANSWER_SECONDS // 60} minutes.")
        if ended.exit_code:
            raise ToolError(
                f"The reviewer, {program}, exited with {ended.exit_code}: {ended.stderr.text()}"
            )
        return ended.stdout.text()


def _parse(args: Sequence[str]) -> Namespace:
    parser = Flags("plan")
    parser.add_argument("--plans-dir", type=Path, metavar="DIR")
    parser.add_argument("--prompt-file", metavar="FILE")  # for a slash command; children have none
    parser.add_argument("reviewer", nargs=REMAINDER)
    return parser.parse_args(args)


def check_args(args: Sequence[str], settings: Settings) -> None:
    _parse(args)


@asynccontextmanager
async def open_server(
    args: Sequence[str], context: ChildContext, environment: ToolEnvironment
) -> AsyncIterator[Toolset]:
    flags = _parse(args)
    if flags.plans_dir is None:
        root = real(context.directory)
        directory = root / "docs/aether/plans"
    else:
        root = directory = real(
            relocate(flags.plans_dir, environment.settings.root, context.directory)
        )
    reviewer = flags.reviewer[1:] if flags.reviewer[:1] == ["--"] else flags.reviewer
    workspace = Workspace(root, context.directory, environment, sandbox=context.sandbox)
    yield Toolset(tools_of(_Plans(workspace, directory, reviewer)))
