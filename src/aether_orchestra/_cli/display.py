"""What there is to say to people of one child."""

import json
import shutil
import sys
from collections.abc import Iterator
from datetime import datetime
from textwrap import indent
from typing import Literal, TypeAlias

from aether_orchestra._cli.figures import cached
from aether_orchestra._cli.options import invocation, is_screen
from aether_orchestra._cli.rows import WAITING
from aether_orchestra._core.graph import title
from aether_orchestra._core.messages import Json
from aether_orchestra._util.text import label, one_line, printable

_MOST_LISTED = 5

MARGIN = "| "

# `said` is text that is not the runtime's, and `seen` what the runtime saw. Only `said` has several
# lines, and each of them is shown behind a margin, so that none can pass for the runtime's.
Tone: TypeAlias = Literal["said", "seen", "good", "warning", "bad"]


def name_of(item: Json) -> str:
    """What people call one item of a batch result, as in `move[src/api.py]`."""
    task_id = item["taskId"].rpartition("/")[0] if "item" in item else item["taskId"]
    return one_line(title(item.get("name"), item.get("item"), task_id), 400)


def child_text(item: Json, *details: str, indented: int = 0) -> str:
    """One item of a batch result, with `details` as its first lines."""
    lines = [
        *details,
        *(
            quoted(text, indented + 2) if tone == "said" else text
            for tone, text in paragraphs(item)
        ),
    ]
    head = f"{name_of(item)} {label(item['agentName'])}: {ending(item)}"
    return "\n".join([head, *(indent(line, "  ") for line in lines), ""])


def quoted(text: str, indented: int) -> str:
    """Each line behind the margin. A screen's own wrapping would drop it, so they are cut."""
    lines = printable(text).splitlines()
    if is_screen(sys.stdout):
        from rich.cells import chop_cells  # rich is slow to import

        width = max(shutil.get_terminal_size().columns - indented - len(MARGIN), 8)
        lines = [part for line in lines for part in chop_cells(line.expandtabs(), width) or [""]]
    return "\n".join((MARGIN + line).rstrip() for line in lines)


def ending(item: Json) -> str:
    word: str = item["status"] if item["reason"] in ("done", "cancelled", None) else item["reason"]
    if item.get("activity", "").startswith(WAITING):
        word = item["activity"]
    elif "activity" in item and "items" not in item:
        word += f" ({item['activity']}; idle {item['idleSeconds']:.0f} s)"
    return word


def facts(item: Json) -> str:
    known = filter(None, (f"child {item['childId']}", item["model"], usage_text(item["usage"])))
    return ", ".join(known)


def local_time(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}"


def paragraphs(item: Json) -> Iterator[tuple[Tone, str]]:
    """What there is to say of one item of a batch result."""
    if "items" in item and (item["items"] or not item["error"]):
        yield from _about_items(item)
        return
    if item["error"]:
        yield from _own("bad" if item["status"] == "error" else "warning", item["error"])
    yield from (("said", text) for text in _account(item))
    yield from (("seen", text) for text in _evidence(item["evidence"]))
    for claim in item["evidence"]["unsupportedClaims"]:
        yield "bad", f"UNSUPPORTED: {one_line(claim['path'])}: {claim['why']}"
    if check := item.get("check"):
        if code := check["exitCode"]:
            yield "bad", f"check {check['name']}: failed with exit code {code}"
            if check["output"].strip():
                yield "said", check["output"].rstrip()
        else:
            yield "good", f"check {check['name']}: passed"
    if changes := item.get("changes"):
        yield from (("seen", text) for text in _changes(changes, item["childId"]))
    for warning in item.get("warnings", ()):
        yield from _own("warning", f"warning: {warning}")


def _about_items(task: Json) -> Iterator[tuple[Tone, str]]:
    statuses = [item["status"] for item in task["items"]]
    successes = statuses.count("success")
    if task["error"] and successes == len(statuses):
        yield from _own("bad", task["error"])
    if statuses:
        yield "seen", f"{successes:,} of {len(statuses):,} items succeeded"
    elif task["status"] == "success":
        yield "warning", "There were no items to run."


def _own(tone: Tone, text: str) -> Iterator[tuple[Tone, str]]:
    """A message of the runtime's, whose further lines may quote a model or a program."""
    first, *rest = text.splitlines() or [""]
    yield tone, first
    if rest:
        yield "said", "\n".join(rest)


def _account(item: Json) -> Iterator[str]:
    if report := item["report"]:
        yield report["summary"]
        if "details" in report:
            yield report["details"]
        if "data" in report:
            yield f"data: {json.dumps(report['data'], ensure_ascii=False)}"
        for artifact in report["artifacts"]:
            note = f" ({artifact['note']})" if artifact["note"] else ""
            yield f"{artifact['relation']}: {artifact['path']}{note}"
        yield from (f"decided: {decision}" for decision in report["decisions"])
        yield from (f"next: {step}" for step in report["nextSteps"])
    elif item["output"]:
        yield f"last text: {item['output']}"


def _evidence(evidence: Json) -> Iterator[str]:
    for verb, key in (("read", "filesRead"), ("change", "filesChanged")):
        if paths := evidence[key]:
            more = f" and {len(paths) - _MOST_LISTED} more" * (len(paths) > _MOST_LISTED)
            yield f"seen to {verb}: {', '.join(map(one_line, paths[:_MOST_LISTED]))}{more}"
    if (earlier := len(evidence["commands"]) - _MOST_LISTED) > 0:
        yield f"seen to run: {earlier} earlier, then"
    for each in evidence["commands"][-_MOST_LISTED:]:
        code = each["exitCode"]
        end = {None: "no exit seen", -1: "stopped"}.get(code, f"exit {code}")
        yield f"seen to run: {one_line(each['command'], 100)} ({end})"


def _changes(changes: Json, child_id: str) -> Iterator[str]:
    if not changes["files"]:
        yield "its worktree has no changes"
        return
    counts = f"+{changes['insertions']} -{changes['deletions']}"
    yield f"in its worktree ({counts}): {one_line(', '.join(changes['files']), 400)}"
    if changes["applied"]:
        yield "its changes are applied"
        return
    if changes["conflictsWith"]:
        yield f"conflicts with: {', '.join(changes['conflictsWith'])}"
    yield f"to merge: {invocation('apply', child_id)}"


def usage_text(usage: Json) -> str:
    parts = [f"{usage['turns']:,} turn{'s' * (usage['turns'] != 1)}"]
    if usage["inputTokens"] is not None:
        share = cached(usage["inputTokens"], usage["cachedTokens"])
        note = f" ({share} cached)" if usage["cachedTokens"] else ""
        parts.append(f"{usage['inputTokens']:,} tokens in{note}, {usage['outputTokens']:,} out")
    if usage["costUsd"]:
        parts.append(f"${usage['costUsd']:.4f}")
    return ", ".join([*parts, f"{usage['seconds']:.1f} s"])
