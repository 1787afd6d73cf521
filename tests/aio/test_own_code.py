"""An asyncio program's tools, models and runner, on its own loop."""

import asyncio
import contextvars
import threading
import time

import pytest

from aether_orchestra._bridge import caller
from aether_orchestra.aio import Agent, Context, Job, Limits, Notice, UsageError, open_orchestra
from aether_orchestra.testing import ScriptedModel, call, report

USER = contextvars.ContextVar("user")
JOB = [Job("a", "Go")]


def using(tool, root, **options):
    model = ScriptedModel(call(tool.__name__), lambda asked: report(asked.messages[-1].result.text))
    return open_orchestra(root, agents=[Agent("a", "A", model=model)], tools=[tool], **options)


def test_each_batch_has_its_callers_loop_and_variables(tmp_path):
    seen = []

    async def who():
        seen.append((asyncio.get_running_loop(), USER.get()))

    def blocking():
        assert threading.current_thread() is not threading.main_thread()
        return USER.get()

    async def reply(request):
        await who()
        return report(request.messages[-1].result.text)

    async def ask(orchestra, name):
        USER.set(name)
        return (await (await orchestra.start(JOB)).wait())[0].report.summary

    async def main():
        agents = [Agent("a", "A", model=ScriptedModel(call("who"), call("blocking"), reply))]
        async with open_orchestra(tmp_path, agents=agents, tools=[who, blocking]) as orchestra:
            assert await asyncio.gather(ask(orchestra, "x"), ask(orchestra, "y")) == ["x", "y"]
        loop = asyncio.get_running_loop()
        assert sorted(seen, key=lambda each: each[1]) == [(loop, name) for name in "xxyy"]

    asyncio.run(main())


@pytest.mark.parametrize("way", ["run", "spawn_tool"])
def test_a_tools_clean_up_ends_before_the_cancelled_call_does(tmp_path, way):
    async def main():
        began, cleaning, log = asyncio.Event(), asyncio.Event(), []

        async def slow():
            began.set()
            try:
                await asyncio.Event().wait()
            finally:
                cleaning.set()
                await asyncio.sleep(0.05)
                log.append(asyncio.current_task().cancelling())

        async with using(slow, tmp_path) as orchestra:
            tasks = [{"agentName": "a", "prompt": "Go"}]
            work = orchestra.run(JOB) if way == "run" else orchestra.spawn_tool.call(tasks=tasks)
            task = asyncio.create_task(work)
            for moment in (began, cleaning):
                await moment.wait()
                task.cancel()
            await asyncio.wait([task])
            assert (task.cancelled(), log) == (True, [1])
        assert asyncio.all_tasks() == {asyncio.current_task()}

    asyncio.run(main())


def test_a_stray_cancellation_fails_one_call(tmp_path):
    async def stray():
        raise asyncio.CancelledError

    async def main():
        async with using(stray, tmp_path) as orchestra:
            return await orchestra.run(JOB * 2)

    assert ["CancelledError" in each.report.summary for each in asyncio.run(main())] == [True] * 2


def test_a_tools_own_timeout_withdraws_its_question(tmp_path):
    log, kept = [], []

    async def main():
        timeouts = []

        async def on_question(question):
            timeouts[0].reschedule(0)
            try:
                await asyncio.Event().wait()
            finally:
                log.append("withdrawn")

        async def ask(context: Context):
            kept.append(context)
            with pytest.raises(UsageError, match="emit takes"):
                context.emit(Notice(3))
            try:
                async with asyncio.timeout(None) as timeout:
                    timeouts.append(timeout)
                    await context.ask("Well?")
            except TimeoutError:
                return log[0]

        limits = Limits(max_concurrency=1)
        async with using(ask, tmp_path, on_question=on_question, limits=limits) as orchestra:
            assert (await orchestra.run(JOB))[0].report.summary == "withdrawn"
            with pytest.raises(UsageError, match="has ended"):
                await kept[0].ask("Still there?")

    asyncio.run(main())


@pytest.mark.parametrize("stubborn", [False, True])
def test_a_thread_is_waited_for_and_named_if_it_outlasts_the_wait(tmp_path, monkeypatch, stubborn):
    began, free, threads = threading.Event(), threading.Event(), []
    if stubborn:
        monkeypatch.setattr(caller, "GRACE_SECONDS", 0.05)

    def block():
        threads.append(threading.current_thread())
        began.set()
        free.wait(30) if stubborn else time.sleep(0.2)

    async def main():
        async with using(block, tmp_path) as orchestra:
            batch = await orchestra.start(JOB)
            await asyncio.to_thread(began.wait, 30)
            batch.cancel()
            return (await batch.wait())[0]

    outcome = asyncio.run(main())
    assert threads[0].is_alive() == stubborn
    assert any("block was still running" in each for each in outcome.warnings) == stubborn
    free.set()
    threads[0].join()
