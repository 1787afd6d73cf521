"""`aether-orchestra worker`."""

import logging
import os
import signal

import click
import trio

from aether_orchestra._cli.options import command, model_option, say
from aether_orchestra._cli.trust import ask_for_trust
from aether_orchestra._core.environment import BatchEnvironment
from aether_orchestra._core.errors import OrchestraError, SettingsError, SetupError
from aether_orchestra._orchestra.keys import public_environ
from aether_orchestra._orchestra.runtime import open_runtime
from aether_orchestra._program.agents import Program
from aether_orchestra._providers.catalog import key_variables
from aether_orchestra._settings.definitions import Settings
from aether_orchestra._util.groups import first, unwrapped


class _Log(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage(), err=True)


@command
@model_option
@click.option(
    "--slots",
    type=click.IntRange(1, 10_000),
    default=8,
    metavar="N",
    help="How many children to run at once, their descendants aside. Default: 8.",
)
def worker(root: str, model: str | None, slots: int) -> None:
    """Run children for the Temporal task queue that orchestra.json names.

    SIGTERM or Ctrl-C hands them back, to go on with another worker.
    """
    logger = logging.getLogger("aether_orchestra")
    logger.addHandler(_Log())
    logger.setLevel(logging.INFO)
    with unwrapped():
        trio.run(_work, root, model, slots)


async def _work(root: str, model: str | None, slots: int) -> None:
    from aether_orchestra._runners.temporal.messages import Unavailable
    from aether_orchestra._runners.temporal.runner import require_sdk
    from aether_orchestra._runners.temporal.worker_attempt import WorkerConfig

    await ask_for_trust(root)
    async with open_runtime(root, Program(model=model)) as runtime, trio.open_nursery() as nursery:
        for problem in runtime.reloader.problems:
            say(str(problem), err=True)
        reloader, settings, environ = runtime.reloader, runtime.settings, dict(os.environ)
        if settings.temporal is None:
            where = settings.root / ".aether" / "orchestra.json"
            raise SettingsError(f'a worker needs a valid "temporal" key in {where}')
        reloader.require_ready()

        async def latest() -> Settings:
            await reloader.refresh()
            try:
                reloader.require_ready()
            except SettingsError as error:
                raise SetupError(f"On the worker: {error}") from None
            return runtime.settings

        def build(under: Settings, owner: trio.Nursery) -> BatchEnvironment:
            # As after a reload, so that all children share the worker's own caps on concurrency.
            return reloader.build(under, owner).after_reload(reloader.current.environment)

        stop = trio.Event()
        await nursery.start(_stop_on_signal, stop)
        try:
            require_sdk()
            from aether_orchestra._runners.temporal.worker import serve

            secrets = reloader.current.environment.secrets
            public = public_environ(settings, environ, key_variables(settings.catalog), secrets)
            config = WorkerConfig(settings=latest, build=build, model=model)
            await serve(config, settings, environ, (public, secrets), slots, stop)
        except* Unavailable as group:
            raise OrchestraError(str(first(group))) from None
        nursery.cancel_scope.cancel()


async def _stop_on_signal(stop: trio.Event, task_status: trio.TaskStatus[None]) -> None:
    # Under nohup, a hangup must stay ignored.
    hangup = () if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else (signal.SIGHUP,)
    with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, *hangup) as signals:
        task_status.started()
        async for _ in signals:
            say("stopping: handing the children back to their callers", err=True)
            stop.set()
