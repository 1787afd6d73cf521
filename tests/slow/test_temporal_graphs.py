"""Tasks that wait for each other, retry, and a caller's death, with children on workers."""

import json
import subprocess
import threading
from collections import Counter

import pytest

from aether_orchestra import Job, open_orchestra
from support.histories import assert_paired
from support.model_server import call, fail, report
from support.project import CLI, CODING, agent
from support.repository import run_the_prompt
from support.waiting import block_until

SUBAGENTS = {"type": "inline", "servers": {"subagents": {"type": "in-memory"}}}


def kill_when(repo, condition, *arguments):
    """Returns the batch's id."""
    pipes = {"stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([CLI, "run", "--dir", repo.root, *arguments], **pipes) as caller:
        try:
            batch_id = next(x for x in caller.stderr if x.startswith("batch ")).split()[1]
            block_until(condition)
        finally:
            caller.kill()
    return batch_id


@pytest.mark.parametrize("nested", [False, True])
def test_resume_takes_up_what_workers_did_after_the_caller_died(
    farm, repo, model, tmp_path, nested
):
    repo.configure(agent(), agent("lead", mcps=[CODING, SUBAGENTS]))
    farm.configure()
    log, killed = tmp_path / "log", threading.Event()
    names, steps = ["a", "b", "c"], 6

    def script(seen):
        assert_paired(seen)
        name = seen.prompt.split()[0]
        if name == "lead":
            tasks = [{"agentName": "worker", "prompt": each} for each in names]
            done = seen.results and "did c" in seen.results[-1]
            return report("Led.") if done else call("subagents__spawn_subagent", tasks=tasks)
        # As a model would, it repeats a command that it has no result of.
        if (step := sum("ran it" in result for result in seen.results)) == steps:
            return report(f"did {name}")
        command = f"echo {name}{step} | tee -a {log} >> {name}.txt; echo ran it"
        reply = call("coding__bash", command=command)
        return reply.when(killed) if step else reply

    model.script = script
    farm.start("one")
    tasks = ["-t", "lead", "lead"] if nested else [x for n in names for x in ("-t", "worker", n)]
    batch_id = kill_when(repo, lambda: sum(s.turn == 1 for s in model.requests) == 3, *tasks)
    killed.set()
    block_until(lambda: len(log.read_text().split()) > 2 * len(names))

    results = json.loads(repo.cli("resume", batch_id, "--json").stdout)["results"]
    assert {each["status"] for each in results} == {"success"}
    expected = {name: [f"{name}{step}" for step in range(steps)] for name in names}
    assert Counter(log.read_text().split()) == Counter(x for v in expected.values() for x in v)
    assert sum(each["usage"]["turns"] for each in results) == len(model.requests)
    assert repo.cli("apply", batch_id).returncode == 0
    assert {name: (repo.root / f"{name}.txt").read_text().split() for name in names} == expected


async def test_a_graph_runs_on_workers_and_is_retried_on_another_model(farm, repo, model):
    farm.configure(modelAliases={"other": "anthropic:x"})
    farm.start("one")

    def script(seen):
        if "Review." in seen.prompt:
            return report(seen.prompt)
        if seen.prompt.startswith("Plan."):
            return report("Planned.", data=["one", "two"])
        if "echo two" in seen.prompt and seen.api == "chat":
            return fail(400)
        line = next(x for x in seen.prompt.splitlines() if x.startswith(("echo", "cat")))
        return call("coding__bash", command=line) if not seen.turn else report(f"ran {line}")

    model.script = script
    strings = {"type": "array", "items": {"type": "string"}}
    jobs = [
        Job("worker", "Plan.", name="plan", output_schema=strings),
        Job("worker", "echo {item} > {item}.txt", name="make", each={"task": "plan"}),
        Job("worker", "echo first > first.txt", name="first"),
        Job("worker", "cat first.txt > second.txt", name="second", start_from="first"),
        Job("worker", "Review.", after=["make"]),
    ]
    async with open_orchestra(repo.root, journal=True) as orchestra:
        batch = await orchestra.start(jobs)
        _, make, _, second, review = await batch.wait()
        assert [item.reason for item in make.items] == ["done", "provider_error"]
        assert second.changes.files == ("first.txt", "second.txt")
        assert "+one" in review.report.summary
        assert 'status="provider_error"' in review.report.summary

        before = len(model.requests)
        outcomes = await (await orchestra.retry(batch.id, model="other")).wait()
        assert {outcome.reason for outcome in outcomes} == {"done"}
        assert {seen.api for seen in model.requests[before:]} == {"messages"}
        assert not any("echo one >" in seen.prompt[:20] for seen in model.requests[before:])
        assert "+two" in model.requests[-1].last_user
        assert (await orchestra.apply(batch.id)).applied
    assert (repo.root / "second.txt").read_text() == "first\n"


def test_a_nested_reviewer_gets_the_diff_of_its_sibling(farm, repo, model):
    repo.configure(agent(), agent("lead", mcps=[CODING, SUBAGENTS]))
    farm.configure()
    farm.start("one")
    build = {"agentName": "worker", "prompt": "echo new > new.txt", "isolation": "worktree"}
    tasks = [build | {"name": "b"}, {"agentName": "worker", "prompt": "Review.", "after": ["b"]}]

    def script(seen):
        if seen.prompt.startswith("lead") and not seen.turn:
            return call("subagents__spawn_subagent", tasks=tasks)
        return run_the_prompt(seen) if seen.prompt.startswith("echo") else report("Fine.")

    model.script = script
    assert repo.run("lead", "lead").reason == "done"
    [review] = (seen for seen in model.requests if seen.prompt.startswith("Review."))
    assert "+new" in review.prompt
