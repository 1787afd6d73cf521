import json

import pytest
from click.testing import CliRunner

from aether_orchestra import Job, check, list_agents, run_sync
from aether_orchestra._cli import main
from aether_orchestra._providers.catalog import PROVIDERS
from aether_orchestra._settings.default_model import CHOICES
from support.project import SERVER
from support.repository import git


@pytest.fixture
def root(tmp_path):
    (folder := tmp_path / "it's my $project é").mkdir()
    return folder


def init(root, *arguments, code=0):
    result = CliRunner().invoke(main, ["init", "--dir", str(root), *arguments])
    assert result.exit_code == code, result.output
    return result.output


@pytest.mark.parametrize("provider", CHOICES)
def test_the_starter_uses_the_key_that_is_set_and_passes_check(root, provider, monkeypatch):
    monkeypatch.setenv(PROVIDERS[provider].key_variable, "the-secret")
    assert "the-secret" not in init(root)
    assert check(root) == []
    assert {each.model.partition(":")[0] for each in list_agents(root)} == {provider}


def test_only_the_builder_can_change_anything(root, model):
    init(root, "--model", "lab:m")
    (root / "AGENTS.md").write_text("House rules.")
    providers = {"lab": {"url": f"{model.url}/v1"}}
    (root / ".aether/orchestra.json").write_text(json.dumps({"providers": providers}))
    names = ("explorer", "reviewer", "builder")
    outcomes = run_sync([Job(name, name) for name in names], root=root)
    assert [outcome.reason for outcome in outcomes] == ["done"] * 3
    for seen in model.requests:
        risky = {f"coding__{name}" for name in ("bash", "write_file", "edit_file", "web_fetch")}
        assert risky & set(seen.tools) == (risky if seen.prompt.startswith("builder") else set())
        assert "coding__grep" in seen.tools
        assert "House rules." in seen.system


def test_the_starter_has_only_keys_that_aether_accepts(root):
    assert "No key is set" in init(root)
    settings = json.loads((root / ".aether/settings.json").read_text())
    assert set(settings) == {"agents", "mcps"}
    needed = {"name", "description", "model", "userInvocable", "agentInvocable", "prompts"}
    assert [set(each) - {"tools"} for each in settings["agents"]] == [needed] * 3


def test_nothing_is_overwritten(root):
    (root / ".aether").mkdir()
    (path := root / ".aether/settings.json").write_text("{ mine")
    output = init(root)
    assert "already exists" in output
    assert "aether-orchestra install HOST" in output
    assert path.read_text() == "{ mine"
    path.unlink()
    path.symlink_to(root / "elsewhere")
    init(root)
    assert not (root / "elsewhere").exists()


def test_bad_usage_writes_nothing(root):
    assert "not a directory" in init(root / "absent", code=2)
    assert "provider:model" in init(root, "--model", "big", code=2)
    assert list(root.iterdir()) == []
    (root / ".aether").touch()
    assert "Cannot write" in init(root, code=2)


def test_it_says_when_the_starter_ends_an_unasked_import(root):
    (root / ".claude/agents").mkdir(parents=True)
    (root / ".claude/agents/old.md").write_text("---\ndescription: Old.\n---\nHello.")
    assert "no longer imported unasked: old." in init(root)


def test_aethers_entry_names_the_server_and_the_project(root):
    printed = json.loads(init(root).strip().splitlines()[-1])
    entry = {"command": SERVER, "args": ["--project-root", str(root)]}
    path = root / ".aether/settings.json"
    settings = json.loads(path.read_text()) | {"mcps": [printed]}
    path.write_text(json.dumps(settings))
    [server] = list_agents(root)[0].servers
    assert {"command": server.command, "args": list(server.args)} == entry


@pytest.mark.parametrize(
    ("contents", "command"),
    [
        (
            {"tests/test_a.py": "", ".venv/bin/pytest": "", ".venv/bin/python": ""},
            ".venv/bin/python -m pytest -q",
        ),
        ({"tests/test_a.py": "class A(TestCase)"}, "python3 -m unittest discover -s tests"),
        ({"package.json": '\ufeff{"scripts": {"test": "jest"}}'}, "npm test"),
        ({"package.json": '{"scripts": {"test": "echo no test specified"}}'}, None),
        ({"package.json": "[", "Cargo.toml": ""}, None),  # cargo is not installed
    ],
)
def test_the_builder_gets_a_worktree_and_the_projects_tests(
    root, tmp_path, monkeypatch, contents, command
):
    for name, text in contents.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
        (root / name).chmod(0o755)
    git(root, "init", "-q")
    (programs := tmp_path / "programs").mkdir()
    for name in ("python3", "npm"):
        (programs / name).touch(0o755)
    monkeypatch.setenv("PATH", str(programs))
    monkeypatch.delenv("AETHER_ORCHESTRA_TRUST")
    init(root)
    builder = list_agents(root)[-1]
    options = json.loads((root / ".aether/orchestra.json").read_text())
    assert (builder.isolation, options.get("checks", {}).get(builder.check)) == (
        "worktree",
        command,
    )
    assert not any("approval" in each.message for each in check(root))
