"""JSON on the wire. msgspec is many times faster, but refuses lone surrogates."""

import json
from typing import Any

import msgspec

from aether_orchestra._core.messages import Json, ToolResult
from aether_orchestra._providers.apis.wire import never_blank
from aether_orchestra._util.text import well_formed

_ENCODER = msgspec.json.Encoder()


def result_text(result: ToolResult) -> str:
    return never_blank(result.text)


def encode(body: Json) -> bytearray:
    try:
        _ENCODER.encode_into(body, data := bytearray())
    except (ValueError, TypeError):  # It also refuses subclasses of str.
        text = json.dumps(body, ensure_ascii=False, separators=(",", ":"))
        return bytearray(well_formed(text).encode())
    return data


def decode(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError:  # A stream may cut between the halves of a surrogate pair.
        return json.loads(text)
