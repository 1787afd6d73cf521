"""Reports on a terminal: wrapped to the window, with colour for what the runtime says."""

import click
from rich.console import Console
from rich.text import Text

from aether_orchestra._cli.display import MARGIN, ending, name_of, paragraphs
from aether_orchestra._core.messages import Json
from aether_orchestra._util.text import label, one_line, printable

_TONES = {"said": "", "seen": "dim", "good": "green", "warning": "yellow", "bad": "red"}
_STATUSES = {"success": "green", "error": "red"}


def show_children(items: list[Json]) -> None:
    console = Console(force_terminal=True)
    for item in items:
        name = f"{name_of(item)} {label(item['agentName'])}:"
        colour = _STATUSES.get(item["status"], "yellow")
        lines = [Text.assemble((name, "bold"), " ", (one_line(ending(item)), f"bold {colour}"))]
        for tone, text in paragraphs(item):
            whole = Text("\n".join(printable(text).splitlines()), _TONES[tone])
            for index, part in enumerate(whole.wrap(console, max(console.width - 4, 8))):
                # What the runtime's own line wraps onto the next can hold a model's words too.
                margin = MARGIN if tone == "said" else "  " * bool(index)
                lines.append(line := Text.assemble("  ", (margin, "dim"), part))
                line.rstrip()
        with console.capture() as captured:
            console.print(Text("\n").join(lines), soft_wrap=True)
        click.echo(captured.get())
