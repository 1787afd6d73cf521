"""OpenAI Responses, used without server-side state: each request holds the whole history."""

import json
from collections.abc import Iterable, Iterator, Sequence

from attrs import define, evolve, field

from aether_orchestra._core.messages import (
    AssistantMessage,
    Json,
    Message,
    Request,
    Tokens,
    ToolCall,
    ToolMessage,
    ToolResult,
    UserMessage,
)
from aether_orchestra._providers import abilities
from aether_orchestra._providers.apis import caching, reasoning
from aether_orchestra._providers.apis.encoding import result_text
from aether_orchestra._providers.apis.faults import stream_error
from aether_orchestra._providers.apis.wire import (
    PART_CHARS,
    Api,
    Dialect,
    Endpoint,
    StreamedTurn,
    bearer,
    count,
    lowest,
    never_blank,
    present,
    replayable_text,
    section,
    state_for,
    unwanted,
)
from aether_orchestra._settings.definitions import ModelSettings

_THOUGHTS = "response.reasoning_summary_text.delta", "response.reasoning_text.delta"


def _body(request: Request, endpoint: Endpoint, settings: ModelSettings, dialect: Dialect) -> Json:
    effort = reasoning.level(endpoint.effort, dialect.omit)
    mark, system = caching.mark_for(dialect), request.system if request.system.strip() else None
    history = list(_history(abilities.visible(request, dialect), endpoint.name, mark))
    if system and dialect.cache_mark:
        # These models cannot mark `instructions`, and some put them after the input, uncached.
        part = {"type": "input_text", "text": system} | mark
        history.insert(0, {"role": "developer", "content": [part]})
        system = None
    body: Json = {
        "model": endpoint.model,
        "instructions": system,
        "input": [item for item in history if not reasoning.is_stale(item, dialect)],
        "stream": True,
        "store": False,
        "include": ["reasoning.encrypted_content"],
        "prompt_cache_key": caching.cache_key(request),
        "max_output_tokens": lowest(
            settings.max_tokens, request.max_output_tokens, dialect.ceiling
        ),
        "reasoning": {"effort": effort} if effort else None,
        **reasoning.sampling(settings, endpoint.model, effort),
    }
    # Strict mode, the default, takes only a subset of JSON Schema.
    if request.tools:
        body["tools"] = [
            {
                "type": "function",
                "name": tool.name,
                "description": tool.description,
                "parameters": tool.parameters,
                "strict": False,
            }
            for tool in request.tools
        ]
        body["tool_choice"] = None if request.may_call_tools else "none"
    if request.schema is not None:
        shape = {"type": "json_schema", "name": "answer", "schema": request.schema, "strict": False}
        body["text"] = {"format": shape}
    return present(body | dict.fromkeys(dialect.omit))


def _history(messages: Sequence[Message], model: str, mark: Json) -> Iterator[Json]:
    for message in messages:
        match message:
            case UserMessage():
                yield {"role": "user", "content": caching.user_content(message, "input_text", mark)}
            case AssistantMessage():
                yield from list(_items(message, state_for(model, message))) or [_said("")]
            case ToolMessage(call_id, result):
                yield {"type": "function_call_output", "call_id": call_id, "output": _shown(result)}


def _said(text: str, phase: str | None = None) -> Json:
    item = {"type": "message", "role": "assistant", "content": never_blank(text), "phase": phase}
    return present(item)


def _called(call: ToolCall) -> Json:
    arguments = replayable_text(call.arguments)
    return {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": arguments}


def _items(message: AssistantMessage, state: Json) -> Iterator[Json]:
    calls = map(_called, message.calls)
    for item in state.get("items") or ([_said(message.text)] if message.text.strip() else []):
        if item["type"] != "function_call":
            yield item
        elif call := next(calls, None):
            yield call
    yield from calls


def _shown(result: ToolResult) -> object:
    text = result_text(result)
    urls = (f"data:{image.media_type};base64,{image.data}" for image in result.images)
    images = [{"type": "input_image", "image_url": url} for url in urls]
    return [{"type": "input_text", "text": text}, *images] if images else text


def _adapt(dialect: Dialect, body: Json, complaint: str) -> Dialect:
    if (learnt := reasoning.disown(dialect, body["input"], complaint)) != dialect:
        return learnt
    omit = unwanted(body, complaint, "store", "include", "prompt_cache_key", "tool_choice")
    omit |= caching.refused_mark(dialect, complaint)
    if "encrypted content is not supported" in complaint:
        omit |= {"include"}
    omit |= reasoning.refused(body, body.get("reasoning", {}).get("effort"), complaint)
    return abilities.learn(evolve(dialect, omit=dialect.omit | omit), complaint)


@define
class _Item:
    """An output item: as it was announced, with its deltas, until the whole of it is `done`."""

    data: Json
    index: int | None = None
    pieces: list[str] = field(factory=list)
    done: bool = False

    def is_at(self, index: int | None, ids: list[str]) -> bool:
        """llama.cpp gives no indexes, and its older builds name a call by `call_id` alone."""
        if index is not None and self.index is not None:
            return index == self.index
        return self.data.get("id") in ids or self.data.get("call_id") in ids

    def parts(self, kind: str, key: str) -> str:
        return "".join(part[key] for part in self.data.get("content") or () if part["type"] == kind)

    def text(self) -> str:
        """A message's text, or a call's arguments."""
        is_message = self.data["type"] == "message"
        given = self.parts("output_text", "text") if is_message else self.data.get("arguments")
        given = json.dumps(given) if isinstance(given, dict | list) else str(given or "")
        streamed = "".join(self.pieces)
        return (given or streamed) if self.done else (streamed or given)


class ResponsesTurn(StreamedTurn):
    def __init__(self, model: str, cap: int | None = None) -> None:
        super().__init__(model)
        self._cap = cap
        self._items: list[_Item] = []
        self._refusal: list[str] = []
        self._usage: Json = {}

    def feed(self, event: Json) -> str:
        index = event.get("output_index")
        self.thinking = event.get("type") in _THOUGHTS
        match event.get("type"):
            case "response.output_text.delta":
                return self._extend("message", event)
            case "response.function_call_arguments.delta":
                self._extend("function_call", event)
            case "response.function_call_arguments.done":
                self._restate(event)
            case "response.refusal.delta":
                self._refusal.append(self._keep(event["delta"]))
            case "response.output_item.added":
                self._add(event["item"], index)
            case "response.output_item.done":
                return self._finish(event["item"], index)
            case "response.completed" | "response.incomplete" | "response.failed" as kind:
                self._end(kind.removeprefix("response."), event["response"])
            case "error":
                raise stream_error(json.dumps(event))
        return ""

    def _add(self, data: Json, index: int | None) -> _Item:
        self._begin()  # Not at `response.created`, which comes before the prompt is read.
        self._grow(PART_CHARS + len(json.dumps(data, ensure_ascii=False)))
        self._items.append(_Item(data, index))
        return self._items[-1]

    def _open(self, kind: str, index: int | None, *names: str | None) -> _Item:
        """The unfinished item that an event is about. Not every server announces its items."""
        items = [item for item in self._items if not item.done and item.data["type"] == kind]
        ids = list(filter(None, names))
        if index is not None or ids:
            items = [item for item in items if item.is_at(index, ids)]
        return items[-1] if items else self._add({"type": kind, "id": names[0]}, index)

    def _extend(self, kind: str, event: Json) -> str:
        piece = self._keep(event["delta"])
        self._open(kind, event.get("output_index"), event.get("item_id")).pieces.append(piece)
        return piece

    def _restate(self, event: Json) -> None:
        """Some servers give a call's arguments only here."""
        at = event.get("output_index"), [event.get("item_id") or ""]
        for item in self._items:
            if item.is_at(*at) and not item.pieces:
                item.pieces.append(self._keep(event.get("arguments")))

    def _finish(self, data: Json, index: int | None) -> str:
        item = self._open(data["type"], index, data.get("id"), data.get("call_id"))
        self._grow(max(0, len(json.dumps(data, ensure_ascii=False)) - sum(map(len, item.pieces))))
        item.data, item.done = data, True
        return item.text() if data["type"] == "message" and not item.pieces else ""

    def _end(self, status: str, response: Json) -> None:
        self.finished = self.closed = True
        self._usage = section(response.get("usage"))
        if status == "completed":  # Gateways end every stream with that event.
            status = self._keep(response.get("status")) or status
        if status == "failed" or response.get("error"):
            raise stream_error(json.dumps({"error": response.get("error") or "the turn failed"}))
        output = response.get("output") or []
        done = {item.data.get("id"): item.data for item in self._items if item.done}
        if len(output) > sum(item.done for item in self._items):
            self._items, self._size = [], 0
            for data in output:
                self._add(done.get(data.get("id") or "", data), None).done = True
        refusal = "".join(item.parts("refusal", "refusal") for item in self._items)
        self._stop_detail = refusal or "".join(self._refusal)
        if self._stop_detail:
            self._stop = "refusal"
        elif status != "completed":
            reason = (response.get("incomplete_details") or {}).get("reason")
            self._stop = self._keep(reason) or status
        else:
            # llama.cpp calls a turn completed even when the cap cut it.
            at_cap = self._cap is not None and self._usage.get("output_tokens") == self._cap
            self._stop = "length" if at_cap else "stop"

    def tokens(self) -> Tokens | None:
        usage = self._usage
        read, written = count(usage.get("input_tokens")), count(usage.get("output_tokens"))
        if read is None or written is None:
            return None
        details = section(usage.get("input_tokens_details"))
        cached, stored = details.get("cached_tokens"), details.get("cache_write_tokens")
        return Tokens(read, written, count(cached) or 0, count(stored) or 0)

    def _content(self) -> tuple[str, Iterable[tuple[str, str, str]], Json]:
        calls = []
        layout: list[Json] = []
        for item in self._items:
            data = item.data
            if data["type"] == "function_call":
                calls.append((str(data.get("call_id") or ""), str(data["name"]), item.text()))
                layout.append({"type": "function_call"})  # Only its place.
            elif data["type"] == "message" and item.text().strip():
                layout.append(_said(item.text(), data.get("phase")))
            elif data["type"] == "reasoning" and item.done:
                # Nothing is stored, so an id without its content would be an error.
                kept = {name: data.get(name) or None for name in ("encrypted_content", "content")}
                if any(kept.values()):
                    head = {"type": "reasoning", "id": data.get("id")}
                    layout.append(present(head | {"summary": data.get("summary") or []} | kept))
        while layout and layout[-1]["type"] == "reasoning":
            layout.pop()  # It is rejected without the item that it led to.
        said = [item for item in layout if item["type"] == "message"]
        # Commentary is not part of the answer, and would keep a report from parsing.
        answer = [item for item in said if item.get("phase") == "final_answer"] or said
        opaque = any(item["type"] == "reasoning" or "phase" in item for item in layout)
        text = "".join(item["content"] for item in answer)
        return text, calls, {"items": layout} if opaque else {}


RESPONSES = Api(
    path="/responses",
    headers=bearer,
    body=_body,
    turn=lambda model, body: ResponsesTurn(model, body.get("max_output_tokens")),
    adapt=_adapt,
)
