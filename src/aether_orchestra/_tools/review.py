"""The built-in `review` server: a person's verdict on a document."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated, Literal

from attrs import frozen

from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.errors import ToolError
from aether_orchestra._core.messages import Json
from aether_orchestra._settings.definitions import Settings
from aether_orchestra._tools.asking import CONSULTS, ask, form, quoted
from aether_orchestra._tools.coding.workspace import Workspace, root_dir
from aether_orchestra._tools.documents import read_document
from aether_orchestra._tools.flags import Flags
from aether_orchestra._tools.toolset import ToolEnvironment, Toolset
from aether_orchestra._tools.typed import READS, Arguments, tool, tools_of
from aether_orchestra._util.text import one_line

_VERDICT = form(["approve", "feedback"], feedback="What should change.")


class Source(Arguments):
    type: Literal["file", "content", "url"]
    path: str | None = None
    content: str | None = None
    url: str | None = None


@frozen
class _Review:
    _workspace: Workspace

    @tool(CONSULTS | READS)
    async def review_artifact(
        self,
        context: ChildContext,
        format: Literal["markdown", "html"],
        source: Annotated[Source, "A file's path, the content itself or, for html, a url."],
        title: str | None = None,
    ) -> Json:
        """Show a document to a person and wait for the verdict. Only the status approved is a
        yes.
        """
        name, text = self._open(source, format)
        if not text.strip():
            raise ToolError(f"There is nothing to review: {name} is empty.")
        heading = f"Review {name}" + (f": {one_line(title)}" if title else "")
        need = "A review needs a person"
        answer = await ask(context, f"{heading}\n\n{quoted(text)}", _VERDICT, need=need)
        if answer.action != "accept":
            return {"status": "declined" if answer.action == "decline" else "cancelled"}
        return {
            "status": "approved" if answer.data["decision"] == "approve" else "feedback",
            "feedback": answer.data.get("feedback", "").strip() or None,
        }

    def _open(self, source: Source, format: str) -> tuple[str, str]:
        """What to call the artifact, and the text to show."""
        match source:
            case Source(type="file", path=str(given)):
                path = self._workspace.resolve(given)
                return one_line(self._workspace.show(path), 400), read_document(path, given)
            case Source(type="content", content=str(content)):
                return f"this {format}", content
            case Source(type="url", url=str(url)):
                if format != "html" or not url.startswith(("http://", "https://")):
                    raise ToolError("A url source needs the format html, and an http(s) address.")
                return "the page at this address", url
        field = "path" if source.type == "file" else source.type
        raise ToolError(f"A source of type {source.type} needs source.{field}.")


def _root(args: Sequence[str], settings: Settings, directory: Path) -> Path:
    flags = Flags("review")
    flags.add_argument("--root-dir", type=Path, default=Path(), metavar="DIR")
    return root_dir("review", flags.parse_args(args).root_dir, settings.root, directory)


def check_args(args: Sequence[str], settings: Settings) -> None:
    _root(args, settings, settings.root)


@asynccontextmanager
async def open_server(
    args: Sequence[str], context: ChildContext, environment: ToolEnvironment
) -> AsyncIterator[Toolset]:
    root = _root(args, environment.settings, context.directory)
    yield Toolset(tools_of(_Review(Workspace(root, context.directory, environment))))
