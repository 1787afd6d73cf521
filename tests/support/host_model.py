"""The scripted model behind a real coding agent: Claude Code, Codex, opencode or Gemini CLI.

A script answers with `say`, `call` or `hang`. `call` takes the end of a tool's name, since each
agent adds a prefix of its own.
"""

import json
from itertools import count

from attrs import evolve

from support.model_server import ModelServer, fail, say, sse

_ids = count(1)


def _text(value):
    if isinstance(value, list):
        return "\n".join(map(_text, value))
    if isinstance(value, dict):
        return value["text"] if "text" in value else json.dumps(value, ensure_ascii=False)
    return value or ""


class HostRequest:
    """`tools` has definitions by name, `results` what tools answered, and `prose` all the rest."""

    def __init__(self, headers, body):
        self.headers, self.body = headers, body
        self.tools, self.namespaces, self.results = {}, {}, []
        system = body.get("system") or body.get("instructions")
        self.prose = [_text(system or body.get("systemInstruction", {}).get("parts"))]
        self._offer(body.get("tools"))
        for item in body.get("messages") or body.get("input") or body.get("contents") or ():
            self._read(item)

    def tool(self, ending):
        """The whole name of the offered tool that ends so, if there is one."""
        return min((name for name in self.tools if name.endswith(ending)), key=len, default=None)

    def _offer(self, tools, namespace=None):
        for tool in tools or ():
            if inner := tool.get("functionDeclarations") or tool.get("tools"):
                self._offer(inner, tool.get("name"))
            else:
                name = tool.get("function", tool).get("name") or tool.get("type", "")
                self.tools[name], self.namespaces[name] = tool, namespace

    def _read(self, item):
        kind = item.get("type") or ""
        if item.get("role") == "tool" or kind == "tool_result":
            self.results.append(_text(item.get("content")))
        elif kind == "additional_tools":
            self._offer(item.get("tools"))
        elif kind.endswith("call_output"):
            self.results.append(_text(item["output"]))
        elif "functionResponse" in item:
            response = item["functionResponse"]["response"]
            self.results.append(_text(response.get("output") or response))
        elif "text" in item:
            self.prose.append(item["text"])
        elif isinstance(parts := item.get("content") or item.get("parts") or [], str):
            self.prose.append(parts)
        else:
            for part in parts:
                self._read(part)


def steps(*replies):
    """A script with one reply, or function of the request, for each tool result so far.

    A request with no tools is an errand of the agent's, such as a title.
    """

    def script(request):
        if not request.tools or len(request.results) >= len(replies):
            return say("Finished.")
        reply = replies[len(request.results)]
        return reply(request) if callable(reply) else reply

    return script


def _messages(request, text, name, arguments, id):
    block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": text}
    if name:
        block = {"type": "tool_use", "id": f"toolu_{id}", "name": name, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": arguments}
    head = {"id": f"msg_{id}", "type": "message", "role": "assistant", "content": []}
    head |= {"model": request.body["model"], "usage": {"input_tokens": 100, "output_tokens": 1}}
    stop = {"stop_reason": "tool_use" if name else "end_turn"}
    return sse(
        {"type": "message_start", "message": head},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop, "usage": {"output_tokens": 20}},
        {"type": "message_stop"},
    )


def _responses(request, text, name, arguments, id):
    if name:
        item, opening = {"type": "function_call", "name": name, "arguments": arguments}, []
        if request.tools.get(name, {}).get("type") == "custom":
            item = {"type": "custom_tool_call", "name": name} | json.loads(arguments)
        item["call_id"] = f"call_{id}"
        if namespace := request.namespaces.get(name):
            item["namespace"] = namespace
    else:
        empty = {"type": "message", "id": f"msg_{id}", "role": "assistant", "content": []}
        item = empty | {"content": [{"type": "output_text", "text": text}]}
        opening = [
            {"type": "response.output_item.added", "item": empty},
            {"type": "response.output_text.delta", "item_id": item["id"], "delta": text},
        ]
    usage = {"input_tokens": 100, "output_tokens": 20, "total_tokens": 120}
    return sse(
        {"type": "response.created", "response": {"id": f"resp_{id}"}},
        *opening,
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": f"resp_{id}", "usage": usage}},
    )


def _chat(request, text, name, arguments, id):
    delta = {"role": "assistant", "content": text}
    if name:
        made = {"index": 0, "id": f"call_{id}", "type": "function"}
        delta["tool_calls"] = [made | {"function": {"name": name, "arguments": arguments}}]
    head = {"id": f"chat_{id}", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    end = {"index": 0, "delta": {}, "finish_reason": "tool_calls" if name else "stop"}
    usage = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}
    first = head | {"choices": [{"index": 0, "delta": delta}]}
    return [*sse(first, head | {"choices": [end], "usage": usage}), b"data: [DONE]\n\n"]


def _gemini(request, text, name, arguments, id):
    part = {"text": text}
    if name:
        part = {"functionCall": {"name": name, "args": json.loads(arguments)}}
    usage = {"promptTokenCount": 100, "candidatesTokenCount": 20, "totalTokenCount": 120}
    candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP", "index": 0}
    return sse({"candidates": [candidate], "usageMetadata": usage})


_APIS = {
    "/messages": _messages,
    "/responses": _responses,
    "/completions": _chat,
    ":streamGenerateContent": _gemini,
    ":generateContent": _gemini,
}


def _whole(reply, body):
    return evolve(reply, headers={"content-type": "application/json"}), [body]


class HostModel(ModelServer):
    """Every answer costs 100 tokens in and 20 out, and has at most one call."""

    @property
    def turns(self):
        """The requests of the conversation itself, without errands."""
        return [request for request in self.requests if request.tools]

    def _reply_to(self, path, headers, body):
        path = path.partition("?")[0]
        if path.endswith(("count_tokens", "countTokens")):
            tokens = dict.fromkeys(("input_tokens", "totalTokens"), len(body) // 4)
            return _whole(say(""), json.dumps(tokens).encode())
        spell = next((spell for ending, spell in _APIS.items() if path.endswith(ending)), None)
        reply = fail(404, f"no route for {path}")
        if spell and body:
            request = HostRequest(headers, json.loads(body))
            self.requests.append(request)
            try:
                reply = self.script(request)
            except Exception as error:
                self._errors.append(error)
                reply = fail(400, f"the script raised {error!r}")
        if reply.chunks is not None:
            return reply, list(reply.chunks)
        [(name, arguments)] = reply.tool_calls or [(None, None)]
        name = name and (request.tool(name) or name)
        chunks = spell(request, reply.text, name, arguments, next(_ids))
        if path.endswith(":generateContent"):
            return _whole(reply, chunks[0].removeprefix(b"data: "))
        return reply, chunks
