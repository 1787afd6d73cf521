"""What a scripted model sees, what it can answer, and how each API spells that answer."""

import json
import threading
from collections.abc import Callable
from itertools import groupby
from typing import Literal

from attrs import evolve, field, frozen


def _text(content):
    if isinstance(content, list):
        return "".join(part.get("text", "") for part in content)
    return content or ""


@frozen
class Seen:
    """One request. Header names are in lower case."""

    api: Literal["chat", "messages", "responses"]
    path: str
    headers: dict
    body: dict
    raw: bytes = field(default=b"", repr=False, eq=False)

    @property
    def history(self):
        """The messages, or Responses' input items."""
        return self.body["input" if self.api == "responses" else "messages"]

    def _contents(self, role):
        return [m.get("content") for m in self.history if m.get("role") == role]

    def _user_texts(self):
        contents = (c if isinstance(c, list) else [{"text": c}] for c in self._contents("user"))
        return [part["text"] for parts in contents for part in parts if "text" in part]

    @property
    def system(self):
        apart = self.body.get("system") or self.body.get("instructions")
        return _text(apart) + "".join(
            map(_text, self._contents("system") + self._contents("developer"))
        )

    @property
    def prompt(self):
        """The first message, with the batch's context even if that is marked apart."""
        first = self._contents("user")[0]
        apart = isinstance(first, list) and first[0].get("text", "").endswith("\n\n")
        return _text(first[:2]) if apart else self._user_texts()[0]

    @property
    def last_user(self):
        return self._user_texts()[-1]

    @property
    def turn(self):
        """How many turns the model has already taken."""
        if self.api == "responses":
            roles = "user", "developer", "system"
            given = (m.get("role") in roles or "output" in m for m in self.history)
            return sum(not is_given for is_given, _ in groupby(given))
        return len(self._contents("assistant"))

    @property
    def tools(self):
        return [tool.get("function", tool)["name"] for tool in self.body.get("tools", ())]

    @property
    def may_call_tools(self):
        return bool(self.tools) and self.body.get("tool_choice") not in ("none", {"type": "none"})

    @property
    def results(self):
        """The text of every tool result so far."""
        blocks = (b for c in self._contents("user") if isinstance(c, list) for b in c)
        nested = [block["content"] for block in blocks if block["type"] == "tool_result"]
        outputs = [item["output"] for item in self.history if "output" in item]
        return [_text(content) for content in self._contents("tool") + nested + outputs]


@frozen(kw_only=True)
class Reply:
    """One answer. Make it with the functions below, and adjust it with its methods."""

    text: str = ""
    tool_calls: tuple[tuple[str, str], ...] = ()
    stop: str | None = None
    usage: tuple[int, int] = (10, 5)
    cache: tuple[int, int] = (0, 0)
    status: int = 200
    headers: dict = field(factory=dict)
    chunks: tuple[bytes, ...] | None = None
    delay: float = 0
    gap: float = 0
    gate: threading.Event | None = None
    ending: Literal["whole", "cut", "drop", "stall", "hang"] = "whole"

    def after(self, seconds):
        """Wait before the first byte."""
        return evolve(self, delay=seconds)

    def when(self, event):
        """Wait for a `threading.Event` before the first byte."""
        return evolve(self, gate=event)

    def paced(self, seconds):
        """Wait between events."""
        return evolve(self, gap=seconds)

    def cut(self):
        """End the body cleanly, without the events that finish the turn."""
        return evolve(self, ending="cut")

    def drop(self):
        """Close the connection in place of the events that finish the turn."""
        return evolve(self, ending="drop")

    def stall(self):
        """Stream the content, then say nothing more."""
        return evolve(self, ending="stall")

    def using(self, input, output, cached=0, written=0):
        """State these token counts; the default is 10 and 5. The last two are parts of `input`."""
        return evolve(self, usage=(input, output), cache=(cached, written))

    def saying(self, text):
        """Put text before the calls."""
        return evolve(self, text=text)

    def stopping(self, reason):
        """Give this stop reason. `length` is translated for each API; others go as they are."""
        return evolve(self, stop=reason)


Script = Callable[[Seen], Reply]


def say(text):
    return Reply(text=text)


def report(summary, **fields):
    empty = {"artifacts": [], "decisions": [], "nextSteps": []}
    return say(json.dumps({"summary": summary} | empty | fields))


def call(name, /, **arguments):
    return calls((name, arguments))


def calls(*pairs):
    """Several calls in one turn. Arguments given as a string are sent as they are."""
    return Reply(
        tool_calls=tuple((n, a if isinstance(a, str) else json.dumps(a)) for n, a in pairs)
    )


def fail(status, body="scripted failure", headers=None):
    """An HTTP error. A string is wrapped in the usual envelope; bytes are sent as they are."""
    if isinstance(body, str):
        body = {"error": {"message": body}}
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    headers = {"content-type": "application/json"} | (headers or {})
    return Reply(status=status, headers=headers, chunks=(data,))


def raw(chunks):
    """A 200 whose body is exactly these bytes: one string of them, or one for each chunk."""
    chunks = [chunks] if isinstance(chunks, bytes | str) else chunks
    return Reply(chunks=tuple(c.encode() if isinstance(c, str) else c for c in chunks))


def hang():
    return Reply(ending="hang")


def turns(*replies):
    """A script that answers turn N with reply N, and repeats the last."""
    return lambda seen: replies[min(seen.turn, len(replies) - 1)]


def sse(*events):
    """Events as server-sent chunks, named after their `type` if they have one."""
    return [
        (f"event: {event['type']}\n" if "type" in event else "").encode()
        + f"data: {json.dumps(event)}\n\n".encode()
        for event in events
    ]


def _pieces(text, count=3):
    cuts = [len(text) * i // count for i in range(count + 1)]
    return [piece for i in range(count) if (piece := text[cuts[i] : cuts[i + 1]])]


def _openai_usage(reply, input, output):
    cache = dict(zip(("cached_tokens", "cache_write_tokens"), reply.cache, strict=True))
    usage = dict(zip((input, output), reply.usage, strict=True), total_tokens=sum(reply.usage))
    return usage | ({f"{input}_details": cache} if any(reply.cache) else {})


def _chat(reply, seen):
    head = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "scripted"}

    def chunk(delta, finish=None):
        return head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

    content = [chunk({"role": "assistant", "content": ""})]
    content += [chunk({"content": piece}) for piece in _pieces(reply.text)]
    for index, (name, arguments) in enumerate(reply.tool_calls):
        opening = {"id": f"call_{seen.turn}_{index}", "type": "function"}
        parts = [opening | {"function": {"name": name, "arguments": ""}}]
        parts += [{"function": {"arguments": piece}} for piece in _pieces(arguments)]
        content += [chunk({"tool_calls": [{"index": index} | part]}) for part in parts]
    stop = reply.stop or ("tool_calls" if reply.tool_calls else "stop")
    usage = _openai_usage(reply, "prompt_tokens", "completion_tokens")
    closing = sse(chunk({}, stop), head | {"choices": [], "usage": usage})
    return sse(*content), [*closing, b"data: [DONE]\n\n"]


def _messages(reply, seen):
    def block(index, start, kind, key, text):
        yield {"type": "content_block_start", "index": index, "content_block": start}
        for piece in _pieces(text):
            delta = {"type": kind, key: piece}
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}

    usage = {"input_tokens": reply.usage[0] - sum(reply.cache), "output_tokens": 1}
    usage["cache_read_input_tokens"], usage["cache_creation_input_tokens"] = reply.cache
    message = {"id": f"msg_{seen.turn}", "role": "assistant", "content": [], "usage": usage}
    content = [{"type": "message_start", "message": message}]
    if reply.text:
        content += block(0, {"type": "text", "text": ""}, "text_delta", "text", reply.text)
    for index, (name, arguments) in enumerate(reply.tool_calls, bool(reply.text)):
        start = {"type": "tool_use", "id": f"toolu_{seen.turn}_{index}", "name": name, "input": {}}
        content += block(index, start, "input_json_delta", "partial_json", arguments)
    stop = reply.stop or ("tool_use" if reply.tool_calls else "end_turn")
    delta = {"stop_reason": "max_tokens" if stop == "length" else stop}
    end = {"type": "message_delta", "delta": delta, "usage": {"output_tokens": reply.usage[1]}}
    return sse(*content), sse(end, {"type": "message_stop"})


def _responses(reply, seen):
    content = [{"type": "response.created", "response": {"status": "in_progress", "output": []}}]
    output = []

    def stream(item, blank, kind, text):
        at = {"output_index": len(output)}
        content.append({"type": "response.output_item.added", "item": item | blank} | at)
        delta = {"type": f"response.{kind}.delta", "item_id": item["id"]} | at
        content.extend(delta | {"delta": piece} for piece in _pieces(text))
        content.append({"type": "response.output_item.done", "item": item} | at)
        output.append(item)

    if reply.text:
        parts = [{"type": "output_text", "text": reply.text, "annotations": []}]
        item = {"type": "message", "id": f"msg_{seen.turn}", "role": "assistant", "content": parts}
        stream(item, {"content": []}, "output_text", reply.text)
    for index, (name, arguments) in enumerate(reply.tool_calls):
        ids = {"id": f"fc_{seen.turn}_{index}", "call_id": f"call_{seen.turn}_{index}"}
        item = {"type": "function_call", "name": name, "arguments": arguments} | ids
        stream(item, {"arguments": ""}, "function_call_arguments", arguments)
    usage = _openai_usage(reply, "input_tokens", "output_tokens")
    end = {"status": "completed", "output": output, "usage": usage}
    if reply.stop:
        reason = "max_output_tokens" if reply.stop == "length" else reply.stop
        end |= {"status": "incomplete", "incomplete_details": {"reason": reason}}
    return sse(*content), sse({"type": f"response.{end['status']}", "response": end})


def render(reply, seen):
    """The chunks of the reply's body."""
    if reply.chunks is not None:
        return list(reply.chunks)
    spell = {"chat": _chat, "messages": _messages, "responses": _responses}[seen.api]
    content, closing = spell(reply, seen)
    return content + closing if reply.ending == "whole" else content
