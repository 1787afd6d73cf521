"""What the tools that ask a person share."""

import re

from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.errors import REFUSED, ToolError, Unanswered
from aether_orchestra._core.messages import Json
from aether_orchestra._core.questions import Answer
from aether_orchestra._schema.forms import form_fields
from aether_orchestra._util.text import one_line

CONSULTS = {"readOnly": False, "destructive": False, "idempotent": False, "openWorld": True}
MAX_QUESTION_CHARS = 200_000

_UNUSUAL = re.compile(r"[^\t\n -~]")


def visible(text: str) -> str:
    """Spell out what a screen would hide or obey, such as a carriage return."""
    return _UNUSUAL.sub(lambda c: c[0] if c[0].isprintable() else ascii(c[0])[1:-1], text)


def quoted(text: str, margin: str = "|") -> str:
    """All of a model's text, behind a margin so that no line of it can pass for ours."""
    lines = visible(text).removesuffix("\n").split("\n")
    return "\n".join(f"{margin} {line}" for line in lines)


def form(decisions: list[str], **optional: str) -> Json:
    """A required `decision`, which has no default, and optional texts with their descriptions."""
    texts = {name: {"type": "string", "description": about} for name, about in optional.items()}
    properties = {"decision": {"type": "string", "enum": decisions}, **texts}
    return {"type": "object", "properties": properties, "required": ["decision"]}


async def ask(context: ChildContext, message: str, schema: Json, *, need: str) -> Answer:
    """An answer that fits `schema`, with data only if it accepts. Anything else is a `ToolError`.

    `need` starts the error's sentence: what the person was needed for.
    """
    if len(message) > MAX_QUESTION_CHARS:
        raise ToolError(
            f"{need}, and a person is shown at most {MAX_QUESTION_CHARS:,} characters. "
            "Nothing was done; send it in smaller pieces."
        )
    try:
        return _checked(await context.ask(message, schema), schema)
    except Unanswered as error:
        why = str(error)
    except Exception as error:  # the callback is the caller's code
        why = f"asking failed with {error!r}"
        context.warn(f"A question went unanswered: {why}")
    raise ToolError(f"{need}, but {why}. Nothing was done; say so in your report.")


async def approve(context: ChildContext, message: str, *, action: str, need: str) -> None:
    """Return if a person allows the `action`. A refusal is a `ToolError`, and is in the result."""
    why = "nobody approved it"
    try:
        answer = await ask(context, message, form(["allow", "deny"]), need=need)
        if answer.data.get("decision") != "allow":
            how = "dismissed the question" if answer.action == "cancel" else "said no"
            why = f"the person {how}"
            raise ToolError(
                f"{need}, and {why}. Nothing was done. Do not try another way to do it; say so "
                "in your report."
            )
    except ToolError:
        context.warn(f"{REFUSED} {one_line(action, 200)}: permission was asked, and {why}")
        raise


def _checked(answer: Answer, schema: Json) -> Answer:
    if answer.action in ("decline", "cancel"):
        return Answer(answer.action)
    if answer.action != "accept" or not isinstance(answer.data, dict):
        raise ValueError(f"{answer!r} is not accept with a dict, decline or cancel")
    data = {}
    for field in form_fields(schema):
        if error := field.error(value := answer.data.get(field.name)):
            raise Unanswered(f"the answer does not fit the question: {field.name} {error}")
        if value is not None:
            data[field.name] = value
    return Answer("accept", data)
