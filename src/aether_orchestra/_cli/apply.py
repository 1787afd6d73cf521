"""`aether-orchestra apply`."""

from pathlib import Path

import click
import trio

from aether_orchestra._cli.options import command, json_option, say, say_json
from aether_orchestra._core.errors import UsageError
from aether_orchestra._git.applying import apply_changes
from aether_orchestra._orchestra.history import open_store
from aether_orchestra._util.groups import unwrapped


@command
@click.argument("child")
@json_option
def apply(root: str, child: str, as_json: bool) -> None:
    """Merge the changes of a child that had a worktree into your files: all of them, or none.

    The start of its id is enough, if no other starts that way. A conflict exits with 1.
    """
    store = open_store()
    found = [each for each in store.ids() if child and each.startswith(child)] or [child]
    if len(found) > 1:
        raise UsageError(f"several ids start with {child!r}: {', '.join(found[:5])}")
    with unwrapped():
        result = trio.run(apply_changes, store, found[0], Path(root).resolve())
    if as_json:
        say_json(result.as_json())
    elif result.conflicts:
        say("\n  ".join(["Nothing was changed, as these conflict:", *result.conflicts]))
    elif result.files:
        say("\n  ".join(["Applied:", *result.files]))
    else:
        say("There was nothing to change.")
    if not result.applied:
        raise click.exceptions.Exit(1)
