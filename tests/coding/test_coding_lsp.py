import json
import os
import shlex
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import trio

from aether_orchestra import Answer, Job, Succeeded, open_orchestra
from aether_orchestra._settings import load_settings
from aether_orchestra._tools.coding.lsp.check import check_file
from aether_orchestra._tools.coding.workspace import Workspace
from aether_orchestra._tools.toolset import ToolEnvironment
from support.model_server import call, report, turns
from support.processes import is_alive, pids_in
from support.waiting import until

SCRIPT = Path(__file__).parents[1] / "support" / "language_server.py"
LSP = "aether_orchestra._tools.coding.lsp"
CHECK = ("lsp_check_errors", {"filePath": "a.py"})


def references(**more):
    return "lsp_symbol", {"operation": "references", "filePath": "a.py", "symbol": "old"} | more


def rename(**more):
    return "lsp_rename", {"filePath": "a.py", "symbol": "old", "newName": "new"} | more


class Server:
    def __init__(self, home):
        self.home = home

    def faults(self, **faults):
        (self.home / "faults.json").write_text(json.dumps(faults))

    @property
    def pids(self):
        return pids_in(self.home / "pids")

    @property
    def log(self):
        return (self.home / "log").read_text().split()


@pytest.fixture(autouse=True)
def server(project, tmp_path, monkeypatch):
    """The scripted server, as the only program on PATH but the shell and `ps`."""
    home = tmp_path / "bin"
    home.mkdir()
    command = shlex.join([sys.executable, "-IS", str(SCRIPT), str(home)])
    (home / "ty").write_text(f"#!/bin/sh\nexec {command}\n")
    (home / "ty").chmod(0o755)
    (home / "log").touch()
    for name in ("bash", "ps"):
        (home / name).symlink_to(shutil.which(name))
    monkeypatch.setenv("PATH", str(home))
    project.write("a.py", "old = BAD\n")
    scripted = Server(home)
    scripted.faults()
    yield scripted
    assert not any(map(is_alive, scripted.pids))


def test_the_tools_cost_nothing_until_called(project, model, server):
    model.script = turns(report("done"))
    program = (
        "import sys; from aether_orchestra import Job, run_sync;"
        "run_sync([Job('worker', 'Go.')], root=sys.argv[1]);"
        f"print('{LSP}.pool' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program, project.root]) == b"False\n"
    assert "coding__lsp_rename" in model.requests[0].tools
    assert server.pids == []


def test_disable_lsp_removes_the_tools(use, flags, model):
    flags("--disable-lsp")
    use()
    assert "coding__bash" in model.requests[0].tools
    assert not any("lsp" in name for name in model.requests[0].tools)


def test_the_tools_are_offered_only_with_a_server_for_the_projects_code(
    project, use, model, server
):
    def offered():
        use()
        return "coding__lsp_symbol" in model.requests[-1].tools

    (project.root / "a.py").rename(project.root / "a.go")
    assert not offered()
    (server.home / "ty").rename(server.home / "gopls")
    assert offered()
    (server.home / "gopls").unlink()
    (project.root / "a.go").unlink()
    assert not offered()


def test_bad_input_is_named_and_starts_nothing(project, use, server):
    project.write("main.go", "package main")
    project.write("notes.txt", "old")
    project.write("huge.py", "old\n" * 600_000)
    expected = [
        (("lsp_check_errors", {"filePath": "main.go"}), "go install golang.org/x/tools/gopls"),
        (references(filePath="notes.txt"), "No language server reads notes.txt"),
        (references(filePath="gone.py"), "does not exist"),
        (references(filePath="../a.py"), "outside the project"),
        (references(filePath="huge.py"), "over 2 MB"),
        (references(symbol="ol"), "is not written in a.py"),
        (references(line=5), "It is on: 1"),
        (rename(newName="two words"), "not a valid name"),
        (rename(newName="class"), "not a valid name"),
        (rename(newName="old"), "already called"),
    ]
    for (_, wanted), result in zip(expected, use(*(step for step, _ in expected)), strict=True):
        assert wanted in result
    assert server.pids == []


def test_changes_by_tools_and_commands_are_seen(project, use, server):
    gone = project.write("gone.py", "old\n")
    results = use(
        references(),
        ("write_file", {"filePath": "b.py", "content": "old\n"}),
        gone.unlink,
        references(),
        ("bash", {"command": "echo 'old, old' > b.py; echo 'old = 1' > a.py"}),
        references(limit=2),
        CHECK,
        ("lsp_symbol", {"operation": "hover", "filePath": "a.py", "symbol": "old"}),
    )
    assert "gone.py" in results[0]
    assert "b.py" in results[2]
    assert "gone.py" not in results[2]
    assert "totalCount: 3\ntruncated: true" in results[4]
    assert "errors: 0" in results[5]
    assert "has no hover feature" in results[6]
    assert len(server.pids) == 1


def test_a_changed_project_file_restarts_the_server(project, use, server):
    results = use(CHECK, lambda: project.write("pyproject.toml", ""), CHECK)
    assert all("errors: 1" in result for result in results)
    assert len(server.pids) == 2


def test_a_rename_is_evidence_for_every_file_that_it_changed(project, model):
    project.write("a.py", "old = 1\n")
    project.write("b.py", "print(old)\n")
    name, arguments = rename()
    claims = [{"path": "b.py", "relation": "modified"}]
    model.script = turns(call(f"coding__{name}", **arguments), report("done", artifacts=claims))
    evidence = project.run().evidence
    assert (evidence.files_changed, evidence.unsupported_claims) == (("a.py", "b.py"), ())


def test_positions_and_bytes_are_right_in_odd_files(project, use):
    odd = "\ufeff'😀é'; old\r\n'\u2028\x0c😀', old # old\r\n".encode() + b"'\xe9\xe9' + old"
    path = project.write("d é/b #1.py", odd)
    project.write("a.py", "# old\nold = 1\n")
    found, mixed, renamed = use(references(), rename(newName="größe"), rename(newName="size"))
    for place in ("1:7", "2:8", "3:8"):
        assert f"- d é/b #1.py:{place}: " in found
    assert "is not in UTF-8" in mixed
    assert "totalEdits: 4\nfilesAffected: 2" in renamed
    assert path.read_bytes() == odd.replace(b" old", b" size").replace(b"# size", b"# old")


@pytest.mark.parametrize("push", ["versioned", "staged"])
def test_published_diagnostics_are_awaited(use, server, push):
    server.faults(push=push)
    assert "- a.py:1:7: error: bad word" in use(references(), CHECK)[1]


@pytest.mark.parametrize(
    "faults", [{"push": "never"}, {"push": "stale"}, {"diagnostic": "silence"}]
)
def test_silence_is_never_a_clean_bill(use, server, monkeypatch, faults):
    server.faults(**faults)
    _, silent, again = use(
        references(),
        lambda: monkeypatch.setattr(f"{LSP}.pool.TURN_SECONDS", 0.3),
        CHECK,
        lambda: monkeypatch.setattr(f"{LSP}.pool.TURN_SECONDS", 60),
        server.faults,
        CHECK,
    )
    assert "did not answer within 0.3 s" in silent
    assert "errors: 1" in again
    assert len(server.pids) == 2


def test_a_server_that_is_loading_is_not_asked(project, use, server, monkeypatch):
    (server.home / "rust-analyzer").symlink_to("ty")  # which never says that it is ready
    project.write("a.rs", "BAD")
    [result] = use(
        lambda: monkeypatch.setattr(f"{LSP}.pool.TURN_SECONDS", 1),
        ("lsp_check_errors", {"filePath": "a.rs"}),
    )
    assert "did not answer within 1 s" in result
    assert "diagnostic" not in server.log


def test_a_workspace_check_names_what_it_left_out(project, use):
    for number in range(30):
        project.write(f"sub/m{number}.py", "fine\n")
    project.write("binary.py", b"\0")
    project.write("web/main.ts", "")
    project.write("node_modules/x/y.py", "BAD")
    whole, folder, none = use(
        *(("lsp_check_errors", where) for where in ({}, {"filePath": "sub"}, {"filePath": "web"}))
    )
    assert "complete: false" in whole
    assert "filesChecked: 31\nerrors: 1" in whole
    assert "npm install -g typescript-language-server" in whole
    assert "binary.py is binary" in whole
    assert "complete: true\nfilesChecked: 30\nerrors: 0" in folder
    assert "Nothing was checked" in none


@pytest.mark.parametrize(
    ("fault", "wanted", "starts"),
    [
        ("die once", "errors: 1", 2),
        ("overtaken once", "errors: 1", 1),
        ("garbage", "broke the protocol", 2),
        ("nonsense", "malformed answer", 1),
        ("refuse", "refused: not today", 1),
    ],
)
def test_a_faulty_answer(use, server, fault, wanted, starts):
    server.faults(diagnostic=fault)
    assert wanted in use(CHECK)[0]
    assert len(server.pids) == starts


def test_a_server_that_cannot_start_is_explained_and_then_left_alone(use, server):
    server.faults(initialize="die")
    first, _, third = use(CHECK, CHECK, CHECK)
    assert "exited with status 1: out of cheese" in first
    assert "uv tool install ty" in first
    assert "keeps failing" in third
    assert len(server.pids) == 4


@pytest.mark.parametrize("moment", ["initialize", "diagnostic"])
async def test_children_share_a_server_and_survive_a_cancellation(project, model, server, moment):
    server.faults(**{moment: "hold"})
    model.script = turns(call("coding__lsp_check_errors", filePath="a.py"), report("done"))
    async with open_orchestra(root=project.root) as orchestra, trio.open_nursery() as nursery:
        outcomes = []

        async def run(count, task_status):
            with trio.CancelScope() as scope:
                task_status.started(scope)
                outcomes.extend(await orchestra.run([Job("worker", "Go.")] * count))

        first = await nursery.start(run, 1)
        await until(lambda: moment in server.log)
        await nursery.start(run, 5)
        await until(lambda: len(model.requests) == 6)
        first.cancel()
        await until(lambda: first.cancelled_caught)
        (server.home / "go").touch()
    assert [type(outcome) for outcome in outcomes] == [Succeeded] * 5
    assert sum("errors: 1" in "".join(seen.results) for seen in model.requests) == 5
    assert len(server.pids) == 1


def test_a_rename_that_reaches_too_far_changes_nothing(project, use, server, tmp_path):
    span = {"start": {"line": 0, "character": 0}, "end": {"line": 0, "character": 3}}
    edit = {"range": span, "newText": "new"}
    own, protected = project.root / "a.py", project.write(".aether/hook.py", "old")
    (outside := tmp_path / "out.py").write_text("old")
    (project.root / "link.py").symlink_to(outside)

    def also(uri):
        return {"changes": {own.as_uri(): [edit], uri: [edit]}}

    answers = [
        (also(protected.as_uri()), "is protected"),
        (also(outside.as_uri()), "outside the project"),
        (also((project.root / "link.py").as_uri()), "outside the project"),
        (also(project.write(".venv/lib.py", "old").as_uri()), "installed dependency"),
        (also("untitled:1"), "no file"),
        ({"changes": {own.as_uri(): [edit, edit]}}, "overlap"),
        ({"documentChanges": [{"kind": "rename"}]}, "would move files"),
        (None, "cannot rename"),
    ]
    steps = [s for answer, _ in answers for s in (partial(server.faults, edit=answer), rename())]
    for (_, wanted), result in zip(answers, use(*steps), strict=True):
        assert wanted in result
    assert [path.read_text()[:3] for path in (own, protected, outside)] == ["old"] * 3


def test_a_rename_that_would_miss_a_use_is_refused(project, use, server):
    project.write("b.py", "# old\nold\n")
    span = {"start": {"line": 0, "character": 0}, "end": {"line": 0, "character": 3}}
    uri = (project.root / "a.py").as_uri()
    server.faults(edit={"changes": {uri: [{"range": span, "newText": "new"}]}})
    assert "would leave the old name on line 2 of b.py" in use(rename())[0]
    assert (project.root / "a.py").read_text() == "old = BAD\n"


async def test_releasing_a_directory_stops_its_server(project, server):
    settings = load_settings(project.root, os.environ)
    async with trio.open_nursery() as nursery:
        host = ToolEnvironment(settings=settings, environ=dict(os.environ), nursery=nursery)
        for count in (1, 2):
            async with host.occupy(project.root):
                await check_file(Workspace(project.root, project.root, host), "a.py")
                assert is_alive(server.pids[-1])
            assert len(server.pids) == count
            assert not is_alive(server.pids[-1])


def test_a_failed_write_puts_the_other_files_back(project, use, monkeypatch):
    project.write("b.py", "old\n")
    access = os.access  # root may write to any file, so a mode would not do
    monkeypatch.setattr(os, "access", lambda p, m: not str(p).endswith("b.py") and access(p, m))
    assert "b.py: the file is read-only. Nothing was renamed." in use(rename())[0]
    assert (project.root / "a.py").read_text() == "old = BAD\n"


@pytest.mark.parametrize(
    ("decision", "meanwhile", "wanted", "text"),
    [
        ("allow", "old\n", "success: true", "new = BAD\n"),
        ("deny", "old\n", "said no", "old = BAD\n"),
        ("allow", "mine, old\n", "b.py changed meanwhile", "old = BAD\n"),
    ],
)
def test_a_rename_waits_for_approval(project, model, flags, decision, meanwhile, wanted, text):
    flags("--permission-mode", "always-ask")
    project.write("b.py", "old\n")
    model.script = turns(call("coding__lsp_rename", **rename()[1]), report("done"))
    asked = []

    async def ask(question):
        asked.append(question.message)
        project.write("b.py", meanwhile)
        return Answer("accept", {"decision": decision})

    project.run(on_question=ask)
    assert "rename old to new" in asked[0]
    assert "b.py: 1" in asked[0]
    assert wanted in model.requests[-1].results[0]
    assert (project.root / "a.py").read_text() == text
