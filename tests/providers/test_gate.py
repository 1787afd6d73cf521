"""The gate against endpoints that take minutes, on a clock that jumps."""

import random
from collections import Counter, deque
from contextlib import nullcontext

import pytest
import trio

from aether_orchestra._core.errors import ModelError
from aether_orchestra._models.rate_limit import RateLimited
from aether_orchestra._models.retry import Retrying
from aether_orchestra._providers.rate_limiter import RateLimiter


class Endpoint:
    """Serves a request in about `seconds`, unless `rejects` returns an error for it."""

    def __init__(self, rejects, seconds=10):
        self.rejects, self.seconds = rejects, seconds
        self.gate, self.permits = RateLimiter(), trio.Semaphore(64)
        self.random = random.Random(1)
        self.in_flight = self.peak = self.rejected = 0

    waiting = nullcontext

    def step(self):
        return self.permits

    async def respond(self, request, emit):
        await trio.sleep(self.random.uniform(0.02, 0.1))
        if error := self.rejects(self):
            self.rejected += 1
            raise error
        self.in_flight += 1
        self.peak = max(self.peak, self.in_flight)
        await trio.sleep(self.seconds * self.random.uniform(0.5, 1.5))
        self.in_flight -= 1

    async def serve(self, count):
        ends = Counter()

        async def child():
            try:
                await Retrying(RateLimited(self, "m", self.gate, self)).respond(
                    None, lambda _: None
                )
                ends["done"] += 1
            except ModelError as error:
                ends[error.fault] += 1

        async with trio.open_nursery() as nursery:
            for _ in range(count):
                nursery.start_soon(child)
        return ends


def throttled(retry_after=None):
    return ModelError("429", "throttled", retry_after=retry_after)


@pytest.mark.parametrize("retry_after", [None, 0, 1])
@pytest.mark.parametrize(("slots", "seconds"), [(1, 5), (8, 2), (8, 120), (40, 30)])
async def test_a_limit_on_concurrency_is_found_and_used(
    autojump_clock, slots, seconds, retry_after
):
    endpoint = Endpoint(lambda e: e.in_flight >= slots and throttled(retry_after), seconds)
    assert await endpoint.serve(200) == {"done": 200}
    assert endpoint.rejected < 120
    assert trio.current_time() < 1.6 * seconds * 200 / slots


@pytest.mark.parametrize("names_the_wait", [True, False])
@pytest.mark.parametrize("per_minute", [5, 50])
async def test_a_limit_per_minute_is_waited_out(autojump_clock, per_minute, names_the_wait):
    admitted = deque(maxlen=per_minute)

    def rejects(_):
        now = trio.current_time()
        if len(admitted) == per_minute and (wait := admitted[0] + 60 - now) > 0:
            return throttled(wait if names_the_wait else None)
        return admitted.append(now)

    endpoint = Endpoint(rejects, 2)
    assert await endpoint.serve(200) == {"done": 200}
    assert trio.current_time() < 1.6 * 60 * 200 / per_minute


@pytest.mark.parametrize("retry_after", [None, 1])
async def test_slots_that_others_hold_for_half_a_minute_are_waited_for(autojump_clock, retry_after):
    endpoint = Endpoint(lambda _: trio.current_time() < 30 and throttled(retry_after))
    assert await endpoint.serve(200) == {"done": 200}
    assert endpoint.peak == 64


async def test_rejections_at_random_do_not_stall_a_batch(autojump_clock):
    endpoint = Endpoint(lambda e: e.random.random() < 0.1 and throttled())
    assert await endpoint.serve(300) == {"done": 300}
    assert trio.current_time() < 300 * 10 / 8


@pytest.mark.parametrize(("retry_after", "most"), [(None, 120), (0, 120), (250, 1000)])
async def test_an_endpoint_that_admits_nothing_is_given_up_on(autojump_clock, retry_after, most):
    endpoint = Endpoint(lambda _: throttled(retry_after))
    assert await endpoint.serve(200) == {"throttled": 200}
    assert (trio.current_time() < most, endpoint.rejected < 100) == (True, True)


async def test_a_quota_is_tried_again_later(autojump_clock):
    endpoint = Endpoint(lambda _: trio.current_time() < 5 and ModelError("none left", "quota"))
    assert await endpoint.serve(200) == {"quota": 200}
    assert (await endpoint.serve(1), endpoint.rejected) == ({"quota": 1}, 64)
    await trio.sleep(11)
    assert await endpoint.serve(200) == {"done": 200}
