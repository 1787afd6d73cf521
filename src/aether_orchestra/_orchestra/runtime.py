"""The root nursery, and the parts that live as long as it does."""

import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, closing, suppress
from functools import partial

import trio
from attrs import frozen

from aether_orchestra._core.errors import JournalError
from aether_orchestra._core.limits import Limits
from aether_orchestra._core.questions import OnQuestion
from aether_orchestra._git.applied import Applied
from aether_orchestra._git.store import Store
from aether_orchestra._journal import RETENTION, SqliteJournal, open_journal
from aether_orchestra._orchestra.admission import Admission
from aether_orchestra._orchestra.applying import follow_up, named_check
from aether_orchestra._orchestra.batches import Batches
from aether_orchestra._orchestra.detaching import Detacher
from aether_orchestra._orchestra.history import journal_paths
from aether_orchestra._orchestra.project import StrPath
from aether_orchestra._orchestra.reloading import SettingsReloader
from aether_orchestra._orchestra.saved_changes import SavedChanges
from aether_orchestra._orchestra.spending import DailyLedger
from aether_orchestra._orchestra.wiring import Wiring, load_for
from aether_orchestra._program.agents import Program
from aether_orchestra._providers import open_providers
from aether_orchestra._settings.definitions import Settings
from aether_orchestra._settings.ownership import project_root
from aether_orchestra._settings.powers import require_trust
from aether_orchestra._settings.state import state_directory
from aether_orchestra._util.groups import unwrapped
from aether_orchestra._util.secrets import Secrets


@frozen
class Runtime:
    """An open project. `Orchestra` is its public face; the commands use it as it is."""

    reloader: SettingsReloader
    batches: Batches
    journal: SqliteJournal
    saved: SavedChanges
    nursery: trio.Nursery

    @property
    def settings(self) -> Settings:
        return self.reloader.current.settings

    async def apply(
        self,
        ids: Sequence[str],
        *,
        check: str | None = None,
        resolve: bool = False,
        markers: bool = False,
        branch: str | None = None,
        on_question: OnQuestion | None = None,
    ) -> Applied:
        """By whole ids."""
        self.batches.require_open()
        if resolve:
            require_trust(self.settings)
        result = await self.saved.apply(
            ids,
            check=None if check is None else await named_check(self.reloader, check),
            resolve=partial(follow_up, self.batches, on_question) if resolve else None,
            markers=markers,
            branch=branch,
        )
        await self.batches.recall_changes()
        return result


@asynccontextmanager
async def open_runtime(
    root: StrPath,
    program: Program,
    *,
    limits: Limits | None = None,
    on_question: OnQuestion | None = None,
    journal: bool | StrPath = False,
    trust: bool = False,
    detached: bool = False,
) -> AsyncIterator[Runtime]:
    environ = dict(os.environ)
    load = partial(load_for, program, project_root(root), limits, trust=trust)
    settings, secrets = load(), Secrets()
    paths = journal_paths(environ, settings.root, journal)
    with unwrapped(), closing(DailyLedger(state_directory(environ) / "spending")) as ledger:
        async with (
            open_journal(paths, settings.root, program.model) as store,
            open_providers(environ, settings.catalog, secrets) as providers,
            trio.open_nursery() as nursery,
        ):
            store.hide(secrets)
            wiring = Wiring(
                environ=environ,
                secrets=secrets,
                program=program,
                providers=providers,
                journal=store,
                on_question=on_question,
                ledger=ledger,
            )
            reloader = SettingsReloader(load, wiring.build, nursery)
            await reloader.begin(settings)
            changes = Store(environ)
            await changes.recover()
            if paths.own is not None:
                with suppress(JournalError):  # new work does not depend on it
                    await changes.prune(RETENTION, None, store.has)
            batches = Batches(
                reloader=reloader,
                journal=store,
                changes=changes,
                nursery=nursery,
                live=wiring.live,
                admission=Admission(store, changes, custom=program.runner is not None),
                detacher=Detacher(settings.root, program, limits, paths, environ, trust),
                detached=detached,
            )
            try:
                saved = SavedChanges(changes, store, settings.root, secrets)
                yield Runtime(reloader, batches, store, saved, nursery)
            finally:
                await batches.close()
                nursery.cancel_scope.cancel()
