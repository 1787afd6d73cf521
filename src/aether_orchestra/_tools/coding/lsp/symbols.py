"""Finding a name in a file, and asking about it."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from attrs import frozen

from aether_orchestra._core.errors import ToolError
from aether_orchestra._core.messages import Json
from aether_orchestra._tools.coding.lsp.connection import RefusedError
from aether_orchestra._tools.coding.lsp.documents import BOM, Document, path_of
from aether_orchestra._tools.coding.lsp.languages import language_of
from aether_orchestra._tools.coding.lsp.lease import ServerLease
from aether_orchestra._tools.coding.lsp.pool import with_server
from aether_orchestra._tools.coding.workspace import Workspace
from aether_orchestra._tools.render import Verbatim
from aether_orchestra._util.text import one_line

MAX_PROBES = 200
_MAX_RESULT_BYTES = 32_000
_MAX_LINE_CHARS = 500


@frozen
class Query:
    operation: str
    symbol: str
    line: int | None
    include_declaration: bool
    limit: int
    context_lines: int


@frozen(order=True)
class Location:
    """A place that a server named. `name` is the function's, for a call."""

    uri: str
    row: int
    unit: int
    name: str = ""

    @classmethod
    def at(cls, uri: str, span: Json, name: str = "") -> "Location":
        return cls(uri, int(span["start"]["line"]), int(span["start"]["character"]), name)

    @property
    def position(self) -> Json:
        return {"line": self.row, "character": self.unit}


def bare(symbol: str) -> str:
    """The last name of one such as `self.size`."""
    return re.split(r"\.|::|->", symbol)[-1]


def mentions(text: str, symbol: str) -> list[int]:
    """The offsets of the symbol's last name, wherever it is written as a whole word."""
    pattern = rf"(?<![\w$]){re.escape(symbol)}(?![\w$])"
    return [match.end() - len(bare(symbol)) for match in re.finditer(pattern, text)]


def occurrences(document: Document, given: str, symbol: str, line: int | None) -> list[int]:
    """The mentions that a model may mean: at least one."""
    found = mentions(document.text, symbol)
    if not found or not bare(symbol):
        raise ToolError(f'"{one_line(symbol)}" is not written in {given}. Give the bare name.')
    if wanted := [at for at in found if line in (None, document.line_of(at))]:
        return wanted
    lines = one_line(", ".join(map(str, sorted(set(map(document.line_of, found))))))
    raise ToolError(f'"{one_line(symbol)}" is not on line {line} of {given}. It is on: {lines}')


async def definitions(lease: ServerLease, document: Document, offset: int) -> list[Location]:
    """Empty for a word in a comment, where clangd would guess but has no hover."""
    with suppress(RefusedError):
        if not lease.offers("hover") or await lease.ask("hover", document.at(offset)):
            return _locations(await lease.ask("definition", document.at(offset)))
    return []


async def first_in_code(lease: ServerLease, document: Document, offsets: Sequence[int]) -> int:
    """Pass over mentions in comments and strings, which have no definition."""
    if len(offsets) > 1:
        for offset in offsets[:MAX_PROBES]:
            if await definitions(lease, document, offset):
                return offset
    return offsets[0]


def fitting(rows: Iterable[str]) -> list[str]:
    """As many as a result has room for."""
    kept, size = [], 0
    for row in rows:
        if (size := size + len(row.encode(errors="replace"))) > _MAX_RESULT_BYTES:
            break
        kept.append(row)
    return kept


async def look_up(workspace: Workspace, given: str, query: Query) -> Json:
    path = await workspace.existing(given)
    language = language_of(path, given)
    occurrences(Document.read(path, given), given, query.symbol, query.line)  # before any start

    async def work(lease: ServerLease) -> Json:
        calls = query.operation.endswith("Calls")
        lease.require("callHierarchy" if calls else query.operation)
        document = lease.open(path)
        if query.operation in ("implementation", "references", "incomingCalls"):
            await lease.open_users(bare(query.symbol))
        offsets = occurrences(document, given, query.symbol, query.line)
        offset = await first_in_code(lease, document, offsets)
        head = {"operation": query.operation, "line": document.line_of(offset)}
        if query.operation == "hover":
            hover = await lease.ask("hover", document.at(offset))
            text = _markup(hover["contents"])[:_MAX_RESULT_BYTES] if hover else ""
            return head | {"note": _note(lease, text), "hoverContents": Verbatim(text)}
        locations = await _find(lease, query, document.at(offset))
        # Servers disagree on whether a BOM that they read takes up a column.
        if marked := _unopened_with_bom(lease, locations):
            lease.open_readable(marked)
            locations = await _find(lease, query, document.at(offset))
        shown = fitting(
            _describe(lease, location, query.context_lines) for location in locations[: query.limit]
        )
        return head | {
            "totalCount": len(locations),
            "truncated": len(shown) < len(locations) or None,
            "note": _note(lease, locations),
            "callSites" if calls else "locations": shown,
        }

    return await with_server(workspace, language, work)


def _note(lease: ServerLease, found: object) -> str | None:
    nothing = [] if found else ["The server found nothing for the name on that line."]
    return " ".join(nothing + lease.remarks()) or None


async def _find(lease: ServerLease, query: Query, place: Json) -> list[Location]:
    if query.operation == "references":
        place = {**place, "context": {"includeDeclaration": query.include_declaration}}
    if not query.operation.endswith("Calls"):
        return _locations(await lease.ask(query.operation, place))
    if not (items := await lease.ask("prepareCallHierarchy", place)):
        raise ToolError(f'The server knows no function "{one_line(query.symbol)}" there.')
    locations = set()
    for item in items:
        for call in await lease.ask(f"callHierarchy/{query.operation}", {"item": item}) or ():
            # Either way, the ranges are in the caller's file.
            caller, other = (call["from"],) * 2 if "from" in call else (item, call["to"])
            locations |= {
                Location.at(caller["uri"], span, other["name"]) for span in call["fromRanges"]
            }
    return sorted(locations)


def _locations(answer: Any) -> list[Location]:
    """Read a location, a list of them or a list of links."""
    found = {
        Location.at(item["targetUri"], item["targetSelectionRange"])
        if "targetUri" in item
        else Location.at(item["uri"], item["range"])
        for item in ([answer] if isinstance(answer, dict) else answer or ())
    }
    return sorted(found)


def _markup(contents: Any) -> str:
    if isinstance(contents, list):
        return "\n\n".join(map(_markup, contents))
    return str(contents if isinstance(contents, str) else contents["value"]).strip()


def readable(lease: ServerLease, location: Location) -> Document | None:
    with suppress(ToolError):
        return lease.read(path) if (path := path_of(location.uri)) else None
    return None


def _unopened_with_bom(lease: ServerLease, locations: Iterable[Location]) -> set[Path]:
    documents = filter(
        None, (readable(lease, location) for location in locations if location.row == 0)
    )
    return {each.path for each in documents if each.data.startswith(BOM)} - lease.documents.keys()


def _describe(lease: ServerLease, location: Location, around: int) -> str:
    path = path_of(location.uri)
    place = f"{lease.workspace.show(path) if path else location.uri}:{location.row + 1}"
    name = f" ({location.name})" if location.name else ""
    if (document := readable(lease, location)) is None:
        return place + name
    rows = range(max(location.row - around, 0), min(location.row + around + 1, len(document.lines)))
    hide = lease.workspace.environment.secrets.hide
    lines = {row + 1: hide(document.lines[row])[:_MAX_LINE_CHARS] for row in rows}
    head = f"{place}:{document.place(location.position)['column']}{name}:"
    if around:
        return "\n".join([head, *(f"{number}\t{line}" for number, line in lines.items())])
    return f"{head} {lines.get(location.row + 1, '').strip()}"
