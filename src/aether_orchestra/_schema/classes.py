"""Classes as schemas. pydantic knows its own models and dataclasses, and is taught attrs here."""

import dataclasses
from collections.abc import Callable
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

import attrs
from pydantic import BaseModel, GetCoreSchemaHandler, TypeAdapter
from pydantic_core import CoreSchema, core_schema

from aether_orchestra._core.errors import UsageError
from aether_orchestra._core.messages import Json
from aether_orchestra._util.text import one_line


def describe(cls: type) -> tuple[Json, Callable[[str], object]]:
    """A class's JSON Schema, and a function from JSON text to an instance."""
    if not (attrs.has(cls) or dataclasses.is_dataclass(cls) or issubclass(cls, BaseModel)):
        raise UsageError(f"{cls.__name__} is not an attrs class, a dataclass or a pydantic model")
    try:
        adapter: TypeAdapter[object] = TypeAdapter(_taught(cls, ()))
        return adapter.json_schema(), adapter.validate_json
    except Exception as error:  # annotations are code, and can raise anything
        why = one_line(str(error).partition(". Set `arbitrary")[0], 300)
        raise UsageError(f"{cls.__name__} has a field that JSON cannot fill: {why}") from None


def _taught(annotation: Any, inside: tuple[type, ...]) -> Any:
    """The annotation, with each attrs class in it marked. `inside` are those being described."""
    if (origin := get_origin(annotation)) is None:
        if isinstance(annotation, type) and attrs.has(annotation):
            return Annotated[Any, _Attrs(annotation, inside)]
        return annotation
    parts = tuple(_taught(part, inside) for part in get_args(annotation))
    if parts == get_args(annotation):
        return annotation
    generic: Any = Union if origin is UnionType else origin
    return generic[parts]


@attrs.frozen
class _Attrs:
    cls: type
    inside: tuple[type, ...]

    def __get_pydantic_core_schema__(self, _: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        cls = self.cls
        ref = f"{cls.__module__}.{cls.__qualname__}:{id(cls)}"
        if cls in self.inside:
            return core_schema.definition_reference_schema(ref)
        hints = get_type_hints(cls, localns={cls.__name__: cls}, include_extras=True)
        fields = {
            each.alias: core_schema.typed_dict_field(
                handler.generate_schema(
                    _taught(hints.get(each.name, each.type or Any), (*self.inside, cls))
                ),
                required=each.default is attrs.NOTHING,
            )
            for each in attrs.fields(cls)
            if each.init
        }
        return core_schema.no_info_after_validator_function(
            lambda values: cls(**values), core_schema.typed_dict_schema(fields), ref=ref
        )
