"""Chat Completions, as OpenAI defined it and as its many imitators speak it."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any
from urllib.parse import urlsplit

from attrs import define, evolve, field

from aether_orchestra._core.messages import (
    AssistantMessage,
    Json,
    Message,
    Request,
    Tokens,
    ToolMessage,
    ToolSpec,
    UserMessage,
)
from aether_orchestra._providers import abilities
from aether_orchestra._providers.apis import caching, reasoning
from aether_orchestra._providers.apis.encoding import result_text
from aether_orchestra._providers.apis.schemas import for_moonshot
from aether_orchestra._providers.apis.wire import (
    PART_CHARS,
    UNWANTED,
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
)
from aether_orchestra._settings.definitions import ModelSettings

_OTHER_CAP = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens"}
_NEEDS_THOUGHTS = frozenset({"reasoning_content"})
_KEYED_CACHES = ("api.openai.com", ".openai.azure.com")
_NO_REASONING_FIELD = re.compile(r"(?:messages|property|field).*\breasoning\b(?! effort)")
# Gemini's stand-in for the signature on a call that another model made.
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}


def _body(request: Request, endpoint: Endpoint, settings: ModelSettings, dialect: Dialect) -> Json:
    system: list[Json] = (
        [{"role": "system", "content": request.system}] if request.system.strip() else []
    )
    effort = reasoning.level(endpoint.effort, dialect.omit)
    keyed = (urlsplit(endpoint.url).hostname or "").endswith(_KEYED_CACHES)
    mark = caching.mark_for(dialect)
    history = list(_history(abilities.visible(request, dialect), endpoint.name, dialect, mark))
    if mark:
        # Claude caches nothing unmarked, so it needs the end of this request and of the last too.
        asked = _last_asked(history) if "cache_control" in mark else []
        for message in (*system, *asked):
            _mark(message, mark)
    body: Json = {
        "model": endpoint.model,
        "messages": [*system, *history],
        "stream": True,
        "stream_options": {"include_usage": True},
        "reasoning_effort": effort,
        "prompt_cache_key": caching.cache_key(request) if keyed else None,
        **reasoning.sampling(settings, endpoint.model, effort),
        dialect.cap_field: lowest(settings.max_tokens, request.max_output_tokens, dialect.ceiling),
    }
    if request.tools:
        body["tools"] = [_tool(tool, dialect) for tool in request.tools]
        body["tool_choice"] = None if request.may_call_tools else "none"
    if request.schema is not None:
        schema = {"name": "answer", "schema": request.schema}
        body["response_format"] = {"type": "json_schema", "json_schema": schema}
    return present(body | dict.fromkeys(dialect.omit))


def _tool(tool: ToolSpec, dialect: Dialect) -> Json:
    schema = for_moonshot(tool.parameters) if dialect.moonshot_schemas else tool.parameters
    function = {"name": tool.name, "description": tool.description, "parameters": schema}
    return {"type": "function", "function": function}


def _last_asked(history: list[Json]) -> list[Json]:
    """The message that ends this request, and the one that ended the request before."""
    turns = [at for at, message in enumerate(history) if message["role"] == "assistant"]
    return [history[-1], *(history[at - 1] for at in turns[-1:])]


def _mark(message: Json, mark: Json) -> None:
    if not isinstance(message["content"], list):
        message["content"] = [{"type": "text", "text": message["content"]}]
    message["content"][-1] |= mark


def _history(
    messages: Sequence[Message], model: str, dialect: Dialect, mark: Json
) -> Iterator[Json]:
    needs = dialect.needs
    turns = (message for message in messages if isinstance(message, AssistantMessage))
    if any("reasoning_content" in state_for(model, turn) for turn in turns):
        needs |= {"reasoning_content"}
    for _, run in groupby(messages, type):
        images = []
        for message in run:
            match message:
                case UserMessage():
                    yield {"role": "user", "content": caching.user_content(message, "text", mark)}
                case AssistantMessage():
                    yield _assistant(message, state_for(model, message), needs, dialect.omit)
                case ToolMessage(call_id, result):
                    content = result_text(result)
                    yield {"role": "tool", "tool_call_id": call_id, "content": content}
                    images += [f"data:{i.media_type};base64,{i.data}" for i in result.images]
        # A tool message cannot hold images, and nothing may come between a turn's results.
        if images:
            label = {"type": "text", "text": "The images in the tool results above:"}
            parts = [{"type": "image_url", "image_url": {"url": url}} for url in images]
            yield {"role": "user", "content": [label, *parts]}


def _assistant(
    message: AssistantMessage, state: Json, needs: frozenset[str], omit: frozenset[str]
) -> Json:
    blank = None if message.calls else never_blank("")
    text = state.get("inline_thinking", "") + message.text
    turn: Json = {"role": "assistant", "content": text if text.strip() else blank}
    extras = dict(enumerate(state["extra_content"])) if "extra_content" in state else {}
    if "thought_signature" in needs and not extras:
        extras = {0: _UNSIGNED}
    for number, call in enumerate(message.calls):
        function = {"name": call.name, "arguments": replayable_text(call.arguments)}
        entry: Json = {"id": call.id, "type": "function", "function": function}
        if (extra := extras.get(number)) is not None:
            entry["extra_content"] = extra
        turn.setdefault("tool_calls", []).append(entry)
    if "reasoning_content" in needs:
        turn["reasoning_content"] = state.get("reasoning_content", "")
    if "reasoning_details" in state:
        turn["reasoning_details"] = state["reasoning_details"]
    if "reasoning" in state and "reasoning" not in omit:
        turn["reasoning"] = state["reasoning"]
    return turn


def _adapt(dialect: Dialect, body: Json, complaint: str) -> Dialect:
    if (learnt := abilities.learn(dialect, complaint)) != dialect:
        return learnt
    cap = dialect.cap_field
    # "max_tokens is too large" must not switch: the other name may be ignored, and lift the cap.
    if cap in body and cap in complaint and UNWANTED.search(complaint):
        return evolve(dialect, cap_field=_OTHER_CAP[cap])
    if "moonshot flavored" in complaint:  # Its models are also served through gateways.
        return evolve(dialect, moonshot_schemas=True)
    if _NO_REASONING_FIELD.search(complaint) and any("reasoning" in m for m in body["messages"]):
        return evolve(dialect, omit=dialect.omit | {"reasoning"})
    optional = "stream_options", "tool_choice", "prompt_cache_key"
    omit = {name for name in optional if name in body and name in complaint}
    omit |= reasoning.refused(body, body.get("reasoning_effort"), complaint)
    omit |= caching.refused_mark(dialect, complaint)
    needs = {name for name in ("reasoning_content", "thought_signature") if name in complaint}
    return evolve(dialect, omit=dialect.omit | omit, needs=dialect.needs | needs)


@define
class _Call:
    id: str = ""
    name: str = ""
    pieces: list[str] = field(factory=list)
    extra: Any = None

    def ends_before(self, call_id: str, name: str, arguments: str) -> bool:
        """Whether a fragment that seems to be this call's in fact begins the next one.

        Some servers give every call the same index or none, and no ids. Others repeat the id or
        the name on every fragment.
        """
        if not name or not self.name:
            return False
        if call_id and call_id != self.id:
            return True
        if name != self.name:
            return bool(self.pieces) or not self.id  # Otherwise the name is arriving in pieces.
        opens = arguments.lstrip().startswith("{") or not (self.id or arguments)
        return opens and self._is_whole()

    def _is_whole(self) -> bool:
        if not (self.pieces and self.pieces[-1].rstrip()[-1:] in ("}", "")):
            return False
        try:
            json.loads("".join(self.pieces))
        except (ValueError, RecursionError):
            return False
        return True


class ChatTurn(StreamedTurn):
    def __init__(self, model: str) -> None:
        super().__init__(model)
        self._text: list[str] = []
        self._refusal: list[str] = []
        self._reasoning: list[str] = []
        self._plain_reasoning: list[str] = []  # Ollama's and vLLM's field
        self._details: list[Json] = []
        self._calls: list[_Call] = []
        self._slots: dict[int | str, _Call] = {}  # By index, and by id.
        self._usage: Json = {}

    def feed(self, event: Json) -> str:
        choice = (event.get("choices") or [{}])[0]
        if usage := event.get("usage") or choice.get("usage"):
            self._usage |= present(usage)
        delta = choice.get("delta") or {}
        if self.on_begin and delta:
            self._begin()
        if (thought := delta.get("reasoning_content")) is not None:
            self.needs = _NEEDS_THOUGHTS
            self._reasoning.append(self._keep(thought))
        elif isinstance(thought := delta.get("reasoning"), str):
            self._plain_reasoning.append(self._keep(thought))
        if refusal := delta.get("refusal"):
            self._refusal.append(self._keep(refusal))
        for detail in delta.get("reasoning_details") or ():
            self._add_detail(detail)
        for fragment in delta.get("tool_calls") or ():
            self._add_fragment(fragment)
        if stop := choice.get("finish_reason"):
            self.finished = True
            self._stop_for("refusal" if self._refusal else stop)
            self._stop_detail = "".join(self._refusal)
        content = delta.get("content")
        if isinstance(content, list):
            content = "".join(part["text"] for part in content if part.get("type") == "text")
        if text := self._keep(content):
            self._text.append(text)
        self.thinking = bool(thought) and not (self._text or self._calls)
        return text

    def _add_fragment(self, fragment: Json) -> None:
        function = fragment.get("function") or {}
        index = fragment.get("index")
        call_id, name = str(fragment.get("id") or ""), self._keep(function.get("name"))
        given = function.get("arguments")
        arguments = self._keep(json.dumps(given) if isinstance(given, (dict, list)) else given)
        if index is not None:
            call = self._slots.get(index)
        else:
            call = self._slots.get(call_id) or (self._calls[-1] if self._calls else None)
        if call is None or call.ends_before(call_id, name, arguments):
            self._grow(PART_CHARS)
            self._calls.append(call := _Call())
        if index is not None:
            self._slots[index] = call
        if call_id and not call.id:
            call.id = self._keep(call_id)
            self._slots[call_id] = call
        if name != call.name:
            call.name += name
        if arguments:
            call.pieces.append(arguments)
        if extra := fragment.get("extra_content"):
            self._grow(len(json.dumps(extra)))
            call.extra = extra

    def _add_detail(self, detail: Json) -> None:
        """OpenRouter streams a signed block in pieces, and wants it back whole."""
        key = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(detail.get("type", ""))
        last = self._details[-1] if self._details else {}
        if key and all(last.get(name) == detail.get(name) for name in ("type", "index")):
            text = (last.get(key) or "") + self._keep(detail.get(key))
            last |= {name: value for name, value in detail.items() if value} | {key: text}
        else:
            self._grow(PART_CHARS + len(json.dumps(detail)))
            self._details.append(detail)

    def tokens(self) -> Tokens | None:
        usage = self._usage
        read, written = count(usage.get("prompt_tokens")), count(usage.get("completion_tokens"))
        if read is None or written is None:
            return None
        details = usage.get("prompt_tokens_details")
        details = details if isinstance(details, dict) else usage
        cached = details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens")
        # Gemini counts thinking, which is billed as output, in the total alone.
        written = max(written, (count(usage.get("total_tokens")) or 0) - read)
        stored = details.get("cache_write_tokens") or usage.get("cache_creation_input_tokens")
        return Tokens(read, written, count(cached) or 0, count(stored) or 0, self._stated_cost())

    def _stated_cost(self) -> float | None:
        """OpenRouter's. Another server's `cost` may be in other units, or always nothing."""
        usage = self._usage
        if not (self.model.startswith("openrouter:") or "is_byok" in usage):
            return None
        cost = _dollars(usage.get("cost"))
        # With the user's own upstream key, `cost` is only OpenRouter's fee.
        if cost is not None and usage.get("is_byok"):
            upstream = _dollars(section(usage.get("cost_details")).get("upstream_inference_cost"))
            cost += upstream or 0
        return cost

    def _content(self) -> tuple[str, Iterable[tuple[str, str, str]], Json]:
        calls = [call for call in self._calls if call.name or call.pieces]
        extras = [call.extra for call in calls]
        state = {
            "reasoning_content": "".join(self._reasoning) if self._reasoning else None,
            "reasoning_details": self._details or None,
            # OpenRouter sends the same thinking in both fields.
            "reasoning": None if self._details else "".join(self._plain_reasoning) or None,
            "extra_content": extras if any(extras) else None,
        }
        parts = [(call.id, call.name, "".join(call.pieces)) for call in calls]
        return "".join(self._text), parts, present(state)


def _dollars(value: Any) -> float | None:
    return value if type(value) in (int, float) and 0 <= value < math.inf else None


CHAT = Api(
    path="/chat/completions",
    headers=bearer,
    body=_body,
    turn=lambda model, body: ChatTurn(model),
    adapt=_adapt,
)
