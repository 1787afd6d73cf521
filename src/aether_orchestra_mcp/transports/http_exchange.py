"""One HTTP request: its body, read within bounds, and whether its client is still there."""

from codecs import BOM_UTF8

import trio
from starlette.responses import Response
from starlette.types import Message, Receive, Send

# How long a refused client may go on sending. Closing on it sooner would lose it the answer.
_LINGER_SECONDS = 5


class HttpExchange:
    """`listen` must run throughout: hypercorn stalls for good on a body that nobody takes."""

    def __init__(self, send: Send, max_bytes: int) -> None:
        self._send = send
        self._sending = trio.Lock()
        self._room = max_bytes
        self._chunks: list[bytes] | None = []
        self._settled = trio.Event()  # the body is whole, too large or abandoned
        self._sent = trio.Event()  # the client has no more to send
        self._over = trio.Event()
        self._scopes: list[trio.CancelScope] = []

    @property
    def too_large(self) -> bool:
        return self._room < 0

    @property
    def over(self) -> bool:
        """Whether the client has left, or has its whole answer."""
        return self._over.is_set()

    async def listen(self, receive: Receive) -> None:
        while (message := await receive())["type"] == "http.request":
            self._room -= len(message["body"])
            if self.too_large:
                self._chunks = None
                self._settled.set()
            if self._chunks is not None:
                self._chunks.append(message["body"])
            if not message["more_body"]:
                self._settled.set()
                self._sent.set()
        for event in (self._settled, self._sent, self._over):
            event.set()
        for scope in self._scopes:
            scope.cancel()

    async def wait_for_body(self) -> None:
        await self._settled.wait()

    async def receive(self) -> Message:
        """The ASGI callable for the app, once the body is whole."""
        if self._chunks is None:
            await self._over.wait()
            # hypercorn reports this from inside the last send. Told so early, the app would cancel
            # that send, and the connection would be neither closed nor made ready for reuse.
            async with self._sending:
                return {"type": "http.disconnect"}
        body, self._chunks = b"".join(self._chunks), None
        return {"type": "http.request", "body": body.removeprefix(BOM_UTF8), "more_body": False}

    async def send(self, message: Message) -> None:
        async with self._sending:
            await self._send(message)

    def until_over(self) -> trio.CancelScope:
        self._scopes.append(scope := trio.CancelScope())
        if self.over:
            scope.cancel()
        return scope

    async def refuse(self, response: Response) -> None:
        """Answer at once, and discard the body."""
        self._chunks = None
        headers = [*response.raw_headers, (b"connection", b"close")]
        status = response.status_code
        await self.send({"type": "http.response.start", "status": status, "headers": headers})
        await self.send({"type": "http.response.body", "body": response.body, "more_body": True})
        with trio.move_on_after(_LINGER_SECONDS):
            await self._sent.wait()
        await self.send({"type": "http.response.body"})
