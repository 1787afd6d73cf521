"""A parent's applies. One that outlasts its caller's time goes on, and the next call joins it."""

import math
from collections.abc import Awaitable, Callable, Hashable

import trio
from attrs import Factory, define, frozen

from aether_orchestra._git.applied import Applied


@define
class _Apply:
    scope: trio.CancelScope = Factory(trio.CancelScope)
    ended: trio.Event = Factory(trio.Event)
    outcome: Applied | Exception | None = None

    async def run(self, apply: Callable[[], Awaitable[Applied]]) -> None:
        try:
            with self.scope:
                self.outcome = await apply()
        except Exception as error:  # It is the caller's, not the nursery's.
            self.outcome = error
        finally:
            self.ended.set()


@frozen
class ApplyCalls:
    _nursery: trio.Nursery
    _unanswered: dict[Hashable, _Apply] = Factory(dict)

    async def run(
        self, key: Hashable, apply: Callable[[], Awaitable[Applied]], seconds: float | None
    ) -> Applied | None:
        """None if it goes on. Cancelling this stops it, with all written or nothing."""
        if (running := self._unanswered.pop(key, None)) is None:
            running = _Apply()
            self._nursery.start_soon(running.run, apply)
        try:
            with trio.move_on_after(math.inf if seconds is None else seconds):
                await running.ended.wait()
        except BaseException:
            running.scope.cancel()
            with trio.CancelScope(shield=True):  # An apply bounds its own clean-up.
                await running.ended.wait()
            raise
        if not running.ended.is_set():
            self._unanswered[key] = running
        if isinstance(running.outcome, Exception):
            raise running.outcome
        return running.outcome
