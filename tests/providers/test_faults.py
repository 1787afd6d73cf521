"""Telling errors apart, and trying again only where that can help."""

from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from itertools import pairwise

import pytest
import trio

from aether_orchestra import Job, Limits, Notice, open_orchestra
from aether_orchestra._core.errors import ModelError
from aether_orchestra._models.retry import Retrying
from support.model_server import call, fail, hang, raw, report, say, sse
from support.project import agent


def error(**fields):
    return {"error": fields}


def in_order(*replies):
    remaining = iter(replies)
    return lambda seen: next(remaining)


@pytest.mark.parametrize(
    ("reply", "fault"),
    [
        *((fail(status), "transient") for status in (408, 409, 500, 502, 503)),
        *((fail(status), "fatal") for status in (301, 400, 401, 403, 404, 422)),
        (fail(502, b"<html>\xff Bad gateway"), "transient"),
        (fail(500, b"[" * 60000), "transient"),
        (fail(500, b"").drop(), "transient"),
        (fail(400, headers={"x-should-retry": "true"}), "transient"),
        (fail(500, headers={"x-should-retry": "false"}), "fatal"),
        (fail(529, error(type="overloaded_error")), "throttled"),
        (fail(429, "You exceeded your current quota of requests per minute"), "throttled"),
        (fail(400, "ThrottlingException: Too many tokens; input is too long"), "throttled"),
        (fail(429, error(code="insufficient_quota")), "quota"),
        (fail(429, headers={"retry-after": "10800"}), "quota"),
        (fail(400, error(type="billing_error")), "quota"),
        (fail(402), "quota"),
        (fail(429, error(type="usage_limit_reached")), "quota"),
        (fail(400, "You have reached your specified API usage limits."), "quota"),
        (fail(429, "Rate limit reached. Please try again in 2h3m1.5s."), "quota"),
        (fail(429, error(details={"error_code": "enforced_spend_limit_reached"})), "quota"),
        (fail(429, error(code="credit_balance_exhausted")), "quota"),
        (fail(429, error(code="1308")), "quota"),
        (fail(429, error(code="1302", message="Mind your daily limit")), "throttled"),
        (fail(429, [error(details=[{"violations": [{"quotaId": "RequestsPerDay"}]}])]), "quota"),
        (fail(429, [error(details=[{"violations": [{"quotaId": "PerMinute"}]}])]), "throttled"),
        (fail(429, "Rate limit reached on tokens per day (TPD). Try again in 40s."), "quota"),
        (fail(429, "Rate limit exceeded: free-models-per-day"), "quota"),
        (fail(403, "Key limit exceeded (monthly limit)"), "quota"),
        (fail(429, error(metadata={"raw": '{"error": {"code": "insufficient_quota"}}'})), "quota"),
        (fail(402, error(metadata={"reason": "in_flight_budget_exhausted"})), "throttled"),
        (
            fail(413, error(code="rate_limit_exceeded", message="Request too large for m")),
            "overflow",
        ),
        (fail(400, error(code="tool_use_failed", failed_generation="rate limit")), "transient"),
        (fail(400, error(code="cyber_policy")), "refused"),
        (fail(403, 'Your input was flagged for "violence"'), "refused"),
        (fail(400, error(code="content_filter")), "refused"),
        (fail(413), "overflow"),
        (fail(400, error(code="context_length_exceeded")), "overflow"),
        (fail(400, "prompt is too long: 210000 tokens > 200000 maximum"), "overflow"),
        (fail(400, "Your input exceeds the context window of this model"), "overflow"),
        (fail(400, "This model's maximum context length is 4096 tokens"), "overflow"),
        (fail(400, "Input length exceeds the maximum allowed input length"), "overflow"),
        (fail(400, [error(message="The input token count (9) exceeds the maximum")]), "overflow"),
    ],
)
async def test_an_http_error_is_classified_and_costs_nothing(wire, reply, fault):
    caught = await wire.error("chat", reply)
    assert (caught.fault, caught.accepted) == (fault, False)
    assert f"HTTP {reply.status}" in str(caught)
    assert len(str(caught)) < 1000


@pytest.mark.parametrize(
    "body",
    [
        [error(message="the cause")],
        {"error": "the cause"},
        {"message": {"detail": [{"msg": "the cause"}]}},
        {"detail": "the cause"},
        error(message="Provider returned error", metadata={"raw": "the cause"}),
        b"the cause",
    ],
)
async def test_the_providers_words_are_found_in_any_envelope(wire, body):
    message = str(await wire.error("chat", fail(400, body)))
    assert "the cause" in message
    assert '"error"' not in message


@pytest.mark.parametrize(
    ("event", "fault"),
    [
        ({"type": "error"} | error(type="overloaded_error", message="why"), "throttled"),
        ({"type": "error"} | error(type="invalid_request_error", message="why"), "fatal"),
        (error(code=502, message="why"), "transient"),
        (error(code="400", message="why"), "fatal"),
        (error(code="insufficient_quota", message="why"), "quota"),
        (error(code="cyber_policy", message="why"), "refused"),
        ({"error": "why"}, "transient"),
        ({"choices": [error(code=429, message="why")]}, "throttled"),
    ],
)
async def test_an_error_inside_a_stream_is_classified_too(wire, api, event, fault):
    caught = await wire.error(api, raw(sse(event)))
    assert (caught.fault, caught.accepted, str(caught).endswith("why")) == (fault, True, True)


async def test_an_answer_that_is_no_stream_is_explained(wire):
    page = await wire.error("chat", fail(200, b"<h1>Log in</h1>", {"content-type": "text/html"}))
    assert (page.fault, "check the provider's url" in str(page)) == ("fatal", True)
    assert (await wire.error("chat", fail(200, error(code="insufficient_quota")))).fault == "quota"


@pytest.mark.parametrize(
    ("headers", "body", "seconds"),
    [
        ({"retry-after": "2"}, "slow down", 2),
        ({"retry-after": "2", "retry-after-ms": "1500"}, "slow down", 1.5),
        ({"retry-after": "Wed, 21 Oct 2015 07:28:00 GMT"}, "slow down", 0),
        ({"retry-after": "soon"}, "slow down", None),
        ({"retry-after": "nan"}, "slow down", None),
        ({}, [error(details=[{"retryDelay": "7s"}])], 7),
        ({}, "Please try again in 1m2.5s.", 62.5),
        ({}, "Please try again in 250ms.", 0.25),
        ({}, "Please retry after 6 seconds.", 6),
        ({"retry-after": "2"}, "Please try again in 1.2s.", 2),
    ],
)
async def test_the_wait_that_a_provider_asks_for_is_read(wire, headers, body, seconds):
    assert (await wire.error("chat", fail(429, body, headers))).retry_after == seconds


@pytest.mark.parametrize(
    ("wait", "seconds", "fault"), [("9s", 9, "throttled"), ("1h", 3600, "quota")]
)
async def test_a_wait_named_inside_a_stream_counts_too(wire, api, wait, seconds, fault):
    event = error(code="rate_limit_exceeded", message=f"Please try again in {wait}.")
    caught = await wire.error(api, raw(sse(event)))
    assert (caught.fault, caught.retry_after) == (fault, seconds)


async def test_a_distant_reset_is_named(wire):
    date = format_datetime(datetime.now(UTC) + timedelta(seconds=10_999), usegmt=True)
    caught = await wire.error("chat", fail(429, headers={"retry-after": date}))
    assert (caught.fault, "try again in 10," in str(caught)) == ("quota", True)


class Failing:
    def __init__(self, fault, retry_after=None):
        self.fault, self.retry_after, self.times = fault, retry_after, []

    async def respond(self, request, emit):
        self.times.append(trio.current_time())
        raise ModelError("no", self.fault, retry_after=self.retry_after)

    async def waits(self):
        notices = []
        with pytest.raises(ModelError) as caught:
            await Retrying(self).respond(None, notices.append)
        assert (caught.value.fault, len(notices)) == (self.fault, len(self.times) - 1)
        return [later - earlier for earlier, later in pairwise(self.times)]


@pytest.mark.parametrize(
    ("fault", "retries"),
    {
        "transient": 4,
        "empty": 2,
        "quota": 0,
        "overflow": 0,
        "refused": 0,
        "fatal": 0,
    }.items(),
)
async def test_retries_are_bounded(autojump_clock, fault, retries):
    assert len(await Failing(fault).waits()) == retries


async def test_waits_grow_differ_and_are_never_shorter_than_asked(autojump_clock):
    waits = await Failing("transient").waits()
    assert waits == sorted(waits) != await Failing("transient").waits()
    assert min(await Failing("transient", retry_after=20).waits()) >= 20


async def test_a_failed_turn_is_discarded_and_asked_for_again(project, model, model_name):
    project.configure(agent(model=model_name))
    write = call("coding__write_file", path="a.txt", content="x").saying("Half a thought")
    model.script = in_order(write.cut(), fail(429, headers={"retry-after": "0"}), report("done"))
    async with open_orchestra(project.root) as orchestra:
        batch = await orchestra.start([Job("worker", "Go.")])
        async with batch.watch() as events:
            notices = [event.message async for event in events if isinstance(event, Notice)]
        [outcome] = await batch.wait()
    assert (outcome.reason, outcome.usage.turns) == ("done", 1)
    assert "Half" not in outcome.output
    assert not (project.root / "a.txt").exists()
    assert model.requests[0].body == model.requests[2].body
    assert [notice.startswith("retrying") for notice in notices] == [True, True]


@pytest.mark.parametrize(
    ("reply", "reason", "requests"),
    [
        (fail(429, error(code="insufficient_quota")), "quota", 1),
        (say("No.").stopping("content_filter"), "refused", 1),
        (fail(400, "prompt is too long"), "provider_error", 1),
        (say("").stopping("tool_calls"), "no_report", 3),
    ],
)
def test_a_final_fault_ends_the_child_with_its_reason(project, model, reply, reason, requests):
    model.script = lambda seen: reply
    assert (project.run().reason, len(model.requests)) == (reason, requests)


@pytest.mark.parametrize("silence", [hang(), say("Let me").stall()], ids=["before", "during"])
def test_silence_trips_the_idle_timeout_and_is_retried(project, model, silence):
    project.configure(providers={"llamacpp": {"url": model.url, "idleTimeoutSecs": 1}})
    model.script = lambda seen: silence if len(model.requests) == 1 else report("done")
    assert project.run().reason == "done"


def test_keep_alives_hold_off_the_idle_timeout_but_not_the_childs(project, model):
    project.configure(providers={"llamacpp": {"url": model.url, "idleTimeoutSecs": 1}})
    model.script = lambda seen: raw([b": ping\n\n"] * 10_000).paced(0.02)
    assert project.run(limits=Limits(timeout_seconds=2)).reason == "timeout"
    assert len(model.requests) == 1
