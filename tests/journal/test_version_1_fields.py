"""Every field and tag of the first format, as its release wrote them. The file never changes."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from aether_orchestra import (
    Artifact,
    AssistantMessage,
    Changes,
    Check,
    Command,
    Evidence,
    Failed,
    Image,
    Job,
    Limits,
    Replay,
    Report,
    Stopped,
    Succeeded,
    ToolCall,
    ToolMessage,
    ToolResult,
    UnsupportedClaim,
    Usage,
    UserMessage,
    open_orchestra,
)
from aether_orchestra._core.actions import Action
from aether_orchestra._core.journal import BatchOptions, ChildProgress
from aether_orchestra._journal import open_journal
from aether_orchestra._journal.files import JournalPaths

STORED = Path(__file__).with_name("data") / "version-1-every-field.db"
BATCH, FOLLOW_UP = "b" * 32, "f" * 32
DONE, FAILED, STOPPED, CUT = (digit * 32 for digit in "1234")
USAGE = Usage(
    turns=3, input_tokens=1100, cached_tokens=700, output_tokens=90, cost_usd=0.25, seconds=4.5
)
CHECK = Check("tests", 1, "1 failed")
REPORT = Report(
    "Summary.",
    (Artifact("a.txt", "modified", "A note."),),
    ("Chose.",),
    ("Rest.",),
    "Details.",
    data_json='{"n": 1}',
)
KNOWN = {
    "agent_name": "worker",
    "model": "llamacpp:scripted",
    "output": "Output.",
    "usage": USAGE,
    "evidence": Evidence(
        files_read=("a.txt",),
        files_changed=("b.txt",),
        commands=(Command("make", 2),),
        unsupported_claims=(UnsupportedClaim("c.txt", "it does not exist"),),
    ),
    "warnings": ("A warning.",),
    "check": CHECK,
    "changes": Changes(("b.txt",), 3, 1, ("9" * 32,)),
}


@pytest.fixture
def journal(project, tmp_path):
    path = shutil.copy(STORED, tmp_path / "journal.db")
    with closing(sqlite3.connect(path)) as db, db:
        assert db.execute("PRAGMA user_version").fetchone() == (1,)
        db.execute("UPDATE batches SET root = ?", (json.dumps(str(project.root)),))
    return Path(path)


async def test_jobs_and_outcomes(project, journal):
    async with open_orchestra(project.root, journal=journal) as orchestra:
        batch, follow_up = await orchestra.batch(BATCH), await orchestra.batch(FOLLOW_UP)
        done, failed, stopped, _ = await batch.wait()
        [cancelled] = await follow_up.wait()

    assert batch.warnings == ("Of the batch.",)
    assert batch.jobs[0] == Job(
        "worker",
        "Prompt.",
        model="fast",
        check="tests",
        sandbox=True,
        isolation="worktree",
        output_schema={"type": "object"},
    )
    assert done == Succeeded(REPORT, child_id=DONE, **KNOWN)
    assert done.report.data == {"n": 1}
    assert failed == Failed("check_failed", "Error.", REPORT, child_id=FAILED, **KNOWN)
    assert stopped == Stopped("budget", "Error.", REPORT, child_id=STOPPED, **KNOWN)
    assert (follow_up.cancelled, follow_up.jobs[0].resume) == (True, FAILED)
    assert (cancelled.reason, cancelled.usage.cost_usd) == ("cancelled", None)


async def test_messages(project, journal):
    async with open_orchestra(project.root, journal=journal) as orchestra:
        messages = await orchestra.transcript(DONE)

    assert messages == (
        UserMessage("Shared.\n\nPrompt."),
        AssistantMessage(
            "Looking.",
            (ToolCall("c1", "coding__read_file", '{"filePath": "a.txt"}'),),
            Replay("llamacpp:scripted", {"reasoning": "Hm."}),
            "length",
        ),
        ToolMessage("c1", ToolResult("No.", True, (Image("image/png", "AAAA"),))),
        UserMessage("Again, as JSON.", "repair"),
        AssistantMessage("Prose.", stop="pause"),
        *(UserMessage("Last turn.", limit) for limit in ("max_turns", "timeout", "budget")),
    )


async def test_an_interrupted_childs_evidence(project, journal):
    async with open_orchestra(project.root, journal=journal) as orchestra:
        *_, cut = await (await orchestra.batch(BATCH)).wait()

    assert (cut.reason, cut.usage.turns, cut.check) == ("interrupted", 4, CHECK)
    assert cut.evidence == Evidence(
        files_read=("a.txt",),
        files_changed=("b.txt",),
        commands=(Command("true", 0), Command("make", 2)),
    )
    assert cut.warnings == ("A warning.", "It ended before it read this message: Unread.")


async def test_what_only_a_resume_reads(project, journal):
    async with open_journal(JournalPaths(Path(journal)), project.root) as store:
        stored = await store.batch(BATCH, whole=True)

    limits = Limits(
        max_turns=41,
        timeout_seconds=900.5,
        max_depth=2,
        max_concurrency=7,
        max_children=50,
        max_tokens=900_000,
        max_cost_usd=12.5,
    )
    assert (stored.model, stored.options) == (
        "llamacpp:scripted",
        BatchOptions(limits=limits, context="Shared."),
    )
    assert stored.children[3].entries[-1].progress == ChildProgress(
        usage=USAGE,
        spent=(1190, 250_000_000_000),
        model="llamacpp:scripted",
        warnings=("A warning.",),
        check=CHECK,
        retries=2,
        unread=("Unread.",),
        actions=(
            *(Action("began", at=10.5), Action("used"), Action("spawned"), Action("read", "a.txt")),
            *(Action("changed", "b.txt"), Action("shown", "docs"), Action("may_read")),
            *(Action("may_change", at=11.5), Action("isolated"), Action("root", "sub")),
            *(Action("started", "true"), Action("ended"), Action("started", "make", number=1)),
            Action("ended", number=1, exit_code=2),
        ),
    )
