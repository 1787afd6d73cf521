"""The one layer that repeats a failed model request."""

import random

import trio
from attrs import frozen

from aether_orchestra._core.errors import Fault, ModelError
from aether_orchestra._core.events import Emit, Notice
from aether_orchestra._core.messages import Request, Response
from aether_orchestra._core.protocols import Model
from aether_orchestra._providers.apis.faults import Unreachable
from aether_orchestra._providers.rate_limiter import Throttled

_ATTEMPTS: dict[Fault, int] = {"transient": 5, "empty": 3}
_UNREACHABLE_ATTEMPTS = 3
# The limiter decides when throttling is hopeless. This ends a request that alone never passes.
_THROTTLED_ATTEMPTS = 100
_FIRST_DELAY = 0.5
_MAX_DELAY = 30.0
_SPREAD = 0.25


@frozen
class Retrying:
    """Tries again while the fault may pass. Each kind of fault has its own allowance."""

    model: Model

    async def respond(self, request: Request, emit: Emit, /) -> Response:
        failures: list[Fault] = []
        while True:
            try:
                return await self.model.respond(request, emit)
            except ModelError as error:
                failures.append(error.fault)
                delay = _delay(error, failures.count(error.fault))
                if delay is None:
                    if len(failures) > 1:
                        error.args = (f"{error} (after {len(failures)} attempts)",)
                    raise
                emit(Notice(f"retrying in {delay:.1f} s: {error}"))
                if isinstance(error, Throttled):
                    continue  # It waits at the rate limiter, with its siblings.
            await trio.sleep(delay)


def _delay(error: ModelError, failures: int) -> float | None:
    """How long to wait, or None to give up. Jitter keeps siblings from returning together."""
    if isinstance(error, Throttled):
        return error.retry_after if failures < _THROTTLED_ATTEMPTS else None
    allowed = _ATTEMPTS.get(error.fault, 1)
    if failures >= (_UNREACHABLE_ATTEMPTS if isinstance(error, Unreachable) else allowed):
        return None
    if error.retry_after is not None:
        return error.retry_after + random.uniform(0, _SPREAD * failures)
    return min(_FIRST_DELAY * 2.0 ** (failures - 1), _MAX_DELAY) * random.uniform(0.5, 1)
