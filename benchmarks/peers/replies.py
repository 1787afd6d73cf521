"""What the model says, as the HTTP chunks of each API."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import cycle, islice
from pathlib import Path

from benchmarks.peers.workload import MODEL, summary

HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
WORDS = " the", " file", " has", " one", " line", ",", " so", " I", " will", " read", " it", "."
INPUT_TOKENS = 4000


@dataclass(frozen=True)
class Turn:
    """Each part is a tuple of deltas."""

    thinking: tuple[str, ...]
    text: tuple[str, ...]
    arguments: tuple[str, ...] = ()
    tool: str = ""
    call_id: str = ""

    @property
    def tokens(self) -> int:
        return len(self.thinking) + len(self.text) + len(self.arguments)


def words(count: int) -> tuple[str, ...]:
    return tuple(islice(cycle(WORDS), count))


def split(text: str, count: int) -> tuple[str, ...]:
    return tuple(text[i * len(text) // count : (i + 1) * len(text) // count] for i in range(count))


@cache
def call_turn(tokens: int, number: int, tool: str, argument: str, file: Path) -> Turn:
    """A quarter thinking, a quarter text, and half arguments, which spaces make long enough."""
    quarter = tokens // 4
    count = tokens - 2 * quarter or 3
    arguments = f"{json.dumps({argument: str(file)})[:-1]:<{count * 4}}}}"
    return Turn(words(quarter), words(quarter), split(arguments, count), tool, f"call_{number}")


@cache
def report_turn(tokens: int, turns: int, file: Path) -> Turn:
    """A quarter thinking, and then the report."""
    quarter = tokens // 4
    report = {
        "summary": summary(turns),
        "artifacts": [{"path": file.name, "relation": "read"}],
        "decisions": ["Left the file as it was." + "".join(words(max(tokens - quarter - 50, 0)))],
        "nextSteps": ["Review the summary."],
    }
    return Turn(words(quarter), split(json.dumps(report), tokens - quarter or 50))


def chunk(data: str, name: str = "") -> bytes:
    event = (f"event: {name}\n" * bool(name) + f"data: {data}\n\n").encode()
    return b"%x\r\n%b\r\n" % (len(event), event)


def chat_event(**fields: object) -> bytes:
    head = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": MODEL}
    return chunk(json.dumps(head | fields))


def delta(finish: str | None = None, **fields: object) -> bytes:
    return chat_event(choices=[{"index": 0, "delta": fields, "finish_reason": finish}])


def _chat(turn: Turn) -> Iterator[bytes]:
    yield HEAD + delta(role="assistant", content="")
    yield from (delta(reasoning_content=piece) for piece in turn.thinking)
    yield from (delta(content=piece) for piece in turn.text)
    if turn.tool:
        function = {"name": turn.tool, "arguments": ""}
        call = {"index": 0, "id": turn.call_id, "type": "function", "function": function}
        yield delta(tool_calls=[call])
        for piece in turn.arguments:
            yield delta(tool_calls=[{"index": 0, "function": {"arguments": piece}}])
    usage = {"prompt_tokens": INPUT_TOKENS, "completion_tokens": turn.tokens}
    usage["total_tokens"] = sum(usage.values())
    ending = delta("tool_calls" if turn.tool else "stop") + chat_event(choices=[], usage=usage)
    yield ending + chunk("[DONE]") + b"0\r\n\r\n"


def _messages(turn: Turn) -> Iterator[bytes]:
    def event(kind: str, **fields: object) -> bytes:
        return chunk(json.dumps({"type": kind} | fields), kind)

    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": 1}
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": MODEL}
    yield HEAD + event("message_start", message=message | {"content": [], "usage": usage})
    call = {"type": "tool_use", "id": turn.call_id, "name": turn.tool, "input": {}}
    thought = {"type": "thinking", "thinking": "", "signature": ""}
    blocks = [
        (thought, "thinking_delta", "thinking", turn.thinking),
        ({"type": "text", "text": ""}, "text_delta", "text", turn.text),
        (call, "input_json_delta", "partial_json", turn.arguments),
    ]
    for index, (start, kind, key, pieces) in enumerate(block for block in blocks if block[3]):
        yield event("content_block_start", index=index, content_block=start)
        deltas = [{"type": kind, key: piece} for piece in pieces]
        deltas += [{"type": "signature_delta", "signature": "c2ln" * 100}] * (start is thought)
        yield from (event("content_block_delta", index=index, delta=each) for each in deltas)
        yield event("content_block_stop", index=index)
    stop = {"stop_reason": "tool_use" if turn.tool else "end_turn", "stop_sequence": None}
    ending = event("message_delta", delta=stop, usage={"output_tokens": turn.tokens})
    yield ending + event("message_stop") + b"0\r\n\r\n"


@cache
def writes(api: str, turn: Turn) -> tuple[bytes, ...]:
    """The whole response, head included, cut where a provider would flush it."""
    return tuple({"chat": _chat, "messages": _messages}[api](turn))
