"""Anthropic Messages."""

import json
import re
from collections import defaultdict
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
from aether_orchestra._providers.apis.schemas import closed
from aether_orchestra._providers.apis.wire import (
    PART_CHARS,
    Api,
    Dialect,
    Endpoint,
    StreamedTurn,
    count,
    lowest,
    never_blank,
    present,
    replayable,
    state_for,
)
from aether_orchestra._providers.families import family_of
from aether_orchestra._settings.definitions import ModelSettings

_DELTA_FIELDS = {
    "text_delta": "text",
    "input_json_delta": "partial_json",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
}


def _body(request: Request, endpoint: Endpoint, settings: ModelSettings, dialect: Dialect) -> Json:
    # An ARN or a deployment's name may not tell which model it leads to.
    known_as = endpoint.model if family_of(endpoint.model).version else endpoint.name
    omit = dialect.omit | reasoning.claude_lacks(known_as)
    # A thinking budget may raise our own default, but no cap that someone chose.
    hard_cap = lowest(settings.max_tokens, request.max_output_tokens, dialect.ceiling)
    usual_cap = settings.max_tokens or family_of(known_as).max_output_tokens or dialect.usual_cap
    thinking, cap = reasoning.thinking(endpoint.effort, omit, usual_cap, hard_cap)
    mode = thinking["type"] if thinking else None
    system = [_text(request.system)] if request.system.strip() else []
    tools = [
        {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
        for tool in request.tools
    ]
    history = _history(abilities.visible(request, dialect), endpoint.name, dialect)
    if "cache_control" not in omit:
        # Four marks are allowed, and two end what siblings share. The previous request's end is
        # marked as well as this one's, since the cache is searched only 20 blocks back from a mark.
        asked = [message["content"] for message in history if message["role"] == "user"]
        shared = [system or tools] if "cache_control" in asked[0][0] else [tools, system]
        for blocks in filter(None, (*shared, *asked[-2:])):
            blocks[-1] = blocks[-1] | caching.CONTROL
    output: Json = {
        "effort": None if mode == "disabled" else reasoning.level(endpoint.effort, omit)
    }
    if request.schema is not None:
        output["format"] = {"type": "json_schema", "schema": closed(request.schema)}
    body: Json = {
        "model": endpoint.model,
        "max_tokens": cap,
        "system": system or None,
        "messages": history,
        "stream": True,
        "tools": tools or None,
        "tool_choice": {"type": "none"} if tools and not request.may_call_tools else None,
        "thinking": thinking,
        "output_config": present(output) or None,
    }
    if mode in (None, "disabled"):
        body |= {"temperature": settings.temperature, "top_p": settings.top_p}
    return present(body | dict.fromkeys(omit))


def _vertex_body(
    request: Request, endpoint: Endpoint, settings: ModelSettings, dialect: Dialect
) -> Json:
    body = _body(request, endpoint, settings, dialect)
    del body["model"]  # It is in the URL.
    return body | {"anthropic_version": "vertex-2023-10-16"}


def _adapt(dialect: Dialect, body: Json, complaint: str) -> Dialect:
    blocks = (block for message in body["messages"] for block in message["content"])
    if (learnt := reasoning.disown(dialect, blocks, complaint)) != dialect:
        return learnt
    effort = body.get("output_config", {}).get("effort")
    omit = reasoning.refused(body, effort, complaint)
    if "cache_control" in complaint:
        omit |= {"cache_control"}
    if effort and re.search(r"output_config(?!\.)", complaint):
        omit |= {"effort"}
    return abilities.learn(evolve(dialect, omit=dialect.omit | omit), complaint)


class _CallIds:
    """Ids that are legal and unique in a whole history, as other models' ids need not be."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self.latest: dict[str, str] = {}

    def assign(self, call_id: str) -> str:
        legal = re.sub(r"[^A-Za-z0-9_-]", "_", call_id)
        while legal in self._taken:
            legal += f"_{len(self._taken)}"
        self._taken.add(legal)
        self.latest[call_id] = legal
        return legal


def _history(messages: Sequence[Message], model: str, dialect: Dialect) -> list[Json]:
    history: list[Json] = []
    ids = _CallIds()
    mark = {} if "cache_control" in dialect.omit else caching.CONTROL
    for message in messages:
        match message:
            case UserMessage():
                content = caching.user_content(message, "text", mark)
                role, blocks = "user", [_text(content)] if isinstance(content, str) else content
            case AssistantMessage():
                said = _blocks(message, state_for(model, message), ids)
                role, blocks = "assistant", [b for b in said if not reasoning.is_stale(b, dialect)]
            case ToolMessage(call_id, result):
                role, blocks = "user", [_result(ids.latest.get(call_id, call_id), result)]
        # A turn's results must share one message, and no message may be empty.
        if history and history[-1]["role"] == role:
            history[-1]["content"] += blocks
        else:
            history.append({"role": role, "content": blocks or [_text("")]})
    return history


def _text(text: str) -> Json:
    return {"type": "text", "text": never_blank(text)}


def _blocks(message: AssistantMessage, state: Json, ids: _CallIds) -> Iterator[Json]:
    def use(call: ToolCall) -> Json:
        arguments = replayable(call.arguments)
        return {
            "type": "tool_use",
            "id": ids.assign(call.id),
            "name": call.name,
            "input": arguments,
        }

    calls = map(use, message.calls)
    for block in state.get("blocks") or [{"type": "text", "text": message.text}]:
        if block["type"] == "tool_use":
            if call := next(calls, None):
                yield call
        elif block["type"] != "text" or block["text"].strip():
            yield block
    yield from calls


def _result(call_id: str, result: ToolResult) -> Json:
    sources = (
        {"type": "base64", "media_type": i.media_type, "data": i.data} for i in result.images
    )
    images = [{"type": "image", "source": source} for source in sources]
    content = [_text(result.text), *images] if images else result_text(result)
    block = {"type": "tool_result", "tool_use_id": call_id, "content": content}
    return present(block | {"is_error": result.is_error or None})


@define
class _Block:
    start: Json
    pieces: defaultdict[str, list[str]] = field(factory=lambda: defaultdict(list))

    def whole(self) -> Json:
        added = {name: "".join(pieces) for name, pieces in self.pieces.items()}
        return self.start | {name: (self.start.get(name) or "") + added[name] for name in added}


class MessagesTurn(StreamedTurn):
    def __init__(self, model: str) -> None:
        super().__init__(model)
        self._blocks: list[_Block] = []
        self._by_index: dict[int, _Block] = {}
        self._usage: Json = {}

    def feed(self, event: Json) -> str:
        match event.get("type"):
            case "content_block_delta":
                delta = event["delta"]
                if name := _DELTA_FIELDS.get(delta["type"]):
                    piece, self.thinking = self._keep(delta[name]), name == "thinking"
                    self._by_index[event["index"]].pieces[name].append(piece)
                    return piece if name == "text" else ""
            case "content_block_start":
                start = event["content_block"]
                self._grow(PART_CHARS + len(json.dumps(start)))
                self._blocks.append(_Block(start))
                self._by_index[event["index"]] = self._blocks[-1]
                return self._keep(start.get("text")) if start["type"] == "text" else ""
            case "message_start":
                self._begin()
                self._usage |= present(event["message"].get("usage") or {})
            case "message_delta":
                # The counts are running totals, not increments.
                self._usage |= present(event.get("usage") or {})
                delta = event.get("delta") or {}
                self._stop_for(delta.get("stop_reason"))
                if details := delta.get("stop_details"):
                    said = (details.get("category"), details.get("explanation"))
                    self._stop_detail = ": ".join(filter(None, said))
            case "message_stop":
                self.finished = self.closed = True
        return ""

    def tokens(self) -> Tokens | None:
        usage = self._usage
        fresh, written = count(usage.get("input_tokens")), count(usage.get("output_tokens"))
        if fresh is None or written is None:
            return None
        cached = count(usage.get("cache_read_input_tokens")) or 0
        stored = count(usage.get("cache_creation_input_tokens")) or 0
        return Tokens(fresh + cached + stored, written, cached, stored)

    def _content(self) -> tuple[str, Iterable[tuple[str, str, str]], Json]:
        texts, calls = [], []
        layout: list[Json] = []
        for block in (block.whole() for block in self._blocks):
            streamed = block.pop("partial_json", "")
            if block["type"] == "tool_use":
                given = json.dumps(block["input"]) if block.get("input") else ""
                calls.append((str(block.get("id") or ""), str(block["name"]), streamed or given))
                layout.append({"type": "tool_use"})  # Only its place: the message has the call.
            elif block["type"] == "text":
                texts.append(block.get("text") or "")
                layout.append({"type": "text", "text": texts[-1]})
            elif not self._is_cut_thought(block):
                layout.append(block | {"input": replayable(streamed)} if streamed else block)
        opaque = any(block["type"] not in ("text", "tool_use") for block in layout)
        return "".join(texts), calls, {"blocks": layout} if opaque else {}

    def _is_cut_thought(self, block: Json) -> bool:
        """Thinking that the output cap ended before it was signed cannot be sent back."""
        unsigned = block["type"] == "thinking" and not block.get("signature")
        return unsigned and self._stop == "max_tokens"


# Not the latest version, which Bedrock lacks for models before Claude 4.7.
MESSAGES = Api(
    path="/messages",
    headers=lambda key: {"anthropic-version": "2023-06-01"} | ({"x-api-key": key} if key else {}),
    body=_body,
    turn=lambda model, body: MessagesTurn(model),
    adapt=_adapt,
)
VERTEX_MESSAGES = evolve(MESSAGES, path="", body=_vertex_body)
