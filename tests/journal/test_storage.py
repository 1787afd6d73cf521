"""The journal's file: who can read it, what is in it, and what happens when it goes wrong."""

import json
import os
import resource
import sqlite3
import stat
import subprocess
import sys
import threading
from contextlib import closing, contextmanager
from datetime import timedelta

import pytest
import trio

from aether_orchestra import (
    Job,
    JournalError,
    UsageError,
    list_batches,
    open_orchestra,
    prune_batches,
)
from aether_orchestra._journal import schema
from aether_orchestra._journal.files import JournalPaths
from support.model_server import call, hang, report, turns
from support.project import agent
from support.waiting import until

JOB = Job("worker", "Do the task.")
LIST = call("coding__list_files")


@pytest.fixture
def path(project, tmp_path):
    return JournalPaths.in_state(tmp_path / "state", project.root).own


def sql(path, statement, *values):
    with closing(sqlite3.connect(path)) as db, db:
        return db.execute(statement, values).fetchall()


def size(path):
    return sum(file.stat().st_size for file in path.parent.glob(f"{path.name}*") if file.is_file())


async def finish(project, *jobs):
    async with open_orchestra(project.root, journal=True) as orchestra:
        batch = await orchestra.start(jobs or [JOB])
        await batch.wait()
    return batch


async def test_every_file_and_folder_is_private_and_holds_no_key(project, model, path, monkeypatch):
    key = "sk-test-0123456789abcdef"
    monkeypatch.setenv("ANTHROPIC_API_KEY", key)
    project.write("env.txt", f"KEY={key}")
    read = call("coding__bash", command=f"cat env.txt; seq 100000 # {key}")
    script = turns(read, report(f"It is {key}."))
    model.script = lambda seen: hang() if "Hang." in seen.prompt else script(seen)
    before = os.umask(0)
    try:
        async with open_orchestra(project.root, journal=True) as orchestra:
            # The last keeps the batch running, as its saved output goes when it ends.
            jobs = [Job("worker", f"Use {key}."), Job(key, "Go."), Job("worker", "Hang.")]
            batch = await orchestra.start(jobs, context=key)
            await batch.wait_for(batch.snapshot()[0].child_id)
            found = [path.parents[1], *path.parents[1].rglob("*")]
            modes = {str(each): stat.filemode(each.stat().st_mode) for each in found}
            # By another process: closing the database's file here would drop SQLite's locks.
            files = [each for each in found if each.is_file()]
            stored = (await trio.run_process(["cat", *files], capture_stdout=True)).stdout
    finally:
        os.umask(before)
    assert {f"{path}{end}" for end in ("", "-wal", "-shm", "-owners")} < set(modes)
    assert any("spill-" in name for name in modes)
    # A spilled file is private by its folder.
    assert {mode[4:] for name, mode in modes.items() if not name.endswith(".txt")} == {"------"}
    assert b"KEY=[hidden key]" in stored
    assert key.encode() not in stored


def garbage(path):
    path.write_bytes(b"Dear diary, " * 500)


def truncated(path):
    os.truncate(path, path.stat().st_size // 2)


def another_programs(path):
    path.unlink()
    sql(path, "CREATE TABLE recipes (name)")


def newer(path):
    sql(path, "PRAGMA user_version = 99")


@pytest.mark.parametrize(
    ("spoil", "why"),
    [
        (garbage, "damaged"),
        (truncated, "damaged"),
        (another_programs, "another program's database"),
        (newer, "format 99.*upgrade"),
    ],
)
async def test_a_file_that_cannot_be_used_is_explained_and_untouched(
    project, model, path, spoil, why
):
    await finish(project)
    spoil(path)
    before = path.read_bytes()
    for attempt in (
        lambda: finish(project),
        lambda: list_batches(project.root),
        lambda: prune_batches(project.root, older_than=timedelta(0)),
    ):
        with pytest.raises(JournalError, match=f"{path.name}.*{why}"):
            await attempt()
    assert path.read_bytes() == before
    assert len(model.requests) == 1


@pytest.mark.parametrize("value", ["'{\"cut'", "'[7]'", "CAST(x'fffe' AS TEXT)"])
@pytest.mark.parametrize("column", ["entries.messages", "slots.job"])
async def test_one_bad_row_costs_only_its_own_batch(project, model, path, column, value):
    model.script = turns(LIST, hang())
    async with open_orchestra(project.root, journal=True) as orchestra:
        bad = await orchestra.start([JOB])
        await until(lambda: len(model.requests) == 2)
    model.script = turns(report("Fine."))
    good = await finish(project)
    table, name = column.split(".")
    sql(path, f"UPDATE {table} SET {name} = {value} WHERE id = 1")
    before = sql(path, "SELECT reason, outcome FROM slots WHERE id = 1")

    async def refused():
        with pytest.raises(JournalError, match="a record in it is damaged"):
            await orchestra.resume(bad.id)

    async with open_orchestra(project.root, journal=True) as orchestra:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(refused)
            await orchestra.run([JOB])
        await finish(project)  # another connection writes in between
        assert (await orchestra.run([JOB]))[0].reason == "done"
        assert await (await orchestra.batch(good.id)).wait() == await good.wait()
    assert [each.id for each in await list_batches(project.root)][-2:] == [good.id, bad.id]
    assert sql(path, "SELECT reason, outcome FROM slots WHERE id = 1") == before
    assert len(await prune_batches(project.root, older_than=timedelta(0))) == 5


@contextmanager
def no_room():
    """Any write to a file fails meanwhile, in this whole process."""
    soft, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft, hard))


async def test_a_process_that_outlives_a_full_disk_resumes_its_own_work(project, model):
    gate = threading.Event()
    model.script = turns(LIST, LIST.when(gate), report("Fine."))
    async with open_orchestra(project.root, journal=True) as orchestra:
        batches = [await orchestra.start([JOB]) for _ in range(2)]
        await until(lambda: len(model.requests) == 4)
        with no_room():
            gate.set()
            [stopped], _ = [await batch.wait() for batch in batches]
            ended = (await orchestra.batch(batches[0].id)).done
            refusal = None
            try:
                await orchestra.run([JOB])
            except JournalError as error:
                refusal = str(error)
        assert (stopped.reason, ended) == ("interrupted", True)
        assert "has room" in stopped.error
        assert "has room" in refusal
        # Other processes learn that it has ended, though nothing more is asked of this one.
        async with open_orchestra(project.root, journal=True) as other:
            with trio.fail_after(60):
                await (await other.batch(batches[1].id)).wait()
        [outcome] = await (await orchestra.resume(batches[0].id)).wait()
    assert outcome.report.summary == "Fine."


def test_a_disk_that_fills_loses_nothing_and_the_work_resumes(project, model, path):
    def script(seen):
        if seen.prompt.startswith("quick") or seen.turn == 12:
            return report("Fine.")
        return call("coding__bash", command=f"echo {seen.turn} >> log").saying("word " * 8000)

    model.script = script
    project.orchestra_json(models={"llamacpp:scripted": {"contextWindow": 10**7}})
    limited = (
        "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, 400_000))\n"
        "from aether_orchestra._cli import main; main()"
    )
    tasks = ["-t", "worker", "quick", "-t", "worker", "long"]
    command = [sys.executable, "-B", "-c", limited, "run", "--json", *tasks]
    full = subprocess.run(command, cwd=project.root, capture_output=True, text=True, timeout=90)
    result = json.loads(full.stdout)
    quick, long = result["results"]
    assert (full.returncode, quick["reason"], long["reason"]) == (1, "done", "interrupted")
    assert path.name in long["error"]
    assert "room" in long["error"]
    assert f"aether-orchestra resume {result['batchId']}" in full.stderr

    resumed = project.cli("resume", "--json", result["batchId"])
    assert resumed.returncode == 0
    assert json.loads(resumed.stdout)["results"][0] == quick
    assert (project.root / "log").read_text().split() == [str(turn) for turn in range(12)]


WRITER = """
import sys, trio
from aether_orchestra import Job, open_orchestra

async def main():
    async with open_orchestra(journal=True) as orchestra:
        print(flush=True)
        sys.stdin.read()
        for _ in range(5):
            outcomes = await orchestra.run([Job("worker", "Go.")] * 4)
            assert [(each.reason, each.warnings) for each in outcomes] == [("done", ())] * 4

trio.run(main)
"""


def test_several_processes_create_and_write_one_journal_at_once(project, model, path):
    model.script = turns(LIST, report("Fine."))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": project.root}
    writers = [subprocess.Popen([sys.executable, "-c", WRITER], **pipes) for _ in range(3)]
    for writer in writers:
        with writer.stdout:
            writer.stdout.readline()
    for writer in writers:
        writer.stdin.close()
    assert [writer.wait(90) for writer in writers] == [0] * 3
    assert [each.reasons for each in trio.run(list_batches, project.root)] == [{"done": 4}] * 15
    assert sql(path, "PRAGMA integrity_check") == [("ok",)]


async def test_a_migration_runs_once_and_whole_or_not_at_all(project, path, monkeypatch):
    batch = await finish(project)
    released = schema.MIGRATIONS
    step = ("CREATE TABLE notes (batch_id)", "INSERT INTO notes SELECT id FROM batches")
    monkeypatch.setattr(schema, "MIGRATIONS", (*released, (*step, "DROP TABLE nonesuch")))
    with pytest.raises(JournalError, match="nonesuch"):
        await list_batches(project.root)
    assert sql(path, "PRAGMA user_version") == [(len(released),)]

    monkeypatch.setattr(schema, "MIGRATIONS", (*released, step))
    for _ in range(2):
        async with open_orchestra(project.root, journal=True) as orchestra:
            assert await (await orchestra.batch(batch.id)).wait() == await batch.wait()
    assert sql(path, "SELECT * FROM notes") == [(batch.id,)]
    assert sql(path, "PRAGMA user_version") == [(len(released) + 1,)]


async def test_a_process_stops_writing_once_a_newer_release_has_migrated(project, path):
    async with open_orchestra(project.root, journal=True) as orchestra:
        await orchestra.run([JOB])
        newer(path)
        with pytest.raises(JournalError, match="upgrade"):
            await orchestra.run([JOB])


async def test_the_journal_grows_linearly_with_turns(project, model, path):
    project.orchestra_json(models={"llamacpp:scripted": {"contextWindow": 10**7}})

    def script(seen):
        if seen.turn == int(seen.prompt.split()[0]):
            return report("Fine.")
        return call("coding__read_file", filePath=f"{seen.turn}").saying("word " * 1000)

    model.script = script
    sizes = []
    for count in (0, 15, 45):
        batch = await finish(project, Job("worker", f"{count} turns"))
        assert batch.snapshot()[0].usage.turns == count + 1
        sizes.append(size(path))
    short, long = sizes[1] - sizes[0], sizes[2] - sizes[1]
    assert 2.5 < long / short < 3.5
    assert long < 45 * 5000 * 2


async def test_pruning_gives_space_back_and_spares_running_work(project, model, path):
    project.orchestra_json(models={"llamacpp:scripted": {"contextWindow": 10**7}})
    model.script = lambda seen: hang() if seen.prompt.startswith("Hang") else report("Fine.")
    async with open_orchestra(project.root, journal=True) as orchestra:
        running = await orchestra.start([Job("worker", "Hang.")])
        for _ in range(110):
            await orchestra.run([Job("nonesuch", "word " * 5000)])
        await orchestra.run([Job("worker", "word " * 20_000)] * 5)
        full = size(path)
        assert await prune_batches(project.root) == []
        assert len(await prune_batches(project.root, older_than=timedelta(0))) == 111
        assert size(path) < full / 20
        [left] = await list_batches(project.root)
        assert (left.id, left.reasons) == (running.id, {"running": 1})
        assert await orchestra.transcript(running.snapshot()[0].child_id)


async def test_old_batches_expire_but_a_follow_up_keeps_its_history(project, model, path):
    old, followed, recent = [await finish(project) for _ in range(3)]
    child_id = followed.snapshot()[0].child_id
    later = await finish(project, Job("worker", "More.", resume=child_id))
    for batch, days in ((old, 31), (followed, 31), (recent, 29)):
        sql(path, "UPDATE batches SET ended = ended - ? WHERE id = ?", days * 86_400, batch.id)
    new = await finish(project)
    assert [each.id for each in await list_batches(project.root)] == [new.id, later.id, recent.id]
    async with open_orchestra(project.root, journal=True) as orchestra:
        assert len(await orchestra.transcript(child_id)) == 4
        with pytest.raises(UsageError, match="pruned"):
            await orchestra.transcript(old.snapshot()[0].child_id)


async def test_listing_and_pruning_keep_to_one_project_unless_told(project, model, tmp_path):
    other = type(project)(tmp_path / "другой", model.url)
    other.configure(agent("scout"))
    ours, theirs = await finish(project), await finish(other, Job("scout", "Look."))
    [found] = await list_batches(project.root, all_projects=True, limit=1)
    assert (found.root, found.agent_names, found.first_prompt) == (other.root, ("scout",), "Look.")
    assert await prune_batches(project.root, older_than=timedelta(0)) == [ours.id]
    assert await prune_batches(older_than=timedelta(0), all_projects=True) == [theirs.id]
    with pytest.raises(UsageError, match="zero or more"):
        await prune_batches(older_than=timedelta(-1))


async def test_resuming_a_cancelled_batch_changes_nothing(project, model):
    model.script = turns(hang())
    async with open_orchestra(project.root, journal=True) as orchestra:
        batch = await orchestra.start([JOB])
        batch.cancel()
        outcomes = await batch.wait()
        before = await orchestra.batch(batch.id)
        assert await (await orchestra.resume(batch.id)).wait() == outcomes
        after = await orchestra.batch(batch.id)
    assert (after.cancelled, after.ended_at) == (True, before.ended_at)


async def test_a_context_is_stored_once_and_comes_back_whole(project, model, path):
    project.orchestra_json(models={"llamacpp:scripted": {"contextWindow": 10**7}})
    context = "Shared. " * 25_000
    model.script = turns(hang())
    async with open_orchestra(project.root, journal=True) as orchestra:
        batch = await orchestra.start([JOB] * 20, context=context)
        await until(lambda: len(model.requests) == 20)
    assert size(path) < 2 * len(context)
    model.script = turns(report("Fine."))
    async with open_orchestra(project.root, journal=True) as orchestra:
        first, second, *_ = await (await orchestra.resume(batch.id)).wait()
        a, b = [(await orchestra.transcript(each.child_id))[0] for each in (first, second)]
    assert model.requests[-1].history == model.requests[0].history
    assert a.shared is b.shared
    await prune_batches(project.root, older_than=timedelta(0))
    assert size(path) < len(context) / 2
