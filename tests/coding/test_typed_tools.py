from enum import Enum
from typing import Annotated

from aether_orchestra._core.context import ChildContext
from aether_orchestra._tools.typed import READS, Arguments, tool


class Colour(Enum):
    RED = "red"


class Note(Arguments):
    title: str
    text_colour: Colour | None = None


@tool(READS)
async def pin(context: ChildContext, first_note: Note, title: Annotated[str | None, "Why."] = None):
    """Pin a
    note.
    """
    return {"by": context, "colour": first_note.text_colour.value, "title": title}


def test_a_signature_becomes_an_inlined_schema_that_keeps_fields_named_title():
    colour = {"type": "string", "enum": ["red"]}
    note = {"title": {"type": "string"}, "textColour": colour}
    assert (pin.spec.name, pin.spec.description) == ("pin", "Pin a note.")
    assert pin.spec.parameters == {
        "type": "object",
        "properties": {
            "firstNote": {"type": "object", "properties": note, "required": ["title"]},
            "title": {"type": "string", "description": "Why."},
        },
        "required": ["firstNote"],
    }


async def test_a_function_gets_typed_arguments_and_the_context():
    result = await pin({"first_note": {"title": "a", "textColour": "red"}}, "the child")
    assert result.text == "by: the child\ncolour: red"
