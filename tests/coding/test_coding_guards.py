import json

import pytest

from aether_orchestra import Failed
from support.model_server import report, turns
from support.project import CODING, agent


def test_no_tool_leaves_the_root(project, use, tmp_path, monkeypatch):
    outside = tmp_path / "my project too"
    outside.mkdir()
    monkeypatch.setenv("HOME", str(outside))
    (outside / "secret.txt").write_text("hidden words")
    (project.root / "out").symlink_to(outside)
    (project.root / "file.txt").symlink_to(outside / "secret.txt")
    (project.root / "dangling").symlink_to(outside / "new")
    (project.root / "loop").symlink_to("loop")
    files = [
        "../my project too/secret.txt",
        str(outside / "secret.txt"),
        "file.txt",
        "~/secret.txt",
    ]
    refused = use(
        *(("read_file", {"filePath": path}) for path in [*files, "gone/../out/secret.txt"]),
        *(("write_file", {"filePath": path, "content": ""}) for path in ["out/new", "dangling"]),
        ("edit_file", {"filePath": "file.txt", "oldString": "hidden", "newString": ""}),
        ("grep", {"pattern": "words", "path": "out"}),
        ("find", {"pattern": "*", "path": ".."}),
        ("list_files", {"path": "out"}),
    )
    assert all("outside the project" in result for result in refused)
    walked = use(
        ("grep", {"pattern": "hidden"}),
        ("find", {"pattern": "**/secret.txt"}),
        ("read_file", {"filePath": "loop/../out/secret.txt"}),
    )
    assert "No matches" in walked[0]
    assert "No files" in walked[1]
    assert "hidden words" not in walked[2]
    assert [path.name for path in outside.iterdir()] == ["secret.txt"]


def test_git_and_configuration_are_never_written(project, use):
    project.write("prompts/worker.md", "Work.")
    project.write("shared/orchestra.json", "{}")
    project.configure(agent(prompts=["prompts/worker.md"]))
    (project.root / ".aether/orchestra.json").symlink_to("../shared/orchestra.json")
    (project.root / "door").symlink_to(".aether")
    protected = [
        ".git/hooks/pre-commit",
        "vendor/.git",
        ".GIT/config",
        ".aether/mcp.json",
        "door/new.json",
        "prompts/worker.md",
        "shared/orchestra.json",
    ]
    allowed = [".gitignore", ".github/ci.yml", "prompts/other.md"]
    results = use(*(("write_file", {"filePath": p, "content": "x"}) for p in protected + allowed))
    assert ["is protected" in result for result in results] == [True] * 7 + [False] * 3
    assert not (project.root / ".git").exists()
    assert "worker" in use(("read_file", {"filePath": ".aether/settings.json"}))[0]


@pytest.mark.parametrize("absolute", [False, True])
def test_root_dir_moves_and_confines_the_tools(project, use, flags, absolute):
    project.write("sub dir/a.txt", "inner")
    flags("--root-dir", project.root / "sub dir" if absolute else "sub dir", "--disable-lsp")
    inner, outer, shell = use(
        ("read_file", {"filePath": "a.txt"}),
        ("list_files", {"path": ".."}),
        ("bash", {"command": "cat a.txt"}),
    )
    assert inner.endswith("inner")
    assert "outside the project" in outer
    assert shell.endswith("inner")


def test_root_dir_does_not_unprotect_the_configuration(use, flags):
    flags("--root-dir=.aether")
    assert "is protected" in use(("write_file", {"filePath": "mcp.json", "content": ""}))[0]


@pytest.mark.parametrize(
    "args", [["--root"], ["--help"], ["--permission-mode", "never"], ["--root-dir", "gone"]]
)
def test_a_bad_flag_fails_the_child_and_is_named(project, flags, args):
    flags(*args)
    outcome = project.run()
    assert isinstance(outcome, Failed)
    assert outcome.reason == "setup_failed"
    assert args[-1] in outcome.error


@pytest.mark.parametrize(
    ("mode", "left"),
    [("always-allow", ["b", "c"]), ("auto", ["a", "b", "c"]), ("always-ask", ["a"])],
)
def test_calls_that_need_approval_never_run(project, use, flags, mode, left):
    project.write("a", "")
    flags("--permission-mode", mode)
    results = use(
        ("write_file", {"filePath": "b", "content": ""}),
        ("bash", {"command": "touch c"}),
        ("bash", {"command": "rm\ta"}),
    )
    assert sorted(path.name for path in project.root.glob("[abc]")) == left
    assert ("approval" in results[-1]) == (mode != "always-allow")


def test_bad_arguments_say_what_to_change(project, use):
    missing, null, misspelt, nested = use(
        ("write_file", {"filePath": "a"}),
        ("write_file", {"filePath": "a", "content": None}),
        ("read_file", {"place": "a"}),
        ("edit_file", {"filePath": "a", "edits": [{"oldString": "x"}, "y"]}),
    )
    assert "content: is required" in missing
    assert "content: is required" in null
    assert "place: is not an argument\nIt takes: filePath, offset?, limit?" in misspelt
    assert "edits[0].newString: is required\n- edits[1]: must be an object" in nested
    assert not (project.root / "a").exists()


def test_schemas_are_plain_and_in_camel_case(use, model):
    use()
    tools = {t["function"]["name"]: t["function"] for t in model.requests[0].body["tools"]}
    for word in ("$ref", "$defs", "title", "anyOf", "null"):
        assert word not in json.dumps(tools)
    edit = tools["coding__edit_file"]["parameters"]
    assert edit["required"] == ["filePath", "edits"]
    assert "project root" in edit["properties"]["filePath"]["description"]
    assert edit["properties"]["edits"]["items"]["required"] == ["oldString", "newString"]
    assert tools["coding__web_fetch"]["parameters"]["properties"]["timeout"]["default"] == 30_000


LSP_READERS = {"lsp_symbol", "lsp_check_errors"}


@pytest.mark.parametrize(
    ("hint", "names"),
    [
        ("readOnly", {"read_file", "grep", "find", "list_files", "web_fetch"} | LSP_READERS),
        ("destructive", {"write_file", "edit_file", "bash", "read_background_bash", "lsp_rename"}),
        ("openWorld", {"bash", "read_background_bash", "web_fetch"}),
    ],
)
def test_hints_select_tools(project, model, language_server_on_path, hint, names):
    project.configure(agent(tools={"allow": [{hint: True}]}), mcps=[CODING])
    model.script = turns(report("done"))
    project.run()
    assert set(model.requests[0].tools) == {f"coding__{name}" for name in names}
