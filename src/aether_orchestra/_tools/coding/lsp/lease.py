"""One call's sole use of a server.

Files are open only for the lease, so a server never keeps an old copy of one.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from attrs import define, field

from aether_orchestra._core.errors import ToolError
from aether_orchestra._core.messages import Json
from aether_orchestra._tools.coding.lsp import tree
from aether_orchestra._tools.coding.lsp.connection import LspConnection
from aether_orchestra._tools.coding.lsp.documents import Document
from aether_orchestra._tools.coding.lsp.languages import Language
from aether_orchestra._tools.coding.workspace import Workspace
from aether_orchestra._util.text import one_line, well_formed

MAX_OPEN_FILES = 200


@define
class ServerLease:
    """`notes` say why the answer may be short of the truth."""

    workspace: Workspace
    language: Language
    connection: LspConnection
    _counter: Iterator[int]
    notes: list[str] = field(factory=list)
    documents: dict[Path, Document] = field(factory=dict)
    versions: dict[Path, int] = field(factory=dict)

    def read(self, path: Path) -> Document:
        """A file as the server has it, if the child may read it."""
        if path in self.documents:
            return self.documents[path]
        shown = self.workspace.show(path)
        return Document.read(self.workspace.resolve(str(path)), shown)

    def open(self, path: Path) -> Document:
        if path not in self.documents:
            self.documents[path] = self.read(path)
            self._announce(path)
        return self.documents[path]

    def open_readable(self, paths: Iterable[Path]) -> None:
        for path in paths:
            with suppress(ToolError):
                self.open(path)

    async def open_users(self, name: str) -> None:
        """Show the files that mention `name` to a server which might not find them."""
        self.notes += filter(None, [self.language.users_caveat])
        if not self.language.needs_users_open:
            return
        users, _ = await tree.sources(self.workspace, tree.globs_of(self.language.suffixes), name)
        if len(users) > MAX_OPEN_FILES:
            self.notes.append("Files outside the server's project configuration may be missed.")
            return
        self.open_readable(users)
        for document in self.documents.values() if self.offers("documentSymbol") else ():
            await self.ask("documentSymbol", document.id)  # answered once the file is parsed

    def close_all(self) -> None:
        while self.documents:
            self.connection.notify("textDocument/didClose", self.documents.popitem()[1].id)

    @property
    def loading(self) -> bool:
        return self.language.partial_while_busy and bool(self.connection.working)

    def offers(self, feature: str) -> bool:
        return self.connection.capabilities.get(f"{feature}Provider") not in (None, False)

    def require(self, feature: str) -> None:
        if not self.offers(feature):
            raise ToolError(f"The language server {self.connection.name} has no {feature} feature.")

    async def ask(self, method: str, params: Json) -> Any:
        await self.connection.until(lambda: not self.loading)
        full = method if "/" in method else f"textDocument/{method}"
        return await self.connection.request(full, params)

    def remarks(self) -> list[str]:
        trouble = self.connection.trouble
        return self.notes + ([f"The server warns: {one_line(trouble, 400)}"] if trouble else [])

    def _announce(self, path: Path) -> None:
        self.versions[path] = next(self._counter)
        self.connection.published.pop(path, None)
        item = {
            "uri": path.as_uri(),
            "languageId": self.language.suffixes.get(path.suffix, "plaintext"),
            "version": self.versions[path],
            "text": well_formed(self.documents[path].text),
        }
        self.connection.notify("textDocument/didOpen", {"textDocument": item})
