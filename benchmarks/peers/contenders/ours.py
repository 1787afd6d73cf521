"""The whole product: all the coding tools, a key to hide, budgets, evidence and the journal.

Only the limits on requests in flight and on turns are raised, which the workloads need.
"""

import json
from contextlib import asynccontextmanager
from pathlib import Path

from aether_orchestra import Job, Succeeded, open_orchestra
from benchmarks.peers.workload import MAX_TURNS, MODEL, SYSTEM

ON_TRIO = True


def write_project(url: str, root: Path, api: str) -> None:
    model = f"bench:{MODEL}"
    settings = {
        "agents": [
            {"name": "worker", "description": "Reads.", "model": model, "agentInvocable": True}
        ],
        "prompts": [{"type": "text", "text": SYSTEM}],
        "mcps": [{"type": "inline", "servers": {"coding": {"type": "in-memory"}}}],
    }
    # Cheap enough for 10,000 children to stay within the default budgets.
    facts = {"contextWindow": 1_000_000, "inputUsdPerMtok": 0.01, "outputUsdPerMtok": 0.05}
    orchestra = {
        "providers": {"bench": {"api": api, "url": f"{url}/v1", "keyEnv": "BENCH_KEY"}},
        "models": {model: facts},
        "limits": {"maxConcurrency": 10_000, "maxTurns": MAX_TURNS},
    }
    (root / ".aether").mkdir()
    (root / ".aether/settings.json").write_text(json.dumps(settings))
    (root / ".aether/orchestra.json").write_text(json.dumps(orchestra))


def summary(outcome) -> str:
    """A child counts only if its evidence bears out its report, and it was charged."""
    if not isinstance(outcome, Succeeded):
        return outcome.error
    evidence = outcome.evidence
    sound = evidence.files_read and not evidence.unsupported_claims and outcome.usage.cost_usd
    return outcome.report.summary if sound and not outcome.warnings else repr(outcome)


@asynccontextmanager
async def open_batch(url, root, api):
    write_project(url, root, api)
    async with open_orchestra(root, journal=True) as orchestra:

        async def batch(prompt, children):
            return list(map(summary, await orchestra.run([Job("worker", prompt)] * children)))

        yield batch
