"""JSON-RPC with an agent's process, one message to a line.

There is no reader task. Whoever waits for a result handles what comes before it, in order, so an
agent that writes faster than we record is held up by its pipe and costs no memory.
"""

import json
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from itertools import count
from pathlib import Path
from subprocess import PIPE
from typing import Any, TypeAlias

import trio

from aether_orchestra._core.messages import Json
from aether_orchestra._process import describe_exit, open_process
from aether_orchestra._process.capture import Capture
from aether_orchestra._util.groups import unwrapped
from aether_orchestra._util.json_values import too_deep
from aether_orchestra._util.secrets import Secrets
from aether_orchestra._util.text import one_line

MAX_LINE_BYTES = 32 * 1024 * 1024
_BANNER_LINES = 20
_BANNER_SECONDS = 20
_EXIT_SECONDS = 1

# Gets a request or a notification. For a request, None says that the method is not offered.
Handler: TypeAlias = Callable[[str, Json], Awaitable[Json | None]]


class Broken(Exception):
    """The process is of no more use. The message follows the agent's name in a sentence."""


class Rejected(Exception):
    """The agent answered a request with an error."""

    def __init__(self, error: Json) -> None:
        data = error.get("data")
        details = "" if not data else f" {json.dumps(data, ensure_ascii=False)}"
        super().__init__(one_line(f"{error.get('message') or 'an error'}{details}", 600))
        self.code = error.get("code")


def as_object(value: object) -> Json:
    """Another program's JSON is read leniently: what has the wrong type counts as absent."""
    return value if isinstance(value, dict) else {}


def as_objects(value: object) -> list[Json]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def as_text(value: object) -> str:
    return value if isinstance(value, str) else ""


class Connection:
    """Every method but `close` raises `Broken`."""

    def __init__(self, process: trio.Process, stderr: Capture) -> None:
        self._process, self._stderr = process, stderr
        self._numbers = count(1)
        self._buffer, self._searched = bytearray(), 0
        self._banner: list[str] | None = []  # what it printed before its first message
        self._interrupted: Json | None = None  # its request, if the answer to that was cut short
        self._trouble: str | None = None

    async def call(self, method: str, params: Json, handle: Handler) -> Json:
        """Raises `Rejected`."""
        return await self.result(await self.begin(method, params), handle)

    async def begin(self, method: str, params: Json) -> int:
        await self._send(id=(number := next(self._numbers)), method=method, params=params)
        return number

    async def notify(self, method: str, params: Json) -> None:
        await self._send(method=method, params=params)

    async def result(self, number: int | None, handle: Handler) -> Json:
        """Raises `Rejected`. It can be called again after a cancellation or an error."""
        while True:
            message = self._interrupted or await self._receive()
            if "method" not in message:
                if number is None or message["id"] != number:
                    continue
                if message.get("error") is not None:
                    raise Rejected(as_object(message["error"]))
                return as_object(message.get("result"))
            self._interrupted = message if "id" in message else None
            result = await handle(as_text(message["method"]), as_object(message.get("params")))
            self._interrupted = None
            if "id" in message and result is None:
                await self._send(id=message["id"], error={"code": -32601, "message": "Not offered"})
            elif "id" in message:
                await self._send(id=message["id"], result=result)

    def abandon(self, why: str) -> Broken:
        self._trouble = self._trouble or why
        return Broken(self._trouble)

    async def close(self) -> None:
        """Give it a moment to save its conversation. The supervisor ends what remains."""
        assert self._process.stdin
        # Shielded: a cancelled child can be followed up. `_EXIT_SECONDS` bounds it.
        with trio.move_on_after(0 if self._trouble else _EXIT_SECONDS, shield=True):
            await self._process.stdin.aclose()
            await self._process.wait()

    async def _send(self, **message: Any) -> None:
        assert self._process.stdin
        if self._trouble:
            raise Broken(self._trouble)
        await trio.lowlevel.checkpoint_if_cancelled()
        # If it has gone, the next read says how.
        with suppress(trio.BrokenResourceError):
            await self._process.stdin.send_all(
                json.dumps({"jsonrpc": "2.0"} | message).encode() + b"\n"
            )

    async def _receive(self) -> Json:
        while True:
            with trio.move_on_after(_BANNER_SECONDS if self._banner else math.inf) as patience:
                line = await self._line()
            if patience.cancelled_caught:
                raise self._garbage()
            with suppress(ValueError, RecursionError):
                message = as_object(json.loads(line.decode(errors="replace")))
                if ("method" in message or "id" in message) and not too_deep(message):
                    self._banner = None
                    return message
            if text := one_line(line[:2000].decode(errors="replace"), 200):
                late = self._banner is None or len(self._banner) >= _BANNER_LINES
                self._banner = [*(self._banner or ()), text]
                if late:
                    raise self._garbage()

    def _garbage(self) -> Broken:
        assert self._banner
        return self.abandon(f"wrote what is no ACP message: {self._banner[0]!r}")

    async def _line(self) -> bytearray:
        assert self._process.stdout
        if self._trouble:
            raise Broken(self._trouble)
        await trio.lowlevel.checkpoint_if_cancelled()
        while (end := self._buffer.find(b"\n", self._searched)) < 0:
            if (searched := len(self._buffer)) > MAX_LINE_BYTES:
                raise self.abandon(f"wrote a line of more than {MAX_LINE_BYTES >> 20} MB")
            self._searched = searched
            if not (chunk := await self._process.stdout.receive_some()):
                raise await self._ended()
            self._buffer += chunk
        line, self._searched = self._buffer[:end], 0
        del self._buffer[: end + 1]
        return line

    async def _ended(self) -> Broken:
        with trio.move_on_after(5):
            await self._process.wait()
        await trio.sleep(0.05)  # for the last of its stderr
        code = self._process.returncode
        how = "closed its output" if code is None else describe_exit(code)
        printed = [*(self._banner or ()), self._buffer[:200].decode(errors="replace")]
        said = self._stderr.text().strip() or "\n".join(printed).strip()
        return self.abandon(f"{how}\n{said}".strip())


@asynccontextmanager
async def open_connection(
    argv: Sequence[str], cwd: Path, env: Mapping[str, str], secrets: Secrets
) -> AsyncIterator[Connection]:
    """Raises `OSError` if it cannot start. All that it started is gone when the block ends."""
    with unwrapped():
        async with (
            open_process(argv, cwd=cwd, env=env, stdin=PIPE) as process,
            trio.open_nursery() as nursery,
        ):
            stderr = Capture(0, 1500, secrets=secrets)
            nursery.start_soon(stderr.drain, process.stderr)
            connection = Connection(process, stderr)
            try:
                yield connection
            finally:
                await connection.close()
                nursery.cancel_scope.cancel()
