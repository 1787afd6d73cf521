"""Requests that cannot pass as they are, and replies that hold more than they seem to."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from aether_orchestra._core.errors import ModelError
from aether_orchestra._core.events import TextDelta
from aether_orchestra._core.messages import (
    AssistantMessage,
    Image,
    Request,
    Response,
    ToolMessage,
    ToolResult,
)
from aether_orchestra._models.images import DroppingImages
from aether_orchestra._providers.apis.faults import ImageRejected
from aether_orchestra._providers.apis.inline_thinking import AnswerOnly, split_thinking
from aether_orchestra._settings.definitions import ModelSettings
from support.model_server import call, fail, raw, report, say, sse, turns
from support.project import agent

OK = say("ok")


def use(project, name):
    providers = {name.partition(":")[0]: {"url": project.url, "auth": "none"}}
    project.configure(agent(model=name), providers=providers)


def chunk(finish=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def cap_of(seen):
    return seen.body.get("max_tokens") or seen.body.get("max_output_tokens")


@pytest.mark.parametrize(
    ("status", "words", "cap"),
    [
        (402, "You requested up to 64000 tokens, but can only afford 50000.", 50000),
        (
            429,
            "Request too large for m on tokens per min (TPM): Limit 30000, Requested 70000.",
            24000,
        ),
        (400, "input length and `max_tokens` exceed context limit: 190000 + 64000 > 200000", 10000),
    ],
)
async def test_a_cap_that_cannot_pass_is_lowered(wire, model, api, status, words, cap):
    model.script = lambda seen: fail(status, words) if cap_of(seen) > cap else OK
    await wire.ask(api, settings=ModelSettings(max_tokens=64000))
    assert list(map(cap_of, model.requests)) == [64000, cap]


@pytest.mark.parametrize("affordable", [12, 5000])
async def test_too_little_credit_is_the_end_of_the_quota(wire, model, affordable):
    model.script = turns(fail(402, f"You can only afford {affordable}."))
    with pytest.raises(ModelError) as caught:
        await wire.ask("chat")
    assert (caught.value.fault, len(model.requests)) == ("quota", 1 + (affordable > 1000))


def test_input_over_a_minutes_limit_is_shortened_and_not_resent(project, model):
    project.write("big.txt", "some words on a line\n" * 1500)
    too_large = fail(429, "Request too large for m on tokens per min (TPM): Limit 9, Requested 14.")

    def script(seen):
        if len(model.requests) == 1:
            return call("coding__read_file", path="big.txt")
        return too_large if seen.raw.count(b"some words") > 1000 else report("done")

    model.script = script
    assert project.run().reason == "done"
    assert sum(seen.raw.count(b"some words") > 1000 for seen in model.requests) == 1


@pytest.mark.parametrize(
    ("finish", "fault"),
    [
        ("function_call_filter: MALFORMED_FUNCTION_CALL", "transient"),
        ("content_filter: PROHIBITED_CONTENT", "refused"),
        ("content_filter: SOMETHING_NEW", "refused"),
    ],
)
async def test_geminis_reasons_are_read_through_their_prefix(wire, finish, fault):
    assert (await wire.error("chat", raw(sse(chunk(finish))))).fault == fault


class Gallery:
    """A model that takes at most `most` images, and none whose data is `bad`."""

    def __init__(self, most=100):
        self.most, self.seen, self.warnings = most, [], []

    async def respond(self, request, emit):
        images = [image.data for m in request.messages for image in m.result.images]
        self.seen.append(images)
        if len(images) > self.most:
            raise ImageRejected("no", "too many images")
        if "bad" in images:
            raise ImageRejected("no", "could not process image")
        self.last = request
        return Response(AssistantMessage("ok"))

    async def show(self, *names):
        model, history = DroppingImages(self, self.warnings.append), ()
        for at, name in enumerate(names):
            history += (ToolMessage(str(at), ToolResult("", images=(Image("image/png", name),))),)
            await model.respond(Request(system="", messages=history), None)


async def test_of_too_many_images_the_older_half_goes_and_stays_gone():
    await (gallery := Gallery(most=4)).show(*"abcdef")
    assert ["".join(seen) for seen in gallery.seen[3:]] == ["abcd", "abcde", "de", "def"]
    assert "left out" in gallery.last.messages[0].result.text
    assert gallery.warnings


async def test_an_unreadable_image_goes_and_the_others_stay():
    await (gallery := Gallery()).show("a", "b", "bad", "c")
    assert gallery.seen[-3:] == [["a", "b", "bad"], ["a", "b"], ["a", "b", "c"]]


@pytest.mark.parametrize(
    "error",
    [
        {"message": "Too big", "details": {"error_code": "image_dimensions_too_large"}},
        {"message": "No", "code": "invalid_image_format"},
        {"message": "messages.2.content.0: image exceeds 5 MB maximum: 7000000 bytes"},
        {"message": "At most 4 image(s) may be provided in one prompt."},
        {"message": "too much media: 0 document pages + 101 images > 100"},
    ],
)
async def test_a_complaint_about_images_is_known_as_one(wire, api, error):
    assert isinstance(await wire.error(api, fail(400, {"error": error})), ImageRejected)


@pytest.mark.parametrize(
    ("name", "usage", "cost"),
    [
        ("openrouter:lab/new", {"cost": 0.25}, 0.25),
        ("openrouter:anthropic/claude-sonnet-5.6", {"cost": 0.25}, 0.25),
        (
            "openrouter:lab/new",
            {"cost": 0.25, "cost_details": {"upstream_inference_cost": 1}},
            0.25,
        ),
        (
            "openrouter:lab/new",
            {"cost": 0.25, "is_byok": True, "cost_details": {"upstream_inference_cost": 1}},
            1.25,
        ),
        ("openrouter:lab/new", {"cost": -1}, None),
        ("xiaomi-like:new", {"cost": 0.25}, None),
    ],
)
def test_the_cost_that_openrouter_states_is_the_childs(project, model, name, usage, cost):
    project.orchestra_json(providers={"xiaomi-like": {"url": model.url}})
    use(project, name)
    usage = {"choices": [], "usage": {"prompt_tokens": 10, "completion_tokens": 5} | usage}
    model.script = turns(
        raw([*sse(chunk("stop", content=report("x").text), usage), "data: [DONE]"])
    )
    assert project.run().usage.cost_usd == cost


@pytest.mark.parametrize("taken", [True, False])
async def test_reasoning_goes_back_in_its_field_unless_that_is_refused(wire, model, taken):
    pieces = chunk(reasoning="My "), chunk(reasoning="plan."), chunk("stop", content="So.")
    said = (await wire.ask("ollama:qwen3", raw(sse(*pieces)))).message
    refusal = fail(400, "'messages.2' : property 'reasoning' is unsupported")
    model.script = lambda seen: OK if taken or b"My plan" not in seen.raw else refusal
    await wire.ask("ollama:qwen3", None, said)
    assert wire.body["messages"][-1].get("reasoning") == ("My plan." if taken else None)


@pytest.mark.parametrize(("window", "warned"), [(4096, True), (8192, True), (100_000, False)])
def test_a_request_that_ollama_cut_brings_a_warning(project, model, window, warned):
    use(project, "ollama:qwen3")
    project.write("big.txt", "some words on a line\n" * 1000)
    read = call("coding__read_file", path="big.txt")
    replies = turns(read, read.saying("Again."), report("done"))
    model.script = lambda seen: replies(seen).using(min(len(seen.raw) // 4, window), 5)
    outcome = project.run()
    assert outcome.reason == "done"
    assert sum("OLLAMA_CONTEXT_LENGTH" in text for text in outcome.warnings) == warned


@pytest.mark.parametrize(
    "thinking",
    [
        "<think>MUSING</think>",
        '\n<think>\nMUSING {"summary": "a draft"}\n</think>\n\n',
        "<thinking>MUSING</thinking> <thought>MUSING</thought>\n",
        "MUSING, in a block that the template opened.\n</think>\n\n",
    ],
)
def test_inline_thinking_stays_out_of_the_report(project, model, model_name, thinking):
    project.configure(agent(model=model_name))
    model.script = turns(say(thinking + report("the answer").text))
    outcome = project.run()
    assert (outcome.report.summary, len(model.requests)) == ("the answer", 1)
    assert "MUSING" not in repr(outcome)


@pytest.mark.parametrize(
    "text",
    [
        json.dumps({"summary": "Strip <think>a</think> and </think>{."}),
        "The parser drops `</think>`\nand no more.",
        "It writes <think>\nthen </think>\nthen the answer.",
    ],
)
def test_an_answer_may_speak_of_the_tags(text):
    assert split_thinking(text) == ("", text)


async def test_inline_thinking_goes_back_to_the_model_that_wrote_it(wire):
    said = (await wire.ask("chat", say("<think>Plan.</think>So."))).message
    assert "".join(event.text for event in wire.events) == said.text == "So."
    await wire.ask("chat", OK, said)
    assert wire.body["messages"][-1]["content"] == "<think>Plan.</think>So."


@given(
    st.lists(st.sampled_from(["<think>", "</think>", "<thought>", "</thought>", " ", "a"])),
    st.integers(1, 9),
)
def test_the_stream_shows_what_the_turn_keeps_however_it_is_cut(pieces, step):
    text, shown = "<think>" + "".join(pieces) + ".", []
    emit = AnswerOnly(shown.append)
    for at in range(0, len(text), step):
        emit(TextDelta(text[at : at + step]))
    assert "".join(event.text for event in shown).lstrip() == split_thinking(text)[1]
