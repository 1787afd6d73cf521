"""Aether Orchestra's MCP server. It adds protocol to the library's public names, and no more."""

import gc
import os
import resource
import signal
import sys
from pathlib import Path
from typing import Literal

if sys.platform == "win32":
    import aether_orchestra  # noqa: F401 - It says what to use instead.

import click

from aether_orchestra_mcp.transports.http_address import open_endpoint
from aether_orchestra_mcp.transports.http_token import TOKEN_VARIABLE

__all__ = ["main"]


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "--project-root",
    "--dir",
    "root",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The folder that holds .aether/. Default: the nearest, from the host's folder up.",
)
@click.option("--model", metavar="MODEL", help="Run every agent on this provider:model.")
@click.option(
    "--http",
    metavar="[HOST:]PORT",
    help="Serve Streamable HTTP at /mcp. HOST is 127.0.0.1 by default, and port 0 takes a free "
    f"one. Callers need a token: {TOKEN_VARIABLE}, or else one that the server makes.",
)
@click.option(
    "--results",
    type=click.Choice(["short", "full"]),
    help="Short results are for a model to read, and full ones for a program. Default: short for "
    "the hosts that `install` knows.",
)
@click.option(
    "--host-timeout",
    type=click.FloatRange(0, min_open=True),
    metavar="SECONDS",
    help="When the host cancels a call. Calls answer before then, and the work goes on.",
)
@click.version_option(package_name="aether-orchestra", prog_name="aether-orchestra-mcp")
def main(
    root: Path | None,
    model: str | None,
    http: str | None,
    results: Literal["short", "full"] | None,
    host_timeout: float | None,
) -> None:
    """Serve sub-agents to an MCP host, on stdin and stdout or over HTTP."""
    # Outside `serve` nothing needs stopping, so Ctrl-C may simply end the process.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # The library runs as much at once as this allows, and macOS starts programs with 256.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < (wanted := 10_240 if hard == resource.RLIM_INFINITY else min(hard, 10_240)):
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))

    try:
        endpoint = None if http is None else open_endpoint(http, os.environ)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--http") from None
    if endpoint:  # Under this name, the library keeps it from children and from the journal.
        os.environ[TOKEN_VARIABLE] = endpoint.token.value

    # Imported late: mcp takes seconds to load, and --help should not. What loads stays for good,
    # so the cycle collector need never look at it.
    gc.disable()
    import trio

    from aether_orchestra_mcp.hosts import HostOptions
    from aether_orchestra_mcp.server import serve
    from aether_orchestra_mcp.transports.stderr import guard_stderr

    gc.freeze()
    gc.enable()
    guard_stderr()
    host = HostOptions(local=endpoint is None, results=results, timeout=host_timeout)
    sys.exit(trio.run(serve, root, model, host, endpoint))
