"""Reading `spawn_subagent`'s arguments."""

import json
import re
import sys
from collections.abc import Mapping
from typing import Any, TypeVar, cast

from attrs import evolve, field, fields, frozen

from aether_orchestra._core.errors import UsageError
from aether_orchestra._core.limits import Limits
from aether_orchestra._core.outcomes import Job
from aether_orchestra._delegation.jobs import check_jobs, check_text
from aether_orchestra._util.json_values import whole
from aether_orchestra._util.text import camel, one_line, well_formed

T = TypeVar("T")

_KINDS = {str: "a string", bool: "true or false", list: "an array", dict: "an object"}
_LIMIT_KEYS = {"limit", "limits", *(camel(attribute.name).lower() for attribute in fields(Limits))}


@frozen
class SpawnRequest:
    """One call of `spawn_subagent`. `options` are keyword arguments for `Orchestra.start`.

    `wait_seconds` is how long the caller will wait for an answer; None is until the end.
    """

    jobs: tuple[Job, ...]
    run_in_background: bool = False
    options: Mapping[str, Any] = field(factory=dict)
    wait_seconds: float | None = None


def parse_spawn(arguments: object) -> SpawnRequest:
    """Read the tool's arguments, or raise `UsageError`. Keys may also be in snake_case."""
    call = _expect(arguments, dict, "$")
    _refuse_stray_limits({key: call[key] for key in call if key != "limits"}, "$")
    tasks = _required(call, "tasks", list, "$")
    jobs = check_jobs(_job(task, f"$.tasks[{index}]") for index, task in enumerate(tasks))
    options: dict[str, Any] = {}
    if (limits := _optional(call, "limits", dict, "$")) is not None:
        options["limits"] = _limits(limits)
    if context := _optional(call, "context", str, "$"):
        options["context"] = check_text(context, "$.context")
    background = _optional(call, "runInBackground", bool, "$") or False
    return SpawnRequest(jobs, background, options, _wait_seconds(call))


def _job(value: object, path: str) -> Job:
    task = _expect(value, dict, path)
    _refuse_stray_limits(task, path)
    name, prompt = (_required(task, key, str, path) for key in ("agentName", "prompt"))
    model = _optional(task, "model", str, path)
    return Job(
        well_formed(name),
        well_formed(prompt),
        model=model and well_formed(model),
        check=_optional(task, "check", str, path),
        isolation=cast(Any, _optional(task, "isolation", str, path)),  # `check_jobs` judges it
        output_schema=_optional(task, "outputSchema", dict, path),
    )


def _wait_seconds(call: Mapping[str, Any]) -> float | None:
    value: Any = _optional(call, "waitSeconds", object, "$")
    if value is None:
        return None
    if type(value) not in (int, float) or not 0 <= value <= sys.float_info.max:
        got = one_line(json.dumps(value, default=repr), 60)
        raise UsageError(f"$.waitSeconds: expected a number of seconds, 0 or more, got {got}")
    return float(value)


def _limits(given: Mapping[str, Any]) -> Limits:
    """Unlike other unknown keys, an unknown limit is refused: ignoring it would lift it."""
    names = {camel(attribute.name): attribute.name for attribute in fields(Limits)}
    limits = Limits()
    for key, value in given.items():
        if (name := names.get(camel(key))) is None:
            raise UsageError(f"$.limits: unknown limit {key[:60]!r}; use {', '.join(names)}")
        try:
            limits = evolve(limits, **{name: whole(value)})
        except UsageError as error:
            raise UsageError(one_line(str(error).replace(name, f"$.limits.{key}", 1))) from None
    return limits


def _refuse_stray_limits(data: Mapping[str, Any], path: str) -> None:
    for key, value in data.items():
        if value is not None and camel(str(key)).lower() in _LIMIT_KEYS:
            raise UsageError(
                f'{path}: {one_line(repr(key), 60)} would be ignored here; limits go in "limits", '
                'beside "tasks"'
            )


def _optional(data: Mapping[str, Any], key: str, kind: type[T], path: str) -> T | None:
    snake = re.sub(r"[A-Z]", lambda capital: f"_{capital[0].lower()}", key)
    value = data.get(key, data.get(snake))
    return None if value is None else _expect(value, kind, f"{path}.{key}")


def _required(data: Mapping[str, Any], key: str, kind: type[T], path: str) -> T:
    value = _optional(data, key, kind, path)
    if value is None:
        raise UsageError(f'{path}: "{key}" is missing; it must be {_KINDS[kind]}')
    return value


def _expect(value: object, kind: type[T], path: str) -> T:
    if not isinstance(value, kind):
        got = (
            _KINDS[type(value)] if type(value) in (list, dict) else json.dumps(value, default=repr)
        )
        raise UsageError(f"{path}: expected {_KINDS[kind]}, got {one_line(got, 60)}")
    return value
