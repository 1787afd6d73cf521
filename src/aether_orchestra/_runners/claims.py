"""Comparing a child's report with what it was seen to do."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from aether_orchestra._agent.claims import judge
from aether_orchestra._core.batch_state import BatchState
from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.messages import UserMessage
from aether_orchestra._core.outcomes import Failed, Job, Outcome, Succeeded, UnsupportedClaim
from aether_orchestra._git.status import read_small
from aether_orchestra._runners.protocol import ChildRunner, Work, reviewed
from aether_orchestra._runners.services import Services
from aether_orchestra._settings.definitions import AgentDefinition
from aether_orchestra._tools.changes import ChangeWatcher
from aether_orchestra._util.text import one_line

_MOST_LISTED = 20
_CORRECTION = """\
Your report lists changes that are not there:
{claims}

Make them now, or correct the report: list as modified only what is changed, and make "outcome" \
"partial" or "blocked" if the task is not done. Then send your whole report again."""


def with_claims(
    inner: ChildRunner, job: Job, agent: AgentDefinition, services: Services
) -> ChildRunner:
    """A claim of a change that is not there goes back to the child once, and then fails it."""
    return reviewed(inner, partial(_review, agent, services))


async def _review(
    agent: AgentDefinition, services: Services, work: Work[Outcome], _: Job, context: ChildContext
) -> Outcome:
    state, root = context.state, services.settings.root
    watcher = services.tools.shared_in(context.directory, ChangeWatcher)
    while (outcome := await work()).report is not None:
        tree = watcher.tree_of(context.directory)
        false = await judge(outcome.report, context, root, agent.prompts, tree)
        if not (false and isinstance(outcome, Succeeded)):
            break
        if state.actions.names("corrected"):
            paths = one_line(", ".join(claim.path for claim in false), 200)
            error = f"The child kept claiming changes that are not there: {paths}"
            return Failed("unsupported_claim", error, outcome.report)
        state.record_report(outcome.report)
        state.actions.note("corrected")  # It reaches the journal with the message.
        await context.transcript.append(_correction(false))
    if (batch := services.tools.live.get(context.batch_id)) and context.directory == root:
        _warn_of_undoing(batch, context)
    return outcome


def _warn_of_undoing(batch: BatchState, context: ChildContext) -> None:
    """A sibling that has ended cannot be sent back, so the child that undid its work tells."""
    if not (changed := set(context.state.actions.names("changed"))):
        return
    for slot in (each for task in batch.slots for each in task.items or [task]):
        if not isinstance(slot.outcome, Succeeded) or slot.outcome.changes:
            continue
        versions, undone = slot.child.actions.versions, []
        for name in sorted(changed.intersection(versions)):
            with suppress(OSError):
                if versions[name].is_undone_in(read_small(context.directory / name)):
                    undone.append(name)
        if undone:
            names = one_line(", ".join(undone), 400)
            context.warn(f"It undid what {slot.title} had reported as done, in: {names}")


def _correction(claims: Sequence[UnsupportedClaim]) -> UserMessage:
    lines = [f"- {one_line(each.path)}: {each.why}" for each in claims[:_MOST_LISTED]]
    if len(claims) > _MOST_LISTED:
        lines.append(f"- and {len(claims) - _MOST_LISTED} more")
    return UserMessage(_CORRECTION.format(claims="\n".join(lines)))
