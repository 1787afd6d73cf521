"""Batches in brief, for a list."""

from contextlib import suppress
from datetime import datetime
from pathlib import Path
from sqlite3 import Connection, Row
from typing import final

from attrs import frozen

from aether_orchestra._core.outcomes import Job
from aether_orchestra._journal.codec import DamagedRecord, load
from aether_orchestra._journal.owners import Owners
from aether_orchestra._journal.reading import TREE, is_live, moment

# A task with `each` counts as its items, once it has any.
_REASONS = """SELECT coalesce(reason, :unfinished), count(*) FROM slots
    WHERE batch_id = :top AND replaced_by IS NULL AND child_id NOT IN
    (SELECT each_of FROM slots WHERE batch_id = :top AND each_of IS NOT NULL) GROUP BY 1"""
_COST = f"""{TREE} SELECT total(json_extract(tally, '$.usage.cost_usd')),
    total(json_type(tally, '$.usage.cost_usd') = 'null') FROM entries WHERE id IN (
        SELECT (SELECT id FROM entries WHERE child_id = slots.child_id
            AND batch_id = slots.batch_id ORDER BY id DESC LIMIT 1)
        FROM slots WHERE batch_id IN tree
    ) AND json_valid(tally)"""


@final
@frozen(kw_only=True)
class BatchSummary:
    """A batch in brief. `reasons` counts its children by how they ended, or as `running`.

    `model` is what replaced every agent's model in it, if anything did. `cost_usd` is what it has
    cost so far, or None if a part of that is unknown.
    """

    id: str
    root: Path
    created_at: datetime
    model: str | None
    agent_names: tuple[str, ...]
    first_prompt: str
    reasons: dict[str, int]
    cost_usd: float | None = None


def newest(
    db: Connection, owners: Owners, root: str | None, limit: int | None
) -> list[BatchSummary]:
    """Those of one project, or with no `root` of all."""
    query = """SELECT * FROM batches WHERE outer_id IS NULL AND root = coalesce(?, root)
        ORDER BY created DESC LIMIT ?"""
    rows = db.execute(query, (root, limit or -1)).fetchall()
    return [_summary(db, owners, row) for row in rows]


def _summary(db: Connection, owners: Owners, row: Row) -> BatchSummary:
    given = {"top": row["id"], "unfinished": "running" if is_live(row, owners) else "interrupted"}
    names = """SELECT json_extract(job, '$.agent_name') FROM slots
        WHERE batch_id = :top AND json_valid(job) ORDER BY id"""
    first = "SELECT job FROM slots WHERE batch_id = :top ORDER BY id LIMIT 1"
    root, agents, prompt = Path(), [], "(a damaged record)"
    cost, unknown = 0.0, True
    with suppress(DamagedRecord):  # one bad row must not hide the other batches
        root = load(row["root"], Path)
        agents = [str(name) for (name,) in db.execute(names, given) if name is not None]
        prompt = "".join(load(job, Job).prompt for (job,) in db.execute(first, given))
        cost, unknown = db.execute(_COST, given).fetchone()
    return BatchSummary(
        id=row["id"],
        root=root,
        model=row["model"],
        created_at=moment(row["created"]),
        agent_names=tuple(dict.fromkeys(agents)),
        first_prompt=prompt,
        reasons=dict(db.execute(_REASONS, given)),
        cost_usd=None if unknown else cost,
    )
