"""`aether-orchestra watch`, `cancel` and `message`, for a batch of any process."""

import os
from contextlib import suppress
from datetime import UTC, datetime

import click
import trio

from aether_orchestra._cli.foreground import run_in_foreground
from aether_orchestra._cli.options import (
    INTERRUPTED,
    command,
    invocation,
    json_option,
    say,
    say_json,
)
from aether_orchestra._cli.progress import show_progress
from aether_orchestra._cli.request import text_or_stdin
from aether_orchestra._cli.summary import counts_line, show_result
from aether_orchestra._cli.terminal import Terminal
from aether_orchestra._core.batch_state import BatchState
from aether_orchestra._core.errors import SettingsError
from aether_orchestra._delegation.jobs import check_message
from aether_orchestra._delegation.result import batch_result
from aether_orchestra._git.recalling import recall_changes
from aether_orchestra._orchestra.history import follow_batch, open_history, open_store
from aether_orchestra._orchestra.keys import public_environ
from aether_orchestra._orchestra.project import load_project
from aether_orchestra._orchestra.runtime import Runtime
from aether_orchestra._providers.catalog import key_variables
from aether_orchestra._util.secrets import Secrets

_STOP_SECONDS = 30


@command
@click.argument("key", metavar="ID")
@json_option
def watch(root: str, key: str, as_json: bool) -> None:
    """Follow a batch or a child, answer its questions, and end as `run` does.

    Leaving with Ctrl-C stops nothing.
    """
    key = trio.run(_whole_id, root, key)
    try:
        raise click.exceptions.Exit(trio.run(_watch, root, key, as_json))
    except KeyboardInterrupt:
        say(f"\nIt goes on. To stop it: {invocation('cancel', key)}", err=True)
        raise click.exceptions.Exit(INTERRUPTED) from None


async def _whole_id(root: str, key: str) -> str:
    async with open_history(root) as journal:
        return await journal.complete(key)


async def _watch(root: str, key: str, as_json: bool) -> int:
    terminal = Terminal()
    async with open_history(root) as journal:
        journal.hide(_keys(root))  # An answer goes through the journal.
        async with follow_batch(journal, key, terminal.ask) as batch:
            child_id = None if key == batch.id else key
            say(f"batch {batch.id}", err=True)
            if not batch.done:
                age = (datetime.now(UTC) - batch.created_at).total_seconds()
                await show_progress(batch, terminal, child_id, age)
            await recall_changes(open_store(), batch)
            result = batch_result(batch.handle, child_id)
    return show_result(result, as_json)


def _keys(root: str) -> Secrets:
    secrets = Secrets()
    with suppress(SettingsError):  # Broken settings must not stand in the way of watching.
        settings = load_project(root)
        public_environ(settings, os.environ, key_variables(settings.catalog), secrets)
    return secrets


@command
@click.argument("key", metavar="ID")
def cancel(root: str, key: str) -> None:
    """Stop a batch or one child, whichever process runs it. Finished results stay."""
    raise click.exceptions.Exit(trio.run(_cancel, root, key))


async def _cancel(root: str, key: str) -> int:
    async with open_history(root) as journal:
        key = await journal.complete(key)
        async with follow_batch(journal, key) as batch:
            child_id = None if key == batch.id else key
            slot = batch.slot(child_id) if child_id else None
            name = f"{slot.title} (child {key})" if slot else f"batch {key}"
            if batch.done or (slot and slot.outcome):
                say(f"{name} has already ended: {counts_line(batch, child_id)}")
                return 0
            batch.cancel(child_id)
            with trio.move_on_after(_STOP_SECONDS):
                await (batch.wait_for(child_id) if child_id else batch.wait())
                say(f"{name} has stopped: {counts_line(batch, child_id)}")
                return 0
    say(
        f"{name} has not stopped after {_STOP_SECONDS} s. Its process, which `show` names, may be "
        "suspended. It gets the request when it goes on.",
        err=True,
    )
    return 1


@command
@click.argument("key", metavar="CHILD")
@click.argument("text")
@json_option
def message(root: str, key: str, text: str, as_json: bool) -> None:
    """Steer a running child before its next turn, whichever process runs it.

    An ended child goes on from its history in a new batch, which prints as `run` does.
    A TEXT of - is stdin.
    """
    text = check_message(text_or_stdin(text))
    raise click.exceptions.Exit(trio.run(_message, root, key, text, as_json))


async def _message(root: str, key: str, text: str, as_json: bool) -> int:
    async with open_history(root) as journal:
        key = await journal.complete(key)
        stored = await journal.batch(key)
    if key == stored.id and len(stored.children) == 1:
        key = stored.children[0].child_id

    async def begin(runtime: Runtime) -> BatchState | None:
        batch = await runtime.batches.message(key, text, None)
        if not batch.is_copy:
            say(f"batch {batch.id}", err=True)
            return batch
        if as_json:
            say_json(batch_result(batch.handle, key))
        else:
            say(f"{batch.slot(key).title} (child {key}) will read it before its next turn.")
        return None

    return await run_in_foreground(begin, root, stored.options.model or stored.model, as_json)
