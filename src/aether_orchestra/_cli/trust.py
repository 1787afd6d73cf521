"""`aether-orchestra trust` and `check`, and asking at a terminal before work starts."""

import os
import sys
from pathlib import Path

import click

from aether_orchestra._cli.options import command, say
from aether_orchestra._cli.terminal import Terminal
from aether_orchestra._core.errors import SettingsError, UsageError
from aether_orchestra._core.questions import Question
from aether_orchestra._orchestra import project
from aether_orchestra._settings.powers import optional_powers, powers_of, require_trust
from aether_orchestra._settings.trust import LANGUAGE_SERVERS, Approvals, TrustError
from aether_orchestra._util.paths import real


@command
@click.option("--yes", "-y", is_flag=True, help="Approve without asking.")
@click.option("--revoke", is_flag=True, help="Withdraw all of this project's approvals.")
def trust(root: str, yes: bool, revoke: bool) -> None:
    """Show the powers that this project's files ask for, and approve them."""
    folder = real(Path(root))
    stored = Approvals(Approvals.of(folder, os.environ).file)
    if revoke:  # Broken settings must not stand in its way.
        stored.revoke()
        say(f"Nothing is approved for {folder} now.")
        return
    settings = project.load_project(folder)
    for problem in settings.problems:
        say(str(problem), err=True)
    powers = [*powers_of(settings), LANGUAGE_SERVERS]
    missing = stored.missing(powers)
    say(f"The project in {folder} asks to:")
    for power in powers:
        say(f"  {'new' if power in missing else 'approved':8}  {power}")
    if not missing:
        return
    if not yes and not sys.stdin.isatty():
        raise UsageError("Nothing was approved, as there is no terminal to ask at; add --yes")
    if not yes and not click.confirm("Do you trust it with that?"):
        say("Nothing was approved.")
        raise click.exceptions.Exit(1)
    stored.add(missing)
    say("Approved.")


@command
def check(root: str) -> None:
    """Validate the configuration and list its powers, without running any of it."""
    problems = project.check(root)
    for problem in problems:
        say(str(problem))
    errors = sum(problem.severity == "error" for problem in problems)
    warnings = sum(problem.severity == "warning" for problem in problems)
    _list_powers(root)
    say(f"Errors: {errors}. Warnings: {warnings}.")
    if errors:
        raise click.exceptions.Exit(2)


def _list_powers(root: str) -> None:
    """Those that are not among the warnings."""
    try:
        settings = project.load_project(root)
    except SettingsError:
        return
    optional = optional_powers(settings)
    powers = [*powers_of(settings), *optional]
    missing = settings.approvals.missing(powers)
    for power in powers:
        if power not in missing:
            say(f"approved: {power}")
        elif power in optional:
            say(f"note: `aether-orchestra trust` would {power}")


async def ask_for_trust(root: str) -> None:
    """Raises `TrustError` if the person at the terminal declines. With none, asks nothing."""
    if not os.isatty(2):
        return
    try:
        require_trust(project.load_project(root))
    except TrustError as error:
        answer = await Terminal().ask(
            Question(error.question, {"properties": {}}, agent_name="aether-orchestra")
        )
        if not answer or answer.action != "accept":
            raise
        error.approve()
