"""`aether-orchestra show`."""

import sys
from collections.abc import Iterator
from pathlib import Path
from textwrap import indent

import click
import trio

from aether_orchestra._cli.display import child_text, facts, local_time, quoted
from aether_orchestra._cli.options import command, json_option, say, say_json
from aether_orchestra._cli.page import page
from aether_orchestra._cli.page_diffs import read_diffs
from aether_orchestra._cli.summary import show_next_steps, show_total
from aether_orchestra._cli.transcript import parts
from aether_orchestra._cli.tree import Node, nodes_of
from aether_orchestra._core.errors import UsageError
from aether_orchestra._delegation.result import batch_result
from aether_orchestra._git.recalling import recall_changes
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
    """Show a batch as it stands, or a child with its transcript."""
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
    ended = (slot.outcome for slot in batch.every_slot() if slot.outcome)
    diffs = await read_diffs(root, [each.child_id for each in ended if each.changes], batch.id)
    data = "".join(page(stored, batch, key, diffs)).encode()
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
        if stored.live and stored.process_id:
            say(f"running in process {stored.process_id}")
        if stored.parent_id:
            say(f"spawned by child {stored.parent_id}")
        for warning in stored.warnings:
            say(f"warning: {warning}")
        say("")
        for top in nodes_of(stored, batch):
            if key == stored.id:
                await _show_child(journal, top, stored.id, "", transcripts)
            for node in top.with_all_below():
                if key == node.stored.child_id:
                    await _show_child(journal, node, None, "", transcripts or not node.stored.items)
    if key == stored.id:
        show_total(result)
        if not stored.parent_id:
            show_next_steps(result)


async def _show_child(
    journal: SqliteJournal, node: Node, batch_id: str | None, margin: str, transcripts: bool
) -> None:
    """A child, and beneath it those that it spawned in this batch, or in any."""
    item, child_id, deeper = node.item, node.stored.child_id, margin + "    "
    details = [facts(item)]
    if node.attempt:
        details.insert(0, f"attempt {node.attempt}, which a retry replaced")
    if node.after:
        details.append(f"after {', '.join(title for title, _ in node.after)}")
    say(indent(child_text(item, *details, indented=len(margin)), margin))
    if transcripts and node.stored.job.each is None:
        for paragraph in _transcript(await journal.entries(child_id), len(margin) + 2):
            say(indent(paragraph, margin + "  "))
        say("")
    for nested in await journal.spawned(child_id, batch_id):
        for inner in nodes_of(nested, batch_of(nested), item["taskId"]):
            await _show_child(journal, inner, nested.id, deeper, transcripts)
    for below in node.below:
        await _show_child(journal, below, batch_id, deeper, transcripts)


def _transcript(entries: tuple[StoredEntry, ...], indented: int) -> Iterator[str]:
    for part in parts(entries):
        text = part.text + "".join(f"\n[{image.media_type}]" for image in part.images)
        yield f"{local_time(part.at)} {part.title}\n{quoted(text.rstrip(), indented)}"
