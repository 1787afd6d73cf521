"""The runtime's messages, for a parent: it has tools, and no terminal of ours."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from aether_orchestra._core.errors import OrchestraError
from aether_orchestra._core.messages import Json

_COMMAND = re.compile(r"`aether-orchestra (\w+)[^`]*`")
_TOOLS = {
    "resume": "retry_subagents",
    "retry": "retry_subagents",
    "cancel": "cancel_subagents",
    "message": "message_subagent",
    "apply": "apply_subagent_changes",
    **dict.fromkeys(("list", "show", "watch", "diff"), "wait_subagents"),
}


def for_parent(message: str) -> str:
    """A command becomes its tool. One that has none, such as `trust`, is the user's to run."""
    return _COMMAND.sub(lambda it: _TOOLS.get(it[1], f"{it[0]} (for the user to run)"), message)


@contextmanager
def errors_for_parent() -> Iterator[None]:
    try:
        yield
    except OrchestraError as error:
        error.args = (for_parent(str(error)),)
        raise


def reword(result: Json) -> Json:
    """Change a result's errors and warnings in place."""
    if result.get("error"):
        result["error"] = for_parent(result["error"])
    if "warnings" in result:
        result["warnings"] = list(map(for_parent, result["warnings"]))
    for item in result.get("results") or result.get("items") or ():
        reword(item)
    return result
