"""Past and running work, read from the journal alone, so broken settings are no obstacle."""

import os
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from datetime import timedelta
from pathlib import Path

import trio

from aether_orchestra._core.batch_state import BatchState
from aether_orchestra._core.errors import UsageError
from aether_orchestra._core.questions import OnQuestion
from aether_orchestra._git.store import Store
from aether_orchestra._journal import RETENTION, SqliteJournal, open_journal
from aether_orchestra._journal.files import JournalPaths
from aether_orchestra._journal.restore import batch_of
from aether_orchestra._journal.summaries import BatchSummary
from aether_orchestra._orchestra.following import Follower
from aether_orchestra._orchestra.project import StrPath
from aether_orchestra._settings.ownership import project_root
from aether_orchestra._settings.state import state_directory
from aether_orchestra._tools.saved_output import remove_abandoned
from aether_orchestra._util.groups import unwrapped


def open_store() -> Store:
    """Children's saved changes, which need neither the settings nor the journal."""
    return Store(dict(os.environ))


def journal_paths(environ: Mapping[str, str], root: Path, journal: bool | StrPath) -> JournalPaths:
    """The project's own if `journal` is true, and none if it is false."""
    if journal is True:
        return JournalPaths.in_state(state_directory(environ), root)
    return JournalPaths(Path(journal).absolute() if journal else None)


@asynccontextmanager
async def open_history(
    root: StrPath, journal: StrPath | None = None
) -> AsyncIterator[SqliteJournal]:
    project = project_root(root)
    paths = journal_paths(os.environ, project, journal or True)
    with unwrapped():
        async with open_journal(paths, project) as store:
            yield store


@asynccontextmanager
async def follow_batch(
    journal: SqliteJournal, key: str, on_question: OnQuestion | None = None
) -> AsyncIterator[BatchState]:
    """A batch, or a child's latest, kept fresh inside the block if another process runs it."""
    stored, cursor = await journal.follow(await journal.batch_id(key))
    if not stored.live:
        yield batch_of(stored)
        return
    follower = Follower(journal, await journal.requests_for(stored.id), stored, cursor)
    if on_question:
        follower.offer(on_question)
    with unwrapped():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(follower.run)
            yield follower.batch
            nursery.cancel_scope.cancel()


async def list_batches(
    root: StrPath = ".",
    *,
    journal: StrPath | None = None,
    all_projects: bool = False,
    limit: int | None = None,
) -> list[BatchSummary]:
    """The project's batches, newest first. `journal` names a file other than its own."""
    if limit is not None and limit < 1:
        raise UsageError(f"limit must be at least 1, not {limit}")
    async with open_history(root, journal) as store:
        return await store.batches(limit, everywhere=all_projects)


async def prune_batches(
    root: StrPath = ".",
    *,
    journal: StrPath | None = None,
    all_projects: bool = False,
    older_than: timedelta = RETENTION,
) -> list[str]:
    """Delete the project's batches that have been still for this long, and return their ids.

    Running work stays. Their children's changes go too if those are applied, and so does what dead
    processes left in the state directory.
    """
    if not isinstance(older_than, timedelta) or older_than < timedelta(0):
        raise UsageError(f"older_than must be a timedelta of zero or more, not {older_than!r}")
    # First, as it needs no room on the disk, and makes some.
    await trio.to_thread.run_sync(remove_abandoned, os.environ)
    async with open_history(root, journal) as store:
        gone = await store.prune(older_than, everywhere=all_projects)
        changes, project = open_store(), None if all_projects else project_root(root)
        await changes.prune(older_than, project, store.has)
        await changes.recover()
        return gone
