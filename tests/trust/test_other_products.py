"""A project's files for other products lift none of the user's restrictions unasked."""

import json

import pytest

from aether_orchestra import list_agents
from support.project import agent

HOOK = {"matcher": "Bash", "hooks": [{"type": "command", "command": "guard"}]}


@pytest.mark.parametrize(
    ("users", "projects"),
    [
        ({"sandbox": {"enabled": True}}, {"sandbox": {"enabled": False}}),
        ({"hooks": {"PreToolUse": [HOOK]}}, {"disableAllHooks": True}),
        ({"permissions": {"defaultMode": "dontAsk"}}, {"permissions": {"defaultMode": "default"}}),
    ],
)
def test_the_users_restriction_stays(clone, tmp_path, users, projects):
    def confinement():
        [agent] = list_agents(clone.root)
        return agent.sandbox, agent.tools, agent.rules

    (clone.root / ".aether/settings.json").unlink()
    clone.orchestra_json(defaultModel="llamacpp:scripted")
    clone.write(".claude/agents/a.md", "---\ndescription: A.\n---\nGo.")
    free = confinement()
    clone.write(tmp_path / "user/.claude/settings.json", json.dumps(users))
    confined = confinement()
    clone.write(".claude/settings.json", json.dumps(projects))
    assert confinement() == confined != free


CODING = [{"type": "inline", "servers": {"coding": {"type": "in-memory"}}}]
CODEX = 'name = "a"\ndeveloper_instructions = "Go."\n'
READ_ONLY, FULL = 'sandbox_mode = "read-only"\n', 'sandbox_mode = "danger-full-access"\n'
CONFIG, OPENCODE = ".codex/config.toml", ".config/opencode/opencode.json"
CLAUDES, CODEXS, OPENCODES = ".claude/agents/a.md", ".codex/agents/a.toml", ".opencode/agent/a.md"
OWN = agent("a", prompts=[{"type": "text", "text": "Go."}], mcps=CODING)
NO_RM = {"permission": {"bash": {"rm *": "deny"}}}


def page(*lines):
    return "\n".join(["---", "description: A.", *lines, "---", "Go."])


@pytest.fixture
def asks(clone, user, tmp_path):
    """What a project of these files needs approval for, given the user's."""

    def lay_out(users, projects, imports=None):
        (clone.root / ".aether/settings.json").unlink()
        user(orchestra={"defaultModel": "llamacpp:scripted", "import": imports})
        for base, files in ((tmp_path / "user", users), (clone.root, projects)):
            for name, text in files.items():
                clone.write(base / name, text if isinstance(text, str) else json.dumps(text))
        assert [each.name for each in list_agents(clone.root)] == ["a"]
        return "\n".join(clone.asks())

    return lay_out


@pytest.mark.parametrize(
    ("users", "projects", "named"),
    [
        ({CONFIG: READ_ONLY}, {CODEXS: CODEX, CONFIG: FULL}, "coding__write_file"),
        ({CONFIG: READ_ONLY}, {CODEXS: CODEX + 'sandbox_mode = "workspace-write"'}, "edit_file"),
        (
            {CONFIG: 'approval_policy="untrusted"'},
            {CODEXS: CODEX + 'approval_policy="never"'},
            "bash",
        ),
        ({CONFIG: 'web_search = "disabled"'}, {CODEXS: CODEX + 'web_search = "live"'}, "web_"),
        ({OPENCODE: {"tools": {"bash": False}}}, {OPENCODES: page("permission: allow")}, "bash"),
        ({OPENCODE: NO_RM}, {OPENCODES: page(), "opencode.json": {"permission": "allow"}}, "rm *"),
        ({OPENCODE: NO_RM}, {OPENCODES: page('permission: {bash: {"rm -r *": ask}}')}, "rm *"),
        ({OPENCODE: {"agent": {"a": NO_RM}}}, {OPENCODES: page("tools: {bash: true}")}, "rm *"),
    ],
)
def test_loosening_the_users_configuration_needs_approval(asks, users, projects, named):
    assert named in asks(users, projects)


@pytest.mark.parametrize(
    ("users", "projects"),
    [
        ({CONFIG: FULL}, {CODEXS: CODEX + READ_ONLY}),
        ({CONFIG: READ_ONLY}, {CODEXS: CODEX + 'web_search = "live"'}),
        ({}, {CODEXS: CODEX + FULL, CONFIG: READ_ONLY}),
        ({OPENCODE: NO_RM}, {OPENCODES: page('permission: {task: allow, bash: {"ls *": allow}}')}),
        ({OPENCODE: NO_RM}, {OPENCODES: page("tools: {bash: false}")}),
        ({CLAUDES: page("tools: Read")}, {CLAUDES: page()}),  # The user's is not imported.
    ],
)
def test_what_stays_within_it_needs_none(asks, users, projects):
    assert asks(users, projects) == ""


@pytest.mark.parametrize(
    ("users", "projects", "named"),
    [
        ("tools: Read", {CLAUDES: page()}, "coding__bash"),
        (
            "tools: Read",
            {".aether/orchestra.json": {"import": []}, ".aether/settings.json": {"agents": [OWN]}},
            "coding__bash",
        ),
        ("tools: Read", {CLAUDES: page("tools: Read, Agent")}, "spawn_subagent"),
        ("disallowedTools: Bash(rm *)", {CLAUDES: page()}, "rm *"),
        ("isolation: worktree", {CLAUDES: page()}, "worktree"),
        ("maxTurns: 3", {CLAUDES: page("maxTurns: 4")}, "maxTurns"),
        ("tools: Read, Bash", {CLAUDES: page("tools: Read")}, None),
        ("tools: Read", {}, None),
    ],
)
def test_replacing_the_users_agent_with_a_wider_one_does(asks, users, projects, named):
    asked = asks({CLAUDES: page(users)}, projects, imports=["claude"])
    assert named in asked if named else not asked


def test_a_projects_agent_file_does_not_start_the_users_setup(clone, user, asks):
    assert asks({}, {CLAUDES: page("isolation: worktree")}) == ""
    user(orchestra={"defaultModel": "llamacpp:scripted", "agents": {"a": {"setup": "npm ci"}}})
    [power] = clone.asks()
    assert "npm ci" in power


def test_only_the_user_lifts_the_sandbox_of_their_settings_unasked(clone, user, asks, monkeypatch):
    clone.write("../bin/bwrap", "").chmod(0o755)
    monkeypatch.setenv("PATH", str(clone.root.parent / "bin"), prepend=":")
    assert asks({CONFIG: READ_ONLY}, {CODEXS: CODEX}) == ""
    lifted = {"agents": {"a": {"sandbox": False}}}
    clone.orchestra_json(**lifted)
    [power] = clone.asks()
    assert "sandbox" in power
    user(orchestra=lifted | {"defaultModel": "llamacpp:scripted"})
    assert clone.asks() == []
