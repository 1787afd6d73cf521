"""Histories that outgrow the context window."""

import json

import pytest

from aether_orchestra import Limits
from support.histories import assert_paired
from support.model_script import render
from support.model_server import call, calls, fail, raw, report, say, sse, turns
from support.project import CODING, agent

MODELS = ["llamacpp:scripted", "anthropic:scripted", "openai:scripted"]
WINDOW = 8000
TOO_LONG = fail(400, "prompt is too long")
READ = "coding__read_file", {"filePath": "page.txt"}


class Reader:
    """A model with a window, which reads two pages a turn. A token is four bytes."""

    def __init__(self, steps=12, overflow=TOO_LONG, summary=None):
        self.steps, self.overflow, self.summary = steps, overflow, summary
        self.overflows = self.summaries = self.spent = 0

    def __call__(self, seen):
        assert_paired(seen)
        assert seen.prompt.startswith("Do the task.")
        tokens = len(json.dumps(seen.body)) // 4
        if tokens > WINDOW:
            self.overflows += 1
            return self.overflow
        self.spent += tokens + 20
        return self.reply(seen).using(tokens, 20)

    def reply(self, seen):
        if not seen.tools:
            self.summaries += 1
            return self.summary or say(f"Summary {self.summaries}.")
        if not (self.steps and seen.may_call_tools):
            return report("Read it all.")
        self.steps -= 1
        return calls(READ, READ)


@pytest.fixture
def reader(project, model):
    project.write("page.txt", "Słowo 言葉 and some more words on a line.\n" * 40)
    model.script = Reader()
    return model.script


def configure(project, name=MODELS[0], **fields):
    project.configure(agent(model=name, tools={"allow": [READ[0]]}, **fields), mcps=[CODING])


@pytest.mark.parametrize("name", MODELS)
def test_a_long_run_compacts_before_a_known_window_fills(project, model, reader, name):
    configure(project, name, contextWindow=WINDOW)
    outcome = project.run()
    assert (outcome.reason, outcome.warnings, outcome.usage.turns) == ("done", (), 13)
    assert (reader.overflows, 1 < reader.summaries < 6) == (0, True)
    assert outcome.usage.input_tokens + outcome.usage.output_tokens == reader.spent
    last_plea = [seen for seen in model.requests if not seen.tools][-1]
    assert f"Summary {reader.summaries - 1}." in last_plea.last_user
    assert f"Summary {reader.summaries}." in json.dumps(model.requests[-1].body)
    assert "言葉" in model.requests[-1].results[-1]


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(
    "overflow",
    [TOO_LONG, say("So").stopping("model_context_window_exceeded")],
    ids=["status", "stop"],
)
def test_an_overflow_is_recovered_from_and_never_resent(project, model, reader, name, overflow):
    configure(project, name)
    reader.overflow = overflow
    assert (project.run().reason, reader.steps, reader.overflows > 0) == ("done", 0, True)
    bodies = [json.dumps(seen.body) for seen in model.requests]
    assert len(set(bodies)) == len(bodies)


@pytest.mark.parametrize("window", [{}, {"contextWindow": WINDOW}, {"contextWindow": 10**6}])
def test_results_larger_than_the_window_are_cut(project, model, reader, window):
    configure(project, **window)
    project.write("page.txt", "言葉 and words.\n" * 1900)
    reader.steps = 2
    assert project.run().reason == "done"
    assert "left out to fit" in model.requests[-1].results[-1]


def test_a_call_larger_than_the_window_is_summarized(project, model, reader):
    configure(project)
    huge = call(READ[0], filePath="x" * 10 * WINDOW)
    model.script = lambda seen: huge if len(model.requests) == 1 else reader(seen)
    reader.steps = 0
    assert (project.run().reason, reader.summaries) == ("done", 1)


@pytest.mark.parametrize(
    "summary",
    [say("No.").stopping("content_filter"), calls(READ), fail(400, "no such luck")],
    ids=["refused", "no text", "rejected"],
)
def test_excerpts_stand_in_for_a_summary_that_cannot_be_had(project, reader, summary):
    configure(project, contextWindow=WINDOW)
    reader.summary = summary
    outcome = project.run()
    assert (outcome.reason, reader.overflows) == ("done", 0)
    assert "excerpts" in outcome.warnings[0]


@pytest.mark.parametrize("window", [{}, {"contextWindow": WINDOW}])
@pytest.mark.parametrize("budget", [25_000, 40_000, 47_000, 55_000, 80_000])
def test_summaries_are_paid_from_the_budget(project, reader, window, budget):
    configure(project, **window)
    reader.steps = 99
    outcome = project.run(limits=Limits(max_tokens=budget))
    assert (outcome.reason, outcome.report.summary) == ("budget", "Read it all.")
    assert outcome.usage.input_tokens + outcome.usage.output_tokens == reader.spent <= budget
    assert reader.summaries or budget < 80_000


def test_a_last_report_that_overflows_is_shortened(project, reader):
    configure(project)
    project.write("page.txt", "Some words.\n" * 1900)
    outcome = project.run(limits=Limits(max_turns=2))
    assert (outcome.reason, outcome.report.summary) == ("max_turns", "Read it all.")
    assert (reader.overflows > 0, reader.summaries) == (True, 0)


def test_signed_thinking_is_not_replayed_after_a_changed_prefix(project, model, reader):
    configure(project, MODELS[1], contextWindow=WINDOW)
    prefixes = {}

    def prefix(messages):
        return [[b.get("text") or b.get("id") for b in m["content"]] for m in messages]

    def script(seen):
        for index, message in enumerate(seen.history):
            for block in message["content"]:
                if block["type"] == "thinking":
                    assert prefixes[block["signature"]] == prefix(seen.history[:index])
        signature = f"S{len(prefixes)}"
        prefixes[signature] = prefix(seen.history)
        block = {"type": "thinking", "thinking": "", "signature": signature}
        start, *rest = render(reader(seen), seen)
        thought = sse({"type": "content_block_start", "index": 9, "content_block": block})
        return raw([start, *thought, *rest])

    model.script = script
    assert (project.run().reason, reader.summaries > 0) == ("done", True)
    assert any('"signature"' in json.dumps(seen.body) for seen in model.requests[-3:])


def test_a_prompt_that_cannot_fit_fails_at_once(project, model, reader):
    outcome = project.run("Do the task." + " Now." * WINDOW)
    assert (outcome.reason, len(model.requests)) == ("provider_error", 1)
    assert "prompt and tools alone" in outcome.error


def test_an_overflow_that_nothing_cures_ends_the_child(project, model, reader):
    model.script = lambda seen: calls(READ) if len(model.requests) < 4 else TOO_LONG
    outcome = project.run()
    assert (outcome.reason, len(model.requests) < 30) == ("provider_error", True)
    assert "did not make it fit" in outcome.error


def test_text_that_is_not_unicode_can_be_measured(project, model):
    project.configure(agent(contextWindow=100_000))
    model.script = turns(call("no\ud83d", path="\udcff").saying("\ud83d"), report("done"))
    assert project.run("Read \udcff.").reason == "done"


def test_a_fallback_with_a_smaller_window_compacts_what_it_inherits(project, model, reader):
    configure(project)
    project.orchestra_json(
        agents={"worker": {"fallbackModels": ["llamacpp:small"]}},
        models={"llamacpp:small": {"contextWindow": WINDOW}},
    )

    def large(seen):
        tokens = len(json.dumps(seen.body)) // 4
        return calls(READ, READ).using(tokens, 20) if seen.turn < 12 else fail(401)

    model.script = lambda seen: (reader if seen.body["model"] == "small" else large)(seen)
    reader.steps = 1
    outcome = project.run()
    assert (outcome.reason, outcome.model) == ("done", "llamacpp:small")
    assert (reader.overflows, reader.summaries) == (0, 1)


def test_a_loaded_skill_outlives_every_compaction(project, model, reader):
    project.write("skills/style/SKILL.md", "---\ndescription: Style.\n---\nAlways use tabs.\n")
    skills = {"skills": {"type": "in-memory", "args": ["--dir", "skills"]}}
    worker = agent(tools={"allow": [READ[0], "skills__*"]}, contextWindow=WINDOW)
    project.configure(worker, mcps=[CODING, {"type": "inline", "servers": skills}])
    load = call("skills__get_skills", requests=[{"name": "style"}])
    model.script = lambda seen: load if len(model.requests) == 1 else reader(seen)
    assert (project.run().reason, reader.summaries > 1) == ("done", True)
    working = [json.dumps(seen.body) for seen in model.requests[1:] if seen.tools]
    assert {body.count("Always use tabs.") for body in working} == {1}
