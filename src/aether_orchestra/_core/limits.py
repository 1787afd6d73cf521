"""The bounds on a batch and its children."""

import math
from typing import Any

from attrs import Attribute, evolve, field, fields, frozen

from aether_orchestra._core.errors import UsageError


def _count(_: object, attribute: "Attribute[Any]", value: object) -> None:
    if value is not None and (type(value) is not int or not 0 < value < 2**63):
        raise UsageError(f"{attribute.name} must be a whole number, 1 or more; got {value!r}")


def _amount(_: object, attribute: "Attribute[Any]", value: Any) -> None:
    if value is not None and (type(value) not in (int, float) or not 0 < value < 2**63):
        raise UsageError(f"{attribute.name} must be a number above 0; got {value!r}")


def _dollars(_: object, attribute: "Attribute[Any]", value: Any) -> None:
    if value != math.inf:
        _amount(_, attribute, value)


@frozen(kw_only=True)
class Limits:
    """Bounds on children. A field left at None takes its value from the next layer down.

    `max_turns` (the last, reporting turn included) and `timeout_seconds` are per child.
    `max_tokens` (input and output), `max_cost_usd` and `max_children` cover a batch with all its
    descendants, and `max_depth` how deep those go; a batch's own children are at depth 1.
    `max_concurrency` bounds the model requests and tool calls in flight, and `max_checks` the
    checks and `setup` commands: by default, one for each core.
    `max_daily_cost_usd` covers all the user's batches in 24 hours, so only an orchestra takes it.
    `math.inf` lifts a cap in dollars.
    """

    max_turns: int | None = field(default=None, validator=_count)
    timeout_seconds: float | None = field(default=None, validator=_amount)
    max_depth: int | None = field(default=None, validator=_count)
    max_concurrency: int | None = field(default=None, validator=_count)
    max_checks: int | None = field(default=None, validator=_count, metadata={"per_call": False})
    max_children: int | None = field(default=None, validator=_count)
    max_tokens: int | None = field(default=None, validator=_count)
    max_cost_usd: float | None = field(default=None, validator=_dollars)
    max_daily_cost_usd: float | None = field(
        default=None, validator=_dollars, metadata={"per_call": False}
    )

    def over(self, base: "Limits") -> "Limits":
        """These limits where they are set, and `base` elsewhere."""
        return evolve(base, **_given(self))


def _given(limits: Limits) -> dict[str, Any]:
    return {name: value for name in _NAMES if (value := getattr(limits, name)) is not None}


def lowest(a: Limits, b: Limits) -> Limits:
    """The stricter of the two, limit by limit."""
    return evolve(
        a, **{name: value for name, value in _given(b).items() if name not in excess(b, a)}
    )


def excess(asked: Limits, allowed: Limits) -> dict[str, float]:
    """The limits in which `asked` goes beyond `allowed`, with their allowed values."""
    caps = _given(allowed)
    return {
        name: caps[name] for name, value in _given(asked).items() if value > caps.get(name, value)
    }


def timed_out(limits: Limits) -> str:
    return f"Timed out after {limits.timeout_seconds:g} s (limits.timeoutSeconds)"


_NAMES = [attribute.name for attribute in fields(Limits)]


IN_DOLLARS = "max_cost_usd", "max_daily_cost_usd"
# These two stand where no layer sets a cap. They are soft, so they are not among the others.
DEFAULT_COST_USD, DEFAULT_DAILY_COST_USD = 50, 200
DEFAULT_LIMITS = Limits(
    max_turns=100, timeout_seconds=3600, max_depth=3, max_concurrency=64, max_children=10_000
)
