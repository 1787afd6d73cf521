"""The workflows that workers run. Retries are the caller's, as it holds the checkpoints."""

from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

ACTIVITY = "aether-orchestra-attempt"
HEARTBEAT_SECONDS = 2
QUEUE_SECONDS = 1800


@workflow.defn(name="AetherOrchestraChild", sandboxed=False)
class Child:
    """Gives one attempt at a child to the next worker with room for it."""

    @workflow.run
    async def run(self, attempt: str) -> None:
        await workflow.execute_activity(
            ACTIVITY,
            attempt,
            schedule_to_start_timeout=timedelta(seconds=QUEUE_SECONDS),
            # The child's own limit ends it long before, and so does its caller's silence.
            start_to_close_timeout=timedelta(days=365),
            heartbeat_timeout=timedelta(seconds=6 * HEARTBEAT_SECONDS),
            retry_policy=RetryPolicy(maximum_attempts=1),
        )


@workflow.defn(name="AetherOrchestraProbe", sandboxed=False)
class Probe:
    """Ends at once if any worker lives, however busy. Temporal lists dead pollers for minutes."""

    @workflow.run
    async def run(self) -> None:
        return
