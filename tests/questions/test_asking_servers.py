"""The review, survey and plan servers."""

import json
import sys

import pytest

from aether_orchestra import Answer
from support.model_server import call, report, turns

FORM = {
    "type": "object",
    "properties": {
        "age": {"type": "integer", "minimum": 0},
        "pets": {"type": "array", "items": {"enum": ["cat", "dog"]}},
    },
    "required": ["age"],
}


def accept(**data):
    return Answer("accept", data)


@pytest.fixture
def asked():
    return []


@pytest.fixture
def use(project, model, asked):
    """Make one server's calls in turn, and return what each said. Answers are given in order."""

    def run(server, *steps, answers=(), args=()):
        async def on_question(question):
            asked.append(question)
            return answers[len(asked) - 1] if answers else None

        servers = {server: {"type": "in-memory", "args": list(args)}}
        project.configure(mcps=[{"type": "inline", "servers": servers}])
        replies = (call(f"{server}__{name}", **arguments) for name, arguments in steps)
        model.script = turns(*replies, report("done"))
        warnings = project.run(on_question=on_question).warnings
        assert all(each.endswith("it is outside the project") for each in warnings)
        return model.requests[-1].results

    return run


def review(format="markdown", **source):
    return "review_artifact", {"format": format, "source": source}


def survey(schema):
    return "ask_user", {"message": "About you?", "schema": schema}


def test_review_gives_each_status(project, use, asked):
    project.write("my docs/a.md", "\ufeff# Título\r\nBody\r\n")
    results = use(
        "review",
        review(type="file", path="a.md"),
        review(type="content", content="Draft"),
        review("html", type="url", url="http://127.0.0.1/page"),
        review("html", type="content", content="<p>Hi</p>"),
        answers=[
            accept(decision="approve"),
            accept(decision="feedback", feedback="Shorter"),
            Answer("decline"),
            Answer("cancel"),
        ],
        args=["--root-dir", "my docs"],
    )
    assert results == [
        "status: approved",
        "status: feedback\nfeedback: Shorter",
        "status: declined",
        "status: cancelled",
    ]
    assert asked[0].message == "Review a.md\n\n| # Título\n| Body"
    assert asked[2].message.endswith("| http://127.0.0.1/page")


def test_review_refuses_bad_sources_without_asking(project, use, asked):
    project.write("../outside.md", "private")
    project.write("big.md", "x" * 150_001)
    cases = {
        "outside the project": review(type="file", path="../outside.md"),
        "does not exist": review(type="file", path="gone.md"),
        "over 150,000 bytes": review(type="file", path="big.md"),
        "needs source.path": review(type="file", content="x"),
        "is empty": review(type="content", content=" "),
        "needs the format html": review(type="url", url="http://127.0.0.1/"),
    }
    for why, result in zip(cases, use("review", *cases.values()), strict=True):
        assert why in result
    assert asked == []


def test_survey_returns_only_answers_that_fit(use, asked):
    good, declined, negative, stray = use(
        "survey",
        survey(json.dumps(FORM)),
        *[survey(FORM)] * 3,
        answers=[
            accept(age=0, pets=["cat"], unasked=1),
            Answer("decline", {"age": 3}),
            accept(age=-1),
            accept(age=1, pets=["eel"]),
        ],
    )
    assert good == "accepted: true\ndata:\n  age: 0\n  pets:\n  - cat"
    assert declined == "accepted: false"
    assert "age must be at least 0" in negative
    assert "pets must be among cat, dog" in stray
    assert asked[0].schema == FORM


def test_survey_refuses_what_is_not_a_flat_form(use, asked):
    properties = [{"type": "object"}, "string", {"type": "array"}, {"type": "string", "enum": [1]}]
    schemas = [{}, {"properties": {}, "required": ["a"]}]
    schemas += [{"properties": {"a": each}} for each in properties]
    assert ["not a flat form" in r for r in use("survey", *map(survey, schemas))] == [True] * 6
    assert asked == []


WRITE = "write_plan", {"planName": "auth", "content": "# Plan\nStep one"}
SUBMIT = "submit_plan", {"planName": "auth"}


def test_a_plan_is_written_edited_and_judged(project, use, asked):
    wrote, edited, _, denied, approved = use(
        "plan",
        WRITE,
        ("edit_plan", {"planName": "auth", "edits": [{"oldString": "one", "newString": "two"}]}),
        ("edit_plan", {"planName": "auth", "oldString": "Step", "newString": "Go"}),
        SUBMIT,
        SUBMIT,
        answers=[accept(decision="deny", feedback="Add tests"), accept(decision="approve")],
    )
    assert (project.root / "docs/aether/plans/auth-plan.md").read_text() == "# Plan\nGo two"
    assert "bytesWritten: 15" in wrote
    assert "replacementsMade: 1" in edited
    assert (denied, approved) == ("approved: false\nfeedback: Add tests", "approved: true")
    assert asked[0].message.endswith("| # Plan\n| Go two")


def test_plans_stay_in_their_folder(project, use, tmp_path):
    (project.root / "docs").symlink_to(tmp_path)
    name, linked = use("plan", ("write_plan", {"planName": "../x", "content": "x"}), WRITE)
    assert "planName" in name
    assert "outside the project" in linked
    assert not list(tmp_path.rglob("*-plan.md"))


@pytest.mark.parametrize(
    ("command", "told"),
    [
        (
            [sys.executable, "-c", "import sys; print(open(sys.argv[1]).read().upper())"],
            "approved: false\nfeedback:\n# PLAN",
        ),
        ([sys.executable, "-c", "exit('no browser')"], "exited with 1: no browser"),
        (["./absent"], "could not start"),
    ],
)
def test_a_reviewer_command_replaces_the_question(project, use, asked, command, told):
    args = ["--plans-dir", "my plans", "--prompt-file", "p.md", *command]
    missing, _, result = use("plan", SUBMIT, WRITE, SUBMIT, args=args)
    assert "does not exist" in missing
    assert told in result
    assert (asked, (project.root / "my plans/auth-plan.md").exists()) == ([], True)


@pytest.mark.parametrize(
    ("server", "steps"),
    [
        ("review", [review(type="content", content="x")]),
        ("survey", [survey(FORM)]),
        ("plan", [WRITE, SUBMIT]),
    ],
)
def test_with_nobody_to_ask_each_explains(use, server, steps):
    assert "there is nobody to ask" in use(server, *steps)[-1]
