"""MCP over the pipes of a supervised process.

The SDK's own transport hides the exit status, reads lines of any length and takes seconds to
close, with a SIGKILL that would end the supervisor and spare the server.
"""

import json
import logging
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from subprocess import PIPE
from typing import Any

import anyio
import trio
from anyio.abc import ObjectReceiveStream, ObjectSendStream
from mcp import types
from mcp.shared.exceptions import ConnectionClosedError
from mcp.shared.message import SessionMessage

from aether_orchestra._process import Capture, describe_exit, open_process
from aether_orchestra._settings.definitions import StdioServer
from aether_orchestra._tools.mcp.errors import ServerError
from aether_orchestra._tools.mcp.relocation import relocated
from aether_orchestra._tools.mcp.transport import MAX_MESSAGE_BYTES, Transport
from aether_orchestra._tools.toolset import ToolEnvironment
from aether_orchestra._util.text import printable

_log = logging.getLogger(__name__)

_TAIL_BYTES = 2000
_MOST_OPENINGS = 16  # braces tried on one line
_EXIT_SECONDS = 5  # from a closed pipe to the exit status; it covers the supervisor's clean-up
_GOODBYE_SECONDS = 0.25  # from the end of its input to SIGTERM


class StdioTransport(Transport):
    def __init__(self, server: StdioServer, directory: Path, environment: ToolEnvironment) -> None:
        super().__init__()
        server = relocated(server, environment.settings.root, directory)
        self._argv = [server.command, *server.args]
        self._directory = Path(server.cwd)
        if not self._directory.is_dir():
            raise ServerError(f'has a "cwd", {server.cwd}, that is not a folder')
        self._env = {**environment.environ_in(directory), **dict(server.env)}
        self._logged = Capture(0, _TAIL_BYTES, secrets=environment.secrets)
        self._stderr_ended = trio.Event()

    def explain(self, error: BaseException) -> str | None:
        if isinstance(error, ConnectionClosedError):
            return self.ending
        return f"could not be run: {error}" if isinstance(error, OSError) else None

    def last_words(self) -> str:
        text = printable(self._logged.text()).strip()
        return f". Its last output:\n{text}" if text else ""

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Any]:
        async with open_process(
            self._argv, cwd=self._directory, env=self._env, stdin=PIPE
        ) as process:
            assert process.stdin is not None
            deliver, incoming = anyio.create_memory_object_stream[SessionMessage]()
            # Unbounded, so that a server that has stopped reading cannot hold up a cancellation.
            outgoing, queued = anyio.create_memory_object_stream[SessionMessage](math.inf)
            try:
                with deliver, incoming, outgoing, queued:
                    async with trio.open_nursery() as pumps:
                        pumps.start_soon(self._drain, process)
                        pumps.start_soon(self._read, process, deliver)
                        pumps.start_soon(self._write, process, queued, deliver)
                        yield incoming, outgoing
                        pumps.cancel_scope.cancel()
            finally:
                # Shielded, briefly: the end of its input is a server's cue to save its state.
                with trio.move_on_after(_GOODBYE_SECONDS, shield=True):
                    await process.stdin.aclose()
                    await process.wait()

    async def _drain(self, process: trio.Process) -> None:
        await self._logged.drain(process.stderr)
        self._stderr_ended.set()

    async def _read(self, process: trio.Process, deliver: ObjectSendStream[SessionMessage]) -> None:
        assert process.stdout is not None
        pending = bytearray()
        async with deliver:
            async for chunk in process.stdout:
                pending += chunk
                if b"\n" in chunk:
                    *lines, pending = pending.split(b"\n")
                    for line in lines:
                        await self._deliver(line, deliver)
                elif len(pending) > MAX_MESSAGE_BYTES:
                    self.end(f"sent a message of more than {MAX_MESSAGE_BYTES >> 20} MiB")
                    return
            await self._deliver(pending, deliver)
            await self._end_with_exit(process, "closed its output")

    async def _deliver(self, line: bytearray, deliver: ObjectSendStream[SessionMessage]) -> None:
        if message := _parse(line.decode(errors="replace")):
            try:
                await deliver.send(SessionMessage(message))
            except (anyio.BrokenResourceError, anyio.ClosedResourceError):
                _log.debug("%s answered after its connection had closed", self._argv[0])
        elif line.strip():
            noise = self._logged.secrets.hide(line.decode(errors="replace"))
            _log.debug("%s printed %r", self._argv[0], noise[:200])
            self._logged.add(f"{noise}\n".encode())

    async def _write(
        self,
        process: trio.Process,
        queued: ObjectReceiveStream[SessionMessage],
        deliver: ObjectSendStream[SessionMessage],
    ) -> None:
        assert process.stdin is not None
        try:
            async for item in queued:
                line = item.message.model_dump_json(by_alias=True, exclude_unset=True)
                await process.stdin.send_all(f"{line}\n".encode())
        except trio.BrokenResourceError:
            async with deliver:
                await self._end_with_exit(process, "closed its input")

    async def _end_with_exit(self, process: trio.Process, otherwise: str) -> None:
        with trio.move_on_after(_EXIT_SECONDS):
            await process.wait()
            await self._stderr_ended.wait()
        code = process.returncode
        self.end((otherwise if code is None else describe_exit(code)) + self.last_words())


def _find_message(line: str) -> dict[str, Any] | None:
    """Noise that lacks a newline shares a message's line, and may hold braces or JSON itself."""
    end = 0
    for _ in range(_MOST_OPENINGS):
        if (start := line.find("{", end)) < 0:
            break
        try:
            data, end = json.JSONDecoder().raw_decode(line, start)
        except (ValueError, RecursionError):
            end = start + 1
        else:
            if "jsonrpc" in data:
                return dict(data)
    return None


def _parse(line: str) -> types.JSONRPCMessage | None:
    """The message on a line, or None for noise."""
    if (data := _find_message(line)) is None:
        return None
    try:
        return types.jsonrpc_message_adapter.validate_python(data, by_name=False)
    except ValueError:
        if "method" in data or type(data.get("id")) not in (int, str):
            return None
        # Its caller would otherwise wait for an answer that has already come.
        error = types.ErrorData(code=types.PARSE_ERROR, message="the response was malformed")
        return types.JSONRPCError(jsonrpc="2.0", id=data["id"], error=error)
