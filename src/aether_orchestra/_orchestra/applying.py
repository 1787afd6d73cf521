"""An apply's check and its follow-ups, which need an open project."""

from functools import partial

import trio

from aether_orchestra._core.errors import UsageError
from aether_orchestra._core.outcomes import Succeeded
from aether_orchestra._core.questions import OnQuestion
from aether_orchestra._git.applying import RunCheck
from aether_orchestra._orchestra.batches import Batches
from aether_orchestra._orchestra.reloading import SettingsReloader
from aether_orchestra._runners.merged_check import check_merged
from aether_orchestra._runners.stack import AgentRunner
from aether_orchestra._settings.checks import unknown_check


async def named_check(reloader: SettingsReloader, name: object) -> RunCheck:
    """Raises `UsageError` or `SettingsError`."""
    await reloader.refresh()
    await reloader.environment().find_secrets()
    settings, runner = reloader.current.settings, reloader.environment().runner
    if not isinstance(name, str) or name not in settings.checks:
        raise UsageError(unknown_check(str(name), settings.checks))
    reloader.require_ready()
    assert isinstance(runner, AgentRunner)
    return partial(check_merged, runner.services, name)


async def follow_up(
    batches: Batches, on_question: OnQuestion | None, child_id: str, message: str
) -> str | None:
    """Why the child did not succeed, if it did not. Cancelling this stops it."""
    try:
        batch = await batches.message(child_id, message, on_question)
    except UsageError as error:
        return str(error)
    try:
        outcome = await batch.wait_for(child_id)
    finally:
        batch.cancel(child_id)
        with trio.CancelScope(shield=True):  # A cancelled child's clean-up has its own bound.
            await batch.wait_for(child_id)
    return None if isinstance(outcome, Succeeded) else outcome.error
