"""The tools that ask a language server. What talks to one loads on their first call."""

from functools import partial
from typing import Annotated, Literal, TypeAlias

from attrs import frozen
from pydantic import Field

from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.messages import Json
from aether_orchestra._tools.coding.permissions import Permissions
from aether_orchestra._tools.coding.workspace import Workspace
from aether_orchestra._tools.typed import CHANGES, READS, tool

Operation: TypeAlias = Literal[
    "definition", "implementation", "references", "hover", "incomingCalls", "outgoingCalls"
]
Source = Annotated[str, Field(min_length=1), "A file in which the symbol is written."]
Symbol = Annotated[str, Field(min_length=1, max_length=500), "Its name, as written there."]
Line = Annotated[int | None, Field(ge=1), "Its line, if several things have that name."]


@frozen
class LanguageTools:
    _workspace: Workspace
    _permissions: Permissions

    @tool(READS)
    async def lsp_symbol(
        self,
        operation: Operation,
        file_path: Source,
        symbol: Symbol,
        line: Line = None,
        include_declaration: bool = True,
        limit: Annotated[int, Field(ge=1)] = 100,
        context_lines: Annotated[int, Field(ge=0, le=50), "Lines to show around each."] = 0,
    ) -> Json:
        """Ask a language server about a symbol. Unlike grep, it tells same-named things apart.
        hover gives the type and documentation.
        """
        from aether_orchestra._tools.coding.lsp.symbols import Query, look_up

        self._workspace.actions.note("may_read")
        query = Query(operation, symbol, line, include_declaration, limit, context_lines)
        return await look_up(self._workspace, file_path, query)

    @tool(READS)
    async def lsp_check_errors(
        self, file_path: Annotated[str | None, "Leave out for the whole project."] = None
    ) -> Json:
        """Get a language server's errors and warnings for the code as it is now."""
        from aether_orchestra._tools.coding.lsp.check import check_file, check_workspace

        self._workspace.actions.note("may_read")
        if file_path:
            return await check_file(self._workspace, file_path)
        return await check_workspace(self._workspace)

    @tool(CHANGES)
    async def lsp_rename(
        self,
        context: ChildContext,
        file_path: Source,
        symbol: Symbol,
        new_name: str,
        line: Line = None,
    ) -> Json:
        """Rename a symbol wherever the project uses it. All files change, or none."""
        from aether_orchestra._tools.coding.lsp.rename import rename

        self._workspace.actions.note("may_read")
        approve = partial(self._permissions.approve_change, context)
        return await rename(self._workspace, approve, file_path, symbol, new_name, line)
