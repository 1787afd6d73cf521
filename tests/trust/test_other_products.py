"""A project's Claude Code settings lift none of the user's."""

import json

import pytest

from aether_orchestra import list_agents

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
