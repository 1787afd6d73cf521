"""What the wire APIs have in common."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any, Literal
from uuid import uuid4

from attrs import field, frozen

from aether_orchestra._cloud_auth.credentials import Cloud
from aether_orchestra._core.errors import Fault, ModelError
from aether_orchestra._core.messages import (
    AssistantMessage,
    Json,
    Replay,
    Request,
    Response,
    Tokens,
    ToolCall,
)
from aether_orchestra._providers.apis.inline_thinking import split_thinking
from aether_orchestra._settings.definitions import Effort, ModelSettings
from aether_orchestra._util.json_values import too_deep

MAX_TURN_CHARS = 8_000_000
# What a call or block counts for besides its text, so that endless empty ones reach the limit.
PART_CHARS = 1000
UNWANTED = re.compile(
    r"unsupported|unrecogni[sz]ed|unknown|unexpected|extra|deprecated|instead"
    r"|not (?:supported|permitted|allowed)|n[o']t support"
)


@frozen(kw_only=True)
class Dialect:
    """How one endpoint departs from its API. The catalog gives a start, and errors teach more.

    `omit` holds optional fields and values that it rejects. `needs` holds state that it wants on
    every earlier turn, even on turns that had none. `ceiling` is the highest output cap it takes.
    `stale` holds the fingerprints of signed thoughts that it no longer accepts. `cache_mark` is the
    field that ends a prefix to cache, on an API where that depends on the model. `usual_cap` is
    sent where an API needs an output cap and the model's maximum is unknown.
    """

    cap_field: str = "max_tokens"
    omit: frozenset[str] = frozenset()
    needs: frozenset[str] = frozenset()
    moonshot_schemas: bool = False
    ceiling: int | None = None
    usual_cap: int = 16_384
    stale: frozenset[bytes] = frozenset()
    cache_mark: Literal["cache_control", "prompt_cache_breakpoint"] | None = None


@frozen(kw_only=True)
class Endpoint:
    """Where a model is. `name` is the user's `provider:id`, and `model` the id on the wire.

    Without a `key`, a `cloud` issues credentials. With `bearer`, the key is sent as a bearer token
    whatever the API's own way.
    """

    name: str
    api: "Api"
    url: str = field(repr=False)
    model: str
    key: str | None = field(repr=False)
    key_variable: str | None = None
    bearer: bool = False
    cloud: Cloud | None = None
    headers: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    secrets: tuple[str, ...] = field(default=(), repr=False)  # What `headers` must not reveal.
    idle_seconds: float
    dialect: Dialect = Dialect()
    effort: Effort | None = None


@frozen(kw_only=True)
class Api:
    """One wire API.

    `turn` is given the model's name and the body that was sent.
    `adapt` is given a rejected body and the rejection's text, and returns the dialect to try.
    """

    path: str
    headers: Callable[[str | None], dict[str, str]]
    body: Callable[[Request, Endpoint, ModelSettings, Dialect], Json]
    turn: "Callable[[str, Json], StreamedTurn]"
    adapt: Callable[[Dialect, Json, str], Dialect] = lambda dialect, body, complaint: dialect


_STOPS: dict[str, Literal["end", "length", "pause"]] = {
    **dict.fromkeys(("stop", "end_turn", "stop_sequence", "eos", "eos_token"), "end"),
    **dict.fromkeys(("tool_calls", "tool_use", "function_call"), "end"),
    **dict.fromkeys(("length", "max_tokens", "max_output_tokens"), "length"),
    "pause_turn": "pause",
}
_FAILED_STOPS: dict[str, Fault] = {
    **dict.fromkeys(("refusal", "content_filter", "safety", "sensitive"), "refused"),
    **dict.fromkeys(("blocklist", "prohibited_content", "recitation", "spii"), "refused"),
    **dict.fromkeys(("guardrail_intervened", "image_safety", "model_armor"), "refused"),
    **dict.fromkeys(("malformed_response", "unexpected_tool_call"), "transient"),
    **dict.fromkeys(("function_call_filter", "too_many_tool_calls"), "transient"),
    **dict.fromkeys(("model_context_window_exceeded", "model_length"), "overflow"),
    **dict.fromkeys(("schema_enforcement_failed", "malformed_function_call"), "transient"),
    **dict.fromkeys(("error", "network_error", "insufficient_system_resource"), "transient"),
}
_STOP_WORDS: dict[Fault, str] = {
    "refused": "the model refused",
    "overflow": "the conversation no longer fits the model's context window",
    "transient": "the provider could not finish the turn",
    "fatal": "the turn stopped for an unknown reason",
}


class StreamedTurn(ABC):
    """Gathers one streamed turn, event by event."""

    def __init__(self, model: str) -> None:
        self.model = model
        self.finished = False  # The turn is whole, though its usage may be still to come.
        self.closed = False  # Nothing more is to come.
        self.thinking = False  # Its latest delta was a thought.
        self.needs: frozenset[str] = frozenset()  # What the turn showed of `Dialect.needs`.
        self.on_begin: Callable[[], None] | None = None  # For when the model has read the request.
        self._stop: str | None = None
        self._stop_detail = ""
        self._size = 0

    @abstractmethod
    def feed(self, event: Json) -> str:
        """Take one event, and return the text that it adds to the answer."""

    @abstractmethod
    def tokens(self) -> Tokens | None:
        """The usage stated so far."""

    @abstractmethod
    def _content(self) -> tuple[str, Iterable[tuple[str, str, str]], Json]:
        """The text, each call's id, name and arguments, and the state to replay."""

    def response(self) -> Response:
        """The whole turn. Raises `ModelError` if it is unfinished or unusable."""
        if not self.finished or self._stop is None:
            raise ModelError("the stream ended before the turn was complete", "transient")
        stop = _STOPS.get(self._stop.lower())
        if stop is None:
            # Gemini's Chat endpoint puts a kind before its own reason: "content_filter: SPII".
            names = reversed(self._stop.lower().split(": "))
            fault: Fault = next((_FAILED_STOPS[n] for n in names if n in _FAILED_STOPS), "fatal")
            reason = ": ".join(filter(None, (self._stop, self._stop_detail)))
            raise ModelError(f"{_STOP_WORDS[fault]} ({reason})", fault)
        text, parts, state = self._content()
        thinking, text = split_thinking(text)
        if thinking:
            state = state | {"inline_thinking": thinking}
        calls: dict[str, ToolCall] = {}
        for call_id, name, arguments in parts:
            if not call_id or call_id in calls:
                call_id = f"call_{uuid4().hex[:24]}"
            # At the output cap, no arguments means that they were cut off, not that there are none.
            whole = arguments.strip() or stop == "length"
            calls[call_id] = ToolCall(call_id, name, arguments if whole else "{}")
        if stop == "end" and not calls and not text.strip():
            raise ModelError("the model answered with neither text nor tool calls", "empty")
        replay = Replay(self.model, state) if state else None
        return Response(AssistantMessage(text, tuple(calls.values()), replay), stop, self.tokens())

    def _begin(self) -> None:
        if tell := self.on_begin:
            self.on_begin = None
            tell()

    def _stop_for(self, reason: object) -> None:
        """Gateways add a plain `stop` of their own, which must not hide a cut or a refusal."""
        if (stop := self._keep(reason)) and _STOPS.get((self._stop or "stop").lower()) == "end":
            self._stop = stop

    def _grow(self, size: int) -> None:
        self._size += size
        if self._size > MAX_TURN_CHARS:
            raise ModelError(f"the turn is longer than the limit of {MAX_TURN_CHARS:,} characters")

    def _keep(self, text: object) -> str:
        """Count a piece of text against the limit. Null is no text; other types are an error."""
        if text is None:
            return ""
        if not isinstance(text, str):
            raise TypeError(f"expected text, got {type(text).__name__}")
        self._grow(len(text))
        return text


def state_for(model: str, message: AssistantMessage) -> Json:
    """The state that goes back with `message`: none, unless this model wrote it."""
    return message.replay.data if message.replay and message.replay.model == model else {}


def replayable(arguments: str) -> Json:
    """A past call's arguments. Providers reject a history with broken ones, so those are `{}`."""
    try:
        value = json.loads(arguments)
        json.dumps(value, allow_nan=False)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) and not too_deep(value) else {}


def replayable_text(arguments: str) -> str:
    """`replayable`, as JSON. Every later turn needs it again, so short ones are remembered."""
    return (_remembered if len(arguments) <= 1000 else _as_text)(arguments)


def _as_text(arguments: str) -> str:
    return json.dumps(replayable(arguments), ensure_ascii=False)


_remembered = lru_cache(8192)(_as_text)


def unwanted(body: Json, complaint: str, *names: str) -> set[str]:
    """Those of these optional fields that a rejection says the endpoint does not take."""
    named = {name for name in names if name in body and re.search(rf"\b{name}\b", complaint)}
    return named if UNWANTED.search(complaint) else set()


def bearer(key: str | None) -> dict[str, str]:
    return {"authorization": f"Bearer {key}"} if key else {}


def never_blank(text: str) -> str:
    return text if text and not text.isspace() else "(empty)"


def lowest(*caps: int | None) -> int | None:
    return min((cap for cap in caps if cap is not None), default=None)


def present(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def section(value: Any) -> Json:
    """An optional object, or an empty one if the provider sent something else."""
    return value if isinstance(value, dict) else {}


def count(value: Any) -> int | None:
    """A token count, or None if the provider sent something else."""
    return value if type(value) is int and value >= 0 else None
