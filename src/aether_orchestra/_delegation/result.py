"""A batch as the JSON that parents and scripts read."""

import json
import re

from attrs import evolve

from aether_orchestra._core.batch import Batch
from aether_orchestra._core.errors import UsageError
from aether_orchestra._core.graph import longest_chain
from aether_orchestra._core.messages import Json
from aether_orchestra._core.outcomes import Evidence, Outcome, Report, Running, Succeeded, Usage

# Those that JSON allows in a string.
_LINE_BREAK = re.compile("[\x85\u2028\u2029]")


def batch_result(batch: Batch, child_id: str | None = None) -> Json:
    """The result of `spawn_subagent`, as the batch stands now.

    With `child_id`, the items, counts and usage are of that child alone.
    """
    children = {f"task_{index}": child for index, child in enumerate(batch.snapshot())}
    if child_id is not None:
        children |= {key: item for pair in children.items() for key, item in _items(*pair).items()}
        children = {key: child for key, child in children.items() if child.child_id == child_id}
        if not children:
            raise UsageError(f"batch {batch.id} has no child {child_id[:80]!r}")
    items = [_item(task_id, child) for task_id, child in children.items()]
    statuses = [item["status"] for item in items]
    usage = sum((child.usage for child in children.values()), Usage())
    if child_id is None and any(job.name for job in batch.jobs):
        seconds = [child.usage.seconds for child in children.values()]
        usage = evolve(usage, seconds=longest_chain(batch.jobs, seconds))
    warnings = {"warnings": list(batch.warnings)} if batch.warnings else {}
    return {
        "batchId": batch.id,
        "successCount": statuses.count("success"),
        "errorCount": statuses.count("error") + statuses.count("cancelled"),
        "usage": _usage(usage),
        **warnings,
        "results": items,
    }


def result_text(result: Json) -> str:
    """On one line, whatever a model wrote, so that its text stays inside its field."""
    text = json.dumps(result, ensure_ascii=False, separators=(",", ":"))
    return _LINE_BREAK.sub(lambda found: json.dumps(found[0])[1:-1], text)


def _status(child: Outcome | Running) -> str:
    if isinstance(child, Running):
        return "running"
    return {"done": "success", "cancelled": "cancelled"}.get(child.reason, "error")


def _items(task_id: str, task: Outcome | Running) -> dict[str, Outcome | Running]:
    return {f"{task_id}/task_{index}": item for index, item in enumerate(task.items or ())}


def _item(task_id: str, child: Outcome | Running) -> Json:
    item: Json = {
        "taskId": task_id,
        **({} if child.name is None else {"name": child.name}),
        **({} if child.item is None else {"item": child.item}),
        "agentName": child.agent_name,
        "status": _status(child),
        "output": child.output,
        "error": None if isinstance(child, Running | Succeeded) else child.error,
        "childId": child.child_id,
        "reason": None if isinstance(child, Running) else child.reason,
        "model": child.model,
        "report": None if isinstance(child, Running) else _report(child.report),
        "usage": _usage(child.usage),
        "evidence": _evidence(child.evidence),
    }
    if isinstance(child, Running):
        item |= {"activity": child.activity, "idleSeconds": round(child.idle_seconds, 1)}
    if check := child.check:
        item["check"] = {"name": check.name, "exitCode": check.exit_code, "output": check.output}
    if changes := child.changes:
        item["changes"] = {
            "files": list(changes.files),
            "insertions": changes.insertions,
            "deletions": changes.deletions,
            "conflictsWith": list(changes.conflicts_with),
            "applied": changes.applied,
        }
    if child.warnings:
        item["warnings"] = list(child.warnings)
    if child.earlier_attempts:
        item["earlierAttempts"] = list(child.earlier_attempts)
    if child.items is not None:
        item["items"] = [_item(*pair) for pair in _items(task_id, child).items()]
    return item


def _report(report: Report | None) -> Json | None:
    if report is None:
        return None
    data: Json = {
        "summary": report.summary,
        "artifacts": [
            {"path": artifact.path, "relation": artifact.relation, "note": artifact.note}
            for artifact in report.artifacts
        ],
        "decisions": list(report.decisions),
        "nextSteps": list(report.next_steps),
    }
    if report.outcome != "done":
        data["outcome"] = report.outcome
    if report.details:
        data["details"] = report.details
    if report.data_json is not None:
        data["data"] = json.loads(report.data_json)
    return data


def _evidence(evidence: Evidence) -> Json:
    return {
        "filesRead": list(evidence.files_read),
        "filesChanged": list(evidence.files_changed),
        "commands": [{"command": c.command, "exitCode": c.exit_code} for c in evidence.commands],
        "unsupportedClaims": [{"path": c.path, "why": c.why} for c in evidence.unsupported_claims],
    }


def _usage(usage: Usage) -> Json:
    return {
        "turns": usage.turns,
        "inputTokens": usage.input_tokens,
        "cachedTokens": usage.cached_tokens,
        "outputTokens": usage.output_tokens,
        "costUsd": usage.cost_usd and round(usage.cost_usd, 9),
        "seconds": round(usage.seconds, 2),
    }
