"""Collecting diagnostics. A file counts as checked only once a server has answered for it."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import trio
from attrs import define, field

from aether_orchestra._core.errors import ToolError
from aether_orchestra._core.messages import Json
from aether_orchestra._tools.coding.lsp import tree
from aether_orchestra._tools.coding.lsp.connection import RefusedError
from aether_orchestra._tools.coding.lsp.documents import Document
from aether_orchestra._tools.coding.lsp.languages import BY_SUFFIX, LANGUAGES, Language, language_of
from aether_orchestra._tools.coding.lsp.lease import ServerLease
from aether_orchestra._tools.coding.lsp.pool import with_server
from aether_orchestra._tools.coding.lsp.symbols import fitting
from aether_orchestra._tools.coding.workspace import Workspace
from aether_orchestra._util.text import one_line

WORKSPACE_SECONDS = 120.0
QUIET_SECONDS = 0.5
_FILES_A_TURN = 25
_SEVERITIES = {1: "error", 2: "warning", 3: "information"}  # 4, a hint, is for editors
_TSSERVER = "typescript.tsserverRequest"


@define
class _Findings:
    checked: int = 0
    diagnostics: list[Json] = field(factory=list)
    unchecked: list[str] = field(factory=list)
    notes: list[str] = field(factory=list)

    def add(self, other: "_Findings") -> None:
        self.checked += other.checked
        self.diagnostics += other.diagnostics
        self.unchecked += other.unchecked
        self.notes += other.notes

    def result(self, scope: str) -> Json:
        if not self.checked:
            raise ToolError("\n".join(["Nothing was checked.", *self.unchecked[:20]]))
        counts = Counter(item["severity"] for item in self.diagnostics)
        order = list(_SEVERITIES.values())
        ranked = sorted(
            self.diagnostics,
            key=lambda item: (order.index(item["severity"]), item["filePath"], item["line"]),
        )
        shown = fitting(map(_row, ranked))
        return {
            "scope": scope,
            "complete": not self.unchecked,
            "unchecked": self.unchecked[:20] or None,
            "filesChecked": self.checked,
            "errors": counts["error"],
            "warnings": counts["warning"],
            "truncated": len(shown) < len(ranked) or None,
            "note": " ".join(dict.fromkeys(self.notes)) or None,
            "diagnostics": shown,
        }


def _row(item: Json) -> str:
    code = "" if item["code"] is None else f" [{item['code']}]"
    return "{filePath}:{line}:{column}: {severity}: {message}".format_map(item) + code


async def check_file(workspace: Workspace, given: str) -> Json:
    if (path := await workspace.existing(given)).is_dir():
        return await check_workspace(workspace, path)
    language = language_of(path, given)
    Document.read(path, given)  # refuse before any start
    return (await with_server(workspace, language, partial(_check, [path]))).result("file")


async def check_workspace(workspace: Workspace, folder: Path | None = None) -> Json:
    paths, whole = await tree.sources(workspace, tree.globs_of(BY_SUFFIX))
    paths = [path for path in paths if path.is_relative_to(folder or workspace.root)]
    findings = _Findings()
    if not whole:
        findings.unchecked.append("Not every file could be listed.")
    if not paths:
        findings.unchecked.append(f"No file ends in any of {' '.join(BY_SUFFIX)}.")
    async with trio.open_nursery() as nursery:
        for language in LANGUAGES:
            if own := [path for path in paths if path.suffix in language.suffixes]:
                nursery.start_soon(_check_language, workspace, language, own, findings)
    return findings.result("workspace" if folder in (None, workspace.root) else "directory")


async def _check_language(
    workspace: Workspace, language: Language, paths: list[Path], findings: _Findings
) -> None:
    """Take many turns, so that other children's calls can come between."""
    why = f"The check stopped after {WORKSPACE_SECONDS:g} s; name a file or a folder."
    with trio.move_on_after(WORKSPACE_SECONDS):
        try:
            while paths:
                work = partial(_check, paths[:_FILES_A_TURN])
                findings.add(await with_server(workspace, language, work))
                del paths[:_FILES_A_TURN]
        except ToolError as error:
            why = str(error)
    if paths:
        first = workspace.show(paths[0])
        findings.unchecked.insert(0, f"{len(paths)} of {language.name}, from {first} on: {why}")


async def _check(paths: Sequence[Path], lease: ServerLease) -> _Findings:
    connection, findings = lease.connection, _Findings()
    commands = (connection.capabilities.get("executeCommandProvider") or {}).get("commands", ())
    fetch = _from_tsserver if _TSSERVER in commands else _pull_or_await
    if fetch is _pull_or_await and not lease.offers("diagnostic"):
        # Closing a file publishes an empty list. Any reply shows that those have all arrived.
        lease.close_all()
        with suppress(RefusedError):
            await lease.ask("$/ping", {})
    documents = []
    for path in paths:
        try:
            documents.append(lease.open(path))
        except ToolError as error:
            findings.unchecked.append(str(error))
    answers = [await fetch(lease, document) for document in documents]
    if None in answers:
        await _until_quiet(lease)
    for document, answer in zip(documents, answers, strict=True):
        items = connection.published[document.path]["diagnostics"] if answer is None else answer
        findings.checked += 1
        findings.diagnostics += [
            {
                "filePath": lease.workspace.show(document.path),
                **document.place(item["range"]["start"]),
                "severity": severity,
                "code": item.get("code"),
                "message": one_line(item["message"], 1000),
            }
            for item in items
            if (severity := _SEVERITIES.get(item.get("severity") or 1))
        ]
    findings.notes = [*lease.remarks(), *filter(None, [lease.language.caveat])]
    return findings


async def _pull_or_await(lease: ServerLease, document: Document) -> list[Json] | None:
    """A file's diagnostics, or None once the server has published them for this very text."""
    await lease.connection.until(
        lambda: lease.offers("diagnostic") or _is_published(lease, document)
    )
    if lease.offers("diagnostic"):
        return list((await lease.ask("diagnostic", document.id))["items"])
    return None


def _is_published(lease: ServerLease, document: Document) -> bool:
    wanted = lease.versions[document.path] if lease.connection.gives_versions else None
    latest = lease.connection.published.get(document.path)
    return latest is not None and latest.get("version") == wanted


async def _until_quiet(lease: ServerLease) -> None:
    """A server may publish a quick pass first, and nothing marks the last."""
    connection, seen = lease.connection, -1
    while seen != connection.publications:
        await connection.until(
            lambda: (
                not connection.working
                and all(_is_published(lease, each) for each in lease.documents.values())
            )
        )
        seen = connection.publications
        await trio.sleep(QUIET_SECONDS)
    await lease.connection.until(lambda: not connection.working and not connection.ended)


async def _from_tsserver(lease: ServerLease, document: Document) -> list[Json] | None:
    """This server publishes in unmarked stages, but passes direct questions on to tsserver."""
    found = []
    for command in ("syntacticDiagnosticsSync", "semanticDiagnosticsSync"):
        arguments = [command, {"file": document.path.as_uri()}]
        params = {"command": _TSSERVER, "arguments": arguments}
        found += (await lease.ask("workspace/executeCommand", params))["body"]
    return [
        {
            "range": {
                "start": {
                    "line": item["start"]["line"] - 1,
                    "character": item["start"]["offset"] - 1,
                }
            },
            "severity": {"error": 1, "warning": 2}.get(item["category"], 4),
            "code": item.get("code"),
            "message": item["text"],
        }
        for item in found
    ]
