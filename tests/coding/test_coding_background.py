"""Commands that run on while their child does other things."""

import re
from pathlib import Path

import pytest

from aether_orchestra import Job, Stopped, open_orchestra
from support.model_server import call, hang, report, turns
from support.processes import is_alive, pids_in, until_pids, wait_for_pids
from support.project import agent
from support.waiting import block_until

TREE = "echo $$ >>pids; (nohup sleep 600 & echo $! >>pids); sleep 600 & echo $! >>pids; wait"


def start(command, **more):
    return "bash", {"command": command, "runInBackground": True, **more}


def read(id="bash-1", **more):
    return "read_background_bash", {"bashId": id, **more}


def output(result):
    return result.partition("output:\n")[2]


def test_each_read_gives_what_is_new_and_never_half_a_character(project, use):
    command = r"printf 'one \303'; touch said; until [ -e go ]; do sleep .01; done; printf '\251'"
    started, early, ended, again = use(
        start(f"{command} >&2; exit 3"),
        lambda: block_until((project.root / "said").exists),
        read(wait=50),
        (project.root / "go").touch,
        read(wait=60_000),
        read(),
    )
    assert started.startswith("bashId: bash-1\nstatus: running\n")
    assert "status: running" in early
    assert "status: failed\nexitCode: 3" in ended
    assert output(started) + output(early) + output(ended) == "one é"
    assert again.endswith('exitCode: 3\noutput: ""')


def test_bash_alone_can_read_and_stop(project, model, use):
    project.configure(agent(tools={"allow": ["coding__bash"]}))
    alive = []
    started, piped, unknown, stopped = use(
        start(f"trap 'echo bye; exit' TERM; {TREE}"),
        lambda: wait_for_pids(project.root / "pids", 3),
        ("bash", {"command": "read_background_bash bash-1 | tail"}),
        ("bash", {"command": "read_background_bash bash-9"}),
        ("bash", {"command": "read_background_bash bash-1 --wait 10 --stop\n"}),
        lambda: alive.extend(map(is_alive, pids_in(project.root / "pids"))),
    )
    assert model.requests[0].tools == ["coding__bash"]
    assert "read_background_bash bash-1 [--wait MS] [--stop]" in started
    assert "no pipes" in piped
    assert "Yours are bash-1" in unknown
    assert "status: stopped\nexitCode: -1\nkilled: true" in stopped
    assert output(stopped).endswith("bye\n")
    assert alive == [False] * 3


@pytest.mark.parametrize("cancelled", [False, True])
async def test_commands_end_with_their_child(project, model, cancelled):
    def script(seen):
        if seen.turn == 0:
            return call("coding__bash", **start(TREE)[1])
        wait_for_pids(project.root / "pids", 3)
        return hang() if cancelled else report("done")

    model.script = script
    async with open_orchestra(project.root) as orchestra:
        batch = await orchestra.start([Job("worker", "Go.")])
        pids = await until_pids(project.root / "pids", 3)
        if cancelled:
            batch.cancel()
        [outcome] = await batch.wait()
        assert isinstance(outcome, Stopped) == cancelled
        assert not any(map(is_alive, pids))


def test_the_count_is_bounded_and_a_timeout_holds(use, monkeypatch):
    monkeypatch.setattr("aether_orchestra._tools.coding.background.MAX_RUNNING", 1)
    _, refused, _, _, late = use(
        start("sleep 600"),
        start("true"),
        read(stop=True),
        start("sleep 600", timeout=50),
        read("bash-2", wait=60_000),
    )
    assert "Stop one of bash-1 first" in refused
    assert "status: failed\nexitCode: -1\nkilled: true\nnote: Stopped at its timeout." in late


def test_long_output_is_bounded_and_saved(project, model, use):
    saved = []

    def look():
        path = re.search(r"full output is in (.*) …", model.requests[-1].results[-1])[1]
        saved.extend(Path(path).read_text().split())

    _, ended = use(
        start("until [ -e go ]; do sleep .01; done; seq 100000"),
        (project.root / "go").touch,
        read(wait=60_000),
        look,
    )
    assert "status: completed\nexitCode: 0" in ended
    assert len(ended) < 17_000
    assert ended.endswith("100000\n")
    assert saved == [str(n) for n in range(1, 100_001)]


def test_the_permission_mode_covers_the_background(project, model, flags):
    flags("--permission-mode", "always-ask")
    model.script = turns(call("coding__bash", **start("touch ran")[1]), report("done"))
    project.run()
    assert "approval" in model.requests[-1].results[0]
    assert not (project.root / "ran").exists()


def test_only_the_foreground_has_a_default_timeout(use, monkeypatch):
    monkeypatch.setattr("aether_orchestra._tools.coding.shell._DEFAULT_MS", 20)
    _, foreground, background = use(start("sleep 600"), ("bash", {"command": "sleep 600"}), read())
    assert "Stopped at the timeout, 20 ms." in foreground
    assert "status: running" in background
