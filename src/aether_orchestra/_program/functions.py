"""A program's plain function as a `Tool`. Importing this loads pydantic."""

import inspect
import json
import re
from collections.abc import Callable, Mapping
from functools import partial
from types import SimpleNamespace
from typing import Annotated, Any, get_type_hints

import anyio.to_thread
import attrs
import docstring_parser
from pydantic import ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic_core import to_json

from aether_orchestra._bridge.caller import is_async
from aether_orchestra._core.errors import ToolError, UsageError
from aether_orchestra._core.messages import Json, ToolResult, ToolSpec
from aether_orchestra._program.context import Context
from aether_orchestra._tools.typed import CHANGES, OPEN_WORLD, described, explain, plain_schema
from aether_orchestra._util.text import one_line

# What the schema has already, in the Google, Sphinx and NumPy styles. The parser's own description
# would also drop the warnings and examples that follow.
_PARAMETERS = re.compile(
    r"^(?:(?:Args|Arguments|Parameters|Params): *|:(?:param|type) .*)\n(?:[ \t].*\n|\n)*"
    r"|^Parameters\n-+\n(?:(?!.+\n-+\n).*\n)*",
    re.MULTILINE,
)


class FunctionTool:
    """Unless `hints` say otherwise, a function may do anything."""

    def __init__(
        self, function: Callable[..., Any], name: str | None, hints: Mapping[str, bool] | None
    ) -> None:
        named = function.func if isinstance(function, partial) else function
        name = name or getattr(named, "__name__", type(named).__name__)
        self._function = function
        self.blocks = not is_async(function)
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise UsageError(f"tool {name}: a tool returns its result; it cannot yield")
        try:
            # What a partial has fixed is not the model's to see, or to change.
            fixed = function.keywords if isinstance(function, partial) else {}
            every = inspect.signature(function).parameters.values()
            body = _body(function)
            self._parameters = [_resolved(each, body) for each in every if each.name not in fixed]
            doc = inspect.getdoc(named) or inspect.cleandoc(body.__doc__ or "")
            notes = {each.arg_name: each.description for each in docstring_parser.parse(doc).params}
            fields: dict[str, Any] = {
                _slot(each): _field(each, notes.get(each.name))
                for each in self._parameters
                if not _is_context(each)
            }
            self._model = create_model(name, __config__=ConfigDict(extra="forbid"), **fields)
            schema = plain_schema(self._model)
        except (NameError, AttributeError, TypeError, PydanticUserError, ValueError) as error:
            why = one_line(str(error).partition("\n")[0].partition(". ")[0], 300)
            raise UsageError(f"tool {name}: its signature gives no schema: {why}") from None
        description = (_PARAMETERS.sub("", f"{doc}\n") if notes else doc).strip()
        self.spec = ToolSpec(name, description, schema, CHANGES | OPEN_WORLD | dict(hints or {}))

    def call(self, arguments: Json, context: Context) -> Any:
        try:
            # As JSON, in which a strict model too takes text for a date or an enum.
            valid = vars(self._model.model_validate_json(json.dumps(arguments)))
        except ValidationError as error:
            raise ToolError(explain(error, self.spec)) from None
        values = [(p, context if _is_context(p) else valid[_slot(p)]) for p in self._parameters]
        return self._function(
            *(value for p, value in values if p.kind is p.POSITIONAL_ONLY),
            **{p.name: value for p, value in values if p.kind is not p.POSITIONAL_ONLY},
        )

    async def __call__(self, arguments: Json, context: Context, /) -> ToolResult:
        if self.blocks:
            return as_result(await anyio.to_thread.run_sync(self.call, arguments, context))
        return as_result(await self.call(arguments, context))


def as_result(value: object) -> ToolResult:
    if isinstance(value, ToolResult):
        return value
    if inspect.iscoroutine(value):
        value.close()
        raise TypeError("the tool returned a coroutine, which did not run; it must await that")
    return ToolResult(value if isinstance(value, str) else to_json(value, fallback=_plain).decode())


def _plain(value: Any) -> object:
    if not attrs.has(type(value)):
        raise TypeError(f"the tool ran, but its result holds a {type(value).__name__}, not JSON")
    return attrs.asdict(value, recurse=False)


def _body(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function that was written, inside partials, decorators and callable objects."""
    inner: Callable[..., Any] = inspect.unwrap(function)
    if isinstance(inner, partial):
        return _body(inner.func)
    return inner if inspect.isroutine(inner) else inspect.unwrap(type(inner).__call__)


def _resolved(parameter: inspect.Parameter, body: Callable[..., Any]) -> inspect.Parameter:
    """One at a time, as the result's type may be imported for type checkers only."""
    if parameter.annotation is parameter.empty:
        return parameter
    holder = SimpleNamespace(__annotations__={"it": parameter.annotation})
    hints = get_type_hints(holder, getattr(body, "__globals__", {}), include_extras=True)
    return parameter.replace(annotation=hints["it"])


def _is_context(parameter: inspect.Parameter) -> bool:
    return parameter.annotation in (Context, Context | None)


def _slot(parameter: inspect.Parameter) -> str:
    """A field's own name, as pydantic reserves some that a parameter can have."""
    return f"field_{parameter.name}"


def _field(parameter: inspect.Parameter, note: str | None) -> tuple[Any, Any]:
    if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
        raise ValueError(f"name each parameter, in place of {parameter}")
    kind = Any if parameter.annotation is parameter.empty else described(parameter.annotation)
    named = Field(alias=parameter.name, description=note) if note else Field(alias=parameter.name)
    default = ... if parameter.default is parameter.empty else parameter.default
    return Annotated[kind, named], default
