"""A mistake costs as little as it can, and never grants anything."""

import re

import pytest

from aether_orchestra import SettingsError, check, list_agents
from support.project import CODING, agent

DENY = {"deny": ["coding__bash"]}


def server(**fields):
    return {"mcps": [{"type": "inline", "servers": {"db": {"command": "db"} | fields}}]}


def deny(matcher):
    return {"tools": {"deny": [matcher]}}


def disabled(loaded):
    return [name for name, found in loaded.agents.items() if found.error]


@pytest.mark.parametrize(
    ("fields", "place", "fix"),
    [
        *(({key: DENY}, f".{key}", '"tools"') for key in ("tool", "Tools", "tolos", "filter")),
        *(
            ({key: ["Bash"]}, f".{key}", '"tools"')
            for key in ("deny", "allow", "allowedTools", "disallowed_tools", "permissions", "dney")
        ),
        ({"without": ["coding__bash"]}, ".without", '"tools"'),
        ({"readOnly": True}, ".readOnly", '"tools"'),
        ({"mode": "read-only"}, ".mode", '"tools"'),
        ({"disabled": True}, ".disabled", "cannot safely be ignored"),
        ({"modelSettings": {"tools": DENY}}, ".modelSettings.tools", "each agent"),
        ({"tools": {"denny": []}}, ".tools.denny", '"deny"'),
        ({"tools": {"only": []}}, ".tools.only", '"allow", "deny"'),
        ({"tools": ["coding__grep"]}, ".tools", '{"allow"'),
        ({"tools": None}, ".tools", "got null"),
        ({"tools": {"allow": None}}, ".tools.allow", "a list"),
        ({"tools": {"deny": "coding__bash"}}, ".tools.deny", "[...]"),
        ({"tools": {"allow": [{"readonly": True}]}}, ".tools.allow[0].readonly", '"readOnly"'),
        (deny({"destructiveHint": True}), ".tools.deny[0].destructiveHint", '"destructive"'),
        (deny({"destructive": "true"}), ".tools.deny[0].destructive", "true or false"),
        *(
            (deny(matcher), ".tools.deny[0]", fix)
            for matcher, fix in [
                ({}, "name a hint"),
                (7, "a tool's name"),
                ("", "non-empty"),
                ("*__bash", "only at the end"),
                ("coding", '"coding__*"'),
                ("coding__write", '"coding__write_file"'),
                ("coding__shell", "has no tool"),
                ("coding__bash, coding__grep", "one name in each"),
                ("coding__bash ", "one name in each"),
                *(
                    (name, '"coding__bash"')
                    for name in ("bash", "Bash", "bash*", "coding_bash", "coding.bash")
                ),
                *(
                    (name, '"coding__bash"')
                    for name in ("codng__bash", "Coding__bash", "coding__bsh", "mcp__coding__bash")
                ),
            ]
        ),
        *(({key: ["a.json"]}, f".{key}", '"mcps"') for key in ("mcp", "MCPs", "mcp_servers")),
        ({"servers": {}}, ".servers", '"mcps"'),
        ({"mcps": "a.json"}, ".mcps", "[...]"),
        ({"mcps": None}, ".mcps", "a list"),
        ({"mcps": [CODING], "mcpServers": []}, ".mcpServers", "keep one"),
        ({"mcpServers": {"db": {}}}, ".mcpServers", '"inline"'),
        ({"mcps": [CODING | {"tools": DENY}]}, ".mcps[0].tools", "each agent"),
        (server(deniedTools=["drop"]), ".mcps[0].servers.db.deniedTools", "each agent"),
        (server(enable=False), ".mcps[0].servers.db.enable", "cannot safely be ignored"),
        (server(args="--read-only"), ".mcps[0].servers.db.args", "[...]"),
        (server(type="stdoi"), ".mcps[0].servers.db.type", 'mean "stdio"'),
        ({"maxTurns": 3}, ".maxTurns", "orchestra.json"),
        ({"limits": {"maxTurns": 3}}, ".limits", "orchestra.json"),
        ({"modelSettings": {"max_tokens": 3}}, ".modelSettings.max_tokens", '"maxTokens"'),
        ({"modelSetings": {"maxTokens": 3}}, ".modelSetings", '"modelSettings"'),
        ({"providers": {"llamacpp": {"baseUrl": "x"}}}, ".providers.llamacpp.baseUrl", '"url"'),
        ({"provider": {"llamacpp": {"url": "x"}}}, ".provider", '"providers"'),
        *(({"model": model}, ".model", '"provider:model"') for model in ("x", "a:", "a:b,", 5)),
        ({"description": " "}, ".description", "non-empty"),
        ({"agentInvocable": "true"}, ".agentInvocable", "true or false"),
        ({"agentInvocable": False}, "", '"agentInvocable": true'),
        ({"reasoningEffort": "hihg"}, ".reasoningEffort", 'mean "high"'),
        ({"contextWindow": True}, ".contextWindow", "whole number"),
        ({"prompts": ["gone.md"]}, ".prompts[0]", "no file gone.md"),
        ({"prompts": ["settings.json"]}, ".prompts[0]", '".aether/settings.json"'),
        ({"prompts": ["$UNSET"]}, ".prompts[0]", "UNSET is not set"),
        ({"prompts": [{"type": "glob", "pattern": "*.md"}]}, ".prompts[0].pattern", "no file"),
        ({"prompts": [{"type": "file", "path": "x", "optional": True}]}, ".prompts", "no prompt"),
    ],
)
def test_a_broken_agent_disables_only_itself(files, fields, place, fix):
    files.settings(agent("sound"), agent(**fields))
    loaded = files.load()
    broken = loaded.agents["worker"]
    assert disabled(loaded) == ["worker"]
    assert broken.error.startswith(f".aether/settings.json: $.agents[1]{place}: ")
    assert fix in broken.error
    assert not broken.tools.passes("coding__bash", {})
    assert [str(p) for p in loaded.problems] == [f'error: {broken.error} (disables "worker")']


@pytest.mark.parametrize(
    ("fields", "fix"),
    [
        ({"reasoningEfort": "high"}, '"reasoningEffort"'),
        ({"promts": ["a.md"]}, '"prompts"'),
        ({"colour": "red"}, "remove it"),
        ({"// tools": "none yet"}, "unknown key"),
        ({"modelSettings": {"temprature": 1}}, '"temperature"'),
        ({"mcp": ["a.json"], "mcps": [CODING]}, '"mcps"'),
        (server(timeout=60), "unknown key"),
        (server(deferTool=True), '"deferTools"'),
        ({"tools": {"allow": ["grep"]}}, '"coding__grep"'),
        ({"tools": {"allow": []}}, "allows every tool"),
    ],
)
def test_a_harmless_slip_only_warns(files, fields, fix):
    assert files.worker(**fields).error is None
    [problem] = files.load().problems
    assert problem.severity == "warning"
    assert fix in problem.message


@pytest.mark.parametrize("matcher", ["*", "cod*", "coding__lsp_*", "subagents__*", "github__push"])
def test_denying_what_is_absent_is_no_mistake(files, matcher):
    files.settings(agent(**deny(matcher)))
    assert files.load().problems == ()


def test_denying_the_old_proxy_tool_still_denies_what_was_behind_it(files):
    found = files.worker(**server(proxy=True), **deny("proxy__call_tool"))
    assert (found.error, found.tools.passes("db__drop", {})) == (None, False)


@pytest.mark.parametrize(
    "twice",
    [
        '"tools": {"deny": ["*"]}, "tools": {}',
        '"tools": {"deny": ["*"], "deny": []}',
        '"tools": {"allow": [{"readOnly": true, "readOnly": false}]}',
        '"mcps": [{"type": "inline", "servers": {}}], "mcps": []',
        '"mcps": [{"type": "inline", "servers": {"a": {"command": "a"}, "a": {"command": "b"}}}]',
        '"modelSettings": {"maxTokens": 1, "maxTokens": 9}',
    ],
)
def test_a_repeated_key_cannot_drop_a_restriction(files, twice):
    path = files.settings(agent("sound"), agent(here=0))
    path.write_text(path.read_text().replace('"here": 0', twice))
    loaded = files.load()
    assert disabled(loaded) == ["worker"]
    assert "written twice" in loaded.agents["worker"].error


@pytest.mark.parametrize(
    ("project", "victims"),
    [
        ({"tools": DENY}, ["heir", "own"]),
        ({"agentTools": DENY}, ["heir", "own"]),
        ({"limits": {"maxTurns": 1}}, ["heir", "own"]),
        ({"agnets": [agent("heir", tools=DENY)]}, ["heir", "own"]),
        ({"agent": [agent("heir", tools=DENY)]}, ["heir", "own"]),
        ({"agents": {"heir": {}}}, ["heir", "own"]),
        ({"agents": [{"Name": "heir"}]}, ["heir"]),
        ({"agents": [agent("heir", tool=DENY)]}, ["heir"]),
        ({"mcp": ["narrow.json"]}, ["heir"]),
        ({"mcps": ["gone.json"]}, ["heir"]),
        ({"mcps": [{"type": "file", "path": "bad.json", "optional": True}]}, ["heir"]),
        ({"mcps": ["filtered.json"]}, ["heir"]),
        ({"providers": {"llamacpp": {"ulr": "x"}}}, ["heir"]),
        ({"agents": [7, {"description": "Nameless."}]}, []),
    ],
)
def test_a_shared_mistake_disables_the_agents_that_it_reaches(files, project, victims):
    agents = [agent("heir"), agent("own", mcps=[CODING], model="ollama:x")]
    user = {"agents": agents, "mcps": [CODING], "prompts": [{"type": "text", "text": "x"}]}
    files.write(files.home / "settings.json", user)
    files.write("bad.json", "{")
    files.write("filtered.json", {"servers": {}, "tools": DENY})
    files.write(".aether/settings.json", project)
    loaded = files.load()
    assert disabled(loaded) == victims
    assert loaded.problems[0].severity == "error"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"limits": {"maxTurn": 3}}, 'did you mean "maxTurns"?'),
        ({"limits": {"spend": 3}}, "the limits are maxTurns"),
        ({"limits": {"maxTurns": "3"}}, '$.limits.maxTurns: expected a whole number, got "3"'),
        ({"limits": {"maxTurns": True}}, "got true"),
        ({"limits": {"maxTurns": 2.5}}, "got 2.5"),
        ({"limits": {"timeoutSeconds": 0}}, "$.limits.timeoutSeconds: must be a number above 0"),
        ({"limits": [3]}, "$.limits: expected an object"),
        ({"limts": {}}, 'did you mean "limits"?'),
        ({"maxTurns": 3}, 'under "limits"'),
        ('{"limits": {"maxTurns": 3}, "limits": {}}', "written twice"),
    ],
)
def test_a_broken_project_wide_limit_stops_everything(files, content, message):
    files.write(".aether/orchestra.json", content)
    with pytest.raises(SettingsError, match=rf"^\.aether/orchestra\.json: .*{re.escape(message)}"):
        files.load()


@pytest.mark.parametrize(
    ("content", "victims"),
    [
        ({"agents": {"worker": {"limits": {"maxTurn": 3}}}}, ["worker"]),
        ({"agents": {"worker": {"limits": {"maxTurns": 0}}}}, ["worker"]),
        ({"agents": {"worker": {"limit": {}}}}, ["worker"]),
        ({"agents": {"worker": {"maxTurns": 3}}}, ["worker"]),
        ({"agents": {"Worker": {"limits": {}}}}, ["worker"]),
        ({"agents": {"limits": {"maxTurns": 3}}}, ["sound", "worker"]),
        ({"agent": {"worker": {}}}, ["sound", "worker"]),
        ({"deny": ["coding__bash"]}, ["sound", "worker"]),
        ({"agents": {"stranger": {}}}, []),
        ({"colour": "red"}, []),
    ],
)
def test_other_mistakes_in_orchestra_json_cost_only_the_agents_concerned(files, content, victims):
    files.settings(agent("sound"), agent())
    files.write(".aether/orchestra.json", content)
    loaded = files.load()
    [problem] = loaded.problems
    assert disabled(loaded) == victims
    assert problem.severity == ("error" if victims else "warning")


def test_messages_never_quote_a_secret(files):
    for fields in ({"env": "KEY=hunter2"}, {"env": {"KEY": "${K:=hunter2}"}}):
        files.settings(agent(**server(**fields)))
        [problem] = files.load().problems
        assert "hunter2" not in problem.message


def test_a_disabled_agent_is_explained_and_never_reaches_a_model(project):
    project.configure(agent("sound"), agent(tools={"denny": ["coding__bash"]}))
    outcome = project.run()
    assert (outcome.reason, outcome.usage.turns) == ("setup_failed", 0)
    assert 'did you mean "deny"?' in outcome.error
    assert [found.name for found in list_agents(project.root)] == ["sound"]
    assert [problem.severity for problem in check(project.root)] == ["error"]


def test_a_broken_override_is_marked_even_for_agents_that_use_another_provider(files):
    files.settings(providers={"anthropic": {"url": 8080}})
    found = files.load().agents["worker"]
    assert found.error is None
    assert "$.providers.anthropic.url" in found.providers["anthropic"].error


def test_every_coding_tool_can_be_denied_by_name(project):
    names = ("read_file", "write_file", "edit_file", "bash", "grep", "find", "list_files")
    project.configure(agent(tools={"deny": [f"coding__{name}" for name in names]}))
    assert check(project.root) == []
