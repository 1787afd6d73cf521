"""What watchers of a batch see. `str(event)` is one line that is safe to show."""

from collections.abc import Callable
from typing import TypeAlias, final

from attrs import frozen

from aether_orchestra._core.outcomes import Outcome, Succeeded
from aether_orchestra._util.text import label, one_line


@frozen(kw_only=True)
class Event:
    """Something that happened to a child. The runtime fills in which one.

    A nested child has a `parent_id`, and a `task_id` like `task_0/task_2`. So has an item of a
    job with `each`. `task_name` is its job's `name`, with its item if it has one.
    """

    child_id: str = ""
    task_id: str = ""
    agent_name: str = ""
    parent_id: str | None = None
    task_name: str | None = None

    def _describe(self) -> str:
        return type(self).__name__

    def __str__(self) -> str:
        # A nested task's name is a model's choice, so it never stands alone.
        name = self.task_name or self.task_id
        above = self.task_id.split("/")[: -2 if name.endswith("]") else -1]
        if above and not name.startswith(f"{above[0]}/"):
            name = "/".join([*above, name])
        return one_line(f"{name} {label(self.agent_name)}: {self._describe()}", 240)


Emit: TypeAlias = Callable[[Event], None]


@final
@frozen
class ChildStarted(Event):
    """The child began."""

    def _describe(self) -> str:
        return "started"


@final
@frozen
class Notice(Event):
    """The child is held up, by a download or a retry, say. `fraction` is how far along it is."""

    message: str
    fraction: float | None = None

    def _describe(self) -> str:
        return self.message if self.fraction is None else f"{self.message} ({self.fraction:.0%})"


@final
@frozen
class TurnStarted(Event):
    """The child is asking its model. Turns count from 1."""

    turn: int

    def _describe(self) -> str:
        return f"turn {self.turn}"


@final
@frozen
class TextDelta(Event):
    """More text from the model."""

    text: str

    def _describe(self) -> str:
        return self.text


@final
@frozen
class ToolStarted(Event):
    """A tool call began. `arguments` is JSON text."""

    name: str
    call_id: str
    arguments: str

    def _describe(self) -> str:
        return f"{self.name} {self.arguments}"


@final
@frozen
class ToolEnded(Event):
    """A tool call returned `text` to the model."""

    name: str
    call_id: str
    arguments: str
    text: str
    is_error: bool

    def _describe(self) -> str:
        return f"{self.name} failed: {self.text}" if self.is_error else f"{self.name} finished"


@final
@frozen
class ChildEnded(Event):
    """The child ended. This comes once for each child."""

    outcome: Outcome

    def _describe(self) -> str:
        if isinstance(self.outcome, Succeeded):
            return "done"
        return f"{self.outcome.reason}: {self.outcome.error}"
