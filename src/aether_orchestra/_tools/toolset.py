"""What a tool server is given, and what it gives a child."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, TypeVar

import trio
from attrs import field, frozen

from aether_orchestra._core.batch_state import BatchState
from aether_orchestra._core.protocols import ChildTool
from aether_orchestra._delegation.definitions import SpawnChoices
from aether_orchestra._git.checkout import Checkout
from aether_orchestra._settings.definitions import Settings
from aether_orchestra._util.groups import unwrapped
from aether_orchestra._util.secrets import NO_SECRETS, Secrets

T = TypeVar("T")

_CHECKOUT = object()


@frozen
class Toolset:
    """One server's tools for one child, under their unprefixed names.

    Unless the server `logs_actions`, and so tells the child's action log what it does, any call is
    taken to have read and changed any file.
    """

    tools: Sequence[ChildTool]
    instructions: str = ""
    logs_actions: bool = False


@frozen(kw_only=True)
class ToolEnvironment:
    """What the tool servers of one orchestra share.

    `environ` is the environment for children's processes: ours, less the providers' keys.
    `secrets` holds those keys and the user's credentials, to hide before output is cut or saved.
    `nursery` owns whatever outlives a child, and is cancelled when the orchestra closes.
    """

    settings: Settings
    environ: Mapping[str, str] = field(repr=False)
    nursery: trio.Nursery
    secrets: Secrets = NO_SECRETS
    spawn_choices: SpawnChoices = field(
        factory=SpawnChoices
    )  # what a child's own spawn_subagent can name
    search_key: str = field(default="", repr=False)
    journal: Path | None = None
    live: Mapping[str, BatchState] = field(factory=dict, repr=False)  # the running batches
    python_tools: Callable[[str], Sequence[ChildTool]] = lambda _: ()  # the program's, for an agent
    _shared: dict[Any, Any] = field(factory=dict, init=False)
    _occupied: dict[Path, tuple[trio.Nursery, dict[Any, Any]]] = field(factory=dict, init=False)

    def shared(self, make: Callable[["ToolEnvironment"], T]) -> T:
        """The orchestra's one `make(host)`, made on first use."""
        return self._once(self._shared, make)

    def scope(self, directory: Path) -> trio.Nursery:
        """The owner of what children share in a directory: `nursery`, unless it is occupied."""
        return self._place(directory)[0]

    def shared_in(self, directory: Path, make: Callable[["ToolEnvironment"], T]) -> T:
        """Like `shared`, but one for each `scope`, and forgotten with it."""
        return self._once(self._place(directory)[1], make)

    def environ_in(self, directory: Path) -> Mapping[str, str]:
        """The environment for processes in a directory: `environ`, or its checkout's."""
        checkout = self.checkout_in(directory)
        return checkout.environ if checkout else self.environ

    def checkout_in(self, directory: Path) -> Checkout | None:
        """The worktree that a directory is in, if any."""
        return self._place(directory)[1].get(_CHECKOUT)

    @asynccontextmanager
    async def occupy(
        self, directory: Path, checkout: Checkout | None = None
    ) -> AsyncIterator[None]:
        """Give a directory and those below it their own `scope`. Leaving cancels and joins it."""
        if directory in self._occupied:
            raise RuntimeError(f"{directory} is already occupied")
        with unwrapped():
            async with trio.open_nursery() as nursery:
                self._occupied[directory] = nursery, {_CHECKOUT: checkout}
                try:
                    yield
                finally:
                    del self._occupied[directory]
                    nursery.cancel_scope.cancel()

    def _once(self, made: dict[Any, Any], make: Callable[["ToolEnvironment"], T]) -> T:
        if make not in made:
            made[make] = make(self)
        value: T = made[make]
        return value

    def _place(self, directory: Path) -> tuple[trio.Nursery, dict[Any, Any]]:
        above = (directory, *directory.parents) if self._occupied else ()
        places = map(self._occupied.get, above)
        return next(filter(None, places), (self.nursery, self._shared))
