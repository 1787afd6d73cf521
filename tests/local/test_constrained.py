"""The wrapper that holds a tiny model to schemas, over tools of any shape."""

import json

import pytest

from aether_orchestra._core.errors import ModelError
from aether_orchestra._core.messages import (
    AssistantMessage,
    Request,
    Response,
    ToolCall,
    ToolMessage,
    ToolResult,
    ToolSpec,
    UserMessage,
)
from aether_orchestra._providers.local.constrained import Constrained
from aether_orchestra._schema.report import REPORT_REQUEST

OPEN = ToolSpec(
    "notes__open",
    "Open a note.",
    {
        "properties": {"path": {"type": "string"}, "mode": {"$ref": "#/$defs/Mode"}, "rest": {}},
        "required": ["path", "mode"],
        "$defs": {"Mode": {"enum": ["brief", "full"]}},
    },
    {"readOnly": True},
)
CLOCK = ToolSpec("clock__now", "", {"type": "object"})
CALL = '{"tool": "notes__open", "arguments": {"path": "n/a.md", "mode": "full"}}'
MISSING = ToolResult("no such note", is_error=True)


class Turn:
    """One turn after the given `(path, result)` calls, on a model that says `reply`."""

    def __init__(self, *history, reply=CALL, **options):
        messages = [UserMessage(f'Compare n/a.md with "b c.md".\n\n{REPORT_REQUEST}')]
        for number, (path, result) in enumerate(history):
            call = ToolCall(str(number), OPEN.name, json.dumps({"path": path}))
            messages += [AssistantMessage(calls=(call,)), ToolMessage(call.id, result)]
        self.request = Request(system="", messages=tuple(messages), tools=(OPEN, CLOCK), **options)
        self.reply = reply
        self.warnings = []

    async def respond(self, request, emit):
        self.sent = request
        return Response(AssistantMessage(self.reply))

    async def take(self):
        self.response = await Constrained(self, self.warnings.append).respond(self.request, print)
        return self

    def offered(self):
        choices = [choice["properties"] for choice in self.sent.schema["anyOf"]]
        return {c["tool"]["const"]: c["arguments"]["properties"] for c in choices}


async def test_the_first_turn_is_a_call_of_the_models_choosing():
    turn = await Turn(max_output_tokens=50).take()
    assert turn.offered() == {
        "notes__open": {"path": {"type": "string"}, "mode": {"enum": ["brief", "full"]}},
        "clock__now": {},
    }
    assert (turn.sent.tools, turn.sent.max_output_tokens) == ((), 50)
    assert REPORT_REQUEST not in turn.sent.messages[-1].text
    [call] = turn.response.message.calls
    assert (call.name, json.loads(call.arguments)) == (OPEN.name, json.loads(CALL)["arguments"])


async def test_a_failed_call_gets_another_try_among_the_untried_paths():
    turn = await Turn(("n/a.md", MISSING)).take()
    assert "no such note" in turn.sent.messages[-1].text
    assert turn.offered()[OPEN.name]["path"] == {"enum": ["b c.md"]}


async def test_calls_that_keep_failing_end_in_an_error_not_a_report():
    with pytest.raises(ModelError, match=r"all 3 .* no such note"):
        await Turn(*[("x", MISSING)] * 3).take()


async def test_an_unfinished_call_is_an_error():
    with pytest.raises(ModelError, match="did not finish"):
        await Turn(reply=CALL[:-9]).take()


async def test_the_report_may_name_only_what_a_working_call_did():
    turn = await Turn(("x", MISSING), ("n/a.md", ToolResult("a fact")), reply="report").take()
    assert turn.response.message == AssistantMessage("report")
    assert "a fact" in turn.sent.messages[-1].text
    [artifact] = turn.sent.schema["properties"]["artifacts"]["items"]["anyOf"]
    assert artifact["properties"]["path"] == {"const": "n/a.md"}
    assert artifact["properties"]["relation"] == {"enum": ["read"]}


async def test_a_typed_report_is_held_to_its_data_from_the_first_try():
    turn = await Turn(("n/a.md", ToolResult("7")), data_schema={"type": "integer"}).take()
    assert turn.sent.schema["properties"]["data"] == {"type": "integer"}
    assert "data" in turn.sent.schema["required"]


async def test_the_last_turn_is_a_report_even_with_no_call_made():
    turn = await Turn(may_call_tools=False).take()
    assert turn.sent.schema["properties"]["artifacts"] == {"const": []}


async def test_a_long_result_is_cut_with_a_warning():
    turn = await Turn(("n/a.md", ToolResult("語" * 20_000))).take()
    assert turn.sent.messages[-1].text.count("語") == 4000
    assert "12,000 bytes" in turn.warnings[0]
