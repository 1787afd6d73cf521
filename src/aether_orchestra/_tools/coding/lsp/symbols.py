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
class Spot:
    """A place that a server named. `name` is the function's, for a call."""

    uri: str
    row: int
    unit: int
    name: str = ""

    @classmethod
    def at(cls, uri: str, span: Json, name: str = "") -> "Spot":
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


async def definitions(turn: ServerLease, document: Document, offset: int) -> list[Spot]:
    """Empty for a word in a comment, where clangd would guess but has no hover."""
    with suppress(RefusedError):
        if not turn.offers("hover") or await turn.ask("hover", document.at(offset)):
            return _spots(await turn.ask("definition", document.at(offset)))
    return []


async def first_in_code(turn: ServerLease, document: Document, offsets: Sequence[int]) -> int:
    """Pass over mentions in comments and strings, which have no definition."""
    if len(offsets) > 1:
        for offset in offsets[:MAX_PROBES]:
            if await definitions(turn, document, offset):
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

    async def work(turn: ServerLease) -> Json:
        calls = query.operation.endswith("Calls")
        turn.require("callHierarchy" if calls else query.operation)
        document = turn.open(path)
        if query.operation in ("implementation", "references", "incomingCalls"):
            await turn.open_users(bare(query.symbol))
        offsets = occurrences(document, given, query.symbol, query.line)
        offset = await first_in_code(turn, document, offsets)
        head = {"operation": query.operation, "line": document.line_of(offset)}
        if query.operation == "hover":
            hover = await turn.ask("hover", document.at(offset))
            text = _markup(hover["contents"])[:_MAX_RESULT_BYTES] if hover else ""
            return head | {"note": _note(turn, text), "hoverContents": Verbatim(text)}
        spots = await _find(turn, query, document.at(offset))
        # Servers disagree on whether a BOM that they read takes up a column.
        if marked := _unopened_with_bom(turn, spots):
            turn.open_readable(marked)
            spots = await _find(turn, query, document.at(offset))
        shown = fitting(_describe(turn, spot, query.context_lines) for spot in spots[: query.limit])
        return head | {
            "totalCount": len(spots),
            "truncated": len(shown) < len(spots) or None,
            "note": _note(turn, spots),
            "callSites" if calls else "locations": shown,
        }

    return await with_server(workspace, language, work)


def _note(turn: ServerLease, found: object) -> str | None:
    nothing = [] if found else ["The server found nothing for the name on that line."]
    return " ".join(nothing + turn.remarks()) or None


async def _find(turn: ServerLease, query: Query, place: Json) -> list[Spot]:
    if query.operation == "references":
        place = {**place, "context": {"includeDeclaration": query.include_declaration}}
    if not query.operation.endswith("Calls"):
        return _spots(await turn.ask(query.operation, place))
    if not (items := await turn.ask("prepareCallHierarchy", place)):
        raise ToolError(f'The server knows no function "{one_line(query.symbol)}" there.')
    spots = set()
    for item in items:
        for call in await turn.ask(f"callHierarchy/{query.operation}", {"item": item}) or ():
            # Either way, the ranges are in the caller's file.
            caller, other = (call["from"],) * 2 if "from" in call else (item, call["to"])
            spots |= {Spot.at(caller["uri"], span, other["name"]) for span in call["fromRanges"]}
    return sorted(spots)


def _spots(answer: Any) -> list[Spot]:
    """Read a location, a list of them or a list of links."""
    found = {
        Spot.at(item["targetUri"], item["targetSelectionRange"])
        if "targetUri" in item
        else Spot.at(item["uri"], item["range"])
        for item in ([answer] if isinstance(answer, dict) else answer or ())
    }
    return sorted(found)


def _markup(contents: Any) -> str:
    if isinstance(contents, list):
        return "\n\n".join(map(_markup, contents))
    return str(contents if isinstance(contents, str) else contents["value"]).strip()


def readable(turn: ServerLease, spot: Spot) -> Document | None:
    with suppress(ToolError):
        return turn.read(path) if (path := path_of(spot.uri)) else None
    return None


def _unopened_with_bom(turn: ServerLease, spots: Iterable[Spot]) -> set[Path]:
    documents = filter(None, (readable(turn, spot) for spot in spots if spot.row == 0))
    return {each.path for each in documents if each.data.startswith(BOM)} - turn.documents.keys()


def _describe(turn: ServerLease, spot: Spot, around: int) -> str:
    path = path_of(spot.uri)
    place = f"{turn.workspace.show(path) if path else spot.uri}:{spot.row + 1}"
    name = f" ({spot.name})" if spot.name else ""
    if (document := readable(turn, spot)) is None:
        return place + name
    rows = range(max(spot.row - around, 0), min(spot.row + around + 1, len(document.lines)))
    hide = turn.workspace.environment.secrets.hide
    lines = {row + 1: hide(document.lines[row])[:_MAX_LINE_CHARS] for row in rows}
    head = f"{place}:{document.place(spot.position)['column']}{name}:"
    if around:
        return "\n".join([head, *(f"{number}\t{line}" for number, line in lines.items())])
    return f"{head} {lines.get(spot.row + 1, '').strip()}"
