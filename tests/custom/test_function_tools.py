import json
import threading
from dataclasses import dataclass
from datetime import date
from functools import partial
from typing import Annotated, Literal

import attrs
import pytest
from pydantic import BaseModel, ConfigDict, Field

from aether_orchestra import (
    Agent,
    Context,
    Job,
    ToolError,
    ToolMessage,
    ToolResult,
    ToolSpec,
    UsageError,
    as_tool,
    run_sync,
)
from aether_orchestra.testing import ScriptedModel, call, report
from support import model_server
from support.project import agent


def find_ticket(ticket_id: int, state: Literal["open", "shut"] = "open") -> dict:
    """Look a ticket up.

    It may be old.

    Args:
        ticket_id: Its number.
    """
    return {"id": ticket_id, "state": state}


async def close_ticket(ticket_id: Annotated[int, "Which one."]) -> None:
    """Close it."""


def results(tools, *calls, run=run_sync):
    model = ScriptedModel(calls, report("done"))
    [outcome] = run([Job("a", "Go")], agents=[Agent("a", "A", model=model)], tools=tools)
    assert outcome.reason == "done"
    told = [m for m in model.requests[-1].messages if isinstance(m, ToolMessage)]
    return [m.result.text for m in sorted(told, key=lambda m: m.call_id)]


def test_the_signature_and_the_docstring_are_the_definition():
    spec = as_tool(find_ticket).spec
    assert (spec.name, spec.description) == ("find_ticket", "Look a ticket up.\n\nIt may be old.")
    assert spec.parameters == {
        "type": "object",
        "properties": {
            "ticket_id": {"type": "integer", "description": "Its number."},
            "state": {"type": "string", "enum": ["open", "shut"], "default": "open"},
        },
        "required": ["ticket_id"],
    }
    properties = as_tool(close_ticket).spec.parameters["properties"]
    assert properties["ticket_id"]["description"] == "Which one."


class Tree(BaseModel):
    leaf_name: str
    branches: list["Tree"] = []


@dataclass
class Day:
    on: date


@attrs.frozen
class Pair:
    day: Day


def test_odd_signatures_and_results(api):
    def odd(first: "int", /, schema: str, _x=2, *, model_config: int = Field(3, le=5)):
        return [first, schema, _x, model_config]

    async def climb(tree: Tree, day: Day, context: Context):
        return {context.agent_name: tree.branches[0], "é": Pair(day)}

    def secret(text: str, key: str):
        return text + key

    class Counter:
        def count(self):
            return 0

    class Raw:
        spec = ToolSpec("raw", "Raw.", {"type": "object"})

        async def __call__(self, arguments, context):
            return ToolResult(json.dumps(arguments))

    tools = [odd, climb, partial(secret, key="!"), Counter().count, Raw(), close_ticket]
    tree = {"leaf_name": "a", "branches": [{"leaf_name": "b"}]}
    assert results(
        tools,
        call("odd", first=1, schema="s"),
        call("climb", tree=tree, day={"on": "2020-01-02"}),
        call("secret", text="hi"),
        call("count"),
        call("raw", a=1),
        call("close_ticket", ticket_id=1),
        run=api.run_sync,
    ) == [
        '[1,"s",2,3]',
        '{"a":{"leaf_name":"b","branches":[]},"é":{"day":{"on":"2020-01-02"}}}',
        "hi!",
        "0",
        '{"a": 1}',
        "null",
    ]
    assert list(as_tool(tools[2]).spec.parameters["properties"]) == ["text"]


def test_mistakes_go_back_to_the_model(api):
    def refuse():
        raise ToolError("not today")

    def leave():
        raise SystemExit(1)

    def opaque():
        return object()

    bad, refused, left, unreadable = results(
        [find_ticket, refuse, leave, opaque],
        *(call("find_ticket", ticketId=1), call("refuse"), call("leave"), call("opaque")),
        run=api.run_sync,
    )
    assert "ticket_id: is required" in bad
    assert "ticketId: is not an argument" in bad
    assert refused == "not today"
    assert "SystemExit" in left
    assert "the tool ran" in unreadable


def test_blocking_tools_overlap_in_threads_and_can_be_wrapped(api):
    barrier = threading.Barrier(2, timeout=20)

    def meet(context: Context):
        context.warn("met")
        return barrier.wait() >= 0

    class Wrapped:
        spec = as_tool(meet, name="wrapped", hints={"readOnly": True}).spec

        async def __call__(self, arguments, context):
            return await as_tool(meet)(arguments, context)

    calls = call("meet"), call("wrapped")
    tools = [as_tool(meet, hints={"readOnly": True}), Wrapped()]
    assert results(tools, *calls, run=api.run_sync) == ["true", "true"]


def spread(*values: int): ...
def unknown(value: "Absent"): ...  # noqa: F821
def locked(lock: threading.Thread): ...
def stream():
    yield 1


@pytest.mark.parametrize(
    ("tools", "why"),
    [
        ([lambda: 1], "as_tool"),
        ([find_ticket, find_ticket], "two tools are named find_ticket"),
        ([as_tool(find_ticket, name="coding__bash")], "single"),
        ([spread], "name each parameter"),
        ([unknown], "Absent"),
        ([locked], "tool locked.*Thread"),
        ([stream], "cannot yield"),
        (["coding"], "expected a function"),
        (find_ticket, "expected a list"),
    ],
)
def test_what_cannot_be_a_tool_is_refused(tools, why):
    with pytest.raises(UsageError, match=why):
        run_sync([], tools=tools)


TOOLS = [as_tool(find_ticket, hints={"readOnly": True}), close_ticket]


@pytest.mark.parametrize("where", ["agent", "ceiling", "code"])
@pytest.mark.parametrize(
    ("filters", "offered"),
    [
        ({}, ["find_ticket", "close_ticket"]),
        ({"deny": ["close_ticket"]}, ["find_ticket"]),
        ({"deny": ["python__close_ticket"], "allow": ["close_*", "find_*"]}, ["find_ticket"]),
        ({"allow": ["python__find_ticket"]}, ["find_ticket"]),
        ({"allow": [{"readOnly": True}]}, ["find_ticket"]),
        ({"deny": [{"destructive": True}]}, ["find_ticket"]),
        ({"deny": ["python__*"]}, []),
        ({"allow": ["coding__*"]}, []),
    ],
)
def test_filters_name_them(project, where, filters, offered):
    project.configure(agent(tools=filters if where == "agent" else {}), mcps=[])
    project.orchestra_json(tools=filters if where == "ceiling" else {})
    agents = [Agent("worker", "W", **filters)] if where == "code" else []
    model = ScriptedModel(report("done"))
    assert project.run(tools=TOOLS, agents=agents, model=model).reason == "done"
    assert [spec.name for spec in model.requests[0].tools] == offered


@pytest.mark.parametrize("name", ["close_tickte", "python__close_tickte"])
def test_a_misspelt_denial_disables_the_agent(project, name):
    project.configure(agent(tools={"deny": [name]}))
    assert 'did you mean "python__close_ticket"' in project.run(tools=TOOLS).error


def test_a_tool_may_have_touched_any_file(project, model):
    claim = {"path": "a.txt", "relation": "modified", "note": ""}
    done = model_server.report("done", artifacts=[claim])
    model.script = model_server.turns(done)
    assert project.run(tools=TOOLS).evidence.unsupported_claims

    def touch(context: Context):
        return (context.directory / "a.txt").write_text("changed")

    model.script = model_server.turns(model_server.call("touch"), done)
    assert not project.run(tools=[touch]).evidence.unsupported_claims
    assert model.requests[-1].results == ["7"]


@pytest.mark.parametrize(
    ("parameters", "rest"),
    [
        ("Args:\n    x: A number,\n\n        or so.\n\n", "Never twice.\n\nReturns:\n    A list."),
        ("Parameters\n----------\nx : int\n    A number.\n\n", "Notes\n-----\nNever twice."),
        (":param x: A number,\n    or so.\n:type x: int\n", ":returns: A list.\n\nNever twice."),
    ],
)
def test_the_description_keeps_all_but_the_parameters(parameters, rest):
    class Charge:
        def __call__(self, x: int): ...

    Charge.__call__.__doc__ = f"Charge a card.\n\n{parameters}{rest}"
    spec = as_tool(Charge()).spec
    assert spec.description == f"Charge a card.\n\n{rest}"
    assert spec.parameters["properties"]["x"]["description"].startswith("A number")


class Booking(BaseModel):
    model_config = ConfigDict(strict=True)
    on: date


def test_strict_models_unimported_types_and_an_async_exit(api):
    def book(booking: "Booking", db: "Unimported") -> "Unimported":  # noqa: F821
        return booking.on.year + db

    async def leave():
        raise SystemExit(2)

    def forget():
        return leave()

    booked, left, forgot = results(
        [partial(book, db=1), leave, forget],
        *(call("book", booking={"on": "2020-01-02"}), call("leave"), call("forget")),
        run=api.run_sync,
    )
    assert booked == "2021"
    assert "ended with SystemExit(2)" in left
    assert "a coroutine, which did not run" in forgot
