"""The schemas of reports, of their `data` and of questions. The validator loads on first use."""

import json
from functools import lru_cache
from typing import TYPE_CHECKING

from aether_orchestra._core.errors import UsageError
from aether_orchestra._util.json_values import MAX_JSON_DEPTH, too_deep
from aether_orchestra._util.text import one_line, well_formed

if TYPE_CHECKING:
    from aether_orchestra._schema.validation import OutputSchema

MAX_SCHEMA_CHARS = 100_000


def output_schema_of(schema: object) -> "OutputSchema":
    """For a JSON Schema or a class. Raises `UsageError`, with the end of a sentence about it."""
    if isinstance(schema, type):
        return _of_class(schema)
    if not isinstance(schema, dict):
        raise UsageError(
            "must be a JSON Schema object, an attrs class, a dataclass or a pydantic model, "
            f"not {one_line(repr(schema), 60)}"
        )
    return _of_text(_text(schema))


def _text(schema: object) -> str:
    try:
        text = json.dumps(schema, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    except (TypeError, ValueError, RecursionError) as error:
        raise UsageError(f"is not JSON: {one_line(str(error))}") from None
    if len(text) > MAX_SCHEMA_CHARS:
        raise UsageError(f"has {len(text):,} characters, and the limit is {MAX_SCHEMA_CHARS:,}")
    if too_deep(schema):
        raise UsageError(f"nests deeper than {MAX_JSON_DEPTH} levels")
    return well_formed(text)


# Cached, as a batch often gives thousands of tasks one schema.
@lru_cache(maxsize=256)
def _of_text(text: str) -> "OutputSchema":
    from aether_orchestra._schema.validation import OutputSchema

    return OutputSchema(text)


@lru_cache(maxsize=256)
def _of_class(cls: type) -> "OutputSchema":
    from aether_orchestra._schema.classes import describe
    from aether_orchestra._schema.validation import OutputSchema

    schema, build = describe(cls)
    return OutputSchema(_text(schema), build)
