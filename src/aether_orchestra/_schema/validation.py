"""Validating a report's data: off the event loop, and within a time limit."""

import json
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import cache, cached_property
from itertools import islice
from typing import Any

import trio
from jsonschema import ValidationError
from jsonschema.exceptions import best_match
from jsonschema.validators import extend

from aether_orchestra._core.messages import Json
from aether_orchestra._schema.outline import outline
from aether_orchestra._schema.vetting import NOTHING_REMOTE, compiled, vet
from aether_orchestra._util.text import one_line

MAX_SECONDS = 1
_MAX_PROBLEMS = 8
_DEADLINE: ContextVar[float] = ContextVar("deadline")
# Slow validations must not take the threads that files and the journal need.
_THREADS: trio.lowlevel.RunVar[trio.CapacityLimiter | None] = trio.lowlevel.RunVar("validating")


class SchemaMismatch(Exception):
    """The data does not have the shape. The message tells the model why."""


class OutputSchema:
    """`text` is a JSON Schema. `build` makes the caller's value from JSON that fits it."""

    def __init__(self, text: str, build: Callable[[str], object] = json.loads) -> None:
        self.text = text
        self._build = build
        schema = json.loads(text)
        self._validator = _bounded(vet(schema))(schema, registry=NOTHING_REMOTE)

    @cached_property
    def outline(self) -> Json | None:
        """The structure alone, in keywords that all providers take, if those can say it."""
        return outline(json.loads(self.text), bounds=False)

    @cached_property
    def grammar(self) -> Json:
        """The outline with its bounds, for a model that must be held to it."""
        return outline(json.loads(self.text), bounds=True) or {}

    async def read(self, data: str) -> object:
        """The value of this JSON text. Raises `SchemaMismatch`."""
        if (threads := _THREADS.get(None)) is None:
            _THREADS.set(threads := trio.CapacityLimiter(2))
        return await trio.to_thread.run_sync(
            self._read, data, abandon_on_cancel=True, limiter=threads
        )

    def _read(self, data: str) -> object:
        # The thread's own time, so that a busy machine fails no valid data.
        _DEADLINE.set(time.thread_time() + MAX_SECONDS)
        try:
            errors = self._validator.iter_errors(json.loads(data))
            problems = [_explain(best_match([each])) for each in islice(errors, _MAX_PROBLEMS)]
        except (TimeoutError, RecursionError, OverflowError):
            raise SchemaMismatch("`data` takes too much work to check against the schema") from None
        if problems:
            raise SchemaMismatch("; ".join(problems))
        try:
            return self._build(data)
        except Exception as error:  # the caller's own validators can raise anything
            raise SchemaMismatch(_refusal(error)) from None


def _explain(error: ValidationError) -> str:
    # A message starts with the value, which may be long enough to crowd out the reason.
    value = repr(error.instance)
    message = error.message.replace(value, one_line(value, 80), 1)
    return f"`data{one_line(error.json_path[1:])}`: {one_line(message, 400)}"


def _refusal(error: Exception) -> str:
    from pydantic_core import ValidationError

    if not isinstance(error, ValidationError):
        return f"`data`: {one_line(str(error), 400)}"
    return "; ".join(
        f"`{one_line('.'.join(map(str, ('data', *each['loc']))))}`: {one_line(each['msg'], 400)}"
        for each in error.errors()[:_MAX_PROBLEMS]
    )


def _seconds_left() -> float:
    if (left := _DEADLINE.get() - time.thread_time()) <= 0:
        raise TimeoutError
    return left


def _matches(pattern: str, text: str) -> bool:
    return bool(compiled(pattern).search(text, timeout=_seconds_left(), concurrent=True))


def _pattern(_: Any, pattern: str, value: object, __: Json) -> Iterator[ValidationError]:
    if isinstance(value, str) and not _matches(pattern, value):
        yield ValidationError(f"{value!r} does not match {pattern!r}")


def _patterned(validator: Any, patterns: Json, value: object, _: Json) -> Iterator[ValidationError]:
    if isinstance(value, dict):
        for pattern, schema in patterns.items():
            for key in (key for key in value if _matches(pattern, key)):
                yield from validator.descend(value[key], schema, path=key)


@cache
def _bounded(dialect: Any) -> Any:
    """The dialect's validator, with the time limit on every keyword and every match."""
    stock = dialect.VALIDATORS

    def additional(validator: Any, rule: object, value: object, schema: Json) -> Any:
        if isinstance(value, dict) and (patterns := schema.get("patternProperties")):
            value = {k: v for k, v in value.items() if not any(_matches(p, k) for p in patterns)}
        listed = {"properties": schema.get("properties", {})}
        return stock["additionalProperties"](validator, rule, value, listed)

    def timed(keyword: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *arguments: _seconds_left() and keyword(*arguments)

    own = {"pattern": _pattern, "patternProperties": _patterned, "additionalProperties": additional}
    keywords = {name: timed(keyword) for name, keyword in (stock | own).items()}
    return extend(dialect, keywords)  # type: ignore[no-untyped-call]
