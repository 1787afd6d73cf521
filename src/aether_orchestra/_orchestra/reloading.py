"""A project's settings as they change on disk.

A batch keeps the settings that it began with. Their servers stop once they have been replaced and
their last batch has ended. Connections to providers, and their pace, go on.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

import trio
from attrs import define

from aether_orchestra._core.batch_state import BatchState
from aether_orchestra._core.environment import BatchEnvironment
from aether_orchestra._core.errors import OrchestraError, SettingsError
from aether_orchestra._settings.definitions import Problem, Settings
from aether_orchestra._settings.powers import require_trust

# Makes the environment for these settings, whose shared servers run in this nursery.
Build: TypeAlias = Callable[[Settings, trio.Nursery], BatchEnvironment]
_Stamps: TypeAlias = dict[Path, tuple[int, ...]]


@define
class LoadedSettings:
    settings: Settings
    environment: BatchEnvironment
    _nursery: trio.Nursery
    _users: int = 1  # being current counts as a use

    @contextmanager
    def held(self) -> Iterator[None]:
        self._users += 1
        try:
            yield
        finally:
            self.release()

    def hold_until_done(self, batch: BatchState) -> None:
        async def wait() -> None:
            await batch.wait()
            self.release()

        self._users += 1
        self._nursery.start_soon(wait)

    def release(self) -> None:
        self._users -= 1
        if not self._users:
            self._nursery.cancel_scope.cancel()


class SettingsReloader:
    """`trouble` is why the files as they now stand cannot be used."""

    current: LoadedSettings

    def __init__(self, load: Callable[[], Settings], build: Build, nursery: trio.Nursery) -> None:
        self._load = load
        self.build = build
        self._nursery = nursery
        self._stamps: _Stamps = {}
        self._changing = trio.Lock()
        self.trouble: str | None = None

    @property
    def problems(self) -> tuple[Problem, ...]:
        own = (Problem("error", self.trouble),) if self.trouble else ()
        return (*own, *self.current.settings.problems)

    async def begin(self, settings: Settings) -> None:
        self._stamps = _stamps(settings.files) | self._stamps
        self.current = await self._nursery.start(self._serve, settings)

    async def refresh(self) -> bool:
        async with self._changing:
            # Stamped before they are read, so that a save in between is seen next time.
            if (stamps := _stamps(self._stamps)) == self._stamps:
                return False
            old = self.current
            self._stamps, self.trouble = stamps, None
            try:
                settings = self._load()
                self._stamps = _stamps(settings.files) | stamps
            except OrchestraError as error:
                self.trouble = f"No new work starts until this is mended: {error}"
                return False
            # Shielded, as the stamps already count this edit in. Nothing in it waits.
            with trio.CancelScope(shield=True):
                await self.begin(settings)
            self.current.environment = self.current.environment.after_reload(old.environment)
            old.release()
            return True

    def environment(self) -> BatchEnvironment:
        return self.current.environment

    def require_ready(self) -> None:
        """Raises `SettingsError` unless work may start. A broken edit may hold a restriction."""
        if self.trouble:
            raise SettingsError(self.trouble)
        require_trust(self.current.settings)

    async def _serve(
        self, settings: Settings, task_status: trio.TaskStatus[LoadedSettings]
    ) -> None:
        async with trio.open_nursery() as nursery:
            task_status.started(LoadedSettings(settings, self.build(settings, nursery), nursery))
            await trio.sleep_forever()


def _stamps(files: Iterable[Path]) -> _Stamps:
    stamps: _Stamps = {}
    for path in files:
        try:
            stat = path.stat()
            stamps[path] = (stat.st_ino, stat.st_size, stat.st_ctime_ns)
        except OSError:
            stamps[path] = ()
    return stamps
