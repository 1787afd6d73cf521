"""Makes a tiny model usable, by holding every turn to a JSON schema.

Such a model cannot write native tool calls, and offered the choice it never stops calling. So
this decides the kind of each turn: a call until one has worked, and then the report. The model
chooses the tool, its arguments and the report's words.
"""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any

from attrs import evolve, frozen

from aether_orchestra._core.errors import ModelError
from aether_orchestra._core.events import Emit
from aether_orchestra._core.messages import (
    AssistantMessage,
    Json,
    Message,
    Request,
    Response,
    ToolCall,
    ToolMessage,
    ToolResult,
    ToolSpec,
    UserMessage,
)
from aether_orchestra._core.protocols import Model
from aether_orchestra._schema.report import REPORT_REQUEST, REPORT_SCHEMA
from aether_orchestra._util.text import one_line

MAX_FAILED_CALLS = 3
MAX_RESULT_BYTES = 12_000  # about half of the context
_MAX_TOKENS = 700
_PATH_NAME = re.compile("path|file", re.IGNORECASE)
_NAMED_PATH = re.compile(r'["`]([^"`\n]{1,200})["`]|(?<![\w./-])([\w./-]+[./][\w-]+)')
_ENVIRONMENT = re.compile(r"\n\n<environment>\n.*?\n</environment>", re.DOTALL)
_ANSWER = "Reply in JSON, with the answer as one sentence in summary."
# Without an example it often gives the question back as its summary.
_REPORT_EXAMPLE: tuple[Message, ...] = (
    UserMessage(
        f"door: green\nroof: red\n\nAccording to this, what colour is the roof?\n{_ANSWER}"
    ),
    AssistantMessage('{"summary": "The roof is red."}'),
)


@frozen
class _Step:
    """A call that the model made, and its result."""

    tool: str
    arguments: Json
    result: ToolResult

    @property
    def text(self) -> str:
        return _call_text(self.tool, self.arguments)


@frozen
class Constrained:
    """Wraps a model that honours `Request.schema`."""

    _model: Model
    _warn: Callable[[str], None]

    async def respond(self, request: Request, emit: Emit, /) -> Response:
        steps = _steps(request.messages)
        worked = [step for step in steps if not step.result.is_error]
        if worked or not request.tools or not request.may_call_tools:
            if any(len(step.result.text.encode()) > MAX_RESULT_BYTES for step in worked):
                self._warn(f"the model saw only {MAX_RESULT_BYTES:,} bytes of a tool's result")
            return await self._model.respond(_report_request(request, worked or steps), emit)
        if len(steps) >= MAX_FAILED_CALLS:
            # Asked for a report now, it would make one up.
            raise ModelError(
                f"all {len(steps)} of the model's tool calls failed; the last, {steps[-1].text}, "
                f"gave: {one_line(steps[-1].result.text)}"
            )
        response = await self._model.respond(_call_request(request, steps), lambda _: None)
        try:
            chosen = json.loads(response.message.text)
            call = ToolCall(f"call_{len(steps)}", chosen["tool"], json.dumps(chosen["arguments"]))
        except (ValueError, LookupError, TypeError):
            raise ModelError(
                f"the model did not finish its tool call: {one_line(response.message.text)}",
                accepted=True,
                tokens=response.tokens,
            ) from None
        return evolve(response, message=AssistantMessage(calls=(call,)), stop="end")


def _steps(messages: Sequence[Message]) -> list[_Step]:
    calls: dict[str, ToolCall] = {}
    steps = []
    for message in messages:
        if isinstance(message, AssistantMessage):
            calls |= {call.id: call for call in message.calls}
        elif isinstance(message, ToolMessage):
            call = calls[message.call_id]
            steps.append(_Step(call.name, _arguments(call), message.result))
    return steps


def _arguments(call: ToolCall) -> Json:
    # In an alloy, another model may have written them, and not as a JSON object.
    try:
        return dict(json.loads(call.arguments))
    except (ValueError, TypeError):
        return {}


def _task(request: Request) -> str:
    """The prompt, less its environment, which distracts, and what the report's schema says."""
    first = next(message for message in request.messages if isinstance(message, UserMessage))
    return _ENVIRONMENT.sub("", first.text.rsplit(REPORT_REQUEST, 1)[0]).strip()


def _call_text(tool: str, arguments: Json) -> str:
    return json.dumps({"tool": tool, "arguments": arguments}, ensure_ascii=False)


def _result_text(step: _Step) -> str:
    return step.result.text.encode()[:MAX_RESULT_BYTES].decode(errors="ignore")


def _ask(request: Request, system: str, messages: Sequence[Message], schema: Json) -> Request:
    return Request(
        system=system,
        messages=tuple(messages),
        schema=schema,
        max_output_tokens=min(request.max_output_tokens or _MAX_TOKENS, _MAX_TOKENS),
    )


def _object(properties: Json) -> Json:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def _offered(tool: ToolSpec) -> Json:
    """The arguments to ask for: the required ones, or else the first. It abuses the rest."""
    properties: Json = tool.parameters.get("properties", {})
    names = tool.parameters.get("required") or list(properties)[:1]
    return {name: _inline(properties.get(name, {}), tool.parameters) for name in names}


def _inline(schema: Any, root: Json, depth: int = 0) -> Any:
    """Replace references, which would dangle once a tool's schema is nested in ours."""
    if isinstance(schema, list):
        return [_inline(item, root, depth) for item in schema]
    if not isinstance(schema, dict):
        return schema
    if not isinstance(reference := schema.get("$ref"), str):
        return {key: _inline(value, root, depth) for key, value in schema.items()}
    target: Any = root
    for part in reference.split("/")[1:]:
        target = target.get(part, {}) if isinstance(target, dict) else {}
    return _inline(target, root, depth + 1) if depth < 3 else {}


def _call_request(request: Request, failed: Sequence[_Step]) -> Request:
    task = _task(request)
    # At temperature 0 it repeats a wrong path, so a retry chooses among those that the task names.
    tried = [value for step in failed for value in step.arguments.values()]
    named = dict.fromkeys(quoted or bare for quoted, bare in _NAMED_PATH.findall(task))
    untried = [path for path in named if path not in tried] if failed else []
    guide = ["Reply with one tool call."]
    choices = []
    for tool in request.tools:
        arguments = _offered(tool)
        paths = [name for name, schema in arguments.items() if _is_path(name, schema)]
        # Plausible values: it would copy a placeholder such as "..." as it stands.
        example = {name: "a.txt" if name in paths else "abc" for name in arguments}
        purpose = one_line(re.split(r"(?<=\.)\s", tool.description, maxsplit=1)[0])
        given = " and ".join(f"{name} {value}" for name, value in example.items()) or "this"
        guide.append(f"{purpose} For {given}, reply {_call_text(tool.name, example)}")
        if untried:
            arguments |= {name: {"enum": untried} for name in paths}
        choices.append(_object({"tool": {"const": tool.name}, "arguments": _object(arguments)}))
    errors = [f"An earlier call failed: {one_line(step.result.text, 400)}" for step in failed]
    system = "\n".join([request.system, *guide]).strip()
    return _ask(request, system, [UserMessage("\n\n".join([*errors, task]))], {"anyOf": choices})


def _is_path(name: str, schema: Any) -> bool:
    plain = isinstance(schema, dict) and schema.get("type") == "string" and "enum" not in schema
    return plain and bool(_PATH_NAME.search(name))


def _report_request(request: Request, steps: Sequence[_Step]) -> Request:
    prompt = "\n\n".join([*map(_result_text, steps), f"{_task(request)}\n{_ANSWER}"])
    messages: list[Message] = [*_REPORT_EXAMPLE, UserMessage(prompt)]
    return _ask(request, request.system, messages, _report_schema(request, steps))


def _report_schema(request: Request, steps: Sequence[_Step]) -> Json:
    """The report, bounded so that it ends, with only such artifacts as a working call named."""
    read_only = {tool.name for tool in request.tools if tool.hints.get("readOnly")}
    artifacts = [
        _object(
            {
                "path": {"const": value},
                "relation": {"enum": ["read"] if step.tool in read_only else ["read", "modified"]},
                "note": {"const": ""},  # it would make up a detail
            }
        )
        for step in steps
        for name, value in step.arguments.items()
        if not step.result.is_error and isinstance(value, str) and _PATH_NAME.search(name)
    ]
    # At a limit, the usual report is asked for by name, and data would be made up.
    typed = request.data_schema is not None and request.schema != REPORT_SCHEMA
    return _object(
        REPORT_SCHEMA["properties"]
        | ({"data": request.data_schema} if typed else {})
        | {
            "summary": {"type": "string", "minLength": 1, "maxLength": 300},
            "artifacts": {"type": "array", "items": {"anyOf": artifacts}, "maxItems": 1}
            if artifacts
            else {"const": []},
            # Given room here, it only repeats the summary or copies lines of the tool's result.
            "decisions": {"const": []},
            "nextSteps": {"const": []},
            "outcome": {"const": "done"},  # It cannot judge its own work.
        }
    )
