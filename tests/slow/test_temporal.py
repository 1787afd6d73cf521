"""Children on workers, through a real Temporal server."""

import asyncio
import gzip
import json
import os
import signal
import subprocess
from dataclasses import dataclass

import trio

from aether_orchestra import (
    Failed,
    Job,
    Limits,
    Notice,
    Succeeded,
    TextDelta,
    ToolEnded,
    ToolStarted,
    TurnStarted,
    open_orchestra,
    run_sync,
)
from support.farm import histories, running_workflows
from support.model_server import call, hang, report
from support.processes import is_alive, pids_in, until_pids, wait_for_pids, wait_until_gone
from support.project import CLI, CODING, agent
from support.repository import git, git_state, run_the_prompt, shell
from support.waiting import block_until, until


def first_line(text):
    return text.partition("\n")[0]


async def test_forty_children_outlive_a_worker_and_a_cancelled_batch_leaves_nothing(
    farm, repo, model, address, tmp_path
):
    """Each child edits a file, waits at a gate, and reports the file as it finds it then."""
    gate, waiting, pids = tmp_path / "gate", tmp_path / "waiting", tmp_path / "pids"

    def script(seen):
        n = first_line(seen.prompt)
        if not seen.results:
            return call("coding__bash", command=f"echo edit {n} >> {n}.txt")
        if not seen.results[-1].count(f"edit {n}"):
            hold = f"echo $$ >> {waiting}.$WORKER; until [ -e {gate} ]; do sleep 0.2; done"
            return call("coding__bash", command=f"{hold}; cat {n}.txt")
        return report(n)

    model.script = script
    doomed, survivor = farm.start("a", "b", slots=5)
    before = git_state(repo.root)
    async with open_orchestra(repo.root) as orchestra:
        batch = await orchestra.start([shell(str(n)) for n in range(40)])
        orphans = await until_pids(tmp_path / "waiting.a", 5)
        await until_pids(tmp_path / "waiting.b", 5)
        doomed.process.kill()
        await until(lambda: not any(map(is_alive, orphans)))
        gate.touch()
        outcomes = await batch.wait()

        assert [(o.reason, o.report.summary) for o in outcomes] == [
            ("done", str(n)) for n in range(40)
        ]
        moved = [o for o in outcomes if any("worker was lost" in w for w in o.warnings)]
        assert len(moved) == 5
        assert sum(not seen.results for seen in model.requests) == 40  # none began again
        assert [o.changes.files for o in outcomes] == [(f"{n}.txt",) for n in range(40)]
        assert not list(repo.root.glob("[0-9]*.txt"))
        for outcome in moved:
            assert (await orchestra.apply(outcome.child_id)).applied
            n = outcome.report.summary
            assert (repo.root / f"{n}.txt").read_text() == f"edit {n}\n"
        assert git_state(repo.root) == before

        [revived] = await trio.to_thread.run_sync(lambda: farm.start("a", slots=5))
        model.script = run_the_prompt
        command = f"echo half > half.txt; echo $$ >> {pids}; exec sleep 600"
        batch = await orchestra.start([shell(command)] * 14)
        running = await until_pids(pids, 10)
        batch.cancel()
        outcomes = await batch.wait()

    assert {o.reason for o in outcomes} == {"cancelled"}
    assert not any(map(is_alive, running))
    assert sum(bool(o.changes and o.changes.files == ("half.txt",)) for o in outcomes) == 10
    block_until(lambda: not running_workflows(address, [o.child_id for o in outcomes]))
    block_until(lambda: not survivor.leftovers() and not revived.leftovers())
    assert pids_in(pids) == running  # the queued ones never began


async def test_the_callers_files_go_out_and_changes_come_back(farm, repo):
    farm.start("a")
    repo.write("unpushed.txt", "committed\n")
    git(repo.root, "add", "-A")
    git(repo.root, "commit", "-q", "-m", "Not pushed")
    repo.write("neu ü.txt", "uncommitted\n")
    big = repo.write("big.bin", os.urandom(7_000_000))  # past a payload, and past a page
    async with open_orchestra(repo.root, journal=True) as orchestra:
        looked, one, other, plain = await orchestra.run(
            [
                Job("worker", "cat unpushed.txt neu*; echo on $WORKER"),
                shell("sed -i 's/line 3$/one/' lines.txt; (echo; cat big.bin) | gzip -1 > copy.gz"),
                shell("sed -i 's/line 3$/other/' lines.txt"),
                Job("worker", "echo plain > plain.txt"),
            ]
        )
        assert all(word in looked.report.summary for word in ("committed", "uncommitted", "on a"))
        assert (looked.changes, looked.warnings) == (None, ())
        assert one.changes.files == ("copy.gz", "lines.txt")
        assert one.changes.conflicts_with == (other.child_id,)
        assert other.changes.conflicts_with == (one.child_id,)
        assert "until you apply them" in plain.warnings[0]
        assert not (repo.root / "plain.txt").exists()

        assert (await orchestra.apply(one.child_id)).applied
        assert gzip.decompress((repo.root / "copy.gz").read_bytes())[1:] == big.read_bytes()
        assert (await orchestra.apply(other.child_id)).conflicts == ("lines.txt",)

        assert (await orchestra.apply(plain.child_id)).files == ("plain.txt",)
        again = await orchestra.message(plain.child_id, "echo more >> plain.txt")
        [followed] = await again.wait()
        assert followed.changes.insertions == 2
        assert (await orchestra.apply(plain.child_id)).applied
        assert (repo.root / "plain.txt").read_text() == "plain\nmore\n"
        assert len(await orchestra.transcript(plain.child_id)) == 8

        big.write_bytes(os.urandom(34 << 20))
        [refused] = await orchestra.run([Job("worker", "true")])
        assert refused.reason == "setup_failed"
        assert "at most 32 MiB go through Temporal" in refused.error
    assert "echo more >> plain.txt" in repo.cli("show", plain.child_id).stdout


@dataclass
class Count:
    lines: int

    def __post_init__(self):
        if self.lines < 0:
            raise ValueError("no file is that short")


def test_results_and_events_are_those_of_a_local_run(farm, repo, model):
    subagents = {"type": "inline", "servers": {"subagents": {"type": "in-memory"}}}
    repo.configure(agent(), agent("lead", mcps=[CODING, subagents]))
    keys = {"checks": {"made": "test -e made.txt"}, "limits": {"maxTurns": 4, "maxDepth": 2}}
    farm.configure(**keys)
    farm.start("a")

    def script(seen):
        task, turn = first_line(seen.prompt), seen.turn
        if task == "loop" and seen.may_call_tools:
            return call("coding__bash", command="exit 3")
        if task == "read" and not turn:
            return call("coding__read_file", filePath="lines.txt")
        if task == "read":
            paths = [{"path": path, "relation": "read"} for path in ("lines.txt", "absent.txt")]
            return report("read", artifacts=paths, data={"lines": 20})
        if task == "mend" and turn == 1:
            return call("coding__bash", command="touch made.txt")
        if task in ("lead", "deeper") and not turn:
            below = [("worker", "read"), ("lead", "deeper"), ("nobody", "read")]
            tasks = [{"agentName": name, "prompt": prompt} for name, prompt in below]
            return call("subagents__spawn_subagent", tasks=tasks)
        if task == "lead":
            return report(str([each["reason"] for each in json.loads(seen.results[0])["results"]]))
        return report(seen.results[-1] if task == "deeper" else task)

    model.script = script
    jobs = [
        Job("worker", "read", output_schema=Count),
        Job("worker", "loop"),
        shell("mend", check="made"),
        shell("idle", check="made"),
        Job("worker", "x", check="nothing"),
        Job("nobody", "x"),
        Job("lead", "lead"),
    ]

    async def run():
        kinds, events = (TurnStarted, ToolStarted, ToolEnded, TextDelta), {}
        async with open_orchestra(repo.root) as orchestra:
            batch = await orchestra.start(jobs, limits=Limits(max_tokens=10_000_000))
            async with batch.watch() as watched:
                async for event in watched:
                    if isinstance(event, kinds):
                        events.setdefault(event.task_id, []).append(type(event).__name__)
            outcomes = await batch.wait()
        facts = [
            (o.reason, o.report, o.output, o.evidence, o.check, o.changes, o.model, o.warnings)
            for o in outcomes
        ]
        used = [(o.usage.turns, o.usage.input_tokens, o.usage.output_tokens) for o in outcomes]
        return outcomes, (facts, used, events)

    outcomes, remote = trio.run(run)
    repo.orchestra_json(**keys)
    assert remote == trio.run(run)[1]
    reasons = "done max_turns done check_failed setup_failed unknown_agent done"
    assert [o.reason for o in outcomes] == reasons.split()
    assert outcomes[0].report.data == Count(20)
    assert [claim.path for claim in outcomes[0].evidence.unsupported_claims] == ["absent.txt"]
    assert outcomes[-1].report.summary == "['done', 'done', 'unknown_agent']"
    assert "task_6/task_0" in remote[2]

    farm.configure(commit=False, **keys)
    model.script = lambda _: report("short", data={"lines": -1})
    [misfit] = run_sync([Job("worker", "count", output_schema=Count)], root=repo.root)
    assert misfit.reason == "no_report"
    assert "no file is that short" in misfit.error


async def test_a_budget_holds_across_workers_and_a_dead_ones_slice_is_spent(farm, repo, model):
    repo.configure(agent(modelSettings={"maxTokens": 2000}), agent("lavish"))
    farm.configure()
    workers = farm.start("a", "b")

    def script(seen):
        reply = call("coding__bash", command="true") if seen.may_call_tools else report("partial")
        return reply.using(100, min(1000, seen.body["max_tokens"]))

    model.script = script
    async with open_orchestra(repo.root) as orchestra:
        outcomes = await orchestra.run([Job("worker", "go")] * 4, limits=Limits(max_tokens=40_000))
        assert {o.reason for o in outcomes} == {"budget"}
        # A slice is several times what a turn uses, so only its return lets this much be spent.
        assert (
            28_000 < sum(o.usage.input_tokens + o.usage.output_tokens for o in outcomes) <= 40_000
        )

        model.script, asked = (lambda _: hang()), len(model.requests)
        logs = [worker.log for worker in workers]
        batch = await orchestra.start([Job("lavish", "go")], limits=Limits(max_tokens=12_000))
        await until(lambda: len(model.requests) > asked)
        [busy] = [w for w, log in zip(workers, logs, strict=True) if "began" in w.log[len(log) :]]
        model.script = script
        busy.process.kill()
        [outcome] = await batch.wait()
    assert outcome.reason == "budget"
    assert len(model.requests) == asked + 1


async def test_the_clock_runs_on_a_worker_and_not_in_its_queue(farm, repo):
    farm.start("a", slots=1)
    async with open_orchestra(repo.root) as orchestra:
        jobs = [Job("worker", "sleep 600"), Job("worker", "sleep 600")]
        batch = await orchestra.start(jobs, limits=Limits(timeout_seconds=4))
        outcomes = await batch.wait()
    assert [(o.reason, len(o.evidence.commands)) for o in outcomes] == [("timeout", 1)] * 2


async def test_sigterm_hands_a_child_on_with_its_edits(farm, repo, model, tmp_path):
    pids = tmp_path / "pids"

    def script(seen):
        if not seen.results:
            return call("coding__bash", command=f"echo a > a.txt; echo $$ >> {pids}; sleep 600")
        if len(seen.results) == 1:
            assert "interrupted" in seen.results[0]
            assert f"moved to {second.state}" in seen.last_user
            return call("coding__bash", command="cat a.txt; echo $WORKER")
        return report(seen.results[-1])

    model.script = script
    [first] = farm.start("a")
    async with open_orchestra(repo.root) as orchestra:
        batch = await orchestra.start([shell("go")])
        [pid] = await until_pids(pids)
        [second] = await trio.to_thread.run_sync(farm.start, "second")
        first.process.terminate()
        [outcome] = await batch.wait()
    assert first.process.wait(30) == 0
    assert not is_alive(pid)
    assert not first.leftovers()
    assert (outcome.reason, outcome.warnings) == ("done", ())
    assert r"a\nsecond" in json.dumps(outcome.report.summary).replace("\\\\", "\\")


def test_a_dead_callers_children_stop_and_can_be_resumed(farm, repo, model, tmp_path):
    pids = tmp_path / "pids"
    commands = ["echo kept > kept.txt", f"echo $$ >> {pids}; exec sleep 600", "cat kept.txt"]

    def script(seen):
        done = len(seen.results)
        return call("coding__bash", command=commands[done]) if done < 3 else report(seen.results[2])

    model.script = script
    [worker] = farm.start("a")
    command = [CLI, "run", "--dir", repo.root, "-t", "worker", "go"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as caller:
        [pid] = wait_for_pids(pids)
        [listed] = json.loads(repo.cli("list", "--json").stdout)
        show = ("show", listed["batchId"], "--json")
        block_until(lambda: json.loads(repo.cli(*show).stdout)["usage"]["turns"] == 2)
        caller.send_signal(signal.SIGKILL)
    wait_until_gone(pid)
    block_until(lambda: not worker.leftovers())
    [item] = json.loads(repo.cli("resume", listed["batchId"], "--json").stdout)["results"]
    assert item["status"] == "success"
    assert "kept" in item["report"]["summary"]
    assert item["changes"]["files"] == ["kept.txt"]


def test_keys_never_pass_through_temporal(farm, repo, model, address, tmp_path, monkeypatch):
    keys = {"worker": "sk-worker-0123456789", "caller": "sk-caller-0123456789"}
    keys["temporal"] = "tmprl-0123456789"
    repo.configure(agent(model="lab:big"))
    farm.temporal |= {"apiKeyEnv": "TEMPORAL_KEY", "tls": False}
    farm.configure(providers={"lab": {"api": "chat", "url": f"{model.url}/v1", "keyEnv": "LAB"}})
    monkeypatch.setenv("TEMPORAL_KEY", keys["temporal"])
    farm.start("a", env={"LAB": keys["worker"]})
    monkeypatch.setenv("LAB", keys["caller"])
    stash = tmp_path / "stash"
    stash.write_text(keys["worker"])

    shown = repo.run(f"env; cat {stash}; echo canary\n\n{keys['caller']}")
    assert model.requests[0].headers["authorization"] == f"Bearer {keys['worker']}"
    assert "WORKER=a" in shown.report.summary
    assert "TEMPORAL_KEY" not in shown.report.summary
    copied = repo.run(f"cp {stash} copy.txt")
    assert isinstance(copied, Failed)
    assert "copy.txt holds a key" in copied.error
    repo.write(".env", f"LAB={keys['caller']}\n")
    assert ".env holds a key" in repo.run("true").error

    def read():
        return asyncio.run(histories(address, farm.temporal["taskQueue"]))

    # Temporal lists workflows a little late. These show that both directions are being read.
    block_until(lambda: b"WORKER=a" in (found := read()) and b".env holds a key" in found)
    everything = read()
    assert not [name for name, key in keys.items() if key.encode() in everything]


async def test_a_worker_runs_its_own_settings_under_the_callers_restrictions(
    farm, repo, model, tmp_path
):
    farm.configure(checks={"tests": "echo the workers own"})
    farm.start("a")
    ran = tmp_path / "ran"
    repo.configure(agent(tools={"deny": ["coding__grep"]}), agent("new"))
    farm.configure(
        commit=False,
        checks={"tests": f"touch {ran}", "other": f"touch {ran}"},
        tools={"deny": ["coding__write_file"]},
        agents={"worker": {"check": "tests"}},
    )
    outside = tmp_path / "outside"
    async with open_orchestra(repo.root) as orchestra:
        plain, new, other, confined = await orchestra.run(
            [
                Job("worker", "true"),
                Job("new", "true"),
                Job("worker", "true", check="other"),
                Job("worker", f"touch {outside}; echo tried", sandbox=True),
            ]
        )
    assert plain.check.output.strip() == "the workers own"
    assert "settings.json differs from yours" in plain.warnings[0]
    assert (new.reason, other.reason) == ("unknown_agent", "setup_failed")
    assert new.error.startswith("On the worker ")
    assert "tried" in confined.report.summary
    assert not outside.exists()
    assert not ran.exists()
    offered = {name for seen in model.requests for name in seen.tools}
    assert "coding__read_file" in offered
    assert not offered & {"coding__grep", "coding__write_file"}
    async with open_orchestra(repo.root, model="llamacpp:other") as orchestra:
        [stranger] = await orchestra.run([Job("worker", "true")])
    assert "do not name the model llamacpp:other" in stranger.error


async def test_a_message_follows_up_and_a_question_is_refused(farm, repo, model, tmp_path):
    asking = {"type": "in-memory", "args": ["--permission-mode", "always-ask"]}
    careful = agent("careful", mcps=[{"type": "inline", "servers": {"coding": asking}}])
    repo.configure(agent(), careful)
    farm.configure()
    farm.start("a")
    gate, notices = tmp_path / "gate", []
    async with open_orchestra(repo.root) as orchestra:
        wait = Job("worker", f"until [ -e {gate} ]; do sleep 0.1; done")
        batch = await orchestra.start([wait, Job("careful", "echo asked")])
        async with batch.watch() as events:
            async for event in events:
                if isinstance(event, Notice):
                    notices.append(event.message)
                if isinstance(event, ToolStarted) and "until" in event.arguments:
                    await orchestra.message(event.child_id, "echo steered")
                    gate.touch()
        steered, asked = await batch.wait()
    assert isinstance(steered, Succeeded)
    assert "steered" in steered.report.summary
    assert "cannot steer a child on a Temporal worker" in steered.warnings[0]
    assert "no question reaches anyone" in asked.report.summary
    assert "waiting for a worker" in notices


def test_a_missing_worker_or_namespace_is_told(farm, repo):
    [worker] = farm.start("a")
    assert repo.run("true").reason == "done"
    worker.process.kill()  # Temporal still lists its pollers.
    ended = repo.cli("run", "--json", *["-t", "worker", "true"] * 100)
    errors = {(item["reason"], item["error"]) for item in json.loads(ended.stdout)["results"]}
    [(reason, error)] = errors
    assert (ended.returncode, reason) == (1, "setup_failed")
    assert "no worker answered" in error
    assert "aether-orchestra worker" in error

    farm.temporal["namespace"] = "nowhere"
    farm.configure()
    assert "nowhere is not found" in repo.run("true").error
    ended = repo.cli("worker")
    assert ended.returncode == 2
    assert "nowhere is not found" in ended.stderr


async def test_nested_children_share_their_parents_worktree_and_its_end(
    farm, repo, model, tmp_path
):
    """The worker shares the caller's state directory, as it does by default on one machine."""
    subagents = {"type": "inline", "servers": {"subagents": {"type": "in-memory"}}}
    repo.configure(agent(), agent("lead", mcps=[CODING, subagents]))
    farm.configure(agents={"lead": {"setup": "echo locked > setup.lock"}})
    state = {"AETHER_ORCHESTRA_STATE": os.environ["AETHER_ORCHESTRA_STATE"]}
    [worker] = farm.start("a", slots=1, env=state)
    pids = tmp_path / "pids"

    def spawn(*prompts, **fields):
        tasks = [{"agentName": "worker", "prompt": prompt} | fields for prompt in prompts]
        return call("subagents__spawn_subagent", tasks=tasks)

    def script(seen):
        if first_line(seen.prompt) != "lead":
            return run_the_prompt(seen)
        match seen.results:
            case []:
                return spawn("cp setup.lock apart.txt", isolation="worktree")
            case [apart]:
                child = json.loads(apart)["results"][0]["childId"]
                return call("subagents__apply_subagent_changes", childId=child)
            case [_, _]:
                return spawn(*["true"] * 3)
        return spawn(f"touch shared.txt; echo $$ >> {pids}; exec sleep 600")

    model.script = script
    limits = Limits(max_children=4, max_concurrency=1)
    async with open_orchestra(repo.root, journal=True) as orchestra:
        batch = await orchestra.start([Job("lead", "lead")], limits=limits)
        [pid] = await until_pids(pids)
        batch.cancel()
        [lead] = await batch.wait()
        assert not is_alive(pid)
        assert (lead.reason, lead.changes.files) == ("cancelled", ("apart.txt", "shared.txt"))
        assert [each.exit_code for each in lead.evidence.commands] == [0, -1]
        assert (
            "limits.maxChildren is 4" in (await orchestra.transcript(lead.child_id))[6].result.text
        )
        assert (await orchestra.apply(lead.child_id)).applied
    assert (repo.root / "apart.txt").read_text() == "locked\n"
    assert "cp setup.lock apart.txt" in repo.cli("show", lead.child_id).stdout
    await until(lambda: not worker.leftovers())
