import json

import pytest
import trio

from aether_orchestra import Artifact, Limits, Report, Stopped, as_tool
from support.model_server import call, calls, hang, report, say, turns
from support.project import agent

FULL = {
    "summary": "Found it.",
    "artifacts": [{"path": "a.py", "relation": "read", "note": "the entry point"}],
    "decisions": ["Kept it."],
    "nextSteps": ["Test it."],
}
LOOK = call("coding__list_files")


def looks_until_stopped(seen):
    return LOOK if seen.may_call_tools else report("Got halfway.")


@pytest.mark.parametrize(
    "wrap",
    ["{}", "```json\n{}\n```", "Here it is:\r\n\r\n```\r\n{}\r\n```\r\nAll done.", "```json {}```"],
)
def test_a_report_is_read_bare_or_fenced(project, model, wrap):
    text = wrap.format(json.dumps(FULL, indent=2))
    model.script = turns(say(text))
    outcome = project.run()
    artifact = Artifact("a.py", "read", "the entry point")
    assert outcome.report == Report("Found it.", (artifact,), ("Kept it.",), ("Test it.",))
    assert (outcome.output, outcome.usage.turns, outcome.warnings) == (text, 1, ())


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("It is in a.py.", "no JSON object"),
        ('{"summary": "cut', "not valid"),
        ('{"summary": 3}', "`summary` must be a string"),
        ('{"summary": " "}', "`summary` is empty"),
        ('{"summary": "x", "decisions": "one"}', "`decisions` must be a list"),
        ('{"summary": "x", "artifacts": [{"path": "a", "relation": []}]}', "relation"),
        ('{"a":' * 100_000, "not valid"),
    ],
    ids=lambda value: value[:20],
)
def test_an_invalid_report_is_asked_for_once_more(project, model, text, complaint):
    model.script = turns(say(text), report("Mended."))
    outcome = project.run()
    assert (outcome.reason, outcome.report.summary, outcome.warnings) == ("done", "Mended.", ())
    assert complaint in model.requests[1].last_user
    assert model.requests[1].may_call_tools == (not text.startswith("{"))


def test_prose_that_stays_prose_becomes_the_summary(project, model):
    model.script = turns(say("It is in a.py."), say("As I said, a.py."))
    outcome = project.run()
    assert outcome.report == Report("As I said, a.py.", details="It is in a.py.")
    assert "no valid JSON report" in outcome.warnings[0]
    assert len(model.requests) == 2


def test_no_text_at_all_is_not_a_success(project, model):
    model.script = lambda seen: say("")
    assert project.run().reason == "no_report"


def test_calls_that_change_things_keep_their_order(project, model):
    steps = [("coding__bash", {"command": f"sleep 0.{3 - n}; echo {n} >> log"}) for n in (1, 2, 3)]
    model.script = turns(calls(*steps, ("coding__read_file", {"filePath": "log"})), report("Done."))
    project.run()
    assert (project.root / "log").read_text() == "1\n2\n3\n"
    assert "3\t3" in model.requests[1].results[3]


def test_the_reads_of_one_turn_run_at_once(project, model):
    here = {"a": trio.Event(), "b": trio.Event()}

    async def meet(mine: str, theirs: str) -> str:
        """Wait for the other call."""
        here[mine].set()
        await here[theirs].wait()
        return "met"

    both = calls(("meet", {"mine": "a", "theirs": "b"}), ("meet", {"mine": "b", "theirs": "a"}))
    model.script = turns(both, report("They met."))
    project.run(tools=[as_tool(meet, hints={"readOnly": True})], limits=Limits(timeout_seconds=30))
    assert model.requests[1].results == ["met", "met"]


def test_a_filter_governs_listing_and_execution(project, model):
    allow = ["coding__bash", {"readOnly": True}]
    project.configure(agent(tools={"allow": allow, "deny": ["coding__b*", "coding__grep"]}))
    model.script = turns(call("coding__bash", command="touch ran"), report("Tried."))
    project.run()
    assert {"coding__read_file", "coding__find"} <= set(model.requests[0].tools)
    assert not {"coding__bash", "coding__grep", "coding__edit_file"} & set(model.requests[0].tools)
    assert "not available" in model.requests[1].results[0]
    assert not (project.root / "ran").exists()


def test_an_alloy_rotates_its_models_across_both_apis(project, model):
    project.configure(agent(model="llamacpp:one, anthropic:two"))
    model.script = turns(LOOK.using(10, 1), LOOK.using(20, 2), report("Done.").using(30, 3))
    usage = project.run().usage
    assert [seen.api for seen in model.requests] == ["chat", "messages", "chat"]
    assert (usage.turns, usage.input_tokens, usage.output_tokens) == (3, 60, 6)


def test_the_last_of_max_turns_is_kept_for_a_report(project, model):
    project.orchestra_json(limits={"maxTurns": 2}, agents={"worker": {"limits": {"maxTurns": 4}}})
    model.script = looks_until_stopped
    outcome = project.run()
    assert isinstance(outcome, Stopped)
    assert (outcome.reason, outcome.report.summary) == ("max_turns", "Got halfway.")
    assert [seen.may_call_tools for seen in model.requests] == [True, True, True, False]


def test_calls_made_in_the_last_turn_are_not_run(project, model):
    model.script = turns(LOOK, call("coding__bash", command="touch ran"))
    outcome = project.run(limits=Limits(max_turns=2))
    assert (outcome.reason, outcome.report) == ("max_turns", None)
    assert not (project.root / "ran").exists()


def test_one_turn_is_enough_for_a_child_that_needs_no_tool(project):
    assert project.run(limits=Limits(max_turns=1)).reason == "done"


def test_a_silent_model_times_out(project, model):
    project.orchestra_json(limits={"timeoutSeconds": 0.3})
    model.script = turns(hang())
    outcome = project.run()
    assert outcome.reason == "timeout"
    assert "timeoutSeconds" in outcome.error


def test_a_server_that_cannot_be_used_costs_only_its_tools(project):
    servers = {"coding": {"type": "in-memory"}, "nonesuch": {"type": "in-memory"}}
    project.configure(mcps=[{"type": "inline", "servers": servers}])
    outcome = project.run()
    assert outcome.reason == "done"
    assert "'nonesuch' is unavailable" in outcome.warnings[0]
