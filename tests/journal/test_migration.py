"""Version 1's shared file is migrated, and a project's batches moved out, whole or not at all."""

import fcntl
import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from functools import partial
from itertools import count
from pathlib import Path
from unittest import mock

import trio

from aether_orchestra._journal import open_journal
from aether_orchestra._journal.files import JournalPaths

STORED = Path(__file__).with_name("data") / "version-1.db"
CHANGES = ("ALTER", "CREATE", "INSERT", "DELETE", "COMMIT", "DETACH")


def put_in_place(state, root):
    state.mkdir()
    with closing(sqlite3.connect(shutil.copy(STORED, state / "journal.db"))) as db, db:
        db.execute("UPDATE batches SET root = ?", (json.dumps(str(root)),))
    return JournalPaths.in_state(state, root)


async def everything(paths, root, *, move):
    async with open_journal(paths, root) as journal:
        listed = await journal.batches(None)
        if move:
            await journal.require_own(listed[0].id)
        return listed, [await journal.batch(each.id, whole=True) for each in listed]


def killed_at(step, paths, root):
    """Whether a process that migrates and moves died, just before that change to a file."""
    if pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 9
    steps, connect = count(), sqlite3.connect

    def trace(statement):
        if statement.split()[0] in CHANGES and next(steps) == step:
            os._exit(9)

    def traced(*arguments, **options):
        (db := connect(*arguments, **options)).set_trace_callback(trace)
        return db

    with mock.patch("sqlite3.connect", traced):
        trio.run(lambda: everything(paths, root, move=True))
    os._exit(0)


def test_a_kill_at_any_step_loses_nothing_and_doubles_nothing(tmp_path):
    root = tmp_path / "project"
    expected = trio.run(
        partial(everything, put_in_place(tmp_path / "as is", root), root, move=False)
    )
    assert len(expected[0]) == 2
    # Another process, as one that has had threads cannot fork.
    done = subprocess.run(
        [sys.executable, "-P", __file__, tmp_path], capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert int(done.stdout) > 25
    for step in range(int(done.stdout) + 1):
        paths = JournalPaths.in_state(tmp_path / str(step), root)
        for move in (False, True):
            assert trio.run(partial(everything, paths, root, move=move)) == expected, step
        with closing(sqlite3.connect(paths.own)) as db:
            assert db.execute("SELECT count(*) FROM batches").fetchone() == (3,)


def test_a_batch_that_the_old_version_still_runs_is_refused_as_such(project, tmp_path):
    put_in_place(state := tmp_path / "state", project.root)
    with closing(sqlite3.connect(state / "journal.db")) as db, db:
        db.execute("UPDATE batches SET ended = NULL, owner = 'old'")
    (state / "journal.db-owners").mkdir()
    with (state / "journal.db-owners" / "old").open("w") as owner:
        fcntl.flock(owner, fcntl.LOCK_EX)
        refused = project.cli("retry", "last")
    assert refused.returncode == 2
    assert "earlier version" in refused.stderr


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    for step in count():
        paths = put_in_place(folder / str(step), folder / "project")
        if not killed_at(step, paths, folder / "project"):
            break
    print(step)
