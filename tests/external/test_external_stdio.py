import json
import os
import sys

import pytest
import trio
from trio.testing import MockClock

from aether_orchestra import Limits, Notice, Stopped, Succeeded, open_orchestra
from support.external import SDK, attach, job, raw_server, results, run
from support.processes import is_alive, pids_in, until_gone, until_pids
from support.project import agent


@pytest.fixture
def clock():
    """Real time, which a test can push forward."""
    return MockClock(rate=1)


def test_a_child_gets_every_page_of_tools_and_the_instructions(project, model):
    attach(project, model, raw_server())
    assert run(project, ("echo", {"say": "a\u2028b\u0085 é"})) == ["a\u2028b\u0085 é"]
    seen = model.requests[0]
    assert {"ext__echo", "ext__wait", "ext__typed"} <= set(seen.tools)
    assert "ext__task_only" not in seen.tools
    assert "Echo before you leap." in seen.system


def test_a_server_on_the_sdk_speaks_the_modern_protocol(project, model):
    attach(project, model, {"command": sys.executable, "args": [SDK]})
    assert run(project, ("add", {"a": 2, "b": 3}), "era") == ["5", "2026-07-28"]
    assert "Add with care." in model.requests[0].system


def test_a_server_that_exits_at_the_version_probe_still_works(project, model):
    attach(project, model, raw_server("strict"))
    assert run(project, ("echo", {"say": "hi"})) == ["hi"]


def test_a_server_without_tools_is_no_fault(project, model):
    attach(project, model, raw_server("toolless"))
    assert project.run("[]").warnings == ()
    assert model.requests[0].tools == []


def test_filters_see_only_the_hints_that_a_tool_states(project, model):
    allow = [{"readOnly": True}, {"destructive": True}, {"destructive": False}]
    attach(project, model, raw_server(), agent(tools={"allow": allow}))
    run(project)
    assert model.requests[0].tools == ["ext__look"]


def test_a_server_gets_our_environment_and_its_own_but_no_key(project, model, monkeypatch):
    monkeypatch.setenv("OURS", "inherited")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "secret")
    attach(project, model, raw_server(env={"ITS": "own"}))
    [told] = run(project, ("where", {"names": ["OURS", "ITS", "ANTHROPIC_API_KEY"]}))
    assert json.loads(told) == [str(project.root.resolve()), "inherited", "own", None]


async def test_fifty_children_share_one_process_that_starts_on_first_need(project, model):
    attach(project, model, raw_server())
    async with open_orchestra(project.root) as orchestra:
        await trio.testing.wait_all_tasks_blocked()
        assert pids_in(project.root / "starts") == []
        outcomes = await orchestra.run([job(("echo", {"say": str(n)})) for n in range(50)])
    assert [results(outcome) for outcome in outcomes] == [[str(n)] for n in range(50)]
    [pid] = pids_in(project.root / "starts")
    assert not is_alive(pid)


def test_a_servers_daemon_does_not_outlive_the_orchestra(project, model):
    attach(project, model, raw_server())
    run(project, "daemon")
    [pid] = pids_in(project.root / "daemons")
    alive = is_alive(pid)
    if alive:
        os.kill(pid, 9)
    assert not alive or sys.platform != "linux"


async def test_cancelling_one_child_cancels_only_its_call(project, model):
    attach(project, model, raw_server())
    async with open_orchestra(project.root) as orchestra:
        doomed = await orchestra.start([job("wait")])
        spared = await orchestra.start([job(("wait", {"until": "go"}))])
        await until_pids(project.root / "calls", 2)
        doomed.cancel()
        assert isinstance((await doomed.wait())[0], Stopped)
        await until_pids(project.root / "cancellations")
        project.write("go", "")
        assert results((await spared.wait())[0]) == ["waited"]
    assert len(pids_in(project.root / "starts")) == 1


async def test_a_start_outlives_the_child_that_asked_and_costs_no_child_time(project, model, clock):
    attach(project, model, raw_server("slow"))
    async with open_orchestra(project.root, limits=Limits(timeout_seconds=60)) as orchestra:
        first = await orchestra.start([job()])
        await until_pids(project.root / "loading")
        second = await orchestra.start([job(("echo", {"say": "hi"}))])
        await trio.testing.wait_all_tasks_blocked(0.2)
        first.cancel()
        clock.jump(70)
        project.write("loaded", "")
        assert results((await second.wait())[0]) == ["hi"]
    assert len(pids_in(project.root / "starts")) == 1


async def test_leaving_the_orchestra_ends_a_server_that_is_still_starting(project, model):
    attach(project, model, raw_server("slow"))
    async with open_orchestra(project.root) as orchestra:
        await orchestra.start([job()])
        [pid] = await until_pids(project.root / "loading")
    assert not is_alive(pid)


async def test_a_start_that_hangs_is_given_up(project, model, clock):
    attach(project, model, raw_server("slow"))
    async with open_orchestra(project.root) as orchestra:
        batch = await orchestra.start([job()])
        [pid] = await until_pids(project.root / "loading")
        await trio.testing.wait_all_tasks_blocked(0.1)
        clock.jump(121)
        [outcome] = await batch.wait()
        assert not is_alive(pid)
    assert "did not start within 120 s" in outcome.warnings[0]
    assert "still downloading" in outcome.warnings[0]


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"command": "no-such-server"}, "'no-such-server' was not found on PATH"),
        ({"command": "./.aether/settings.json"}, "is not executable"),
        ({"command": "sh", "args": ["-c", "echo Usage: x KEY"]}, "Usage: x KEY"),
        (raw_server("broken"), "exited with status 3. Its last output:\nout of cheese"),
    ],
)
def test_a_server_that_cannot_start_costs_a_warning_with_the_cause(project, model, entry, cause):
    attach(project, model, entry)
    outcome = project.run("[]")
    assert isinstance(outcome, Succeeded)
    assert cause in outcome.warnings[0]


async def test_a_failed_start_is_not_repeated_until_later(project, model, clock):
    attach(project, model, raw_server())
    broken = project.write("broken", "")
    async with open_orchestra(project.root) as orchestra:
        outcomes = [*await orchestra.run([job()] * 50), *await orchestra.run([job()])]
        assert all("out of cheese" in outcome.warnings[0] for outcome in outcomes)
        assert len(pids_in(project.root / "starts")) == 2  # once for each way of opening
        broken.unlink()
        clock.jump(61)
        assert results((await orchestra.run([job(("echo", {"say": "hi"}))]))[0]) == ["hi"]


async def test_a_death_fails_pending_calls_and_later_calls_get_a_new_process(project, model):
    attach(project, model, raw_server())
    async with open_orchestra(project.root) as orchestra:
        bystander = await orchestra.start([job("wait", ("echo", {"say": "back"}))])
        await until_pids(project.root / "calls")
        [killer] = await orchestra.run([job("die")])
        cut, later = results((await bystander.wait())[0])
    for told in (cut, *results(killer)):
        assert "exited with status 3" in told
        assert "out of cheese" in told
    assert later == "back"
    first, second = pids_in(project.root / "starts")
    assert pids_in(project.root / "calls") == [first, first, second]


async def test_a_server_that_died_while_idle_restarts(project, model):
    attach(project, model, raw_server())
    async with open_orchestra(project.root) as orchestra:
        await orchestra.run([job()])
        [pid] = pids_in(project.root / "starts")
        os.kill(pid, 9)
        await until_gone(pid)
        [outcome] = await orchestra.run([job(*[("echo", {"say": "hi"})] * 2)])
    assert results(outcome)[-1] == "hi"


async def test_restarts_are_limited(project, model, clock):
    attach(project, model, raw_server())
    async with open_orchestra(project.root) as orchestra:
        [outcome] = await orchestra.run([job(*["die"] * 7)])
        assert "will not be restarted" in results(outcome)[-1]
        assert "out of cheese" in results(outcome)[-1]
        assert len(pids_in(project.root / "starts")) == 5
        clock.jump(300)
        assert results((await orchestra.run([job(("echo", {"say": "hi"}))]))[0]) == ["hi"]


async def test_a_silent_call_is_cancelled_and_the_server_stays(project, model, clock):
    attach(project, model, raw_server())
    async with open_orchestra(project.root) as orchestra:
        batch = await orchestra.start([job("wait", ("echo", {"say": "hi"}))])
        await until_pids(project.root / "calls")
        clock.jump(601)
        silent, later = results((await batch.wait())[0])
        await until_pids(project.root / "cancellations")
    assert "silent for 600 s" in silent
    assert later == "hi"
    assert len(pids_in(project.root / "starts")) == 1


async def test_progress_keeps_a_call_alive(project, model, clock):
    attach(project, model, raw_server())
    async with open_orchestra(project.root) as orchestra:
        batch = await orchestra.start([job(("wait", {"until": "go", "progress_at": "half"}))])
        async with batch.watch() as events:
            await until_pids(project.root / "calls")
            clock.jump(400)
            project.write("half", "")
            async for event in events:
                if isinstance(event, Notice) and "halfway" in event.message:
                    break
        clock.jump(400)
        project.write("go", "")
        assert results((await batch.wait())[0]) == ["waited"]


async def test_later_children_see_a_changed_list_of_tools(project, model):
    attach(project, model, raw_server())
    async with open_orchestra(project.root) as orchestra:
        await orchestra.run([job("grow")])
        assert "ext__grown" not in model.requests[-1].tools
        await orchestra.run([job()])
    assert "ext__grown" in model.requests[-1].tools


def test_noise_and_deaths_reach_neither_our_stdout_nor_our_stderr(project, model):
    attach(project, model, raw_server())
    done = project.cli("run", "--json", "-t", "worker", job("noisy", "die").prompt)
    [item] = json.loads(done.stdout)["results"]
    assert json.loads(item["report"]["summary"])[0] == "heard"
    for noise in ("Traceback", "validat", "Starting v3", "e" * 1000):
        assert noise not in done.stderr


def test_a_huge_result_is_shortened_and_an_endless_one_costs_only_the_call(project, model):
    attach(project, model, raw_server())
    sizes = (5_000_000, 70 * 2**20, 1)
    huge, endless, small = run(project, *[("big", {"size": size}) for size in sizes])
    assert (huge[:4], huge[-4:]) == ("HEAD", "TAIL")
    assert len(huge) < 200_000
    assert "more than 64 MiB" in endless
    assert small == "HEADxTAIL"
