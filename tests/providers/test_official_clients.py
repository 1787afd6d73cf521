"""Our requests against the official packages' types, and our parsing against their clients'."""

import json
import random
from collections.abc import Iterable, Mapping
from functools import cache
from itertools import pairwise, product
from types import UnionType
from typing import Annotated, Literal, Union, get_args, get_origin

import anthropic
import httpx2
import openai
import pytest
from anthropic.types.message_create_params import MessageCreateParamsStreaming
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming
from typing_extensions import NotRequired, Required, get_type_hints, is_typeddict  # noqa: UP035

from aether_orchestra._core.messages import (
    AssistantMessage,
    Image,
    Tokens,
    ToolMessage,
    ToolResult,
    ToolSpec,
    UserMessage,
)
from aether_orchestra._settings.definitions import ModelSettings
from support.model_server import raw, say
from support.model_streams import generate

PARAMETERS = {
    "chat": CompletionCreateParamsStreaming,
    "messages": MessageCreateParamsStreaming,
    "responses": ResponseCreateParamsStreaming,
}
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
EFFORTS = [None, "default", "disabled", "minimal", "low", "medium", "high", "xhigh", "max"]


@cache
def fields(kind):
    return get_type_hints(kind, include_extras=True)


def fits(value, kind):
    """Stricter than pydantic, which would skip unknown keys and leave an `Iterable` unread."""
    origin, inner = get_origin(kind), get_args(kind)
    if origin in (Required, NotRequired, Annotated):
        return fits(value, inner[0])
    if origin in (Union, UnionType):
        return any(fits(value, option) for option in inner)
    if origin is Literal:
        return value in inner
    if is_typeddict(kind):
        hints = fields(kind)
        required = {name for name, hint in hints.items() if get_origin(hint) is Required}
        shaped = isinstance(value, dict) and required <= set(value) <= set(hints)
        return shaped and all(fits(item, hints[name]) for name, item in value.items())
    if origin in (dict, Mapping):
        return isinstance(value, dict) and all(fits(item, inner[1]) for item in value.values())
    if origin is not None:
        assert issubclass(origin, Iterable), kind
        return isinstance(value, list) and all(fits(item, inner[0]) for item in value)
    return isinstance(value, int | float if kind is float else kind)


async def test_the_type_check_notices_mistakes_at_any_depth(wire, api):
    await wire.ask(api, say("ok"))
    history = "input" if api == "responses" else "messages"
    [*_, last] = wire.body[history]
    assert fits(wire.body, PARAMETERS[api])
    for wrong in last | {"role": "usr"}, last | {"extra": 1}, {"role": "user"}:
        assert not fits(wire.body | {history: [wrong]}, PARAMETERS[api])


@pytest.mark.parametrize(
    ("api", "name"),
    [
        ("chat", "azure-foundry:kimi-k3"),
        ("chat", "openrouter:openai/gpt-6-sol"),
        ("messages", "anthropic:claude-opus-4-7"),
        ("messages", "anthropic:claude-sonnet-4-5"),
        ("responses", "openai:gpt-5.5"),
        ("responses", "openai:gpt-6.2-sol"),
    ],
)
async def test_every_request_fits_the_official_parameter_types(wire, api, name):
    history = [AssistantMessage(), UserMessage(" "), UserMessage("Own.", shared="Shared.")]
    result = ToolResult("", is_error=True, images=(Image("image/png", "QUJD"),))
    for seed in range(6):
        turn = (await wire.ask(name, raw(spelt(generate(api, random.Random(seed)))))).message
        history += [turn, *(ToolMessage(c.id, result) for c in turn.calls), UserMessage("On.")]
    # Messages' types have no sampling fields, which only older models are sent.
    sampling = {} if "4-5" in name else {"temperature": 0.5, "top_p": 1}
    settings = ModelSettings(max_tokens=9000, **sampling)
    tools = ToolSpec("read", "Reads.", SCHEMA), ToolSpec("a.b", "", {"anyOf": [SCHEMA]})
    for effort, closing in product(EFFORTS, ({}, {"may_call_tools": False, "schema": SCHEMA})):
        options = {"settings": settings, "effort": effort, "tools": tools} | closing
        await wire.ask(name, say("ok"), *history, **options)
    for seen in wire.server.requests:
        assert fits(seen.body, PARAMETERS[api]), seen.body


def spelt(events, newline="\n"):
    lines = []
    for event in events:
        lines += [f"event: {event['type']}"] if "type" in event else []
        lines += [f"data: {json.dumps(event, ensure_ascii=False)}", "", ": keep-alive", ""]
    return newline.join([*lines, ""]).encode()


def client(kind, chunks):
    def answer(request):
        headers = {"content-type": "text/event-stream"}
        return httpx2.Response(200, headers=headers, content=iter(chunks))

    http = httpx2.Client(transport=httpx2.MockTransport(answer), trust_env=False)
    return kind(api_key="none", base_url="http://127.0.0.1", http_client=http)


def by_chat(chunks):
    with client(openai.OpenAI, chunks) as c, c.chat.completions.stream(model="m", messages=[]) as s:
        final = s.get_final_completion()
    message, usage = final.choices[0].message, final.usage
    calls = [(c.id, c.function.name, c.function.arguments) for c in message.tool_calls or ()]
    cached = usage.prompt_tokens_details.cached_tokens
    tokens = Tokens(usage.prompt_tokens, usage.completion_tokens, cached)
    return message.content or "", calls, tokens, []


def by_messages(chunks):
    asked = {"model": "m", "messages": [], "max_tokens": 9}
    with client(anthropic.Anthropic, chunks) as c, c.messages.stream(**asked) as stream:
        final = stream.get_final_message()
    blocks, usage = final.content, final.usage
    calls = [(b.id, b.name, json.dumps(b.input)) for b in blocks if b.type == "tool_use"]
    cache = usage.cache_read_input_tokens, usage.cache_creation_input_tokens
    tokens = Tokens(usage.input_tokens + sum(cache), usage.output_tokens, *cache)
    thoughts = [b.to_dict() for b in blocks if b.type.endswith("thinking")]
    return "".join(b.text for b in blocks if b.type == "text"), calls, tokens, thoughts


def by_responses(chunks):
    with client(openai.OpenAI, chunks) as c, c.responses.stream(model="m", input="") as stream:
        final = stream.get_final_response()
    items, usage = final.output, final.usage
    calls = [(i.call_id, i.name, i.arguments) for i in items if i.type == "function_call"]
    cached = usage.input_tokens_details.cached_tokens
    thoughts = [i.to_dict() for i in items if i.type == "reasoning"]
    tokens = Tokens(usage.input_tokens, usage.output_tokens, cached)
    return final.output_text, calls, tokens, thoughts


async def test_streams_cut_anywhere_give_what_the_official_client_gathers(wire, api):
    official = {"chat": by_chat, "messages": by_messages, "responses": by_responses}[api]
    for seed in range(30):
        chance = random.Random(seed)
        body = spelt(generate(api, chance), chance.choice(["\n", "\r\n"]))
        cuts = sorted(chance.sample(range(1, len(body)), chance.choice([1, 20, 200])))
        chunks = [body[start:end] for start, end in pairwise([0, *cuts, len(body)])]
        text, calls, tokens, thoughts = official(chunks)
        wire.events.clear()
        response = await wire.ask(api, raw(chunks))
        turn = response.message
        assert (turn.text, response.tokens) == (text, tokens), seed
        assert "".join(event.text for event in wire.events) == text, seed
        assert [(c.id, c.name, json.loads(c.arguments)) for c in turn.calls] == [
            (call_id, name, json.loads(arguments)) for call_id, name, arguments in calls
        ], seed
        if thoughts:
            await wire.ask(api, say("ok"), turn, UserMessage("On."))
            sent = wire.server.requests[-1].history[1:-1]
            parts = sent[0]["content"] if api == "messages" else sent
            assert [p for p in parts if p["type"].endswith(("thinking", "reasoning"))] == thoughts
