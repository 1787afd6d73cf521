"""Refusing a JSON Schema that validation could not finish with, before any work depends on it."""

import re
from collections.abc import Iterator
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter
from typing import Any

import regex
from jsonschema import Draft202012Validator, SchemaError
from jsonschema.validators import validator_for
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import specification_with

from aether_orchestra._core.errors import UsageError
from aether_orchestra._core.messages import Json
from aether_orchestra._util.text import one_line

NOTHING_REMOTE: Registry[Any] = Registry()  # with no way to retrieve a document

_MAX_UNROLLED = 100_000
_TOKEN = re.compile(r"\\.|\[(?:\\.|[^\]\\])*\]|\{(\d+)[\d,]*\}|.", re.DOTALL)
_IN_PLACE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else")


def vet(schema: Json) -> Any:
    """The validator class of the schema's dialect. Raises `UsageError` if it is unusable.

    Each `$schema` is removed, as jsonschema would switch to a stock validator on meeting one.
    """
    try:
        dialect = validator_for(schema, default=Draft202012Validator)
        parts = _parts(schema, dialect)
    except UsageError:
        raise
    except SchemaError as error:
        why = one_line(f"at {error.json_path}, {error.message}", 300)
        raise UsageError(f"is not a valid JSON Schema: {why}") from None
    except CycleError:
        raise UsageError("has a $ref that leads back to itself without a step inward") from None
    except (TypeError, ValueError, AttributeError, RecursionError) as error:
        raise UsageError(f"is not a valid JSON Schema: {one_line(str(error))}") from None
    for part in parts:
        part.pop("$schema", None)
        for pattern in (part.get("pattern", ""), *part.get("patternProperties", ())):
            compiled(pattern)
    # jsonschema would match these patterns itself, with no time limit.
    if {"patternProperties", "unevaluatedProperties"} <= {key for part in parts for key in part}:
        raise UsageError(
            "has both patternProperties and unevaluatedProperties; use additionalProperties"
        )
    return dialect


def _parts(schema: Json, dialect: Any) -> list[Json]:
    """Every subschema that validation can reach."""
    dialect.check_schema(schema, format_checker=None)
    specification = specification_with(dialect.ID_OF(dialect.META_SCHEMA))
    root = specification.create_resource(schema)
    parts: dict[int, Json] = {}
    order: TopologicalSorter[int] = TopologicalSorter()
    inner: list[tuple[Any, Any]] = [(schema, NOTHING_REMOTE.resolver_with_root(root))]
    targets: list[tuple[Any, Any]] = []
    while inner or targets:
        checked = bool(inner)
        part, resolver = (inner or targets).pop()
        if isinstance(part, bool) or id(part) in parts:
            continue
        if not checked:  # a reference can point anywhere, not only at a subschema
            dialect.check_schema(part, format_checker=None)
        parts[id(part)] = part
        order.add(id(part), *map(id, _in_place(part)))
        for reference in (part[key] for key in ("$ref", "$dynamicRef") if key in part):
            try:
                found = resolver.lookup(reference)
            except Unresolvable:
                raise UsageError(
                    f"refers to {one_line(reference)!r}, which is not in it; nothing is ever "
                    "fetched, so put the definition under $defs"
                ) from None
            order.add(id(part), id(found.contents))
            targets.append((found.contents, found.resolver))
        # referencing passes over all of `dependencies` if the first is a list of names.
        missed = part.get("dependencies", {}) if "dependencies" in dialect.VALIDATORS else {}
        for each in (*specification.subresources_of(part), *missed.values()):
            if isinstance(each, dict):
                inner.append((each, resolver.in_subresource(specification.create_resource(each))))
    order.prepare()
    return list(parts.values())


def _in_place(part: Json) -> Iterator[object]:
    """The subschemas that apply to the same value as `part`."""
    for held in (part[key] for key in _IN_PLACE if key in part):
        yield from held if isinstance(held, list) else [held]


@lru_cache(maxsize=1024)
def compiled(pattern: str) -> "regex.Pattern[str]":
    """With `regex`, which, unlike `re`, takes a time limit and lets other threads run."""
    try:
        if _unrolled(pattern) > _MAX_UNROLLED:
            raise ValueError("its repeat counts are too large")
        return regex.compile(pattern)
    except (regex.error, ValueError, RecursionError) as error:
        raise UsageError(f"has the pattern {one_line(pattern, 80)!r}: {error}") from None


def _unrolled(pattern: str) -> int:
    """The pattern's size with each `{n}` written out, as compiling does, with no time limit."""
    groups, last = [0], 0
    for token in _TOKEN.finditer(pattern):
        if token[0] == "(":
            groups.append(0)
        elif token[0] == ")" and len(groups) > 1:
            last = groups.pop()
            groups[-1] += last
        elif token[1]:
            groups[-1] += last * max(int(token[1]) - 1, 0)
        else:
            groups[-1] += (last := 1)
    return sum(groups)
