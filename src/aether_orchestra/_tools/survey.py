"""The built-in `survey` server: a form for a person to fill in."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Annotated

from pydantic import Field

from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.errors import ToolError
from aether_orchestra._core.messages import Json
from aether_orchestra._schema.forms import form_fields
from aether_orchestra._settings.definitions import Settings
from aether_orchestra._tools.asking import CONSULTS, ask, quoted
from aether_orchestra._tools.flags import Flags
from aether_orchestra._tools.toolset import ToolEnvironment, Toolset
from aether_orchestra._tools.typed import tool


@tool(CONSULTS)
async def ask_user(
    context: ChildContext,
    message: Annotated[str, Field(min_length=1)],
    form: Annotated[
        Json,
        Field(alias="schema"),
        "A JSON Schema object whose properties are strings, numbers, integers, booleans, string "
        "enums or arrays of string enums. With no properties, the question is yes or no.",
    ],
) -> Json:
    """Ask a person for what you cannot find out yourself, and wait for the answer."""
    try:
        form_fields(form)
    except ValueError as error:
        raise ToolError(f"The schema is not a flat form: {error}. Nobody was asked.") from None
    schema = {"type": "object", **form}
    answer = await ask(context, quoted(message), schema, need="ask_user needs a person's answer")
    accepted = answer.action == "accept"
    return {"accepted": accepted, "data": answer.data if accepted else None}


def check_args(args: Sequence[str], settings: Settings) -> None:
    Flags("survey").parse_args(args)


@asynccontextmanager
async def open_server(
    args: Sequence[str], context: ChildContext, environment: ToolEnvironment
) -> AsyncIterator[Toolset]:
    check_args(args, environment.settings)
    yield Toolset([ask_user])
