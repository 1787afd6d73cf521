"""The `tasks` server."""

import fcntl
import json
import os
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from aether_orchestra import Job, Succeeded, run_sync
from support.model_server import call, calls, report, turns
from support.project import agent

ROOT = "at-0000000a"
FILE = f"my notes/.aether-tasks/active/{ROOT}.jsonl"
WHEN = "2026-01-02T03:04:05.123456789Z"


def configure(project, *args, agents=()):
    servers = {"tasks": {"type": "in-memory", "args": list(args)}}
    project.configure(*agents, mcps=[{"type": "inline", "servers": servers}])


def line(id, **more):
    task = {"id": id, "title": "Old", "status": "pending", "createdAt": WHEN, "updatedAt": WHEN}
    return json.dumps(task | more, ensure_ascii=False)


def saved(project):
    return [json.loads(each) for each in (project.root / FILE).read_bytes().splitlines()]


def ids(text):
    return re.findall(r"\bid: (at-[\w.]+)", text)


@pytest.fixture
def use(project, model):
    """Run a child that makes one call a turn. `$0` stands for the id in the first result."""
    configure(project, "--dir", "my notes")

    def run(*steps):
        def script(seen):
            if seen.turn == len(steps):
                return report("done")
            name, arguments = steps[seen.turn]
            text = re.sub(
                r"\$(\d)", lambda m: ids(seen.results[int(m[1])])[0], json.dumps(arguments)
            )
            return calls((f"tasks__task_{name}", text))

        model.script = script
        run.outcome = project.run()
        assert isinstance(run.outcome, Succeeded), run.outcome
        return model.requests[-1].results

    return run


@pytest.mark.parametrize("args", [(), ("--dir", "my notes")])
def test_dependencies_decide_what_is_ready(project, use, args):
    configure(project, *args)
    root, first, second, other, ready, _, done, mine, tree, whole = use(
        ("create", {"title": "Ship"}),
        ("create", {"title": "Build", "parentId": "$0", "assignee": "ann"}),
        ("create", {"title": "Test", "parent_id": "$0", "deps": ["$1"]}),
        ("create", {"title": "Tell", "deps": ["$1", "$2"]}),
        ("list", {"readyOnly": True}),
        ("update", {"id": "$0", "status": "in_progress"}),
        ("update", {"id": "$1", "title": "Build", "status": "completed", "nextSteps": ["世界"]}),
        ("list", {"assignee": "ann", "status": "completed"}),
        ("list", {"treeId": "$0"}),
        ("get", {"id": "$1"}),
    )
    [id] = ids(root)
    assert re.fullmatch(r"at-[0-9a-f]{8}", id)
    assert ids(first + second) == [f"{id}.1", f"{id}.2"]
    assert ids(ready) == [id, f"{id}.1"]
    assert "changes:\n- status\n- nextSteps\n" in done
    assert ids(done.partition("newlyReady")[2]) == [f"{id}.2"]
    assert ids(mine) == [f"{id}.1"]
    assert tree.startswith(f"count: 3\ntasks:\n- id: {id}\n  title: Ship\n  status: inProgress\n")
    assert re.search(r"nextSteps:\n  - 世界\n  createdAt: 20.*\n  updatedAt: 20", whole)

    files = {path.name for path in project.root.glob("my notes/.aether-tasks/active/*")}
    assert files == ({f"{id}.jsonl", f"{ids(other)[0]}.jsonl"} if args else set())
    assert use(("list", {}))[0].startswith(f"count: {4 if args else 0}")


def test_a_refused_change_changes_nothing(project, use):
    one, two = f"{ROOT}.1", f"{ROOT}.2"
    before = "\n".join([line(ROOT), line(one, deps=[ROOT]), line(two, deps=[one])])
    path = project.write(FILE, before)
    cases = [
        (("update", {"id": ROOT, "title": "New", "deps": [two]}), f"{ROOT} -> {two} -> {one} ->"),
        (("update", {"id": ROOT, "deps": [ROOT]}), "cycle"),
        (("update", {"id": ROOT, "status": "done"}), "'completed'"),
        (("update", {"id": ROOT}), "at least one field"),
        (("update", {"id": ROOT, "summary": "x" * 300_000}), "262,144 bytes"),
        (("create", {"title": "New", "deps": ["at-none"]}), "no task 'at-none'"),
        (("create", {"title": "New", "parentId": "../x"}), "no task '../x'"),
        (("create", {"title": "New", "parentId": one}), f"use parentId {ROOT}"),
        (("create", {"title": " "}), "title"),
        (("get", {"id": "at-none"}), "no task"),
    ]
    for result, (_, why) in zip(use(*(step for step, _ in cases)), cases, strict=True):
        assert why in result
    assert list(path.parent.iterdir()) == [path]
    assert path.read_text() == before


def test_damage_costs_only_its_own_line(project, use):
    torn = line(f"{ROOT}.7").encode()[:40] + b"\xff"
    old = line(ROOT, title="a\u2028b", next_steps=["x"], colour="red").replace("dAt", "d_at")
    waits = line(f"{ROOT}.1", deps=[f"{ROOT}.7"]).encode()
    path = project.write(FILE, b"\r\n".join([f"\ufeff{old}".encode(), b"[1]", b"", waits, torn]))
    os.mkfifo(path.with_name("pipe.jsonl"))
    _, new, ready = use(
        ("update", {"id": ROOT, "status": "completed"}),
        ("create", {"title": "New", "parentId": ROOT}),
        ("list", {"readyOnly": True}),
    )
    assert ids(new) == ids(ready) == [f"{ROOT}.8"]
    first, *kept, last = path.read_bytes().splitlines()
    assert kept == [b"[1]", b"", waits, torn]
    expected = {"title": "a\u2028b", "status": "completed", "nextSteps": ["x"], "colour": "red"}
    assert json.loads(first).items() >= expected.items()
    assert set(json.loads(last)) == {"id", "title", "status", "parent", "createdAt", "updatedAt"}
    [warning] = use.outcome.warnings
    assert warning.endswith(f"pipe.jsonl, {ROOT}.jsonl:2, {ROOT}.jsonl:5")


def test_siblings_and_other_processes_lose_no_write(project, model):
    configure(project, "--dir", "my notes")
    project.write(FILE, line(ROOT))
    gate, arrived = threading.Event(), set()

    def script(seen):
        if seen.turn:
            return report("done")
        name = seen.prompt.split()[0]
        arrived.add(name)
        if len(arrived) == 5:
            gate.set()
        steps = [
            ("tasks__task_create", {"title": f"{name}{n}", "parentId": ROOT}) for n in range(20)
        ]
        return calls(*steps).when(gate)

    model.script = script
    with ThreadPoolExecutor() as pool:
        other = pool.submit(project.cli, "run", "-t", "worker", "e")
        run_sync([Job("worker", name) for name in "abcd"], root=project.root)
        assert other.result().returncode == 0
    tasks = saved(project)[1:]
    assert [task["id"] for task in tasks] == [f"{ROOT}.{n}" for n in range(1, 101)]
    assert {task["title"] for task in tasks} == {f"{c}{n}" for c in "abcde" for n in range(20)}


def test_a_lock_that_is_kept_stops_writers_only_for_a_time(project, use, monkeypatch):
    monkeypatch.setattr("aether_orchestra._tools.tasks.store._LOCK_SECONDS", 0.05)
    descriptor = os.open(project.write(FILE, line(ROOT)).parent, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        refused, listed = use(("create", {"title": "New"}), ("list", {}))
    finally:
        os.close(descriptor)
    assert "locked" in refused
    assert ids(listed) == [ROOT]


def test_a_folder_that_cannot_be_made_is_an_error(project, use):
    project.write("my notes", "a file")
    assert "cannot be used: Not a directory" in use(("create", {"title": "New"}))[0]


def test_hints_select_tools(project, model):
    reader = agent(tools={"allow": [{"readOnly": True}, {"destructive": False}]})
    configure(project, agents=[reader])
    model.script = turns(call("tasks__task_list"), report("done"))
    project.run()
    assert model.requests[0].tools == [f"tasks__task_{name}" for name in ("create", "list", "get")]
