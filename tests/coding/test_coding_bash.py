import os
import re
from pathlib import Path

import pytest
import trio

from aether_orchestra import Job, Stopped, open_orchestra
from support.model_server import call, report, turns
from support.project import agent
from support.waiting import until


def bash(command, **more):
    return "bash", {"command": command, **more}


def assert_gone(pids):
    assert pids
    for pid in pids:
        with pytest.raises(ProcessLookupError):
            os.kill(int(pid), 0)


def test_a_failing_command_is_a_normal_result(project, use):
    failed, signalled = use(bash("pwd; echo no >&2; exit 3", description="x"), bash("kill -HUP $$"))
    assert failed == f"exitCode: 3\noutput:\n{project.root.resolve()}\nno\n"
    assert signalled.startswith("exitCode: 129")


@pytest.mark.parametrize("lingerer", ["sleep 600", "while :; do echo >&2; sleep 0.01; done"])
def test_what_a_command_leaves_behind_neither_holds_it_up_nor_survives(project, use, lingerer):
    [result] = use(bash(f"{lingerer} & echo $! >pid; echo ok"))
    assert result.startswith("exitCode: 0")
    assert "they were stopped as it exited" in result
    assert "ok" in result
    assert_gone((project.root / "pid").read_text().split())


def test_a_command_that_waits_for_what_it_started_gets_no_note(use):
    line = "sleep 0.1 & wait; ls /dev/fd/ | wc -l"
    [result] = use(bash(["bash", "-lc", line]))
    assert result.startswith("exitCode: 0\noutput:\n")
    assert int(result.split()[-1]) <= 5  # it inherits no descriptor of ours


async def test_saved_output_is_deleted_when_its_batch_ends(project, model):
    saved = []

    def script(seen):
        if not seen.turn:
            return call("coding__bash", command="seq 100000")
        saved.append(Path(re.search(r"output is in (.*) …", seen.results[0])[1]))
        return report(f"{saved[0].exists()}")

    model.script = script
    async with open_orchestra(project.root) as orchestra:
        [outcome] = await orchestra.run([Job("worker", "Go.")])
        assert outcome.report.summary == "True"
        await until(lambda: not saved[0].exists())
        assert saved[0].parent.exists()


def test_without_bash_there_is_no_background_to_read(project, model, use):
    project.configure(agent(tools={"deny": ["coding__bash"]}))
    use()
    assert not any("bash" in name for name in model.requests[0].tools)


def test_a_timeout_keeps_the_output_so_far(use):
    [result] = use(bash("trap '' TERM; echo $$; sleep 600", timeout=2500))
    assert result.startswith("exitCode: -1\nkilled: true")
    assert_gone(result.split("output:\n")[1].split())


def test_nothing_waits_for_a_person(use, monkeypatch):
    monkeypatch.setenv("GIT_EDITOR", "vim")
    [result] = use(bash("cat; read x; echo read=$? $GIT_EDITOR $GIT_TERMINAL_PROMPT; tty"))
    assert result.endswith("read=1 true 0\nnot a tty\n")


def test_binary_output_keeps_its_text_and_status(use):
    assert use(bash(r"printf 'a\377\000b'; exit 7")) == ["exitCode: 7\noutput:\na\ufffd\ufffdb"]


def test_long_output_is_shortened_and_can_be_read(project, model):
    def saved(seen):
        return re.search(r"the full output is in (.*) …", seen.results[0])[1]

    def script(seen):
        match seen.turn:
            case 0:
                return call("coding__bash", command="seq 100000")
            case 1:
                return call("coding__read_file", filePath=saved(seen), offset=50_000, limit=1)
            case 2:
                return call("coding__write_file", filePath=saved(seen), content="")
        return report("done")

    model.script = script
    project.run()
    shortened, middle, written = model.requests[-1].results
    assert len(shortened) < 17_000
    assert "output:\n1\n2\n" in shortened
    assert shortened.endswith("\n100000\n")
    assert middle.startswith("50000\t50000\n")
    assert "outside the project" in written
    assert not Path(saved(model.requests[-1])).parent.exists()


def test_commands_that_cannot_run_say_why(project, use):
    nul, long, slow, foreground = use(
        bash("touch a\0"),
        bash("touch a #" + "x" * 200_000),
        bash("touch a", timeout=600_001),
        bash("echo ran", runInBackground=False),
    )
    assert "NUL" in nul
    assert "in a script" in long
    assert "600000" in slow
    assert foreground.endswith("ran\n")
    assert not (project.root / "a").exists()


async def test_cancelling_a_child_ends_its_commands_whole_tree(project, model):
    command = (
        "echo $$ >p; (nohup sleep 600 & echo $! >>p); sleep 600 & echo $! >>p; mv p pids; wait"
    )
    model.script = turns(call("coding__bash", command=command), report("done"))
    pids = project.root / "pids"
    async with open_orchestra(project.root) as orchestra:
        batch = await orchestra.start([Job("worker", "Go.")])
        while not pids.exists():  # noqa: ASYNC110  # written by another process
            await trio.sleep(0.02)
        batch.cancel()
        [outcome] = await batch.wait()
        assert isinstance(outcome, Stopped)
        assert_gone(pids.read_text().split())
