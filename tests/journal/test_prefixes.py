"""Invariant 9: a process can die after any entry, and what it leaves can be continued."""

import shutil
import sqlite3
from contextlib import closing

import pytest
import trio
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from aether_orchestra import Job, Limits, open_orchestra
from support.histories import assert_paired
from support.model_server import calls, report, say

TURNS = st.sampled_from(["one call", "three calls", "cut text", "cut call"])
ENDINGS = st.sampled_from(["report", "prose first", "prose twice"])
children = st.lists(st.tuples(st.lists(TURNS, max_size=2), ENDINGS), min_size=1, max_size=2)


def scripted(plan):
    def script(seen):
        assert_paired(seen)
        child = int(seen.prompt.split()[0])
        work, ending = plan[child]
        if "last turn" in seen.last_user:
            return report("out of turns")
        if seen.turn >= len(work):
            prose = {"report": 0, "prose first": 1, "prose twice": 2}[ending]
            return say("\nprose") if seen.turn - len(work) < prose else say("\n" + DONE)
        kind = work[seen.turn]
        if kind == "cut text":
            return say("Thinking").stopping("length")
        names = [f"out/{child}-{seen.turn}-{n}" for n in range(1 if kind == "one call" else 3)]
        reply = calls(*[("coding__write_file", {"filePath": n, "content": "x"}) for n in names])
        return reply.stopping("length") if kind == "cut call" else reply

    return script


DONE = report("done").text


def keep_prefix(whole, path, count):
    """Leave the journal as a kill would have, after this many entries."""
    shutil.copy(whole, path)
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("DELETE FROM entries WHERE id > ?", (count,))
        db.execute("UPDATE batches SET ended = NULL")
        db.execute(
            "UPDATE slots SET reason = NULL, outcome = NULL WHERE child_id NOT IN"
            " (SELECT child_id FROM entries WHERE messages = '[]')"
        )


def turns_in(transcripts):
    return [m for messages in transcripts for m in messages if hasattr(m, "calls")]


async def recover_every_prefix(project, model, folder, plan, max_turns):
    model.script = scripted(plan)
    jobs = [Job("worker", f"{index} is your number") for index in range(len(plan))]
    out, whole, cut = project.root / "out", folder / "whole.db", folder / "cut.db"
    whole.unlink(missing_ok=True)
    shutil.rmtree(out, ignore_errors=True)
    async with open_orchestra(project.root, journal=whole) as orchestra:
        batch = await orchestra.start(jobs, limits=Limits(max_turns=max_turns))
        expected = await batch.wait()
    ids = [outcome.child_id for outcome in expected]
    with closing(sqlite3.connect(whole)) as db:
        [(entries,)] = db.execute("SELECT count(*) FROM entries")

    for count in range(entries + 1):
        keep_prefix(whole, cut, count)
        shutil.rmtree(out, ignore_errors=True)
        model.requests.clear()
        async with open_orchestra(project.root, journal=cut) as orchestra:
            found = await (await orchestra.batch(batch.id)).wait()
            before = [await orchestra.transcript(each) for each in ids]
            resumed = await (await orchestra.resume(batch.id)).wait()
            after = [await orchestra.transcript(each) for each in ids]

        for was, now, right in zip(found, resumed, expected, strict=True):
            assert was == right or was.reason == "interrupted"
            assert (now.reason, now.report) == (right.reason, right.report)
            assert (now.usage.turns, now.usage.input_tokens) == (
                right.usage.turns,
                right.usage.input_tokens,
            )
        assert all(new[: len(old)] == old for old, new in zip(before, after, strict=True))
        assert len(model.requests) == len(turns_in(after)) - len(turns_in(before))
        recorded = "".join(call.arguments for turn in turns_in(before) for call in turn.calls)
        assert not [path for path in out.glob("*") if path.name in recorded]


@settings(max_examples=12, suppress_health_check=list(HealthCheck))
@given(children, st.sampled_from([100, 3]))
def test_every_prefix_of_a_journal_recovers(project, model, tmp_path, plan, max_turns):
    trio.run(recover_every_prefix, project, model, tmp_path, plan, max_turns)


def test_the_property_catches_a_forgotten_limit(project, model, tmp_path, monkeypatch):
    """With this bug, a last report that was forced by a limit would pass for a success."""
    monkeypatch.setattr("aether_orchestra._agent.loop.report_request", lambda messages: None)
    plan = [(["one call", "one call"], "report")]
    with pytest.raises(AssertionError, match="max_turns"):
        trio.run(recover_every_prefix, project, model, tmp_path, plan, 3)
