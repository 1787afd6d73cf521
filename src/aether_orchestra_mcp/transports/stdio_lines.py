"""Reading a client's lines in bounded memory, and refusing those that are too large to parse."""

import json
import re
from typing import BinaryIO, NamedTuple

from mcp import types

MAX_LINE_BYTES = 32 * 2**20
MAX_DEPTH = 128
_EDGE_BYTES = 1024

_STRING = rb'"(?:[^"\\]++|\\.)*+"'
_TOKEN = re.compile(rb"%b?|([\[{])|([\]}])" % _STRING)
# Clients write a request's id either before its params or after them.
_ID = rb'"id"\s*:\s*(-?\d+|%b)\s*' % _STRING
_PAIR = rb"\s*%b\s*:\s*%b\s*" % (_STRING, _STRING)
_LEADING_ID = re.compile(rb"[^{]*\{(?:%b,)*\s*%b," % (_PAIR, _ID))
_TRAILING_ID = re.compile(rb"%b(?:,%b)*\}\s*\Z" % (_ID, _PAIR))


class RefusedLine(NamedTuple):
    """The answer to a line that was not parsed."""

    reply: str


def read_line(file: BinaryIO) -> str | RefusedLine:
    """The next line, which is empty at the end of input."""
    line = file.readline(MAX_LINE_BYTES + 1)
    head, tail = line[:_EDGE_BYTES], line[-_EDGE_BYTES:]
    if len(line.removesuffix(b"\n")) > MAX_LINE_BYTES:
        while not tail.endswith(b"\n") and (more := file.readline(2**20)):
            tail = (tail + more)[-_EDGE_BYTES:]
        return _refuse(head, tail, f"larger than the limit of {MAX_LINE_BYTES >> 20} MiB")
    if _too_deep(line):
        return _refuse(head, tail, f"nested deeper than the limit of {MAX_DEPTH} levels")
    return line.decode("utf-8-sig", errors="replace")


def _too_deep(line: bytes) -> bool:
    depth = 0
    for token in _TOKEN.finditer(line):
        depth += bool(token[1]) - bool(token[2])
        if depth > MAX_DEPTH:
            return True
    return False


def _refuse(head: bytes, tail: bytes, why: str) -> RefusedLine:
    found = _LEADING_ID.match(head) or _TRAILING_ID.search(tail)
    try:
        request_id = json.loads(found[1]) if found else None
    except ValueError:
        request_id = None
    error = {"code": types.INVALID_REQUEST, "message": f"The message is {why}; nothing was run."}
    return RefusedLine(json.dumps({"jsonrpc": "2.0", "id": request_id, "error": error}) + "\n")
