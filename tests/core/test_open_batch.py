import subprocess
import sys

import anyio
import pytest
import trio

from aether_orchestra import Job, Limits, UsageError, aio, open_batch


async def test_outcomes_come_in_input_order_within_the_limits(autojump_clock):
    async def runner(job, context):
        await trio.sleep(int(job.prompt))
        return job.prompt

    jobs = [Job("a", seconds) for seconds in ("3", "9", "1")]
    async with open_batch(jobs, runner, Limits(timeout_seconds=5)) as batch:
        outcomes = await batch.wait()

    assert [(o.reason, o.output) for o in outcomes] == [
        ("done", "3"),
        ("timeout", None),
        ("done", "1"),
    ]


@pytest.mark.parametrize("backend", ["trio", "asyncio"])
def test_leaving_the_block_stops_what_still_runs(backend):
    async def runner(job, context):
        return "quick" if job.prompt == "quick" else await anyio.sleep_forever()

    async def main():
        opening = open_batch if backend == "trio" else aio.open_batch
        async with opening([Job("a", "quick"), Job("a", "slow")], runner) as batch:
            await batch.wait_for(batch.snapshot()[0].child_id)
        return [outcome.reason for outcome in await batch.wait()]

    assert anyio.run(main, backend=backend) == ["done", "cancelled"]


@pytest.mark.parametrize(
    "asked", [{"check": "tests"}, {"sandbox": True}, {"isolation": "worktree"}, {"resume": "1"}]
)
async def test_what_needs_a_project_is_refused(asked):
    async def runner(job, context):
        [inner] = await context.spawn([Job("a", "Inner", **asked)])
        return inner.error

    refusal = f"`{next(iter(asked))}` needs a project"
    with pytest.raises(UsageError, match=f"task 0: {refusal}"):
        async with open_batch([Job("a", "Go", **asked)], runner):
            pass
    async with open_batch([Job("a", "Go")], runner) as batch:
        [outcome] = await batch.wait()
    assert outcome.report.summary.startswith(refusal)


PROGRAM = """
import gc, sys, trio
from aether_orchestra import Job, open_batch

opened, threshold = [], gc.get_threshold()

async def runner(job, context):
    return str(gc.get_threshold() == threshold)

async def main():
    sys.addaudithook(lambda event, args: event == "open" and opened.append(args[0]))
    async with open_batch([Job("a", "Go")] * 60, runner) as batch:
        print(*{outcome.report.summary for outcome in await batch.wait()}, opened)

trio.run(main)
print(*sys.modules)
"""


def test_it_opens_no_file_and_leaves_the_rest_unloaded():
    said, modules = subprocess.check_output([sys.executable, "-c", PROGRAM], text=True).splitlines()

    assert said == "True []"
    assert not {"sqlite3", "cattrs", "aether_orchestra._settings"} & set(modules.split())
