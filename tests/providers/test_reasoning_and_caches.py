"""Effort, prompt caches and a model's own limits, on each API."""

import json
import re

import pytest

from aether_orchestra._core.messages import (
    AssistantMessage,
    Image,
    ToolCall,
    ToolMessage,
    ToolResult,
)
from aether_orchestra._settings.definitions import ModelSettings
from support.model_server import call, calls, fail, raw, report, say, sse, turns
from support.project import agent

OK = say("ok")
LIST = call("coding__list_files")
ADAPTIVE = {"type": "adaptive"}


def effort_in(body):
    nested = body.get("reasoning") or body.get("output_config") or {}
    return body.get("reasoning_effort") or nested.get("effort")


def budget(tokens):
    return {"type": "enabled", "budget_tokens": tokens}


def test_an_agents_effort_is_sent_on_every_turn(project, model, model_name):
    project.configure(agent(model=model_name, reasoningEffort="high"))
    model.script = turns(LIST, report("done"))
    assert project.run().reason == "done"
    assert [effort_in(seen.body) for seen in model.requests] == ["high", "high"]


async def test_the_default_effort_sends_nothing_and_disabled_turns_reasoning_off(wire, api):
    await wire.ask(api, OK, effort="default")
    assert not {"reasoning", "reasoning_effort", "thinking", "output_config"} & set(wire.body)
    await wire.ask(api, OK, effort="disabled")
    off = (None, {"type": "disabled"}) if api == "messages" else ("none", None)
    assert (effort_in(wire.body), wire.body.get("thinking")) == off


@pytest.mark.parametrize(
    ("name", "effort", "cap", "sent"),
    [
        ("claude-opus-4-7", "xhigh", None, (ADAPTIVE, "xhigh", 128_000)),
        ("claude-sonnet-4-6", "xhigh", None, (ADAPTIVE, "high", 128_000)),
        ("claude-opus-5-6", None, None, (None, None, 128_000)),
        ("unheard-of", "minimal", None, (ADAPTIVE, "low", 16384)),
        ("claude-opus-4-5-20251101", "medium", None, (budget(4096), "medium", 64_000)),
        ("claude-sonnet-4-20250514", "max", None, (budget(32768), None, 33792)),
        ("claude-haiku-4-5", "high", 3000, (budget(1976), None, 3000)),
        ("claude-haiku-4-5", "high", 1000, (None, None, 1000)),
        ("claude-3-5-haiku-latest", "high", None, (None, None, 16384)),
    ],
)
async def test_claude_thinks_in_its_own_way_and_within_any_cap(wire, name, effort, cap, sent):
    for source in {"max_output_tokens": cap}, {"settings": ModelSettings(max_tokens=cap)}:
        await wire.ask(f"anthropic:{name}", OK, effort=effort, **source)
        assert (wire.body.get("thinking"), effort_in(wire.body), wire.body["max_tokens"]) == sent


async def test_a_rejected_way_of_thinking_gives_way_to_the_other(wire, model):
    no = fail(400, "adaptive thinking is not supported on this model")
    model.script = lambda seen: no if seen.body["thinking"] == ADAPTIVE else OK
    await wire.ask("messages", effort="low")
    assert wire.body["thinking"] == budget(1024)


@pytest.mark.parametrize(
    ("complaint", "efforts"),
    [
        ("Unsupported value: effort does not support 'xhigh' with this model.", ["xhigh", "high"]),
        ("This model does not support the effort parameter.", ["xhigh", None]),
    ],
)
async def test_a_rejected_effort_is_lowered_or_left_out_aloud(wire, api, model, complaint, efforts):
    model.script = lambda seen: fail(400, complaint) if effort_in(seen.body) == "xhigh" else OK
    await wire.ask(api, effort="xhigh")
    assert [effort_in(seen.body) for seen in model.requests] == efforts
    assert "does not take effort" in wire.events[-1].message


@pytest.mark.parametrize(
    ("name", "effort"),
    [
        ("anthropic:claude-opus-4-7", None),
        ("anthropic:claude-haiku-4-5", "low"),
        ("openai:gpt-5", "low"),
        ("azure-foundry:o3", "low"),
    ],
)
async def test_sampling_is_not_sent_where_it_is_known_to_fail(wire, name, effort):
    await wire.ask(name, OK, effort=effort, settings=ModelSettings(temperature=0, top_p=0.5))
    assert not {"temperature", "top_p"} & set(wire.body)


async def test_a_rejected_temperature_is_left_out(wire, api, model):
    no = fail(400, "`temperature` is deprecated for this model.")
    model.script = lambda seen: no if "temperature" in seen.body else OK
    assert (await wire.ask(api, settings=ModelSettings(temperature=0))).message.text == "ok"


def thinking_then_listing(api, seal):
    if api == "responses":
        thought = {"type": "reasoning", "id": "rs_1", "encrypted_content": seal}
        use = {"type": "function_call", "call_id": seal[-3:], "name": "coding__list_files"}
        return raw(sse({"type": "response.completed", "response": {"output": [thought, use]}}))
    thought = {"type": "thinking", "thinking": "", "signature": seal}
    use = {"type": "tool_use", "id": seal[-3:], "name": "coding__list_files"}
    starts = (
        {"type": "content_block_start", "index": index, "content_block": block}
        for index, block in enumerate((thought, use))
    )
    end = {"type": "message_delta", "delta": {"stop_reason": "tool_use"}}
    return raw(sse(*starts, end, {"type": "message_stop"}))


@pytest.mark.parametrize(
    ("api", "rejection"),
    [
        ("messages", fail(400, "messages.1.content.0: Invalid `signature` in `thinking` block")),
        ("responses", fail(400, {"error": {"code": "invalid_encrypted_content"}})),
    ],
)
def test_rejected_thoughts_are_dropped_and_later_ones_kept(
    project, model, api, model_name, rejection
):
    project.configure(agent(model=model_name))
    thoughts = (thinking_then_listing(api, seal) for seal in ("seal-old", "seal-new"))
    script = turns(*thoughts, report("done"))
    model.script = lambda seen: rejection if "seal-old" in json.dumps(seen.body) else script(seen)
    assert project.run().reason == "done"
    seals = [re.findall(r"seal-(\w+)", json.dumps(seen.body)) for seen in model.requests]
    assert seals == [[], ["old"], [], ["new"]]


def unmarked(value):
    return json.dumps(value).replace(', "cache_control": {"type": "ephemeral"}', "")


def test_siblings_share_a_prefix_and_histories_only_grow(project, model, api, model_name):
    project.configure(agent(model=model_name))
    many = calls(*[("coding__list_files", {})] * 21)  # More blocks than the cache looks back.
    model.script = turns(LIST, many, report("done"))
    assert [project.run(prompt).reason for prompt in ("One.", "Two.")] == ["done"] * 2
    bodies = [seen.body for seen in model.requests]
    shared = {json.dumps([s.system, s.body["tools"]]) for s in model.requests}
    assert len(shared) == len({body.get("prompt_cache_key") for body in bodies}) == 1
    assert ("prompt_cache_key" in bodies[0]) == (api == "responses")
    _, before, last = (seen.history for seen in model.requests[:3])
    assert unmarked(last[: len(before)]) == unmarked(before)
    if api == "messages":
        body = bodies[2]
        ends = body["tools"], body["system"], last[len(before) - 1]["content"], last[-1]["content"]
        assert [blocks[-1]["cache_control"] for blocks in ends] == [{"type": "ephemeral"}] * 4
        assert json.dumps(body).count("cache_control") == 4


async def test_rejected_cache_hints_are_left_out(wire, model):
    for api, hint in ("messages", "cache_control"), ("responses", "prompt_cache_key"):
        no = fail(400, f"{hint}: Extra inputs are not permitted")
        model.script = lambda seen, hint=hint, no=no: no if hint in json.dumps(seen.body) else OK
        assert (await wire.ask(api)).message.text == "ok"
    assert len(model.requests) == 4


@pytest.mark.parametrize(
    "complaint",
    [
        "max_tokens: 9000 > 4096, which is the maximum allowed number of output tokens",
        "max_tokens is too large: 9000. This model supports at most 4096 completion tokens",
        "Invalid max_tokens value, the valid range of max_tokens is [1, 4096]",
        "`max_completion_tokens` must be less than or equal to `4096`",
    ],
)
async def test_a_cap_above_the_models_ceiling_comes_down_to_it(wire, api, model, complaint):
    field = "max_output_tokens" if api == "responses" else "max_tokens"
    model.script = lambda seen: fail(400, complaint) if seen.body[field] > 4096 else OK
    await wire.ask(api, max_output_tokens=9000)
    assert [seen.body[field] for seen in model.requests] == [9000, 4096]


@pytest.mark.parametrize(
    "rejection",
    [
        fail(400, "messages[3]: unknown variant `image_url`, expected `text`"),
        fail(404, "No endpoints found that support image input"),
        fail(500, "image input is not supported - hint: provide the mmproj"),
    ],
)
async def test_a_model_that_cannot_see_gets_a_note_for_an_image(wire, api, model, rejection):
    shot = ToolMessage("a", ToolResult("shot", images=(Image("image/png", "QUJD"),)))
    model.script = lambda seen: rejection if "QUJD" in json.dumps(seen.body) else OK
    await wire.ask(api, None, AssistantMessage("", (ToolCall("a", "look", "{}"),)), shot)
    assert [seen.results for seen in model.requests] == [
        ["shot"],
        ["shot\n[1 image(s) left out: this model cannot see images]"],
    ]
