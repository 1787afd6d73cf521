"""Taking attempts from a task queue, until told to stop."""

import asyncio
import logging
import os
import re
import socket
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import Any

import trio
from temporalio import activity
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from aether_orchestra._bridge.link import Link
from aether_orchestra._git.command import find_repository
from aether_orchestra._runners.temporal.channel import open_channel
from aether_orchestra._runners.temporal.messages import Unavailable
from aether_orchestra._runners.temporal.service import Service, open_service
from aether_orchestra._runners.temporal.stream import CALL_TIME
from aether_orchestra._runners.temporal.worker_attempt import WorkerConfig, run_attempt
from aether_orchestra._runners.temporal.workflows import ACTIVITY, HEARTBEAT_SECONDS, Child, Probe
from aether_orchestra._runners.temporal.workspace import Clone, sweep
from aether_orchestra._settings.definitions import Settings
from aether_orchestra._util.secrets import Secrets

logger = logging.getLogger("aether_orchestra")


async def serve(
    config: WorkerConfig,
    settings: Settings,
    environ: Mapping[str, str],
    public: tuple[Mapping[str, str], Secrets],
    slots: int,
    stop: trio.Event,
) -> None:
    """Run up to `slots` children at once. On `stop`, hand them back to their callers and return.

    `public` is `environ` without its keys, and those keys. Raises `Unavailable`.
    """
    assert settings.temporal is not None
    clone = Clone(await find_repository(settings.root, public[0]))
    await sweep(public[0], settings.root)
    name = f"{os.getpid()}@{socket.gethostname()}"
    async with (
        open_service(settings.temporal, settings.root, environ) as service,
        trio.open_nursery() as nursery,
    ):
        await service.connect(logs=True)
        # A wrong namespace or key is told now, not at the first poll.
        asked = DescribeNamespaceRequest(namespace=service.client.namespace)
        describe = service.client.workflow_service.describe_namespace
        await service.call(lambda: describe(asked, timeout=CALL_TIME))

        async def attend(attempt: str) -> None:
            down, up = service.streams(attempt)
            async with open_channel(service, up, down, "w", public[1]) as channel:
                await run_attempt(config, clone, channel, name)

        link = Link(nursery)

        @activity.defn(name=ACTIVITY)
        async def take(attempt: str) -> None:
            if not re.fullmatch(r"[0-9a-f]{32}/[0-9a-f]{16}", attempt):
                raise ValueError("that is not the name of an attempt")
            beating = asyncio.create_task(_beat())
            try:
                # A cancelled attempt has told its caller, or has none: it is no failure.
                with suppress(asyncio.CancelledError):
                    await link.call(partial(attend, attempt))
            finally:
                beating.cancel()

        logger.info(
            "worker %s runs up to %d children from the task queue %r of %s",
            *(name, slots, service.queue, service.place),
        )
        await service.call(partial(_poll, service, take, slots, partial(link.call, stop.wait)))


async def _beat() -> None:
    while True:
        activity.heartbeat()
        await asyncio.sleep(HEARTBEAT_SECONDS)


async def _poll(
    service: Service,
    take: Callable[[str], Awaitable[None]],
    slots: int,
    stopped: Callable[[], Coroutine[Any, Any, None]],
) -> None:
    worker = Worker(
        service.client,
        task_queue=service.queue,
        workflows=[Child, Probe],
        activities=[take],
        workflow_runner=UnsandboxedWorkflowRunner(),
        # No workflow is tied to this worker, so none waits for it after its death.
        max_cached_workflows=0,
        max_concurrent_activities=slots,
        # Few, as each open poll of a machine that vanishes swallows one task.
        max_concurrent_activity_task_polls=1,
        max_concurrent_workflow_task_polls=2,
        max_heartbeat_throttle_interval=timedelta(seconds=HEARTBEAT_SECONDS),
    )
    running, told = asyncio.create_task(worker.run()), asyncio.create_task(stopped())
    await asyncio.wait([running, told], return_when=asyncio.FIRST_COMPLETED)
    told.cancel()
    if not running.done():
        await worker.shutdown()
    try:
        await running
    except RuntimeError as error:
        cause = error.__cause__ or error
        raise Unavailable(f"{service.place} cannot be polled: {cause}") from None
