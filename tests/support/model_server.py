"""A scripted model on loopback, in a thread of its own, so that any kind of test can use it.

    with ModelServer(turns(call("coding__read_file", path="a.txt"), report("read it"))) as server:
        ...  # Chat Completions and Responses are at server.url + "/v1", Messages at server.url

A script runs on the server's thread and must not block. If it raises, the request gets a 400
and the exception comes out of the `with` block.
"""

import asyncio
import json
import socket
import threading

from support.model_script import (
    Reply,
    Script,
    Seen,
    call,
    calls,
    fail,
    hang,
    raw,
    render,
    report,
    say,
    sse,
    turns,
)

__all__ = [
    "ModelServer",
    "Reply",
    "Seen",
    "call",
    "calls",
    "fail",
    "hang",
    "raw",
    "report",
    "say",
    "sse",
    "turns",
]

_APIS = {
    "/chat/completions": "chat",
    "/v1/messages": "messages",
    "/responses": "responses",
    ":streamRawPredict": "messages",
}


class ModelServer:
    """`connections` counts all that were ever opened; `open_connections`, those still open."""

    def __init__(self, script: Script | None = None, listener=None):
        self._listener = listener
        self.script = script or turns(report("done"))
        self.requests: list[Seen] = []
        self.in_flight = 0
        self.peak_in_flight = 0
        self.connections = 0
        self._open = set()
        self._errors = []

    @property
    def open_connections(self):
        return len(self._open)

    def __enter__(self):
        listener = self._listener or socket.create_server(("127.0.0.1", 0), backlog=4096)
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self._loop = asyncio.new_event_loop()
        self._stop = asyncio.Event()
        self._thread = threading.Thread(target=self._run, args=(listener,), daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()
        if self._errors:
            raise self._errors[0]

    def _run(self, listener):
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._serve(listener))

    async def _serve(self, listener):
        loop = self._loop
        server = await loop.create_server(lambda: _Connection(self), sock=listener, backlog=4096)
        await self._stop.wait()
        loop.remove_reader(listener)
        # Connections that are half accepted have to arrive before they can be closed.
        while self._open or len(asyncio.all_tasks()) > 1:
            for connection in self._open:
                connection.transport.abort()
            await asyncio.sleep(0)
        server.close()

    def _reply_to(self, path, headers, body):
        api = next((a for end, a in _APIS.items() if path.split("?")[0].endswith(end)), None)
        if api is None:
            reply = fail(404, f"no route for {path}")
            return reply, list(reply.chunks)
        try:
            seen = Seen(api, path, headers, json.loads(body), body)
            self.requests.append(seen)
            reply = self.script(seen)
            return reply, render(reply, seen)
        except Exception as error:
            self._errors.append(error)
            reply = fail(400, f"the script raised {error!r}")
            return reply, list(reply.chunks)


class _Connection(asyncio.Protocol):
    """One keep-alive connection. Requests need a Content-Length and are not pipelined."""

    def __init__(self, server):
        self.server = server
        self.buffer = bytearray()
        self.answering = None

    def connection_made(self, transport):
        self.transport = transport
        transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.server.connections += 1
        self.server._open.add(self)

    def connection_lost(self, _):
        if self.answering:
            self.answering.cancel()
        self.server._open.discard(self)

    def data_received(self, data):
        self.buffer += data
        if (start := self.buffer.find(b"\r\n\r\n") + 4) < 4:
            return
        first, *lines = self.buffer[: start - 4].decode("latin-1").split("\r\n")
        headers = {k.lower(): v.strip() for k, _, v in (line.partition(":") for line in lines)}
        end = start + int(headers.get("content-length", 0))
        if len(self.buffer) >= end:
            body, self.buffer = bytes(self.buffer[start:end]), self.buffer[end:]
            self.answering = asyncio.create_task(self.answer(first.split(" ")[1], headers, body))

    async def answer(self, path, headers, body):
        server = self.server
        server.in_flight += 1
        server.peak_in_flight = max(server.peak_in_flight, server.in_flight)
        try:
            reply, chunks = server._reply_to(path, headers, body)
            await asyncio.sleep(reply.delay)
            while reply.gate and not reply.gate.is_set():  # noqa: ASYNC110  # set by another thread
                await asyncio.sleep(0.02)
            rest = b"" if reply.ending == "hang" else await self.stream(reply, chunks)
            if reply.ending in ("hang", "stall"):
                self.transport.write(rest)
                await asyncio.Future()
        finally:
            # Before the last write, so that a client with its answer never sees it in flight.
            server.in_flight -= 1
        if reply.ending == "drop":
            self.transport.write(rest)
            self.transport.close()
        else:
            self.transport.write(rest + b"0\r\n\r\n")

    async def stream(self, reply, chunks):
        """Write what must be paced, and return the rest."""
        headers = {"content-type": "text/event-stream", "transfer-encoding": "chunked"}
        lines = "".join(f"{name}: {value}\r\n" for name, value in (headers | reply.headers).items())
        head = f"HTTP/1.1 {reply.status} Scripted\r\n{lines}\r\n".encode()
        writes = [head, *(b"%x\r\n%b\r\n" % (len(chunk), chunk) for chunk in chunks if chunk)]
        while reply.gap and len(writes) > 1:
            self.transport.write(writes.pop(0))
            await asyncio.sleep(reply.gap)
        return b"".join(writes)
