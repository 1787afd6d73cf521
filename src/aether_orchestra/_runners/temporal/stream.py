"""One-way streams of bytes through Temporal, so that machines need share nothing else.

A stream is a row of pages. A page is a workflow that no worker runs: its writer signals it, and its
reader follows its history. So delivery waits for no worker, and a terminated page takes no more.
A page is full well within Temporal's limits on a payload and on a history, so a stream has none.

All of this runs on the service's asyncio loop.
"""

from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta

from temporalio.client import Client
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

CALL_TIME = timedelta(seconds=10)
_CHUNK_BYTES = 250_000
_PAGE_CHUNKS = 500
_PAGE_BYTES = 8_000_000
# Pings fill a page sooner. This only clears up after processes that have died.
_PAGE_LIFE = timedelta(hours=2)


class Stream:
    """One end of it. Both ends count what passes, and so turn the page at the same chunk."""

    def __init__(self, client: Client, queue: str, name: str) -> None:
        self._client, self._queue, self._name = client, queue, name
        self._page = self._chunks = self._bytes = 0
        self._closed = False

    async def create(self) -> None:
        await self._create(0)

    async def write(self, data: bytes) -> None:
        for start in range(0, len(data), _CHUNK_BYTES):
            chunk, page = data[start : start + _CHUNK_BYTES], self._page
            if self._count(chunk):
                await self._create(self._page)
            handle = self._client.get_workflow_handle(self._id(page))
            await handle.signal("data", chunk, rpc_timeout=CALL_TIME)

    async def read(self, take: Callable[[bytes], None]) -> None:
        """Pass on every chunk, until either end closes the stream. Closed pages still read."""
        try:
            while not self._closed:
                await self._read_page(self._page, take)
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:  # past the namespace's retention
                raise

    async def _read_page(self, page: int, take: Callable[[bytes], None]) -> None:
        handle = self._client.get_workflow_handle(self._id(page))
        async for event in handle.fetch_history_events(wait_new_event=True):
            if event.HasField("workflow_execution_signaled_event_attributes"):
                signal = event.workflow_execution_signaled_event_attributes
                take(chunk := b"".join(each.data for each in signal.input.payloads))
                if self._count(chunk):
                    await self._terminate(page)
                    return
        self._closed = True

    async def close(self) -> None:
        if not self._closed:
            self._closed = True
            await self._terminate(self._page)

    def _count(self, chunk: bytes) -> bool:
        """Whether this chunk is its page's last."""
        self._chunks += 1
        self._bytes += len(chunk)
        if full := self._chunks >= _PAGE_CHUNKS or self._bytes >= _PAGE_BYTES:
            self._page, self._chunks, self._bytes = self._page + 1, 0, 0
        return full

    def _id(self, page: int) -> str:
        return f"{self._name}/{page}"

    async def _create(self, page: int) -> None:
        with suppress(WorkflowAlreadyStartedError):
            await self._client.start_workflow(
                "AetherOrchestraMail",
                id=self._id(page),
                task_queue=f"{self._queue}/mail",
                execution_timeout=_PAGE_LIFE,
                id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                rpc_timeout=CALL_TIME,
            )

    async def _terminate(self, page: int) -> None:
        with suppress(RPCError):  # the other end was first, or else the page will time out
            handle = self._client.get_workflow_handle(self._id(page))
            await handle.terminate(reason="finished", rpc_timeout=CALL_TIME)
