"""Turns that are cut off, paused, empty, refused or mislabelled, on every API."""

import json
import re

import pytest

from aether_orchestra import Limits
from aether_orchestra._models import retry
from support.histories import assert_paired
from support.model_script import render
from support.model_server import call, calls, raw, report, say, sse, turns
from support.project import agent

MODELS = ["llamacpp:scripted", "anthropic:scripted", "openai:scripted"]
LOOK = call("coding__list_files")
DONE = report("done")
HALF = "coding__write_file", '{"filePath": "a.py", "content": "def f('


def write(name):
    return "coding__write_file", {"filePath": name, "content": "x"}


WRITE = calls(write("a.py"))


@pytest.fixture(autouse=True)
def _short_waits_and_whole_histories(model, monkeypatch):
    monkeypatch.setattr(retry, "_FIRST_DELAY", 0.001)
    yield
    for seen in model.requests:
        assert_paired(seen)


@pytest.fixture(params=MODELS)
def child(project, request):
    project.configure(agent(model=request.param))
    return project


def in_order(*replies):
    remaining = iter(replies)
    return lambda seen: next(remaining)


def written(project):
    return sorted(path.name for path in project.root.glob("*.py"))


@pytest.mark.parametrize("call_id", ["same", ""])
def test_calls_with_one_id_or_none_each_get_their_result(child, model, call_id):
    script = turns(calls(write("a.py"), write("b.py")), calls(write("c.py")), DONE)

    def relabelled(seen):
        body = b"".join(render(script(seen), seen)).decode()
        return raw(re.sub(r"(call|toolu)_\d+_\d+", call_id, body))

    model.script = relabelled
    assert (child.run().reason, written(child)) == ("done", ["a.py", "b.py", "c.py"])
    assert len(model.requests[-1].results) == 3


@pytest.mark.parametrize("arguments", ["", '{"filePath": "a.py"}', "[]", "null"])
def test_missing_arguments_are_an_error_and_not_an_empty_file(child, model, arguments):
    model.script = turns(calls(("coding__write_file", arguments)), DONE)
    assert (child.run().reason, written(child)) == ("done", [])
    assert re.search("filePath|content|JSON object", model.requests[1].results[0])


def test_calls_run_though_the_provider_says_stop(project, model):
    model.script = turns(WRITE.stopping("stop"), DONE)
    assert (project.run().reason, written(project)) == ("done", ["a.py"])


def test_a_promise_of_calls_without_any_does_not_spin(project, model):
    model.script = turns(DONE.stopping("tool_calls"))
    assert (project.run().reason, len(model.requests)) == ("done", 1)


def test_an_empty_turn_is_asked_for_again_and_not_kept(child, model):
    model.script = in_order(LOOK, say(""), say("\n\n"), DONE)
    assert child.run().reason == "done"
    assert model.requests[1].body == model.requests[3].body


def test_earlier_text_does_not_make_empty_turns_a_success(child, model):
    model.script = turns(LOOK.saying("Let me look."), say(" "))
    outcome = child.run()
    assert (outcome.reason, outcome.output, len(model.requests)) == ("no_report", "Let me look.", 4)


@pytest.mark.parametrize("ending", ["cut", "drop"])
def test_a_stream_that_keeps_breaking_runs_nothing(child, model, ending):
    model.script = turns(getattr(WRITE, ending)())
    assert (child.run().reason, written(child), len(model.requests)) == ("provider_error", [], 5)


def test_an_error_after_some_text_is_never_the_answer(child, model):
    def script(seen):
        kind = "api_error" if len(model.requests) == 1 else "invalid_request_error"
        error = {"type": "error", "error": {"type": kind, "message": "it broke"}}
        return raw(render(DONE.cut(), seen) + sse(error))

    model.script = script
    outcome = child.run()
    assert (outcome.reason, len(model.requests)) == ("provider_error", 2)
    assert "it broke" in outcome.error
    assert "it broke" not in (outcome.output or "")


@pytest.mark.parametrize("stop", ["length", None])
def test_a_cut_call_is_not_run_but_the_whole_ones_before_it_are(child, model, stop):
    model.script = turns(calls(write("b.py"), HALF).stopping(stop), DONE)
    assert (child.run().reason, written(child)) == ("done", ["b.py"])
    assert any(re.search("output limit.*smaller", text) for text in model.requests[1].results)


@pytest.mark.parametrize(
    "reply",
    [calls(HALF).stopping("length"), calls(HALF), say("On and on").stopping("length")],
    ids=["call", "unadmitted", "text"],
)
def test_turns_that_are_always_cut_end_the_child(child, model, reply):
    model.script = turns(reply)
    outcome = child.run()
    assert (outcome.reason, len(model.requests)) == ("provider_error", 4)
    assert "output limit" in outcome.error


def test_a_whole_turn_forgives_the_cut_ones_before_it(project, model):
    model.script = turns(*[calls(HALF)] * 2, LOOK, *[calls(HALF)] * 3, DONE)
    assert project.run().reason == "done"


def test_cut_text_is_continued_and_rejoined(child, model):
    text = json.dumps({"summary": "A long answer."})
    first, second = (say(piece).stopping("length") for piece in (text[:16], text[16:22]))
    model.script = turns(first, second, say(text[22:]))
    outcome = child.run()
    assert (outcome.report.summary, outcome.output) == ("A long answer.", text)
    assert "Continue" in model.requests[1].last_user


def test_a_turn_that_spent_its_output_on_thinking_is_continued(child, model):
    model.script = in_order(say("").stopping("length"), DONE)
    assert child.run().report.summary == "done"


def test_a_cut_last_report_is_not_passed_off_as_whole(child, model):
    model.script = turns(LOOK, say('{"summary": "All tests pa').stopping("length"))
    outcome = child.run(limits=Limits(max_turns=2))
    assert (outcome.reason, outcome.report) == ("max_turns", None)


def test_a_paused_turn_goes_back_unchanged_a_few_times(project, model):
    project.configure(agent(model=MODELS[1]))
    pause = say("Searching.").stopping("pause_turn")
    model.script = in_order(pause, DONE, *[pause] * 4)
    assert project.run().report.summary == "done"
    last = model.requests[1].history[-1]
    assert (last["role"], last["content"][0]["text"]) == ("assistant", "Searching.")
    assert "paused 4 turns" in project.run().error


@pytest.mark.parametrize(
    ("stop", "reason", "requests"),
    [
        ("refusal", "refused", 1),
        ("content_filter", "refused", 1),
        ("schema_enforcement_failed", "provider_error", 5),
        ("max_messages", "provider_error", 1),
        ("never_heard_of", "provider_error", 1),
    ],
)
def test_an_unusual_stop_is_named_and_runs_nothing(child, model, stop, reason, requests):
    model.script = turns(WRITE.saying(DONE.text).stopping(stop))
    outcome = child.run()
    assert (outcome.reason, len(model.requests), written(child)) == (reason, requests, [])
    assert stop in outcome.error


def test_calls_made_in_place_of_a_report_are_answered_and_not_run(child, model):
    model.script = turns(say('{"in": "a.py"}'), WRITE)
    assert (child.run().report.summary, written(child)) == ('{"in": "a.py"}', [])


def test_a_call_that_time_cuts_short_gets_a_result_before_the_report(project, model):
    project.configure(agent(model=MODELS[1]))
    model.script = turns(calls(("coding__bash", {"command": "sleep 60"}), write("a.py")), DONE)
    assert project.run(limits=Limits(timeout_seconds=3)).reason == "timeout"
    assert "interrupted" in model.requests[1].results[-1]
