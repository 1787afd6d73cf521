"""Typed async functions and methods as tools.

    class Notes:
        @tool(READS)
        async def read_note(self, note_id: Annotated[str, "Which note."]) -> Json:
            '''The docstring is the description.'''
            return {"title": ..., "body": Verbatim(...)}

    Toolset(tools_of(Notes()))

A model sees camelCase and may write what `near_arguments` takes. A parameter typed `ChildContext`
gets the child's context. A tool returns result fields, plain text or a whole `ToolResult`.
"""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from functools import cached_property
from typing import Annotated, Any, TypeAlias, get_args, get_origin, get_type_hints

from attrs import frozen
from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model, model_validator
from pydantic.alias_generators import to_camel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.errors import ToolError
from aether_orchestra._core.messages import Json, ToolResult, ToolSpec
from aether_orchestra._core.protocols import ChildTool
from aether_orchestra._tools.near_arguments import as_meant
from aether_orchestra._tools.render import render
from aether_orchestra._util.text import one_line

READS = {"readOnly": True, "openWorld": False}
CHANGES = {"readOnly": False, "destructive": True, "idempotent": False, "openWorld": False}
OPEN_WORLD = {"openWorld": True}

_MAX_PROBLEMS = 8

Function: TypeAlias = Callable[..., Awaitable[Json | str | ToolResult]]


class Arguments(BaseModel):
    """The base of an object that is nested in a tool's arguments."""

    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True, extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _as_meant(cls, given: object) -> object:
        return as_meant(given, cls.model_fields) if isinstance(given, dict) else given


class _PlainSchema(GenerateJsonSchema):
    """Leaves out what costs tokens on every turn, or what some providers reject."""

    def field_title_should_be_set(self, schema: object) -> bool:
        return False

    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        if schema.get("default") is None:
            return self.generate_inner(schema["schema"])
        return super().default_schema(schema)

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        whole = super().model_schema(schema)
        return {key: whole[key] for key in whole if key not in ("title", "additionalProperties")}


def _inline(node: Any, definitions: Json) -> Any:
    if isinstance(node, list):
        return [_inline(item, definitions) for item in node]
    if not isinstance(node, dict):
        return node
    if "$ref" in node:
        target = definitions[node["$ref"].rpartition("/")[2]]
        node = {key: value for key, value in target.items() if key != "title"} | node
    return {key: _inline(value, definitions) for key, value in node.items() if key != "$ref"}


def plain_schema(model: type[BaseModel]) -> Json:
    schema = model.model_json_schema(schema_generator=_PlainSchema)
    definitions = schema.pop("$defs", {})
    try:
        inlined: Json = _inline(schema, definitions)
    except RecursionError:  # A type that holds itself can only be referred to.
        return schema | {"$defs": definitions}
    return inlined


def described(annotation: Any) -> Any:
    """Read the bare string in `Annotated[int, "text"]` as the parameter's description."""
    if get_origin(annotation) is Annotated:
        for note in get_args(annotation)[1:]:
            if isinstance(note, str):
                return Annotated[annotation, Field(description=note)]
    return annotation


def explain(error: ValidationError, spec: ToolSpec) -> str:
    wording = {
        "missing": "is required",
        "extra_forbidden": "is not an argument",
        "model_type": "must be an object",
    }
    lines = [f"Invalid arguments for {spec.name}; nothing was done."]
    for problem in error.errors()[:_MAX_PROBLEMS]:
        place = "".join(f"[{at}]" if isinstance(at, int) else f".{at}" for at in problem["loc"])
        why = wording.get(problem["type"], problem["msg"])
        lines.append(f"- {one_line(place.removeprefix('.'))}: {why}")
    required = spec.parameters.get("required", ())
    names = [name if name in required else f"{name}?" for name in spec.parameters["properties"]]
    return "\n".join([*lines, f"It takes: {', '.join(names) or 'no arguments'}"])


class TypedTool:
    """A function as a `ChildTool`. Its schema is built once, on first use."""

    def __init__(
        self, function: Function, hints: Mapping[str, bool], adapt: Callable[[Json], Json] | None
    ) -> None:
        self._function = function
        self._hints = hints
        self._adapt = adapt

    @cached_property
    def _types(self) -> dict[str, Any]:
        return get_type_hints(self._function, include_extras=True)

    @cached_property
    def _context_names(self) -> list[str]:
        return [name for name, annotation in self._types.items() if annotation is ChildContext]

    @cached_property
    def _model(self) -> type[Arguments]:
        fields: dict[str, Any] = {
            name: (described(self._types[name]), ... if p.default is p.empty else p.default)
            for name, p in inspect.signature(self._function).parameters.items()
            if name not in ("self", *self._context_names)
        }
        return create_model(self._function.__name__, __base__=Arguments, **fields)

    @cached_property
    def spec(self) -> ToolSpec:
        description = " ".join((self._function.__doc__ or "").split())
        parameters = plain_schema(self._model)
        return ToolSpec(self._function.__name__, description, parameters, self._hints)

    async def __call__(
        self, arguments: Json, context: ChildContext, /, *owner: object
    ) -> ToolResult:
        try:
            valid = self._model.model_validate(self._adapt(arguments) if self._adapt else arguments)
        except ValidationError as error:
            raise ToolError(explain(error, self.spec)) from None
        contexts = dict.fromkeys(self._context_names, context)
        result = await self._function(*owner, **vars(valid), **contexts)
        if isinstance(result, ToolResult):
            return result
        return ToolResult(result if isinstance(result, str) else render(result))


def tool(
    hints: Mapping[str, bool], *, adapt: Callable[[Json], Json] | None = None
) -> Callable[[Function], TypedTool]:
    """Declare a tool. `adapt` rewrites arguments that the schema does not offer, such as old ones.

    A function becomes a `ChildTool` as it is. Methods become tools through `tools_of`.
    """
    return lambda function: TypedTool(function, hints, adapt)


@frozen
class _Method:
    _declared: TypedTool
    _owner: object

    @property
    def spec(self) -> ToolSpec:
        return self._declared.spec

    async def __call__(self, arguments: Json, context: ChildContext, /) -> ToolResult:
        return await self._declared(arguments, context, self._owner)


def tools_of(*owners: object) -> list[ChildTool]:
    """The `@tool` methods of these objects, in the order that they are written."""
    return [
        _Method(member, owner)
        for owner in owners
        for member in vars(type(owner)).values()
        if isinstance(member, TypedTool)
    ]
