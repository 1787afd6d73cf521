"""Which calls need a person's approval under `--permission-mode`, and asking for it."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from attrs import frozen

from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.errors import ToolError
from aether_orchestra._tools.asking import approve, quoted, visible
from aether_orchestra._tools.coding.edits import Edit
from aether_orchestra._util.paths import real
from aether_orchestra._util.text import one_line

MODES = ("always-allow", "auto", "always-ask")

# A guard against slips, not against intent: a shell has endless ways to say these.
_RISKY = re.compile(
    r"(?:rm|rmdir|mv|dd|chmod|chown|kill)\s"
    r"|git\s+(?:push|reset|clean|checkout\s+--)"
    r"|--force|--hard"
    r"|(?<!=)>\s"
)


def _describe(edit: Edit) -> str:
    heading = "Everywhere:" if edit.replace_all else "Once:"
    return f"{heading}\n{quoted(edit.old_string, '-')}\n{quoted(edit.new_string, '+')}"


@frozen
class Permissions:
    """Each method returns if the call may go ahead, and raises `ToolError` if not."""

    mode: str

    async def approve_command(self, context: ChildContext, command: str, directory: Path) -> None:
        if self.mode == "always-ask" or (self.mode == "auto" and _RISKY.search(command)):
            action, brief = f"run a command in {directory}", f"run `{one_line(command, 120)}`"
            await self._approve(context, action, quoted(command), brief=brief)

    async def approve_write(self, context: ChildContext, path: Path, content: str) -> None:
        if self.mode == "always-ask":
            verb = "replace all of" if os.path.lexists(path) else "create"
            await self._approve(context, f"{verb} {path}", quoted(content, "+"), path)

    async def approve_edits(self, context: ChildContext, path: Path, edits: Sequence[Edit]) -> None:
        if self.mode == "always-ask":
            await self._approve(context, f"edit {path}", "\n".join(map(_describe, edits)), path)

    async def approve_change(self, context: ChildContext, action: str, change: str = "") -> None:
        """For any other change. `action` follows "to", and `change` is shown whole."""
        if self.mode == "always-ask":
            await self._approve(context, action, quoted(change) if change else "")

    async def _approve(
        self,
        context: ChildContext,
        action: str,
        detail: str,
        path: Path | None = None,
        brief: str = "",
    ) -> None:
        shown = visible(action).replace("\n", "\\n")
        message = f"Allow it to {shown}?"
        if detail:
            # The count comes last, where it is still on screen after a long text.
            lines = detail.count("\n") + 1
            message += f"\n\n{detail}" + (f"\n\n({lines} lines above)" if lines > 10 else "")
        action = one_line(action, 400)
        need = f"Under --permission-mode {self.mode} you need a person's approval to {action}"
        await approve(context, message, action=brief or action, need=need)
        if path is not None and real(path) != path:
            raise ToolError(f"{path} became a link while the person was asked. Nothing was done.")
