"""Parsing HTTP/1.1 responses."""

import httptools
import httpx2

from aether_orchestra._providers.http.transport import Transport

MAX_HEAD_BYTES = 100 * 2**10


class ResponseParser:
    """What has come of the latest response. llhttp calls the `on_` methods."""

    def __init__(self) -> None:
        self.status = 0  # until the head is whole
        self.headers: dict[str, str] = {}
        self.pieces: list[bytes] = []
        self.whole = self.keep_alive = False
        self.fault: str | None = None
        self.on_body = self.pieces.append
        self._parser = httptools.HttpResponseParser(self)
        # Small servers are often careless in these ways.
        self._parser.set_dangerous_leniencies(
            lenient_headers=True,
            lenient_chunked_length=True,
            lenient_optional_cr_before_lf=True,
            lenient_spaces_after_chunk_size=True,
        )

    async def await_head(self, transport: Transport) -> None:
        received = 0
        while not self.status:
            if received > MAX_HEAD_BYTES:
                raise httpx2.RemoteProtocolError("the response's headers are too long")
            self.require_http()
            received += self.feed(await transport.receive())

    def feed(self, data: bytes) -> int:
        """Take what was received, and return its size. Nothing means a hang-up."""
        if not data:
            self._on_hang_up()
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            # Raised later: what came before it still counts.
            self.fault, self.keep_alive = str(error), False
        return len(data)

    def require_http(self) -> None:
        if self.fault:
            raise httpx2.RemoteProtocolError(f"its answer is not valid HTTP: {self.fault}")

    def on_message_begin(self) -> None:
        if self.whole:
            raise httpx2.RemoteProtocolError("two responses to one request")
        self.headers = {}

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:  # Otherwise it is a trailer.
            self.headers[name.decode("latin-1").lower()] = value.decode("latin-1").strip()

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) >= 200:
            self.status = status

    def on_message_complete(self) -> None:
        self.whole = bool(self.status)
        self.keep_alive = self.whole and self._parser.should_keep_alive()

    def take_body(self) -> bytes:
        body = b"".join(self.pieces)
        self.pieces.clear()
        return body

    def _on_hang_up(self) -> None:
        if not self.status:
            raise httpx2.RemoteProtocolError("the server hung up without answering")
        if "content-length" in self.headers or "transfer-encoding" in self.headers:
            raise httpx2.RemoteProtocolError("the server hung up in the middle of its answer")
        self.whole = True
