"""Errors, sorted by who can act on them."""

from typing import Literal, TypeAlias

from aether_orchestra._core.messages import Tokens
from aether_orchestra._core.outcomes import LimitReason
from aether_orchestra._util.text import one_line

REFUSED = "It was not allowed to"  # how the warning of each refused permission begins


class OrchestraError(Exception):
    """Something that the caller can mend. It is raised before any work starts."""


class SettingsError(OrchestraError):
    """The configuration cannot be used. The message names the file, the place and the fix."""


class UsageError(OrchestraError, ValueError):
    """The arguments of a call are wrong."""


class JournalError(OrchestraError):
    """The journal cannot be read or written. The message names the file, the cause and the fix."""


class WorktreeError(OrchestraError):
    """git or the disk refused a step with a worktree or its changes. The message says why."""


class SetupError(Exception):
    """One child cannot start, for want of a key or a file, say. It ends as `setup_failed`."""


class Interruption(Exception):
    """A passing cause, such as a full disk, stops one child. It ends as `interrupted`."""


class ToolError(Exception):
    """The model's mistake, or a tool's failure. The message goes back to the model."""


class NotAllowed(ToolError):
    """A call that the child may not make. Its result gets `warning`, so that no report hides it."""

    def __init__(self, message: str, *, what: str, why: str) -> None:
        super().__init__(message)
        self.warning = f"{REFUSED} {one_line(what, 200)}: {why}"


class Unanswered(ToolError):
    """No person answered a question. The message says why, as the end of a sentence."""


class LimitReached(Exception):
    """A limit forbids the request that a child was about to make."""

    def __init__(self, reason: LimitReason, message: str) -> None:
        super().__init__(message)
        self.reason = reason


Fault: TypeAlias = Literal[
    "transient", "throttled", "empty", "quota", "overflow", "refused", "fatal"
]


class ModelError(Exception):
    """A model request that gave no usable turn.

    `fault` says what could help: `transient`, `throttled` and `empty` (a turn with neither text
    nor calls) another attempt, after `retry_after` seconds if the provider named a time;
    `overflow` a shorter history; the others nothing. `accepted` is true if the provider may have
    billed the request, and `tokens` is what it said that it used.
    """

    def __init__(
        self,
        message: str,
        fault: Fault = "fatal",
        *,
        retry_after: float | None = None,
        accepted: bool = False,
        tokens: Tokens | None = None,
    ) -> None:
        super().__init__(message)
        self.fault = fault
        self.retry_after = retry_after
        self.accepted = accepted
        self.tokens = tokens
