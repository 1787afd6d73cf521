"""Reading a response's body, within bounds of time and size."""

import json
from contextlib import suppress

import httpx2
import trio

from aether_orchestra._core.events import Emit, TextDelta
from aether_orchestra._providers.apis.encoding import decode
from aether_orchestra._providers.apis.faults import stream_error
from aether_orchestra._providers.apis.sse import EventReader
from aether_orchestra._providers.apis.wire import StreamedTurn
from aether_orchestra._providers.http.connection import Connection, End

_USAGE_SECONDS = 5  # For the usage that follows a finished turn.
_DRAIN_SECONDS = 1  # For the end of a closed stream, without which the connection is lost.
_ERROR_SECONDS = 10
_ERROR_BYTES = 64 * 2**10
BROKEN = (httpx2.RequestError, OSError, trio.BrokenResourceError)


async def read_start(response: Connection) -> str:
    """As much of a body as comes soon, up to a limit. The status is the news, so none will do."""
    body = bytearray()
    scope = trio.move_on_after(_ERROR_SECONDS)

    def take(chunk: bytes) -> None:
        body.extend(chunk[: _ERROR_BYTES - len(body)])
        if len(body) >= _ERROR_BYTES:
            scope.cancel()

    with suppress(*BROKEN), scope:
        await response.read(take)
    return body.decode(errors="replace")


async def read_turn(response: Connection, turn: StreamedTurn, emit: Emit) -> None:
    """Feed the stream to `turn` until it ends, or lingers too long after the turn has."""
    reader = EventReader()
    scope = trio.CancelScope()

    def take(chunk: bytes) -> End:
        if not turn.closed and _feed(reader, chunk, turn, emit) and (turn.closed or turn.finished):
            scope.relative_deadline = _DRAIN_SECONDS if turn.closed else _USAGE_SECONDS
        return "near" if turn.closed or turn.finished else "far" if turn.thinking else None

    with scope:
        await response.read(take)
    if not turn.closed:
        with suppress(json.JSONDecodeError):  # A cut event. The turn knows if it is whole.
            _feed(reader, b"", turn, emit)


def _feed(reader: EventReader, chunk: bytes, turn: StreamedTurn, emit: Emit) -> bool:
    """Pass a chunk's events to the turn and emit their text. Returns whether there were any."""
    pieces = []
    try:
        for name, data in reader.feed(chunk):
            if name == b"error":
                raise stream_error(data)
            if data == "[DONE]":
                turn.closed = True
                pieces.append("")
            elif name != b"ping":
                event = decode(data)
                if "error" in data and _is_error(event):
                    raise stream_error(data)
                pieces.append(turn.feed(event))
            if turn.closed:
                break
    finally:
        if text := "".join(pieces):
            emit(TextDelta(text))
    return bool(pieces)


def _is_error(event: object) -> bool:
    match event:
        case {"error": error} | {"choices": [{"error": error}, *_]} if error:
            return True
        case {"object": "error"}:
            return True
    return False
