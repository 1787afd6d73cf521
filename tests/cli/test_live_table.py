"""`run` and `resume` as a terminal emulator shows them."""

import json
import re
import signal
import subprocess
import sys
import threading

import pytest
import trio

from aether_orchestra import Job, Notice, open_orchestra
from aether_orchestra._cli.table import frame
from support import asking
from support.model_server import call, fail, hang, report, turns
from support.processes import wait_for_pids, wait_until_gone
from support.project import CLI, agent
from support.waiting import block_until, until
from support.window import open_window

NESTING = {
    "type": "inline",
    "servers": {"coding": {"type": "in-memory"}, "subagents": {"type": "in-memory"}},
}
MARKUP = "[red]x[/] :smile: \x1b]0;title\x07\x1b[2J探す"


def run(project, *prompts, **options):
    tasks = [{"agentName": "worker", "prompt": prompt} for prompt in prompts]
    project.write("tasks.json", json.dumps({"tasks": tasks}))
    return open_window([CLI, "run", "--tasks", "tasks.json"], project.root, **options)


def colours(window):
    return {cell.fg for line in window.screen.buffer.values() for cell in line.values()}


def test_the_table_and_the_result_show_the_share_of_input_that_was_cached(project, model):
    replies = {"warm": report("x").using(1000, 5, cached=999), "cold": report("x").using(1000, 5)}
    model.script = lambda seen: replies.get(seen.prompt.split()[0], hang())
    with run(project, "warm", "cold", "slow") as window:
        text = window.until(lambda text: "2 done" in text)
        head, warm, cold, _, total = text.splitlines()[-5:]
        assert [line.split()[-4] for line in (head, warm, cold)] == ["cached", "99%", "0%"]
        assert "2.0k tokens · 49% of input cached" in total
        window.type("\x03")
        window.finish()
    assert "2,000 tokens in (49% cached), 10 out" in " ".join(window.all_text.split())


def test_the_table_follows_a_tree_and_two_ctrl_cs_lose_and_leak_nothing(project, model):
    project.configure(mcps=[NESTING])
    price = {"inputUsdPerMtok": 2, "outputUsdPerMtok": 10}
    project.orchestra_json(models={"llamacpp:scripted": price})
    stubborn = "trap '' TERM INT HUP; echo $$ >> pids; sleep 600"
    replies = {
        "quick": report(MARKUP).using(1000, 100),
        "nest": call("subagents__spawn_subagent", tasks=[{"agentName": "worker", "prompt": "sh"}]),
        "sh": call("coding__bash", command=stubborn),
        "bad": fail(400, "no such model"),
    }
    model.script = lambda seen: replies[seen.prompt.split()[0]]
    with run(project, "quick", "nest", "bad", rows=30) as window:
        pids = wait_for_pids(project.root / "pids")
        text = window.until(lambda text: "bash: trap" in text and "1 done, 1 failed" in text)
        head, quick, parent, nested, bad, total = text.splitlines()[2:]
        assert head.split() == ["task", "state", "doing", "turns", "tokens", "cost", "time", "id"]
        assert re.match(r"0 worker +done +\[red\]x\[/\] :smile: .* 1 +1.1k +\$0.0030 +\d+s", quick)
        assert re.match(r"1 worker +running +spawn_subagent +2 +30 ", parent)
        assert re.match(r"  └ 0 worker +running +bash: trap .* 1 +15 ", nested)
        assert re.match(r"2 worker +failed ", bad)
        assert total.startswith("2 running, 1 done, 1 failed · 1.1k tokens · $0.0031")
        assert {"green", "red", "cyan"} <= colours(window)

        window.type("\n")
        window.resize(40, 30)
        text = window.until(lambda text: re.search(r"task +state +doing$", text, re.M))
        assert text.count("1 worker") == 1

        window.type("\x03")
        window.until(lambda text: "^C" not in text)
        window.type("\x03")
        assert window.finish() == 130
    wait_until_gone(*pids)
    shown = window.all_text
    assert re.search(r"task_0 worker: success\s+\| \[red\]x\[/\] :smile:", shown)
    assert "task_1 worker: cancelled" in shown
    assert "1 of 3 succeeded" in shown
    assert "Traceback" not in shown
    assert "running" not in shown
    assert (window.screen.title, window.screen.cursor.hidden) == ("", False)


def test_a_crowd_fits_the_window_and_a_kill_leaves_the_cursor(project, model):
    project.configure(mcps=[])
    project.orchestra_json(limits={"maxConcurrency": 8})
    arrived = []
    model.script = lambda seen: arrived.append(seen) or (fail(400) if len(arrived) < 3 else hang())
    with run(project, *["go"] * 500, rows=20, NO_COLOR="1") as window:
        text = window.until("8 running, 490 waiting, 2 failed")
        assert text.startswith("batch ")
        states = re.findall(r"^\d+ worker +(\w+)", text, re.M)
        assert [states.count(each) for each in ("running", "failed", "waiting")] == [8, 2, 3]
        assert "… and 487 more: 487 waiting" in text
        assert colours(window) == {"default"}
        window.process.kill()
        window.finish()
    assert not window.screen.cursor.hidden


def test_a_question_takes_the_tables_place_and_resume_has_a_table_too(project, model):
    project.configure(mcps=[asking.GATED])
    model.script = asking.script
    with run(project, "bash echo made; sleep 600", rows=30) as window:
        assert "state" not in window.until("decision [allow/deny]:")
        window.type("allow\n")
        text = window.until("bash: echo made; sleep 600")
        assert text.index("decision [allow/deny]: allow") < text.index("state")
        window.process.terminate()
        assert window.finish() == 130
    batch_id = re.search(r"resume (\w+)", window.text)[1]
    model.script = turns(report("Late.", artifacts=[{"path": "none.py", "relation": "read"}]))
    with open_window([CLI, "resume", batch_id], project.root) as window:
        assert window.finish() == 0
    assert re.search(r"0 worker +done +UNSUPPORTED: Late\. +2 +30 ", window.text)
    assert "  UNSUPPORTED: none.py" in window.text


def test_ctrl_z_clears_the_table_and_a_background_job_draws_none(project, model):
    gate = threading.Event()
    model.script = turns(call("coding__list_files").when(gate), hang())
    with open_window(["/bin/sh", "-i"], project.root, PS1="ready> ", ENV="") as window:
        window.type(f"'{CLI}' run -t worker go\n")
        window.until("asking the model")
        window.type("\x1a")
        assert "state" not in window.until("Stopped")
        window.type("bg\n")
        gate.set()
        block_until(lambda: len(model.requests) == 2)
        window.read(0.5)
        assert "state" not in window.until("ready>")
        window.type("fg\n")
        window.until("asking the model")
        window.type("\x03")
        window.until("0 of 1 succeeded")


def test_a_terminal_that_takes_no_output_holds_up_no_child(project, model):
    gate = threading.Event()
    model.script = turns(call("coding__bash", command="sleep 1.3").when(gate), report("Fine."))
    with run(project, "go") as window:
        window.until("asking the model")
        window.type("\x13")  # Ctrl-S
        gate.set()
        block_until(lambda: len(model.requests) == 2)
        window.type("\x11")
        assert window.finish() == 0


def test_a_dumb_terminal_gets_plain_lines(project):
    with run(project, "go", TERM="dumb") as window:
        assert window.finish() == 0
    assert "task_0 worker: started" in window.text
    assert b"\x1b" not in window.raw


def test_a_burst_of_ctrl_c_still_prints_the_result_and_pipes_need_no_rich(project, model):
    model.script = turns(hang())
    program = (
        "import atexit, sys;"
        "atexit.register(lambda: print('rich' in sys.modules, file=sys.stderr));"
        "from aether_orchestra._cli import main; main()"
    )
    command = [sys.executable, "-c", program, "run", "--json", "-t", "worker", "go"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=project.root, **pipes) as process:
        block_until(lambda: model.requests)
        block_until(lambda: process.send_signal(signal.SIGINT) or process.poll() is not None)
        out, err = process.communicate()
    assert (process.returncode, json.loads(out)["results"][0]["reason"]) == (130, "cancelled")
    assert "Traceback" not in err
    assert err.endswith("False\n")


@pytest.mark.parametrize("fraction", [0.42, float("nan")])
async def test_a_download_has_a_bar_and_every_window_size_is_kept_to(project, fraction):
    project.configure(agent("探す" * 30))
    began = []

    async def runner(job, context):
        if context.depth < 3:
            await context.spawn([job, job])
        context.emit(Notice("downloading\x1b[2J", fraction))
        began.append(job)
        await trio.sleep_forever()

    async with open_orchestra(project.root, runner=runner) as orchestra:
        batch = await orchestra.start([Job("探す" * 30, "go")] * 3)
        await until(lambda: len(began) == 12)
        bar = "[####......] 42% downloading" if fraction > 0 else "[..........] 0% downloading"
        assert sum(bar in line.plain for line in frame(batch._state, 0, 160, 50)) == 12
        for width, height in ((1, 1), (9, 2), (20, 3), (30, 4), (59, 7), (80, 22), (300, 23)):
            lines = frame(batch._state, 0, width, height)
            assert 0 < len(lines) <= height
            assert all(line.cell_len <= width and "\x1b" not in line.plain for line in lines)
        margins = [line.plain.find("└") for line in frame(batch._state, 0, 80, 7)[1:5]]
        assert margins == [-1, 2, 4, 4]  # nobody is shown without its ancestors


async def test_after_a_cancellation_what_had_finished_keeps_its_row(project, model):
    model.script = lambda seen: report("Quick.") if seen.prompt.startswith("quick") else hang()
    async with open_orchestra(project.root) as orchestra:
        batch = await orchestra.start([Job("worker", "slow")] * 9 + [Job("worker", "quick")])
        await batch.wait_for(batch.snapshot()[-1].child_id)
        batch.cancel()
        await batch.wait()
        *_, quick, more, _ = (line.plain for line in frame(batch._state, 0, 80, 5))
    assert quick.split()[:4] == ["9", "worker", "done", "Quick."]
    assert more == "… and 8 more: 8 stopped"
