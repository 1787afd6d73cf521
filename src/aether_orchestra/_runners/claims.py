"""Comparing a child's report with what it was seen to do."""

from aether_orchestra._agent.claims import judge
from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.outcomes import Job, Outcome
from aether_orchestra._runners.protocol import ChildRunner, Work, reviewed
from aether_orchestra._runners.services import Services
from aether_orchestra._settings.definitions import AgentDefinition


def with_claims(
    inner: ChildRunner, job: Job, agent: AgentDefinition, services: Services
) -> ChildRunner:
    async def review(work: Work[Outcome], _: Job, context: ChildContext) -> Outcome:
        outcome = await work()
        if outcome.report is not None:
            judge(outcome.report, context, services.settings.root, agent.prompts)
        return outcome

    return reviewed(inner, review)
