import dataclasses
import datetime
import json
import socket
from typing import Annotated, Literal

import attrs
import pydantic
import pytest
import trio

from aether_orchestra import (
    Failed,
    Job,
    Limits,
    Stopped,
    UsageError,
    batch_result,
    open_orchestra,
    parse_spawn,
    run_sync,
)
from support.model_server import call, hang, report, say, turns
from support.project import SERVER, agent
from support.waiting import until
from support.wire import WireClient

COUNT = {
    "type": "object",
    "properties": {"count": {"type": "integer", "minimum": 1}},
    "required": ["count"],
}


@attrs.frozen
class Node:
    name: str = attrs.field(validator=attrs.validators.min_len(2))
    children: list["Node"] = attrs.Factory(list)
    due: datetime.date | None = None


@attrs.frozen
class Forest:
    first: Node | None
    _rest: dict[str, Node]


@dataclasses.dataclass
class Bug:
    line: int
    level: Literal["low", "high"] = "low"


class Review(pydantic.BaseModel):
    bugs: list[Bug]
    score: float = pydantic.Field(le=1, alias="Score")


@attrs.frozen
class Mixed:
    worst: Bug
    reviews: tuple[Review, ...]
    stars: Annotated[int, pydantic.Field(ge=1)]


DRAFT_7 = {
    "$schema": "http://json-schema.org/draft-07/schema#",
    "items": [{"$ref": "#/definitions/id"}],
    "definitions": {"id": {"type": "integer"}},
    "dependencies": {"a": ["b"], "c": {"required": ["d"]}},
}


@attrs.frozen
class Unfillable:
    connection: socket.socket


def run(project, schema, **options):
    [outcome] = run_sync(
        [Job("worker", "Work", output_schema=schema)], root=project.root, **options
    )
    return outcome


@pytest.mark.parametrize(
    ("schema", "data", "value"),
    [
        (COUNT, {"count": 2}, {"count": 2}),
        ({"type": "null"}, None, None),
        ({}, [1, "é"], [1, "é"]),
        ({"type": "string", "pattern": r"^(?!x)\p{L}+$"}, "été", "été"),
        (DRAFT_7, [1, "a"], [1, "a"]),
        (Bug, {"line": 3}, Bug(3)),
        (
            Mixed,
            {"worst": {"line": 1}, "reviews": [{"bugs": [], "Score": 1}], "stars": 2},
            Mixed(Bug(1), (Review(bugs=[], Score=1),), 2),
        ),
        (Review, {"bugs": [{"line": 1}], "Score": 0.5}, Review(bugs=[Bug(1)], Score=0.5)),
        (
            Node,
            {"name": "top", "children": [{"name": "leaf", "due": "2030-01-02"}]},
            Node("top", [Node("leaf", due=datetime.date(2030, 1, 2))]),
        ),
        (Forest, {"first": None, "rest": {"a": {"name": "aa"}}}, Forest(None, {"a": Node("aa")})),
    ],
)
async def test_data_is_the_callers_type_here_and_json_elsewhere(
    project, model, schema, data, value
):
    model.script = turns(report("done", data=data))
    async with open_orchestra(project.root) as orchestra:
        batch = await orchestra.start([Job("worker", "Work", output_schema=schema)])
        [outcome] = await batch.wait()
        stored = await orchestra.batch(batch.id)
    assert (outcome.report.data, outcome.usage.turns) == (value, 1)
    assert stored.snapshot()[0].report.data == data
    assert json.loads(model.requests[0].prompt.splitlines()[-1]) == stored.jobs[0].output_schema
    for each in (batch, stored):
        assert batch_result(each)["results"][0]["report"]["data"] == data


@pytest.mark.parametrize(
    ("schema", "first", "told", "good"),
    [
        (COUNT, report("done", data={"count": 0}), "`data.count`: 0 is less than", {"count": 1}),
        (COUNT, report("done"), "`data` is missing", {"count": 1}),
        (COUNT, say("Two."), "no JSON object", {"count": 1}),
        ({"type": "number"}, report("done", data=float("nan")), "NaN", 1),
        ({"maxLength": 1}, report("done", data="x" * 9000), "is too long", "x"),
        (Node, report("done", data={"name": "x"}), "must be >= 2", {"name": "xx"}),
        (Bug, report("done", data={"line": "3"}), "is not of type 'integer'", {"line": 3}),
        (
            {"patternProperties": {"^n": {"type": "integer"}}, "additionalProperties": False},
            report("done", data={"n1": "a", "z": 1}),
            "`data.n1`: 'a' is not of type 'integer'; `data`: Additional properties are not "
            "allowed ('z' was",
            {"n1": 1},
        ),
    ],
)
def test_the_child_is_told_what_was_wrong(project, model, schema, first, told, good):
    model.script = turns(first, report("done", data=good))
    assert json.loads(run(project, schema).report.data_json) == good
    assert told in model.requests[1].last_user


@pytest.mark.parametrize(("max_turns", "taken"), [(None, 3), (2, 2)])
def test_data_that_stays_wrong_is_no_report(project, model, max_turns, taken):
    model.script = turns(report("I counted", data={"count": "many"}))
    outcome = run(project, COUNT, limits=Limits(max_turns=max_turns))
    assert isinstance(outcome, Failed)
    assert (outcome.reason, len(model.requests)) == ("no_report", taken)
    assert "'many' is not of type 'integer'" in outcome.error
    assert (outcome.report.summary, outcome.report.data) == ("I counted", None)


def test_a_stopped_child_keeps_its_report_but_no_invalid_data(project, model):
    model.script = turns(call("coding__list_files"), report("Half done", data={}))
    outcome = run(project, COUNT, limits=Limits(max_turns=2))
    assert isinstance(outcome, Stopped)
    assert (outcome.report.summary, outcome.report.data_json) == ("Half done", None)


async def test_a_follow_up_drops_the_schema(project, model):
    model.script = turns(report("done", data={"line": 1}), report("Because."))
    async with open_orchestra(project.root) as orchestra:
        [first] = await orchestra.run([Job("worker", "Work", output_schema=Bug)])
        [second] = await (await orchestra.message(first.child_id, "Why?")).wait()
    assert (second.reason, second.report.data, second.usage.turns) == ("done", None, 1)


async def test_a_resumed_child_is_still_held_to_its_schema(project, model):
    model.script = turns(hang())
    async with open_orchestra(project.root, journal=True) as orchestra:
        batch = await orchestra.start([Job("worker", "Work", output_schema=Bug)])
        await until(lambda: model.requests)
    model.script = turns(report("done", data={}), report("done", data={"line": 4}))
    async with open_orchestra(project.root, journal=True) as orchestra:
        [outcome] = await (await orchestra.resume(batch.id)).wait()
    assert outcome.report.data == {"line": 4}


def test_a_key_is_hidden_inside_the_callers_class(project, model, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-made-up-for-this-test")
    model.script = turns(report("done", data={"name": "sk-made-up-for-this-test"}))
    assert run(project, Node).report.data == Node("[hidden key]")


@pytest.mark.parametrize(
    ("schema", "why"),
    [
        ("object", "must be a JSON Schema object"),
        (int, "int is not an attrs class"),
        (Unfillable, "Unfillable has a field that JSON cannot fill"),
        ({"type": "text"}, r"not a valid JSON Schema: at \$.type"),
        ({"$schema": 7}, "not a valid JSON Schema"),
        ({"const": {1}}, "is not JSON"),
        ({"description": "x" * 100_000}, "the limit is 100,000"),
        ({"items": {"$ref": "#/$defs/absent"}}, "which is not in it"),
        ({"$ref": "#/x", "x": {"type": 5}}, "not a valid JSON Schema"),
        ({"anyOf": [{"$ref": "#"}]}, "leads back to itself"),
        (DRAFT_7 | {"dependencies": {"a": ["b"], "c": {"$ref": "c.json"}}}, "which is not in it"),
        ({"pattern": "("}, "has the pattern"),
        ({"pattern": "((a{999}){999}){999}"}, "repeat counts are too large"),
    ],
)
def test_a_bad_schema_is_refused_before_anything_starts(project, model, schema, why):
    jobs = [Job("worker", "Work"), Job("worker", "Work", output_schema=schema)]
    with pytest.raises(UsageError, match=f"task 1: the output schema .*{why}"):
        run_sync(jobs, root=project.root)
    assert not model.requests


def test_a_remote_reference_is_refused_and_never_fetched(model):
    schema = {"properties": {"a": {"$ref": f"{model.url}/schema.json"}}}
    with pytest.raises(UsageError, match="nothing is ever fetched"):
        parse_spawn({"tasks": [{"agentName": "worker", "prompt": "Work", "output_schema": schema}]})
    assert model.connections == 0


DOUBLING = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(40)}


@pytest.mark.parametrize(
    ("schema", "data"),
    [
        (
            # Reached through the root, whose `$schema` must not bring back the stock validator.
            {
                "$schema": "https://json-schema.org/draft/2020-12/schema",
                "items": {"$ref": "#"},
                "pattern": "^(a|aa|a?a)+$",
            },
            ["a" * 80 + "!"],
        ),
        ({"$defs": DOUBLING | {"d40": {}}, "$ref": "#/$defs/d0"}, 1),
    ],
)
async def test_endless_validation_ends_and_holds_up_no_sibling(project, model, schema, data):
    slow, quick = turns(report("done", data=data)), turns(report("done").after(0.2))
    model.script = lambda seen: (slow if seen.prompt.startswith("Slow") else quick)(seen)
    jobs = [Job("worker", "Slow", output_schema=schema), Job("worker", "Quick")]
    async with open_orchestra(project.root, limits=Limits(max_turns=1)) as orchestra:
        batch = await orchestra.start(jobs)
        with trio.fail_after(60):
            stuck, sibling = await batch.wait()
    assert (stuck.reason, sibling.reason) == ("no_report", "done")
    assert "too much work" in stuck.error


@pytest.mark.parametrize("name", ["llamacpp:scripted", "anthropic:x", "openai:x"])
def test_providers_get_only_keywords_that_all_take(project, model, name):
    project.configure(agent(model=name))
    model.script = turns(report("No data."), report("done", data={"bugs": [], "Score": 1}))
    assert run(project, Review).reason == "done"
    body = model.requests[1].body
    asked = {
        "chat": lambda: body["response_format"]["json_schema"],
        "messages": lambda: body["output_config"]["format"],
        "responses": lambda: body["text"]["format"],
    }[model.requests[1].api]()

    def shut(required, **properties):
        rest = {"required": required, "additionalProperties": False}
        return {"type": "object", "properties": properties} | rest

    level = {"enum": ["low", "high"], "type": "string"}
    bugs = {"type": "array", "items": shut(["line"], line={"type": "integer"}, level=level)}
    assert not asked.get("strict")
    assert asked["schema"]["properties"]["data"] == shut(
        ["bugs", "Score"], bugs=bugs, Score={"type": "number"}
    )


@pytest.mark.parametrize("schema", [Node, {"type": "object"}])
def test_no_response_schema_is_sent_for_what_providers_cannot_express(project, model, schema):
    model.script = turns(say("Prose."), report("done", data={"name": "top"}))
    assert run(project, schema).reason == "done"
    assert "response_format" not in model.requests[1].body


def test_a_host_gets_data_and_evidence_and_a_clear_refusal(project, model):
    claims = [{"path": "ghost.py", "relation": "modified"}]
    model.script = turns(report("done", data={"count": 2}, artifacts=claims))
    with WireClient([SERVER, "--dir", project.root]) as client:
        good, bad = (
            client.call_tool(
                "spawn_subagent",
                {"tasks": [{"agentName": "worker", "prompt": "Work", "outputSchema": schema}]},
            )
            for schema in (COUNT, {"type": "text"})
        )
    [item] = good["structuredContent"]["results"]
    assert item["report"]["data"] == {"count": 2}
    assert [claim["path"] for claim in item["evidence"]["unsupportedClaims"]] == ["ghost.py"]
    assert bad["isError"]
    assert "not a valid JSON Schema" in bad["content"][0]["text"]


def test_a_task_file_reaches_a_nested_child_and_the_terminal(project, model):
    subagents = {"type": "inline", "servers": {"subagents": {"type": "in-memory"}}}
    project.configure(agent(mcps=[subagents]))
    task = {"agentName": "worker", "prompt": "Inner", "outputSchema": COUNT}

    def script(seen):
        if seen.prompt.startswith("Inner"):
            return report("done", data={"count": 7})
        if not seen.results:
            return call("subagents__spawn_subagent", tasks=[task])
        return report("done", data=json.loads(seen.results[0])["results"][0]["report"]["data"])

    model.script = script
    stdin = json.dumps({"tasks": [task | {"prompt": "Outer"}]})
    assert '  | data: {"count": 7}\n' in project.cli("run", "--tasks", "-", stdin=stdin).stdout
