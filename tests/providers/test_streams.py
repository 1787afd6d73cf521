"""Putting a turn together from what real servers send."""

import json
import random
from itertools import pairwise
from pathlib import Path

import pytest
from attrs import evolve
from hypothesis import given
from hypothesis import strategies as st

from aether_orchestra._core.errors import ModelError
from aether_orchestra._core.messages import Tokens
from aether_orchestra._providers.apis.sse import EventReader
from support.model_server import call, calls, fail, raw, report, say, sse, turns
from support.model_streams import generate
from support.project import agent

RECORDINGS = Path(__file__).parents[1] / "data" / "recordings"


def delta(finish=None, **fields):
    return {"choices": [{"delta": fields, "finish_reason": finish}]}


def part(arguments=None, name=None, **outer):
    return outer | {"function": {"name": name, "arguments": arguments}}


def calling(*parts):
    return raw(sse(*(delta(tool_calls=[p]) for p in parts), delta("tool_calls")))


ONE, TWO = '{"p":1}', '{"p":2}'


@pytest.mark.parametrize(
    "parts",
    [
        [part(ONE, "read", id="a"), part(TWO, "read", id="b")],
        [part(ONE, "read", id="a", index=0), part(TWO, "read", id="b", index=0)],
        [part(ONE, "read"), part(TWO, "read")],
        [part(ONE, "read", index=0), part(TWO, "read", index=0)],
        [part(ONE, "read", id="a", index=0), part(TWO, "read", id="a", index=1)],
        [part(ONE, "read", id="a", index=0), part(TWO, "read", id="a", index=0)],
        [part("", "read"), part(ONE), part("", "read"), part('{"p"'), part(":2}")],
        [part('{"p":', "read", id="a"), part("1}", "read", id="a"), part(TWO, "read", id="b")],
        [part("", "read", id="a"), part("", "read", id="b"), part(ONE, id="a"), part(TWO, id="b")],
        [part("", "read", index=3), part(TWO, "read", index=7), part(ONE, index=3)],
        [part("", "re", id="a", index=0), part(ONE, "ad", index=0), part(TWO, "read", index=1)],
        [part('{"p":', "read", id="a", index=0), part("1}", id="x", index=0), part(TWO, "read")],
        [part({"p": 1}, "read", id="a"), part({"p": 2}, "read", id="b")],
    ],
)
async def test_two_calls_stay_two_however_they_are_labelled(wire, parts):
    found = (await wire.ask("chat", calling(*parts))).message.calls
    assert [(c.name, json.loads(c.arguments)) for c in found] == [
        ("read", {"p": n}) for n in (1, 2)
    ]
    assert len({c.id for c in found} - {""}) == 2


async def test_no_arguments_are_an_empty_object(wire, api):
    [found] = (await wire.ask(api, calls(("list", "")))).message.calls
    assert found.arguments == "{}"


@pytest.mark.parametrize("arguments", ["", '{"path":"a.py","content":"def f('])
async def test_arguments_cut_by_the_output_cap_are_not_mended(wire, api, arguments):
    response = await wire.ask(api, calls(("write", arguments)).stopping("length"))
    assert (response.stop, response.message.calls[0].arguments) == ("length", arguments)


async def test_calls_count_whatever_the_stop_reason_says(wire, api):
    stop = {"chat": "stop", "messages": "end_turn", "responses": None}[api]
    response = await wire.ask(api, call("read", p=1).stopping(stop))
    assert [c.name for c in response.message.calls] == ["read"]


@pytest.mark.parametrize("stop", [None, "tool_calls", "tool_use"])
async def test_a_turn_with_nothing_in_it_is_an_error_that_was_paid_for(wire, api, stop):
    error = await wire.error(api, say("\n").stopping(stop))
    assert (error.fault, error.accepted, error.tokens) == ("empty", True, Tokens(10, 5))


async def test_chunks_without_content_are_skipped_and_late_usage_is_kept(wire):
    usage = {
        "prompt_tokens": 9,
        "completion_tokens": 2,
        "prompt_tokens_details": {"cached_tokens": 4},
    }
    events = sse(
        {"choices": [], "prompt_filter_results": []},
        {"choices": [{"index": 0, "content_filter_results": {}}], "error": None},
        delta("", content="hi", tool_calls=None),
        delta(content=[{"type": "thinking"}, {"type": "text", "text": "!"}]),
        delta("stop"),
        {"choices": [], "usage": usage},
    )
    response = await wire.ask("chat", raw(events))
    assert (response.message.text, response.tokens) == ("hi!", Tokens(9, 2, cached=4))


async def test_missing_usage_is_unknown(wire):
    assert (await wire.ask("chat", raw(sse(delta("stop", content="hi"))))).tokens is None


async def test_messages_usage_is_a_running_total_and_includes_the_cache(wire):
    cache = {"cache_read_input_tokens": 100, "cache_creation_input_tokens": 7}
    last = {"input_tokens": 25, "output_tokens": 15, "cache_read_input_tokens": None}
    events = sse(
        {
            "type": "message_start",
            "message": {"usage": {"input_tokens": 25, "output_tokens": 1} | cache},
        },
        {"type": "a_future_event"},
        {
            "type": "content_block_start",
            "index": 0,
            "content_block": {"type": "text", "text": "hi"},
        },
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": last},
        {"type": "message_stop"},
    )
    response = await wire.ask("messages", raw(events))
    assert (response.message.text, response.tokens) == ("hi", Tokens(132, 15, 100, 7))


@pytest.mark.parametrize("ending", ["cut", "drop"])
async def test_a_stream_cut_short_gives_no_turn(wire, api, ending):
    error = await wire.error(api, evolve(call("bash", cmd="rm build"), ending=ending))
    assert (error.fault, error.accepted) == ("transient", True)


@pytest.mark.parametrize(
    "tail", [b"data: [DONE]\n\n", b'data: {"choi', b"data: nonsense\n\n", b"data: [1]\n\n"]
)
async def test_done_or_garbage_does_not_finish_a_turn(wire, tail):
    error = await wire.error("chat", raw([*sse(delta(content="hi")), tail]))
    assert error.fault == "transient"


@pytest.mark.parametrize(
    ("tail", "ending"), [(b"", "whole"), (b"\n\n", "drop"), (b"\n\ndata: [DONE]\n\n", "stall")]
)
async def test_a_finished_turn_needs_no_tidy_ending(wire, tail, ending):
    body = sse(delta("stop", content="hi"))[0].rstrip() + tail
    assert (await wire.ask("chat", evolve(raw(body), ending=ending))).message.text == "hi"


async def test_text_survives_delivery_byte_by_byte(wire):
    text = "a\u2028b\u2029c\x85d 語 😀"
    event = json.dumps(delta("stop", content=text), ensure_ascii=False)
    body = f"\ufeff:\r\n\r\n: ping\r\rdata:{event}\r\n\r\n".encode()
    response = await wire.ask("chat", raw([bytes([byte]) for byte in body]))
    assert response.message.text == text


@given(
    st.lists(st.text("a: \x0b\x1c\x85\u2028語😀"), max_size=4),
    st.sampled_from(["\n", "\r", "\r\n"]),
    st.sets(st.integers(1, 120)),
)
def test_events_do_not_depend_on_where_the_bytes_are_cut(texts, newline, cuts):
    body = "".join(f"event: e\n: c\ndata: <{t}\ndata: >\n\n" for t in texts)
    body = body.replace("\n", newline).encode()
    edges = [0, *sorted(cut for cut in cuts if cut < len(body)), len(body)]
    chunks = [body[start:end] for start, end in pairwise(edges)]
    reader = EventReader()
    events = [event for chunk in [*chunks, b""] for event in reader.feed(chunk)]
    assert events == [(b"e", f"<{text}\n>") for text in texts]


async def test_a_split_surrogate_pair_is_rejoined_and_a_lone_one_replaced(wire):
    events = sse(delta(content="\ud83d"), delta(content="\ude00"), delta("stop", content="\ud83d"))
    assert (await wire.ask("chat", raw(events))).message.text == "😀\ufffd"


async def test_the_text_of_one_chunk_is_one_event(wire):
    first = b"".join(sse(delta(content="a"), delta(content="b")))
    await wire.ask("chat", raw([first, *sse(delta("stop"))]))
    assert [event.text for event in wire.events] == ["ab"]


@pytest.mark.parametrize(
    ("stop", "fault"),
    [
        ("refusal", "refused"),
        ("content_filter", "refused"),
        ("model_context_window_exceeded", "overflow"),
        ("schema_enforcement_failed", "transient"),
        ("solar_flare", "fatal"),
    ],
)
async def test_an_unusual_stop_is_never_a_turn(wire, api, stop, fault):
    error = await wire.error(api, call("read", p=1).saying("Well").stopping(stop))
    assert error.fault == fault
    assert stop in str(error)


async def test_a_refusal_says_why(wire):
    end = {"stop_reason": "refusal", "stop_details": {"category": "cyber"}}
    events = sse({"type": "message_delta", "delta": end}, {"type": "message_stop"})
    assert "cyber" in str(await wire.error("messages", raw(events)))
    error = await wire.error("chat", raw(sse(delta(refusal="I cannot."), delta("stop"))))
    assert (error.fault, "I cannot." in str(error)) == ("refused", True)


async def test_a_pause_is_reported_even_without_content(wire):
    assert (await wire.ask("messages", say("").stopping("pause_turn"))).stop == "pause"


@pytest.mark.parametrize(
    "chunk", [b"x" * 2**20, sse(delta(content="x" * 2**20))[0]], ids=["event", "turn"]
)
async def test_an_endless_response_is_refused(wire, chunk):
    error = await wire.error("chat", raw([chunk] * 17).stall())
    assert error.fault == "fatal"
    assert "limit" in str(error)


def recording(api, name):
    meta = json.loads((RECORDINGS / api / f"{name}.request.json").read_bytes())
    [path] = (RECORDINGS / api).glob(f"{name}.response.*")
    status = meta["response_status"]
    return raw(path.read_bytes()) if status == 200 else fail(status, path.read_bytes())


@pytest.mark.parametrize(
    ("name", "stop"), [("text", "end"), ("tool-result", "end"), ("text-truncated", "length")]
)
async def test_recorded_text(wire, api, name, stop):
    cap = 3 if stop == "length" else 48  # Only the cap shows that Responses was cut.
    response = await wire.ask(api, recording(api, name), max_output_tokens=cap)
    assert (response.stop, response.message.calls) == (stop, ())
    assert response.message.text == "".join(event.text for event in wire.events) != ""
    assert response.tokens.input > response.tokens.cached >= 0 < response.tokens.output


async def test_a_recorded_call(wire, api):
    response = await wire.ask(api, recording(api, "tool-call"))
    [found] = response.message.calls
    assert (found.name, json.loads(found.arguments)) == (
        "read_file",
        {"path": "/path/to/notes.txt"},
    )
    assert (response.tokens.input, response.tokens.output) == (143, 37)


async def test_recordings_of_an_older_build_whose_calls_have_no_id(wire):
    response = await wire.ask("responses", recording("responses-b9222", "tool-call"))
    [found] = response.message.calls
    assert (found.id[:5], found.arguments) == ("fc_xV", '{"path": "notes.txt"}')
    assert response.tokens == Tokens(156, 33, 123)
    response = await wire.ask("responses", recording("responses-b9222", "text"))
    assert response.message.text == "".join(event.text for event in wire.events) != ""


async def test_a_recorded_cut_call_and_a_recorded_schema_answer(wire):
    cut = await wire.ask("chat", recording("chat", "tool-call-truncated"))
    assert (cut.stop, len(cut.message.calls), cut.tokens) == ("length", 1, Tokens(143, 22, 142))
    answer = await wire.ask("chat", recording("chat", "json-schema"))
    assert isinstance(json.loads(answer.message.text), dict)


async def test_recorded_errors(wire, api):
    assert (await wire.error(api, recording(api, "error-context-overflow"))).fault == "overflow"
    missing = "'input'" if api == "responses" else "'messages'"
    assert missing in str(await wire.error(api, recording(api, "error-bad-request")))


async def test_a_gateways_own_stop_does_not_hide_the_real_one(wire):
    cut = sse(delta("length", content="hi"), delta("stop"))
    assert (await wire.ask("chat", raw(cut))).stop == "length"
    stops = (
        {"type": "message_delta", "delta": {"stop_reason": s}} for s in ("refusal", "end_turn")
    )
    error = await wire.error("messages", raw(sse(*stops, {"type": "message_stop"})))
    assert error.fault == "refused"


def places(value):
    keys = value if isinstance(value, dict) else range(len(value))
    for key in keys:
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


async def test_a_field_of_the_wrong_type_gives_a_usable_turn_or_a_model_error(wire, api):
    faults = set()
    for seed in range(120):
        chance = random.Random(seed)
        events = generate(api, chance)
        holder, key = chance.choice(list(places(events[chance.choice([0, -2, -1]) :])))
        holder[key] = chance.choice([None, 7, "x", [1], {"x": 1}])
        body = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
        try:
            turn = (await wire.ask(api, raw(body))).message
        except ModelError as error:
            faults.add(error.fault)
        else:
            assert (await wire.ask(api, say("ok"), turn)).message.text == "ok", seed
    assert "transient" in faults


def test_a_write_that_is_empty_or_cut_off_touches_nothing(project, model, model_name):
    project.configure(agent(model=model_name))
    (project.root / "a.py").write_text("kept")
    cut = calls(("coding__write_file", '{"path":"a.py","content":"def f('))
    lacking = calls(("coding__write_file", ""), ("coding__write_file", {"path": "a.py"}))
    model.script = turns(cut.stopping("length"), lacking, cut, report("done"))
    assert project.run().reason == "done"
    at_cap, empty, no_content, at_stop = model.requests[-1].results
    assert "limit" in at_cap
    assert "smaller" in at_cap
    assert ("content" in empty, "content" in no_content, "JSON" in at_stop) == (True,) * 3
    assert (project.root / "a.py").read_text() == "kept"


@pytest.mark.parametrize(
    "reply",
    [calls(("coding__write_file", '{"pa')).stopping("length"), say("Hm").stopping("pause_turn")],
    ids=["cut", "paused"],
)
def test_turns_that_never_finish_are_given_up_on(project, model, model_name, reply):
    project.configure(agent(model=model_name))
    model.script = turns(reply)
    assert project.run().reason != "done"
    assert 1 < len(model.requests) <= 12


def test_a_paused_turn_is_sent_back_as_it_came(project, model):
    project.configure(agent(model="anthropic:scripted"))
    model.script = turns(say("Searching").stopping("pause_turn"), report("done"))
    assert project.run().reason == "done"
    paused = {"role": "assistant", "content": [{"type": "text", "text": "Searching"}]}
    assert model.requests[1].history[-1] == paused
