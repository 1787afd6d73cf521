"""`aether-orchestra show`."""

import sys
from collections.abc import Iterator
from pathlib import Path
from textwrap import indent

import click
import trio

from aether_orchestra._cli.display import child_text, local_time, quoted, total_line
from aether_orchestra._cli.options import command, json_option, say, say_json
from aether_orchestra._cli.page import page
from aether_orchestra._cli.transcript import parts
from aether_orchestra._core.errors import UsageError
from aether_orchestra._core.messages import Json
from aether_orchestra._delegation.result import batch_result
from aether_orchestra._git.applying import recall_changes
from aether_orchestra._journal import SqliteJournal
from aether_orchestra._journal.reading import StoredEntry
from aether_orchestra._journal.restore import batch_of
from aether_orchestra._orchestra.history import open_history, open_store


@command
@click.argument("key", metavar="ID")
@click.option("--transcripts", is_flag=True, help="With a batch: every child's transcript too.")
@click.option(
    "--html",
    is_flag=True,
    help="One web page with a timeline and the transcripts. On a terminal, it goes to a file.",
)
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, readable=False, path_type=Path),
    help="With --html: the file to write.",
)
@json_option
def show(
    root: str, key: str, transcripts: bool, html: bool, output: Path | None, as_json: bool
) -> None:
    """Show a batch as it stands, or a child with its transcript.

    The start of an id is enough, if no other id starts that way.
    """
    if html and as_json:
        raise click.UsageError("Give --html or --json, not both.")
    if output and not html:
        raise click.UsageError("--output needs --html.")
    if html:
        trio.run(_write_page, root, key, output)
    else:
        trio.run(_show, root, key, transcripts, as_json)


async def _write_page(root: str, key: str, output: Path | None) -> None:
    async with open_history(root) as journal:
        key = await journal.complete(key)
        stored = await journal.batch(key, whole=True)
    batch = batch_of(stored)
    await recall_changes(open_store(), batch)
    data = "".join(page(stored, batch, key)).encode()
    if output is None and not sys.stdout.isatty():
        click.echo(data, nl=False)
        return
    output = output or Path(f"batch-{stored.id[:8]}.html")
    try:
        output.write_bytes(data)
    except OSError as error:
        raise UsageError(f"cannot write {output}: {error.strerror}") from None
    say(f"Wrote {output.absolute()}", err=True)


async def _show(root: str, key: str, transcripts: bool, as_json: bool) -> None:
    async with open_history(root) as journal:
        key = await journal.complete(key)
        stored = await journal.batch(key)
        batch = batch_of(stored)
        await recall_changes(open_store(), batch)
        result = batch_result(batch.handle)
        if as_json:
            say_json(result)
            return
        say(f"batch {stored.id}, started {local_time(stored.created_at)} in {stored.root}")
        if stored.parent_id:
            say(f"spawned by child {stored.parent_id}")
        for warning in stored.warnings:
            say(f"warning: {warning}")
        say("")
        for item in result["results"]:
            if key == stored.id:
                await _show_child(journal, item, stored.id, "", transcripts)
            elif key == item["childId"]:
                await _show_child(journal, item, None, "", transcripts=True)
        if key == stored.id:
            say(total_line(result))


async def _show_child(
    journal: SqliteJournal, item: Json, batch_id: str | None, margin: str, transcripts: bool
) -> None:
    """A child, and beneath it those that it spawned in this batch, or in any."""
    say(indent(child_text(item, details=True, indented=len(margin)), margin))
    if transcripts:
        for paragraph in _transcript(await journal.entries(item["childId"]), len(margin) + 2):
            say(indent(paragraph, margin + "  "))
        say("")
    for nested in await journal.spawned(item["childId"], batch_id):
        for inner in batch_result(batch_of(nested).handle)["results"]:
            inner["taskId"] = f"{item['taskId']}/{inner['taskId']}"
            await _show_child(journal, inner, nested.id, margin + "    ", transcripts)


def _transcript(entries: tuple[StoredEntry, ...], indented: int) -> Iterator[str]:
    for part in parts(entries):
        text = part.text + "".join(f"\n[{image.media_type}]" for image in part.images)
        yield f"{local_time(part.at)} {part.title}\n{quoted(text.rstrip(), indented)}"
