"""JSON-RPC with one language server, and what it has told us unasked.

Only `run` touches the pipes, so a caller that is cancelled never leaves half a message.
"""

import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from subprocess import PIPE
from typing import Any

import trio

from aether_orchestra._core.errors import ToolError
from aether_orchestra._core.messages import Json
from aether_orchestra._process import Capture, describe_exit, open_process
from aether_orchestra._tools.coding.lsp.documents import path_of
from aether_orchestra._util.secrets import Secrets
from aether_orchestra._util.text import one_line

_MAX_MESSAGE_BYTES = 64 * 1024 * 1024
_MAX_HEADER_BYTES = 8192
_LENGTH = re.compile(rb"(?im)^content-length: *(\d{1,12})")
_ASK_AGAIN = (-32800, -32801, -32802)  # cancelled by the server, or overtaken by a change
_ACKNOWLEDGED = re.compile(
    r"client/.*|window/(workDoneProgress/create|showMessageRequest)|.*/refresh"
)
# What reading a message of the wrong shape raises.
MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


class EndedError(ToolError):
    """The server is gone."""


class RefusedError(ToolError):
    """The server answered with an error."""


class LspConnection:
    """Waits here have no bound of their own: they run within a lease, which has one."""

    def __init__(self, argv: Sequence[str]) -> None:
        self.name = Path(argv[0]).name
        self.ended: str | None = None
        self.capabilities: dict[str, Any] = {}
        self.working: set[object] = set()
        self.trouble: str | None = None
        self.published: dict[Path | None, Json] = {}
        self.publications = 0
        self.gives_versions = False
        self._argv = argv
        self._life = trio.CancelScope()
        self._ids = count(1)
        self._replies: dict[int, Json | None] = {}
        self._unsaved = trio.Event()
        self._outbox, self._unsent = trio.open_memory_channel[bytes](math.inf)

    async def run(self, root: Path, environ: Mapping[str, str], secrets: Secrets) -> None:
        """Own the process, until it ends or `stop` is called."""
        log = Capture(500, 500, secrets=secrets)
        try:
            with self._life:
                async with (
                    open_process(self._argv, cwd=root, env=environ, stdin=PIPE) as process,
                    trio.open_nursery() as pipes,
                ):
                    assert process.stdin is not None
                    assert process.stdout is not None
                    pipes.start_soon(self._write, process.stdin)
                    why = "closed its output"
                    async with trio.open_nursery() as logging:
                        logging.start_soon(log.drain, process.stderr)
                        try:
                            await self._read(process.stdout)
                        except MALFORMED as error:
                            self.stop(f"broke the protocol ({one_line(str(error))})")
                        logging.cancel_scope.relative_deadline = 1
                    with trio.move_on_after(1):
                        why = describe_exit(await process.wait())
                    self.stop(f"{why}: {one_line(log.text(), 1100)}".removesuffix(": "))
        except OSError as error:
            self.stop(f"could not start: {error}")
        finally:
            self.stop("was stopped")

    def stop(self, why: str) -> None:
        self.ended = self.ended or why
        self._life.cancel()
        self.wake()

    def wake(self) -> None:
        """Have everyone in `until` look again."""
        self._unsaved.set()
        self._unsaved = trio.Event()

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            if self.ended:
                raise EndedError(f"The language server {self.name} {self.ended}")
            await self._unsaved.wait()

    def notify(self, method: str, params: Json) -> None:
        self._send({"method": method, "params": params})

    async def request(self, method: str, params: Json) -> Any:
        while "error" in (reply := await self._exchange(method, params)):
            if reply["error"].get("code") not in _ASK_AGAIN:
                why = one_line(str(reply["error"].get("message")), 500)
                raise RefusedError(f"The language server {self.name} refused: {why}")
            await trio.sleep(0.1)
        return reply.get("result")

    async def _exchange(self, method: str, params: Json) -> Json:
        number = next(self._ids)
        self._replies[number] = None
        self._send({"id": number, "method": method, "params": params})
        try:
            await self.until(lambda: self._replies[number])
        finally:
            if (reply := self._replies.pop(number)) is None:
                self.notify("$/cancelRequest", {"id": number})
        assert reply is not None
        return reply

    def _send(self, message: Json) -> None:
        if not self.ended:
            body = json.dumps({"jsonrpc": "2.0", **message}).encode()
            self._outbox.send_nowait(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))

    async def _write(self, pipe: trio.abc.SendStream) -> None:
        with suppress(trio.BrokenResourceError):  # the reader finds out why
            async for message in self._unsent:
                await pipe.send_all(message)

    async def _read(self, pipe: trio.abc.ReceiveStream) -> None:
        buffer = bytearray()
        async for chunk in pipe:
            buffer += chunk
            while (gap := buffer.find(b"\r\n\r\n", 0, _MAX_HEADER_BYTES)) >= 0:
                length = _LENGTH.search(buffer[:gap])
                if length is None or int(length[1]) > _MAX_MESSAGE_BYTES:
                    raise ValueError("a message has no length, or is over 64 MB")
                if len(buffer) < (end := gap + 4 + int(length[1])):
                    break
                self._receive(json.loads(buffer[gap + 4 : end].decode(errors="replace")))
                del buffer[:end]
            if gap < 0 and len(buffer) > _MAX_HEADER_BYTES:
                raise ValueError("its output has no headers")

    def _receive(self, message: Json) -> None:
        if "method" not in message:
            if message.get("id") in self._replies:
                self._replies[message["id"]] = message
        else:
            self._note(message["method"], message.get("params"))
            if "id" in message:
                self._send({"id": message["id"], **_answer(message)})
        self.wake()

    def _note(self, method: str, params: Any) -> None:
        if method == "textDocument/publishDiagnostics":
            self.published[path_of(params["uri"])] = params
            self.publications += 1
            self.gives_versions |= params.get("version") is not None
        elif method == "$/progress" and params["value"].get("kind") == "begin":
            self.working.add(params["token"])
        elif method == "$/progress" and params["value"].get("kind") == "end":
            self.working.discard(params["token"])
        elif method == "experimental/serverStatus":
            (self.working.discard if params["quiescent"] else self.working.add)(method)
            self.trouble = None if params["health"] == "ok" else params.get("message")
        elif method == "client/registerCapability":
            methods = {new["method"] for new in params["registrations"]}
            if "textDocument/diagnostic" in methods:
                self.capabilities["diagnosticProvider"] = True


def _answer(request: Json) -> Json:
    """Our reply to a server's request. It may not edit files: only a rename does, under guard."""
    if request["method"] == "workspace/configuration":
        return {"result": [None] * len(request["params"]["items"])}
    if _ACKNOWLEDGED.fullmatch(request["method"]):
        return {"result": None}
    return {"error": {"code": -32601, "message": "Not supported"}}
