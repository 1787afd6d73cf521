"""Changes that an earlier release saved can still be applied. The record here never changes."""

import json
import os
from pathlib import Path

import pytest

from aether_orchestra import Changes, open_orchestra
from aether_orchestra._git.store import Store
from support.repository import commit_all, git

CHILD, BATCH = "c" * 32, "b" * 32
DATA = Path(__file__).with_name("data")


async def test_changes_in_the_first_format_are_applied(repo):
    base = git(repo.root, "rev-parse", "HEAD")
    repo.write("made.txt", "by a child\n")
    commit_all(repo.root)
    result = git(repo.root, "rev-parse", "HEAD")
    git(repo.root, "update-ref", f"refs/aether-orchestra/work/{CHILD}", result)
    git(repo.root, "reset", "-q", "--hard", base)
    record = {
        "child_id": CHILD,
        "batch_id": BATCH,
        "root": str(repo.root),
        "origin": str(repo.root),
        "common": str(repo.root / ".git"),
        "name": repo.root.name,
        "prefix": "",
        "base": base,
        "result": result,
        "applied": "",
        "open": False,
        "paths": ["made.txt"],
        "crlf": [],
        "insertions": 1,
        "deletions": 0,
        "conflicts_with": [],
    }
    path = Path(os.environ["AETHER_ORCHESTRA_STATE"], "changes", BATCH, f"{CHILD}.json")
    path.parent.mkdir(parents=True)
    path.write_text(json.dumps(record))

    async with open_orchestra(repo.root, journal=True) as orchestra:
        applied = await orchestra.apply(CHILD)
    assert (applied.applied, applied.files) == (True, ("made.txt",))
    assert (repo.root / "made.txt").read_text() == "by a child\n"


@pytest.fixture
def released(project, tmp_path):
    """A repository and two siblings' records, as the first release left them, every field set.

    The first child was applied, then followed up. The second conflicts with it.
    """
    top = tmp_path / "repo"
    top.mkdir()
    git(top, "init", "-q", "-b", "unborn")
    git(top, "fetch", "-q", DATA / "version-1.bundle", "refs/*:refs/*")
    git(top, "checkout", "-q", "main")
    (top / "app/a.txt").write_text("one\nfirst\n")
    records = json.loads((DATA / "version-1.json").read_text().replace('"/repo', f'"{top}'))
    for record in records:
        folder = Path(os.environ["AETHER_ORCHESTRA_STATE"], "changes", record["batch_id"])
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{record['child_id']}.json").write_text(json.dumps(record))
    return top / "app", *(record["child_id"] for record in records)


async def test_released_changes_are_applied_from_where_they_stood(released):
    root, first, second = released

    async with open_orchestra(root, journal=True) as orchestra:
        applied, conflicting = await orchestra.apply(first), await orchestra.apply(second)

    assert (applied.applied, applied.files) == (True, ("run.bat",))
    assert (root / "run.bat").read_bytes() == b"echo\r\n"
    assert (conflicting.applied, conflicting.conflicts) == (False, ("a.txt",))


def test_released_changes_keep_their_counts_and_conflicts(released):
    _, first, second = released

    saved = Store(os.environ).load(first)

    assert saved.changes == Changes(("a.txt", "run.bat"), 2, 1, (second,))
    assert saved.open
