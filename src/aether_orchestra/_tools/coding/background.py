"""One child's background commands."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from itertools import count

import trio
from attrs import define, field

from aether_orchestra._core.errors import ToolError
from aether_orchestra._process import Capture, Completed
from aether_orchestra._util.groups import unwrapped
from aether_orchestra._util.text import one_line

MAX_RUNNING = 8
_MAX_KEPT = 64


@define
class BackgroundCommand:
    """`result` comes when the command's whole tree is gone, or when it cannot start."""

    id: str
    output: Capture
    interrupt: trio.CancelScope = field(factory=trio.CancelScope)
    ended: trio.Event = field(factory=trio.Event)
    result: Completed | ToolError | None = None


class Background:
    def __init__(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery
        self._numbers = count(1)
        self._commands: dict[str, BackgroundCommand] = {}

    def start(
        self, run: Callable[[BackgroundCommand], Awaitable[Completed]], output: Capture
    ) -> BackgroundCommand:
        running = [id for id, command in self._commands.items() if command.result is None]
        if len(running) >= MAX_RUNNING:
            raise ToolError(
                f"{MAX_RUNNING} commands can run in the background at once. Stop one of "
                f"{', '.join(running)} first."
            )
        if len(self._commands) >= _MAX_KEPT:
            del self._commands[next(id for id in self._commands if id not in running)]
        command = BackgroundCommand(f"bash-{next(self._numbers)}", output)
        self._commands[command.id] = command

        async def follow() -> None:
            try:
                command.result = await run(command)
            except ToolError as error:
                command.result = error
            command.ended.set()

        self._nursery.start_soon(follow)
        return command

    def find(self, id: str) -> BackgroundCommand:
        if id not in self._commands:
            known = f"Yours are {', '.join(self._commands)}" if self._commands else "You have none"
            raise ToolError(f"There is no background command {one_line(id, 60)!r}. {known}.")
        return self._commands[id]


@asynccontextmanager
async def open_background() -> AsyncIterator[Background]:
    """Leaving the block stops every command, and waits until it is gone."""
    with unwrapped():
        async with trio.open_nursery() as nursery:
            yield Background(nursery)
            nursery.cancel_scope.cancel()
