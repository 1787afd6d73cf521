"""What siblings share is marked for the cache, and written to it once."""

import json
import threading

import pytest
import trio

from aether_orchestra import Job, open_orchestra, run_sync
from aether_orchestra._providers.cold_cache import CachedPrefixes, on_response_begun
from support.billing import READ, WRITE, Billing, tokens
from support.model_server import call, fail, hang, report, turns
from support.project import agent
from support.waiting import until

NOTES = "Shared notes. " * 2000
JOBS = [Job("worker", f"Own task {n}.") for n in range(4)]
MARKED = {
    "anthropic:claude-sonnet-5-6": "cache_control",
    "azure-foundry:claude-sonnet-5-6": "cache_control",
    "bedrock:us.anthropic.claude-sonnet-5-6": "cache_control",
    "openrouter:anthropic/claude-sonnet-5.6": "cache_control",
    "vertex:claude-sonnet-5-6": "cache_control",
    "azure-foundry:my-deployment": "prompt_cache_breakpoint",
    "bedrock:openai.gpt-6.2-sol": "prompt_cache_breakpoint",
    "openai:gpt-5.6-terra": "prompt_cache_breakpoint",
    "openrouter:openai/gpt-6-sol": "prompt_cache_breakpoint",
}


def use(project, name, **top):
    provider = name.partition(":")[0]
    url = project.url + ("/v1/projects/p/locations/global" if provider == "vertex" else "/v1")
    project.configure(agent(model=name), providers={provider: {"url": url, "auth": "none"}}, **top)


def parts(seen):
    """The request's parts, in the order in which a model reads them."""
    found = [*seen.body.get("tools", ()), *seen.body.get("system", ())]
    for message in seen.history:
        content = message.get("content")
        found += content if isinstance(content, list) else [message]
    return found


@pytest.mark.parametrize(("name", "mark"), MARKED.items())
def test_a_mark_ends_all_that_siblings_share(project, model, name, mark):
    use(project, name)
    model.script = turns(call("coding__list_files"), call("coding__list_files"), report("done"))
    outcomes = run_sync(JOBS[:2], root=project.root, context=NOTES)
    assert [outcome.reason for outcome in outcomes] == ["done", "done"]
    prefixes = set()
    for seen in model.requests:
        every = parts(seen)
        [end] = [at for at, part in enumerate(every) if NOTES.strip() in part.get("text", "")]
        assert mark in every[end]
        assert mark in every[end - 1]
        assert "You are a test agent." in every[end - 1]["text"]
        assert seen.raw.count(mark.encode()) <= 4
        assert (mark in every[-1]) == (mark == "cache_control")
        prefixes.add(json.dumps(every[: end + 1]))
    [prefix] = prefixes
    assert "Own task" not in prefix


@pytest.mark.parametrize(
    "name", ["openai:gpt-5.5", "deepseek:deepseek-v4-pro", "ollama:claude-ish"]
)
def test_a_model_that_takes_no_marks_gets_the_context_first_in_one_text(project, model, name):
    use(project, name)
    project.run("Own task.", context=NOTES)
    [seen] = model.requests
    assert not any(mark.encode() in seen.raw for mark in MARKED.values())
    assert seen.history[-1]["content"].startswith(NOTES.strip())


@pytest.mark.parametrize(
    "name", ["openrouter:anthropic/claude-sonnet-5.6", "azure-foundry:my-deployment"]
)
def test_a_refused_mark_is_left_out_from_then_on(project, model, name):
    use(project, name)
    mark, replies = MARKED[name], (call("coding__list_files"), report("done"))
    refusal = fail(400, f"Unknown parameter: 'input[0].content[0].{mark}'.")
    model.script = lambda seen: refusal if mark.encode() in seen.raw else replies[seen.turn]
    assert project.run(context=NOTES).reason == "done"
    assert len(model.requests) == 3
    assert NOTES.strip() in model.requests[-1].prompt


@pytest.mark.parametrize(
    "name",
    ["anthropic:claude-sonnet-5-6", "openai:gpt-6.2-sol", "openrouter:anthropic/claude-sonnet-5.6"],
)
async def test_siblings_go_when_the_first_response_begins(project, model, name, monkeypatch):
    monkeypatch.setattr("aether_orchestra._providers.cold_cache.MOST_WAIT_SECONDS", 1000)
    use(project, name)
    begin = threading.Event()
    model.script = turns(report("never finished").stall().when(begin))
    async with open_orchestra(project.root) as orchestra:
        batch = await orchestra.start(JOBS, context=NOTES)
        await until(lambda: model.requests)
        await trio.sleep(0.3)
        assert len(model.requests) == 1
        begin.set()
        await until(lambda: model.in_flight == 4)
        batch.cancel()
        model.script = turns(hang())
        warm = await orchestra.start(JOBS, context=NOTES)
        await until(lambda: len(model.requests) == 8)
        warm.cancel()


@pytest.mark.parametrize(
    ("name", "context"),
    [("anthropic:claude-sonnet-5-6", "Short."), ("ollama:claude-ish", NOTES)],
    ids=["short", "local"],
)
async def test_short_prompts_and_local_models_never_wait(
    project, model, name, context, monkeypatch
):
    monkeypatch.setattr("aether_orchestra._providers.cold_cache.MOST_WAIT_SECONDS", 1000)
    use(project, name, mcps=[])
    model.script = turns(hang())
    async with open_orchestra(project.root) as orchestra:
        batch = await orchestra.start(JOBS, context=context)
        await until(lambda: model.in_flight == 4)
        batch.cancel()


@pytest.mark.parametrize(
    ("first", "sent"),
    [
        ((2, "begins"), [0, 2, 2, 2]),
        ((100, "begins"), [0, 5, 5, 5]),
        ((2, "fails"), [0, 2, 3, 3]),
        ((2, "is cancelled"), [0, 2, 3, 3]),
    ],
)
async def test_the_wait_is_bounded_and_another_goes_first_after_a_failure(
    autojump_clock, first, sent
):
    prefixes, times = CachedPrefixes(), []

    async def send():
        await prefixes.wait("p")
        seconds, end = (1, "begins") if times else first
        times.append(trio.current_time())
        with trio.move_on_after(seconds if end == "is cancelled" else 1000), prefixes.sending("p"):
            await trio.sleep(seconds + (end == "is cancelled"))
            if end == "begins":
                on_response_begun.get()()
                await trio.sleep(50)

    async with trio.open_nursery() as nursery:
        for _ in range(4):
            nursery.start_soon(send)
    assert times == sent


async def test_a_prefix_is_cold_again_after_five_idle_minutes(autojump_clock):
    prefixes, cold = CachedPrefixes(), []
    for pause in 0, 200, 200, 300:
        await trio.sleep(pause)
        with prefixes.sending("p"):
            cold.append(prefixes.is_being_written("p"))
            on_response_begun.get()()
    assert cold == [True, False, False, True]


@pytest.mark.parametrize("name", MARKED)
def test_a_fan_out_is_billed_for_its_context_once(project, model, name, monkeypatch):
    monkeypatch.setattr("aether_orchestra._providers.cold_cache.MOST_WAIT_SECONDS", 1000)
    use(project, name, mcps=[])
    model.script = billing = Billing(turns(report("done")), seconds=0.2)
    usages = [outcome.usage for outcome in run_sync(JOBS, root=project.root, context=NOTES * 3)]
    first, *others = sorted(usage.cached_tokens for usage in usages)
    assert (first, min(others) >= tokens(NOTES * 3)) == (0, True)
    assert billing.usd < 1.2 * tokens(NOTES * 3) * (WRITE + READ * len(others)) / 1e6
