"""JSON on the wire. msgspec is many times faster, but refuses lone surrogates."""

import json
import weakref
from typing import Any

import msgspec

from aether_orchestra._core.messages import Json, ToolResult
from aether_orchestra._providers.apis.wire import never_blank
from aether_orchestra._util.text import well_formed

_ENCODER = msgspec.json.Encoder()
_LONG_CHARS = 1000
_results: dict[int, msgspec.Raw] = {}  # by the id of a result, for as long as that lives


def result_text(result: ToolResult) -> str | msgspec.Raw:
    """For a body. Long results are most of a history, so each is encoded once, not every turn."""
    if len(result.text) < _LONG_CHARS:
        return never_blank(result.text)
    if (raw := _results.get(id(result))) is None:
        raw = _results[id(result)] = msgspec.Raw(bytes(encode(never_blank(result.text))))
        weakref.finalize(result, _results.pop, id(result))
    return raw


def encode(body: Json | str) -> bytearray:
    try:
        _ENCODER.encode_into(body, data := bytearray())
    except (ValueError, TypeError):  # It also refuses subclasses of str.
        text = json.dumps(
            body, ensure_ascii=False, separators=(",", ":"), default=msgspec.json.decode
        )
        return bytearray(well_formed(text).encode())
    return data


def decode(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError:  # A stream may cut between the halves of a surrogate pair.
        return json.loads(text)
