"""Nested, budgeted batches, killed at seeded random moments until 100 kills have landed."""

import json
import random
import subprocess
import time
from collections import Counter

import pytest

from support.histories import assert_paired
from support.model_server import call, report
from support.project import CLI, CODING, agent
from support.waiting import block_until

KILLS = 100
PARENTS, CHILDREN, STEPS, OUTPUT_TOKENS = 2, 3, 2, 300
# The whole tree takes about 45,000, so some rounds finish and others run out.
BUDGETS = (400_000, 400_000, 60_000)


class Script:
    """Bills every request that it accepts in full, whether or not the answer is ever read."""

    def __init__(self):
        self.billed = Counter()

    def __call__(self, seen):
        assert_paired(seen)
        name = seen.prompt.split()[0]
        used = len(seen.raw) // 4, seen.body["max_tokens"] - 1
        self.billed[name.partition("/")[0]] += sum(used)
        return self._reply(name, seen).using(*used).after(0.03)

    @staticmethod
    def _reply(name, seen):
        if name.count("/") == 2:
            if seen.turn >= STEPS or not seen.may_call_tools:
                return report(f"<{name}>")
            return call("coding__bash", command=f"echo {name}/{seen.turn} >> log; sleep 0.03")
        names = [f"{name}/{n}" for n in range(CHILDREN)]
        # As a real parent would, it asks again for whatever it has no report of.
        missing = [each for each in names if f"<{each}>" not in "".join(seen.results)]
        if missing and seen.may_call_tools and "budget" not in "".join(seen.results):
            tasks = [{"agentName": "worker", "prompt": each} for each in missing]
            return call("subagents__spawn_subagent", tasks=tasks)
        return report(f"{CHILDREN - len(missing)} reports")


def run_until_killed(project, model, chance, arguments):
    """Returns the batch's id, and the result if it ended before the kill."""
    # Counted in requests, so that the moments cover the run on a machine of any speed.
    moment = len(model.requests) + chance.randrange(9)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([CLI, *arguments, "--json"], cwd=project.root, **pipes) as process:
        try:
            batch_id = next(x for x in process.stderr if x.startswith("batch ")).split()[1]
            block_until(lambda: len(model.requests) >= moment or process.poll() is not None)
            time.sleep(chance.uniform(0, 0.06))
        finally:
            process.kill()
        result = process.stdout.read()
    return batch_id, json.loads(result) if process.returncode >= 0 else None


@pytest.mark.timeout(900)
def test_a_hundred_kills_lose_no_result_repeat_no_effect_and_overspend_nothing(project, model):
    settings = {"modelSettings": {"maxTokens": OUTPUT_TOKENS}}
    spawning = [{"type": "inline", "servers": {"subagents": {"type": "in-memory"}}}]
    project.configure(
        agent("lead", mcps=spawning, **settings),
        agent(mcps=[CODING], tools={"allow": ["coding__bash"]}, **settings),
    )
    model.script = script = Script()
    log = project.write("log", "")
    chance, kills, endings = random.Random(1), 0, Counter()
    for number in range(KILLS):
        budget = BUDGETS[number % len(BUDGETS)]
        tasks = [{"agentName": "lead", "prompt": f"{number}/{n}"} for n in range(PARENTS)]
        project.write("tasks.json", json.dumps({"tasks": tasks, "limits": {"maxTokens": budget}}))
        batch_id, result = run_until_killed(
            project, model, chance, ["run", "--tasks", "tasks.json"]
        )
        while result is None:
            kills += 1
            _, result = run_until_killed(project, model, chance, ["resume", batch_id])

        assert script.billed[str(number)] <= budget
        assert set(Counter(log.read_text().split()).values()) == {1}
        for each in result["results"]:
            endings[each["reason"]] += 1
            if budget == max(BUDGETS):
                assert (each["reason"], each["report"]["summary"]) == ("done", "3 reports")
        if kills >= KILLS:
            break
    print(kills, dict(endings))
    assert kills >= KILLS
    assert endings.keys() == {"done", "budget"}
