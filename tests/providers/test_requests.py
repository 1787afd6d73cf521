"""What goes to a provider must be something that it accepts."""

import json
import re

import pytest

from aether_orchestra._core.messages import (
    AssistantMessage,
    Image,
    ToolCall,
    ToolMessage,
    ToolResult,
    ToolSpec,
    UserMessage,
)
from aether_orchestra._settings.definitions import ModelSettings
from support.model_server import call, calls, fail, raw, report, say, sse, turns
from support.project import agent

OK = say("ok")
TEXT = {"type": "string"}
READ = ToolSpec("read", "Reads.", {"type": "object", "properties": {"path": TEXT}})


def exchange(text="", arguments="{}", result="fine", call_id="c1", name="read"):
    turn = AssistantMessage(text, (ToolCall(call_id, name, arguments),))
    return turn, ToolMessage(call_id, ToolResult(result))


def answered(turn):
    return turn, *(ToolMessage(c.id, ToolResult("fine")) for c in turn.calls)


def chat_call(**extra):
    entry = {"id": "c9", "function": {"name": "read", "arguments": "{}"}} | extra
    return {"choices": [{"delta": {"tool_calls": [entry]}, "finish_reason": "tool_calls"}]}


def assistants(body):
    return [message for message in body["messages"] if message["role"] == "assistant"]


def offered(body):
    tools = [tool.get("function", tool) for tool in body["tools"]]
    return [tool | {"parameters": tool.get("parameters") or tool["input_schema"]} for tool in tools]


async def test_only_the_settings_that_are_given_are_sent(wire, api):
    field = "max_output_tokens" if api == "responses" else "max_tokens"
    await wire.ask(api, OK)
    assert not {"temperature", "top_p", "tools", "tool_choice", "thinking"} & set(wire.body)
    assert wire.body.get(field) == (16384 if api == "messages" else None)
    settings = ModelSettings(temperature=0, top_p=0.5, max_tokens=100)
    for cap, sent in (None, 100), (40, 40), (400, 100):
        await wire.ask(api, settings=settings, max_output_tokens=cap)
        assert [wire.body[key] for key in ("temperature", "top_p", field)] == [0, 0.5, sent]


async def test_a_closing_turn_lists_the_tools_but_forbids_them(wire, api, model):
    await wire.ask(api, OK, tools=(READ,), may_call_tools=False, schema=READ.parameters)
    assert (model.requests[0].tools, model.requests[0].may_call_tools) == (["read"], False)
    if api == "chat":
        assert wire.body["response_format"]["json_schema"]["schema"] == READ.parameters
    elif api == "responses":
        assert wire.body["text"]["format"]["schema"] == READ.parameters
    else:
        schema = wire.body["output_config"]["format"]["schema"]
        assert schema == READ.parameters | {"additionalProperties": False}


async def test_a_rejected_schema_is_left_out(wire, api, model):
    fields = {"response_format", "output_config", "text"}
    model.script = lambda seen: fail(400, "no") if fields & set(seen.body) else OK
    assert (await wire.ask(api, schema=READ.parameters)).message.text == "ok"
    assert len(model.requests) == 2


async def test_an_endpoint_without_schemas_is_sent_none(wire):
    await wire.ask("deepseek:x", OK, schema=READ.parameters)
    assert "response_format" not in wire.body


@pytest.mark.parametrize(
    "arguments", ['{"path":"a', "[1]", "", '{"n":NaN}', '{"n":1e999}', "[" * 9999], ids=range(6)
)
async def test_broken_arguments_replay_as_an_empty_object(wire, api, arguments):
    await wire.ask(api, OK, *exchange(arguments=arguments))
    turn = wire.server.requests[0].history[-2]
    if api == "responses":
        assert turn["arguments"] == "{}"
    elif api == "chat":
        assert turn["tool_calls"][0]["function"]["arguments"] == "{}"
    else:
        assert turn["content"][0]["input"] == {}


async def test_nothing_blank_is_sent(wire, api, model):
    await wire.ask(api, OK, *exchange("\n\n", result=""), AssistantMessage(), UserMessage(" "))
    assert model.requests[0].results == ["(empty)"]
    sent = json.dumps(model.requests[0].history)
    assert not re.search(r'"(text|content)": ("( |\\n)*"|\[\])', sent)


async def test_lone_surrogates_never_reach_the_wire(wire, api):
    tool = ToolSpec("read", "bad \udcff", {})
    await wire.ask(api, OK, *exchange(arguments='{"p":"\\ud83d"}', result="\udcff"), tools=(tool,))
    sent = json.dumps(wire.body)
    assert (sent.count("\\ufffd"), "\\ud" in sent) == (3, False)


async def test_a_turns_results_stay_together_and_images_stay_images(wire):
    turn = AssistantMessage("", (ToolCall("a", "read", "{}"), ToolCall("b", "read", "{}")))
    history = (
        turn,
        ToolMessage("a", ToolResult("shot", images=(Image("image/png", "QUJD"),))),
        ToolMessage("b", ToolResult("no", is_error=True)),
        UserMessage("Report."),
    )
    await wire.ask("chat", OK, *history)
    *_, first, second, images, _ = wire.body["messages"]
    assert (first["tool_call_id"], second["tool_call_id"]) == ("a", "b")
    assert images["content"][1]["image_url"]["url"] == "data:image/png;base64,QUJD"
    await wire.ask("messages", OK, *history)
    first, second, text = wire.body["messages"][-1]["content"]
    assert first["content"][1]["source"]["data"] == "QUJD"
    assert (second["is_error"], text["text"]) == (True, "Report.")


async def test_other_models_call_ids_are_made_legal_and_unique_for_messages(wire):
    await wire.ask("messages", OK, *exchange(call_id="functions.read:0") * 2)
    blocks = [message["content"][0] for message in wire.body["messages"][1:]]
    ids = [block["id"] for block in blocks[::2]]
    assert ids == [block["tool_use_id"] for block in blocks[1::2]]
    assert len({i for i in ids if re.fullmatch(r"[\w-]+", i)}) == 2


async def test_signed_thinking_goes_back_whole_and_only_to_its_model(wire):
    def start(index, **block):
        return {"type": "content_block_start", "index": index, "content_block": block}

    signature = {"type": "signature_delta", "signature": "S"}
    events = sse(
        start(0, type="thinking", thinking="", signature=""),
        {"type": "content_block_delta", "index": 0, "delta": signature},
        start(1, type="text", text="\n\n"),
        start(2, type="redacted_thinking", data="R"),
        start(3, type="tool_use", id="t", name="read", input={"path": "a"}),
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}},
        {"type": "message_stop"},
    )
    history = answered((await wire.ask("messages", raw(events))).message)
    await wire.ask("messages", OK, *history)
    use = {"type": "tool_use", "id": "t", "name": "read", "input": {"path": "a"}}
    assert assistants(wire.body)[0]["content"] == [
        {"type": "thinking", "thinking": "", "signature": "S"},
        {"type": "redacted_thinking", "data": "R"},
        use,
    ]
    await wire.ask("anthropic:another", OK, *history)
    assert assistants(wire.body)[0]["content"] == [use]


async def test_reasoning_content_goes_on_every_turn_and_to_no_other_model(wire):
    thoughts = [{"choices": [{"delta": {"reasoning_content": piece}}]} for piece in ("H", "m")]
    turn = (await wire.ask("chat", raw(sse(*thoughts, chat_call())))).message
    history = *exchange(), *answered(turn)
    await wire.ask("chat", OK, *history)
    assert [m["reasoning_content"] for m in assistants(wire.body)] == ["", "Hm"]
    await wire.ask("deepseek:another", OK, *history)
    assert "reasoning_content" not in json.dumps(wire.body)


async def test_signatures_in_chat_go_back_where_they_came(wire):
    extra = {"google": {"thought_signature": "S"}}
    block = {"type": "reasoning.text", "index": 0}
    pieces = [block | {"text": "H"}, block | {"text": "m"}, block | {"signature": "T"}]
    details = [{"choices": [{"delta": {"reasoning_details": [piece]}}]} for piece in pieces]
    turn = (await wire.ask("chat", raw(sse(*details, chat_call(extra_content=extra))))).message
    await wire.ask("chat", OK, *answered(turn))
    [sent] = assistants(wire.body)
    assert sent["tool_calls"][0]["extra_content"] == extra
    assert sent["reasoning_details"] == [block | {"text": "Hm", "signature": "T"}]
    await wire.ask("ollama:another", OK, *answered(turn))
    assert "signature" not in json.dumps(wire.body)


@pytest.mark.parametrize("state", ["reasoning_content", "thought_signature"])
async def test_state_that_an_endpoint_demands_is_filled_in(wire, model, state):
    missing = fail(400, [{"error": {"message": f"Missing {state} in a call"}}])
    model.script = lambda seen: OK if state in json.dumps(seen.body) else missing
    assert (await wire.ask("chat", None, *exchange())).message.text == "ok"


async def test_illegal_tool_names_get_stable_aliases(wire, api, model):
    names = ["a.b", "a_b", "a/b", "admin.tools/list", "x" * 70, "y" + "x" * 69, "1st", "読む"]
    tools = tuple(ToolSpec(name, "", {}) for name in names)
    model.script = lambda seen: calls(*((name, {}) for name in seen.tools))
    turn = (await wire.ask(api, tools=tools)).message
    aliases = model.requests[0].tools
    assert [c.name for c in turn.calls] == names
    assert len({a for a in aliases if re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", a)}) == 8
    await wire.ask(api, OK, *answered(turn), *exchange(name="made up!"), tools=tools[::-1])
    assert model.requests[1].tools == aliases[::-1]
    replayed = re.findall(r'"name": "(.*?)"', json.dumps(model.requests[1].history))
    assert replayed[:-1] == aliases
    assert replayed[-1].startswith("made_up_")


async def test_schemas_are_flattened_and_the_lost_rules_described(wire, api):
    either = [{"required": ["a", "k"]}, {"properties": {"b": {"type": "array"}}, "required": ["k"]}]
    schemas = [
        {"type": "object", "properties": {"a": TEXT, "k": TEXT}, "anyOf": either},
        {"$ref": "#/$defs/A", "$defs": {"A": {"allOf": [{"properties": {"anyOf": TEXT}}]}}},
        {},
        {"type": "string"},
        {"properties": 3},
    ]
    await wire.ask(api, OK, tools=tuple(ToolSpec(f"t{i}", "", s) for i, s in enumerate(schemas)))
    flat, referred, bare = offered(wire.body)
    assert flat["parameters"] == {
        "type": "object",
        "properties": {"a": TEXT, "k": TEXT, "b": {"type": "array", "items": {}}},
        "required": ["k"],
    }
    assert json.dumps(either) in flat["description"]
    assert referred["parameters"]["properties"] == {"anyOf": TEXT}
    assert bare["parameters"] == {"type": "object", "properties": {}}
    assert [warning.split()[2] for warning in wire.warnings] == ["t3", "t4"]


async def test_moonshot_gets_its_own_flavour_of_schema(wire):
    properties = {
        "a": {"type": "string", "anyOf": [{"minLength": 1}]},
        "b": {"$ref": "#/$defs/B", "description": "B"},
        "c": {"type": "array", "items": [TEXT]},
    }
    await wire.ask("moonshot:k", OK, tools=(ToolSpec("t", "", {"properties": properties}),))
    assert offered(wire.body)[0]["parameters"]["properties"] == {
        "a": {"anyOf": [{"type": "string", "minLength": 1}]},
        "b": {"$ref": "#/$defs/B"},
        "c": {"type": "array", "prefixItems": [TEXT]},
    }


@pytest.mark.parametrize(
    ("provider", "field", "rejection"),
    [
        ("llamacpp", "max_tokens", fail(400, "Unsupported parameter: 'max_tokens'.")),
        ("llamacpp", "stream_options", fail(400, "Unrecognized argument: stream_options")),
        (
            "azure-foundry",
            "max_completion_tokens",
            fail(
                422,
                {
                    "message": {
                        "detail": [{"type": "extra_forbidden", "loc": ["max_completion_tokens"]}]
                    }
                },
            ),
        ),
    ],
)
def test_a_rejected_field_is_changed_once_and_remembered(
    project, model, provider, field, rejection
):
    project.configure(
        agent(model=f"{provider}:mistral", modelSettings={"maxTokens": 50}),
        providers={provider: {"url": model.url, "auth": "none"}},
    )
    replies = call("coding__list_files"), report("done")
    model.script = lambda seen: rejection if field in seen.body else replies[seen.turn]
    assert project.run().reason == "done"
    assert [field in seen.body for seen in model.requests] == [True, False, False]
    for seen in model.requests:
        assert [value for key, value in seen.body.items() if key.startswith("max_")] == [50]


@pytest.mark.parametrize(
    ("complaint", "requests"),
    [("max_tokens is too large", 1), ("max_tokens, max_completion_tokens: unsupported", 2)],
)
def test_the_output_cap_is_never_dropped_or_switched_for_ever(project, model, complaint, requests):
    project.configure(agent(modelSettings={"maxTokens": 50}))
    model.script = lambda seen: fail(400, complaint)
    assert complaint in project.run().error
    assert len(model.requests) == requests


@pytest.mark.parametrize("name", ["llamacpp:scripted", "anthropic:x", "openai:x"])
def test_long_results_reach_every_later_turn_whole(project, model, name):
    texts = [f'{n} "é\\ \u2028😀 ' * 150 for n in range(3)]
    for n, text in enumerate(texts):
        project.write(f"{n}.txt", text[:900] + "\n" + text[900:])
    project.configure(agent(model=name))
    reads = (call("coding__read_file", filePath=f"{n}.txt") for n in range(3))
    model.script = turns(*reads, report("done"))
    assert project.run().reason == "done"
    last = model.requests[-1].results
    assert all(text[:900] in shown for text, shown in zip(texts, last, strict=True))
    assert min(map(len, last)) > 1000
    assert [seen.results for seen in model.requests] == [last[:n] for n in range(4)]
