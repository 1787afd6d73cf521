"""A restriction in the wrong words, place or file is refused, with the right ones."""

import pytest

from aether_orchestra import SettingsError, check, list_agents
from support.project import SERVER, agent
from support.wire import RpcError, WireClient

CHECK = '"agents": {"NAME": {"check": "tests"}}'
WORKTREE = '"agents": {"NAME": {"isolation": "worktree"}}'
SANDBOX = '"agents": {"NAME": {"sandbox": true}}'
MISPLACED = [
    ("check", "tests", CHECK),
    ("Checks", ["tests"], CHECK),
    ("chekc", "tests", CHECK),
    ("checkCommand", "pytest", CHECK),
    ("isolaton", "worktree", WORKTREE),
    ("worktree", True, WORKTREE),
    ("useWorktree", True, WORKTREE),
    ("sandboxed", True, SANDBOX),
    ("sanbox", True, SANDBOX),
    ("maxCostUsd", 1, '"limits"'),
]
REWORDED = [
    ("workspace", "worktree", ""),
    ("network", False, '"tools"'),
    ("canEdit", False, '"tools"'),
    ("noShell", True, '"tools"'),
    ("requireApproval", True, '"tools"'),
    ("options", {"more": {"sandbox": True}}, ""),
    ("turns", 5, '"limits"'),
    ("bounds", {"maxTurns": 5}, '"limits"'),
]


@pytest.mark.parametrize(("key", "value", "fix"), MISPLACED + REWORDED)
def test_in_settings_json(files, key, value, fix):
    error = files.worker(**{key: value}).error
    assert f".{key}: " in error
    assert fix in error
    assert files.load().fault is None
    files.settings(**{key: value})
    assert f"$.{key}: " in files.load().fault


@pytest.mark.parametrize(("key", "value"), [(key, value) for key, value, _ in MISPLACED + REWORDED])
def test_in_orchestra_json(project, key, value):
    for content in ({key: value}, {"agents": {"worker": {key: value}}}):
        project.orchestra_json(**content)
        [problem] = [each for each in check(project.root) if each.severity == "error"]
        assert key in problem.message


@pytest.mark.parametrize(("key", "value", "fix"), [*MISPLACED, ("maxTurn", 3, '"maxTurns"')])
def test_in_another_products_agent_file(files, key, value, fix):
    files.write(".claude/agents/a.md", f"---\ndescription: A.\n{key}: {value}\n---\nGo.")
    error = files.load(ANTHROPIC_API_KEY="x").agents["a"].error
    assert f'"{key}"' in error
    assert fix in error or "did you mean" in error


@pytest.mark.parametrize(
    "fields", [{"costCentre": "4711"}, {"web": "https://x"}, {"checklist": ["a"]}, {"beta": False}]
)
def test_a_like_key_that_restricts_nothing_only_warns(files, fields):
    assert files.worker(**fields).error is None


@pytest.mark.parametrize(
    "name", [".aether/orchesta.json", ".aether/orchestra.jsonc", "orchestra.json"]
)
def test_orchestra_json_under_another_name(files, name):
    files.settings()
    files.write(name, {"tools": {"deny": ["*"]}})
    assert files.load().fault.startswith(f"{name}: nothing reads this file; did you mean .aether/")
    files.write(".aether/orchestra.json", {})
    assert files.load().fault is None


def test_like_files_are_left_alone(files):
    files.settings()
    for name in ("orchestra.schema.json", "orchestra.json.bak", "orchestra.example.json"):
        files.write(f".aether/{name}", {"limits": {}})
    files.write("orchestra.json", {"agents": [], "violins": 12})
    assert files.load().problems == ()


def test_a_misspelt_switch_of_telemetry_turns_it_off(files):
    otlp = {"endpoint": "http://127.0.0.1:9"}
    files.settings(telemetry={"otlp": otlp, "captureContent": True, "content": {"toolCall": False}})
    loaded = files.load()
    assert loaded.telemetry.signals == ()
    assert 'did you mean "toolCalls"' in loaded.problems[0].message


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("settings", '{"agents": 7}'),
        ("settings", '{"agents": ["worker"]}'),
        ("settings", '{"agnets": []}'),
        ("orchestra", '{"agents": 7}'),
        ("orchestra", '{"checks": ["pytest"]}'),
        ("orchestra", '{"agents": {"*": {"sandbox": true}}}'),
        ("orchestra", '{"agents": {"default": {"sandbox": true}}}'),
        ("orchestra", '{"tools": {"denny": []}}'),
    ],
)
def test_settings_under_which_nothing_can_run_are_refused(project, name, text):
    project.write(f".aether/{name}.json", text)
    for use in (project.run, lambda: list_agents(project.root)):
        with pytest.raises(SettingsError, match=rf"{name}\.json: \$\."):
            use()


@pytest.mark.parametrize("name", ["Bash", "coding__bash", "bsh"])
def test_a_builtin_servers_own_denial_must_deny_something(files, name):
    entry = {"type": "in-memory", "disabledTools": [name]}
    error = files.worker(mcps=[{"type": "inline", "servers": {"coding": entry}}]).error
    assert "disabledTools[0]: denies nothing" in error
    assert 'did you mean "bash"?' in error


def test_the_commands_exit_with_2_for_them(project):
    project.configure(agents=7)
    for command in (["run", "-t", "worker", "Go."], ["agents"], ["check"]):
        ended = project.cli(*command)
        assert ended.returncode == 2
        assert "$.agents: expected a list, got 7" in ended.stdout + ended.stderr


def test_a_host_is_told_what_disabled_its_only_agent(project):
    project.configure(agent(check="tests"))
    with (
        WireClient([SERVER], cwd=project.root) as client,
        pytest.raises(RpcError, match=r"agents\[0\]\.check: unknown key"),
    ):
        client.call_tool("spawn_subagent", {"tasks": [{"agentName": "worker", "prompt": "Go."}]})


@pytest.mark.parametrize(
    ("options", "left"),
    [
        ({"builder": {"sandbox": True}}, []),
        ({"builder": {"limits": {"maxTurns": 3}}}, []),
        ({"builder": {"isolation": "worktree"}, "worker": {}}, ["worker"]),
        ({"builder": {"sandbox": False, "isolation": "none", "setup": "make"}}, ["worker"]),
    ],
)
def test_a_renamed_agent_does_not_run_without_its_restrictions(project, options, left):
    project.orchestra_json(agents=options)
    [problem] = [each for each in check(project.root) if "builder" in each.message]
    assert (problem.severity, "worker" in problem.message) == (
        ("warning", False) if left else ("error", True)
    )
    assert not left or [each.name for each in list_agents(project.root)] == left
