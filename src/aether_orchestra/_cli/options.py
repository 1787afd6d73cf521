"""What every command shares: flags, error handling and safe output."""

import json
import os
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any, TextIO

import click

from aether_orchestra._core.errors import OrchestraError
from aether_orchestra._settings.ownership import find_project
from aether_orchestra._util.text import printable

INTERRUPTED = 130

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
model_option = click.option(
    "--model", metavar="MODEL", help="Use this provider:model or alias for every agent."
)


def say(text: str, *, err: bool = False) -> None:
    """Print text that may come from a model, a tool or a file."""
    try:
        click.echo(printable(text), err=err)
    except OSError:
        if not err:  # Work must not fail because the terminal that showed its progress has gone.
            raise


def is_screen(stream: TextIO | None) -> bool:
    """Whether the stream is a terminal that takes control sequences."""
    capable = os.environ.get("TERM", "").lower() not in ("", "dumb", "unknown")
    return capable and stream is not None and stream.isatty()


def say_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


def invocation(name: str, key: str) -> str:
    """A command for the user to type next, which finds the same project as this one."""
    root = click.get_current_context().params["root"]
    elsewhere = ["--dir", root] if Path(root) != find_project() else []
    return shlex.join(["aether-orchestra", name, key, *elsewhere])


def command(function: Callable[..., None]) -> click.Command:
    with_root = click.option(
        "--project-root",
        "--dir",
        "root",
        metavar="DIR",
        callback=lambda _context, _option, given: str(
            Path(given).absolute() if given else find_project()
        ),
        help="The folder that holds .aether/. Default: the nearest, from the current one up.",
    )
    return click.command(with_root(click.version_option(package_name="aether-orchestra")(function)))


class Group(click.Group):
    """Turns the caller's mistakes and Ctrl-C into messages and exit codes."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except OrchestraError as error:
            say(f"error: {error}", err=True)
            ctx.exit(2)
        except KeyboardInterrupt:
            ctx.exit(INTERRUPTED)
