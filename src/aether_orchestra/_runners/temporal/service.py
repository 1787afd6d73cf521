"""A connection to Temporal. Its SDK needs asyncio, which gets a thread beside the trio engine."""

import asyncio
import logging
import math
import secrets
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import trio
from temporalio.client import Client, WorkflowFailureError
from temporalio.runtime import LogForwardingConfig, LoggingConfig, Runtime, TelemetryConfig
from temporalio.service import RPCError, TLSConfig

from aether_orchestra._runners.temporal.messages import Unavailable
from aether_orchestra._runners.temporal.stream import CALL_TIME, Stream
from aether_orchestra._runners.temporal.workflows import QUEUE_SECONDS, Child, Probe
from aether_orchestra._settings.temporal import TemporalSettings
from aether_orchestra._settings.variables import expand_tilde
from aether_orchestra._util.groups import first
from aether_orchestra._util.text import one_line

T = TypeVar("T")

_CONNECT_SECONDS = 5
_PROBE_SECONDS = 6
_TRUSTED_SECONDS = 5  # how long a probe's answer stands
# How soon a workflow's step goes to another worker, if the one that took it has died.
_STEP_TIME = timedelta(seconds=2)


@cache
def _runtime(logs: bool) -> Runtime:
    # Left alone, the SDK's core writes to stdout, in colour, and tells of every retry.
    forwarding = LogForwardingConfig(logging.getLogger("aether_orchestra"))
    told = LoggingConfig("error,temporalio_sdk_core=warn", forwarding)
    return Runtime(telemetry=TelemetryConfig(logging=told if logs else None))


class Service:
    """Methods raise `Unavailable` if the server cannot be used."""

    client: Client

    def __init__(
        self,
        settings: TemporalSettings,
        root: Path,
        environ: Mapping[str, str],
        loop: asyncio.AbstractEventLoop,
    ) -> None:
        self.queue = str(settings.task_queue)
        self.place = f"the Temporal server at {settings.address} (namespace {settings.namespace})"
        self._settings, self._root, self._environ, self._loop = settings, root, environ, loop
        self._probing = trio.Lock()
        self._probed = -math.inf
        self._failure: tuple[str, str] | None = None  # for which batch, and why

    async def call(self, function: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Await a coroutine on the SDK's loop. Cancelling this cancels that."""
        await trio.lowlevel.checkpoint_if_cancelled()
        token, ended = trio.lowlevel.current_trio_token(), trio.Event()

        def wake(_: object) -> None:
            with suppress(trio.RunFinishedError):
                token.run_sync_soon(ended.set)

        async def run() -> T:
            return await function()

        future = asyncio.run_coroutine_threadsafe(run(), self._loop)
        future.add_done_callback(wake)
        try:
            await ended.wait()
        finally:
            future.cancel()
        try:
            return future.result()
        except RPCError as error:
            raise Unavailable(f"{self.place} failed: {one_line(str(error), 400)}") from None

    async def connect(self, *, logs: bool = False) -> None:
        if hasattr(self, "client"):
            return
        settings, key = self._settings, self._key()
        tls = self._tls(key)
        cause = f"no answer in {_CONNECT_SECONDS} s"
        with trio.move_on_after(_CONNECT_SECONDS):
            try:
                self.client = await self.call(
                    lambda: Client.connect(
                        str(settings.address),
                        namespace=str(settings.namespace),
                        api_key=key,
                        tls=tls,
                        runtime=_runtime(logs),
                    )
                )
                return
            except (RuntimeError, ValueError) as error:
                cause = one_line(str(error), 400)
        raise Unavailable(
            f'{self.place} cannot be reached; start it, or correct "temporal" in orchestra.json. '
            f"The cause: {cause}"
        )

    async def require_worker(self, batch_id: str) -> None:
        """Children share one answer. A refusal holds for one batch: the next may follow a fix."""
        async with self._probing:
            stale = trio.current_time() > self._probed + _TRUSTED_SECONDS
            if stale or (self._failure and self._failure[0] != batch_id):
                try:
                    await self.connect()
                    await self._probe()
                    self._failure = None
                except Unavailable as error:
                    self._failure = (batch_id, str(error))
                self._probed = trio.current_time()
            if self._failure:
                raise Unavailable(self._failure[1])

    def streams(self, attempt: str) -> tuple[Stream, Stream]:
        """The one to the worker, and the one to the caller."""
        down, up = (f"aether-orchestra/{attempt}/to-{end}" for end in ("worker", "caller"))
        return Stream(self.client, self.queue, down), Stream(self.client, self.queue, up)

    async def offer(self, attempt: str) -> None:
        """Queue an attempt whose streams exist."""
        await self.call(
            lambda: self.client.start_workflow(
                Child.run,
                attempt,
                id=f"aether-orchestra/{attempt}",
                task_queue=self.queue,
                task_timeout=_STEP_TIME,
                rpc_timeout=CALL_TIME,
            )
        )

    async def dropped(self, attempt: str) -> bool:
        """Wait for an attempt to end. False if it has been queued for as long as one may."""
        handle = self.client.get_workflow_handle(f"aether-orchestra/{attempt}")
        with trio.move_on_after(QUEUE_SECONDS - 60) as patience, suppress(WorkflowFailureError):
            await self.call(handle.result)
        return not patience.cancelled_caught

    async def withdraw(self, attempt: str) -> None:
        handle = self.client.get_workflow_handle(f"aether-orchestra/{attempt}")
        with suppress(Unavailable):  # it has ended, or will for want of a caller
            await self.call(lambda: handle.terminate(reason="withdrawn", rpc_timeout=CALL_TIME))

    async def _probe(self) -> None:
        """One a second, as a machine that has vanished still takes one for each open poll."""
        started = False

        async def ask() -> None:
            nonlocal started
            handle = await self.call(
                lambda: self.client.start_workflow(
                    Probe.run,
                    id=f"aether-orchestra/probe/{secrets.token_hex(16)}",
                    task_queue=self.queue,
                    execution_timeout=timedelta(seconds=_PROBE_SECONDS),
                )
            )
            started = True
            with suppress(WorkflowFailureError):
                await self.call(handle.result)
                nursery.cancel_scope.cancel()

        try:
            with trio.move_on_after(_PROBE_SECONDS) as patience:
                async with trio.open_nursery() as nursery:
                    while True:
                        nursery.start_soon(ask)
                        await trio.sleep(1)
        except ExceptionGroup as group:
            raise first(group) from None
        if patience.cancelled_caught:
            raise Unavailable(
                f"no worker answered on the task queue {self.queue!r} of {self.place}; run "
                "`aether-orchestra worker` in a clone of this project"
                if started
                else f"{self.place} gave no answer in {_PROBE_SECONDS} s"
            )

    def _key(self) -> str | None:
        if (name := self._settings.api_key_env) is None:
            return None
        if not (key := self._environ.get(name, "").strip()):
            raise Unavailable(f"{name}, which temporal.apiKeyEnv names, is not set")
        if not (key.isascii() and key.isprintable()):
            raise Unavailable(f"{name} holds characters that no API key has")
        return key

    def _tls(self, key: str | None) -> TLSConfig | bool:
        own = self._settings
        given = any((own.tls_ca_file, own.tls_cert_file, own.tls_key_file, own.tls_server_name))
        if own.tls is False and given:
            raise Unavailable("temporal.tls is false, yet other tls keys are set; remove one side")
        if bool(own.tls_cert_file) != bool(own.tls_key_file):
            raise Unavailable("temporal.tlsCertFile and temporal.tlsKeyFile go together; set both")
        if not given:
            return bool(key) if own.tls is None else own.tls
        return TLSConfig(
            server_root_ca_cert=self._read("tlsCaFile", own.tls_ca_file),
            client_cert=self._read("tlsCertFile", own.tls_cert_file),
            client_private_key=self._read("tlsKeyFile", own.tls_key_file),
            domain=own.tls_server_name,
        )

    def _read(self, key: str, name: str | None) -> bytes | None:
        if name is None:
            return None
        try:
            return (self._root / expand_tilde(Path(name), self._environ)).read_bytes()
        except (OSError, ValueError) as error:
            raise Unavailable(f"temporal.{key} cannot be read: {error}") from None


@asynccontextmanager
async def open_service(
    settings: TemporalSettings, root: Path, environ: Mapping[str, str]
) -> AsyncIterator[Service]:
    """It is not yet connected."""
    ready: Future[tuple[asyncio.AbstractEventLoop, asyncio.Event]] = Future()

    async def idle() -> None:
        ready.set_result((asyncio.get_running_loop(), stop := asyncio.Event()))
        await stop.wait()

    thread = threading.Thread(target=lambda: asyncio.run(idle()), name="temporal", daemon=True)
    thread.start()
    loop, stop = ready.result()
    try:
        yield Service(settings, root, environ, loop)
    finally:
        loop.call_soon_threadsafe(stop.set)
        with trio.move_on_after(_CONNECT_SECONDS, shield=True):
            await trio.to_thread.run_sync(thread.join, abandon_on_cancel=True)
