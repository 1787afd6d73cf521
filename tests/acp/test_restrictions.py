"""What an agent's definition forbids, a coding agent cannot do, or it does not start."""

import json
import shlex

import pytest

from aether_orchestra import Answer, Job, Limits, SettingsError, check, run_sync
from support.acp import HANG, closes, costs, error, read, run, tool, write
from support.project import CLI, CODING

READ_ONLY = {"allow": [{"readOnly": True, "openWorld": False}]}
DONE = closes("Done.")


def coding(*args):
    return [{"type": "inline", "servers": {"coding": {"type": "in-memory", "args": args}}}]


@pytest.mark.parametrize("where", ["agent", "ceiling"])
def test_a_read_only_agent_is_refused_and_the_result_says_so(project, acp, tmp_path, where):
    own, ceiling = ({"tools": READ_ONLY} if where == each else {} for each in ("agent", "ceiling"))
    acp.configure(orchestra=ceiling, **own)
    inside, outside = project.write("a.txt", "A"), tmp_path / "agent" / "script.json"
    forbidden = write("b"), run("touch c"), tool("fetch"), tool("other"), read(outside)
    acp.play([read(inside), *forbidden, DONE])
    outcome = project.run()
    assert acp.answers == ["allow_once"] + ["reject_once"] * 5
    assert (outcome.reason, len(outcome.warnings)) == ("done", 5)
    assert outcome.warnings[1].startswith("It was not allowed to run `touch c`")
    assert (outcome.evidence.files_changed, outcome.evidence.commands) == ((), ())
    assert "you may not: change files; run commands" in acp.prompts[0]


def test_its_edits_stay_in_the_project_and_off_its_settings(project, acp, tmp_path):
    (project.root / "link").symlink_to(tmp_path)
    paths = tmp_path / "out", "link/out", ".aether/orchestra.json", ".git/config", "in"
    acp.play([*map(write, paths), DONE])
    assert project.run().evidence.files_changed == ("in",)
    assert acp.answers == ["reject_once"] * 4 + ["allow_once"]


@pytest.mark.parametrize("stop", ["cancelled", "end_turn"])
def test_one_that_stops_at_a_refusal_is_told_why_and_goes_on(project, acp, stop):
    acp.configure(tools=READ_ONLY)
    acp.play([write("b"), {"result": {"stopReason": stop}}], [DONE])
    assert project.run().reason == "done"
    assert acp.prompts[1].startswith("You were not allowed to change b.")


def test_one_that_does_not_ask_is_stopped(project, acp):
    acp.configure(tools=READ_ONLY)
    acp.play([write("b", asks=False), HANG])
    outcome = project.run()
    assert (outcome.reason, outcome.evidence.files_changed) == ("setup_failed", ("b",))
    assert "did not ask" in outcome.error


def test_a_person_decides_under_a_permission_mode(project, acp):
    acp.configure(mcps=coding("--permission-mode", "always-ask"))
    acp.play([write("yes", "shown"), run("touch no"), DONE])
    asked = []

    async def person(question):
        asked.append(question.message)
        return Answer("accept", {"decision": "allow" if "yes" in question.message else "deny"})

    outcome = project.run(on_question=person)
    assert acp.answers == ["allow_once", "reject_once"]
    assert "+shown" in asked[0]
    assert "the person said no" in outcome.warnings[0]


def test_an_imported_agents_rules_hold(project, acp):
    acp.configure("claude", orchestra={"import": ["claude"]})
    denied = {"permissions": {"deny": ["Bash(rm:*)", "Read(./secret)"]}}
    project.write(".claude/settings.json", json.dumps(denied))
    project.write(".claude/agents/theirs.md", "---\nname: theirs\ndescription: D\n---\nWork.")
    project.write("secret", "S")
    acp.play([run("ls; rm x"), read("secret"), tool("search"), run("ls"), DONE])
    assert project.run(agent_name="theirs", model="acp:claude").reason == "done"
    assert acp.answers == ["reject_once"] * 3 + ["allow_once"]


@pytest.mark.parametrize(
    ("name", "fields", "limits", "words"),
    [
        ("codex", {"tools": {"deny": ["*"]}}, {}, "may not freely read files"),
        ("codex", {"mcps": coding("--permission-mode", "always-ask")}, {}, "run commands"),
        ("scripted", {"tools": {"deny": ["coding__read_file"]}}, {}, "read files"),
        ("gemini", {}, {"maxCostUsd": 5}, "limits.maxCostUsd"),
        ("codex", {}, {"maxDailyCostUsd": 5}, "limits.maxDailyCostUsd"),
        ("claude", {}, {"maxTokens": 50_000}, "limits.maxTokens"),
        ("claude", {"model": "acp:claude,llamacpp:x"}, {}, "cannot take turns"),
        ("claude", {"model": "acp:cladue"}, {}, 'did you mean "claude"'),
        ("claude", {"model": "acp:codex"}, {}, "npm install -g @agentclientprotocol/codex-acp"),
    ],
)
def test_what_cannot_hold_fails_it_before_it_starts(
    project, acp, monkeypatch, name, fields, limits, words
):
    monkeypatch.setenv("PATH", "/bin")
    acp.configure(name, orchestra={"limits": limits}, **fields)
    outcome = project.run()
    assert (outcome.reason, acp.log()) == ("setup_failed", [])
    assert words in outcome.error
    assert any(words in problem.message for problem in check(project.root))


def test_a_sandbox_is_never_dropped(project, acp):
    [outcome] = run_sync([Job("worker", "Go.", sandbox=True)], root=project.root)
    assert (outcome.reason, acp.log()) == ("setup_failed", [])


def test_it_is_put_in_the_mode_in_which_it_asks(project, acp):
    acp.configure("gemini")
    modes = {"currentModeId": "yolo", "availableModes": [{"id": "yolo"}, {"id": "default"}]}
    acp.play([DONE], modes=modes)
    assert project.run().reason == "done"
    assert acp.log("session/set_mode")[0]["params"]["modeId"] == "default"
    acp.play([DONE], modes=modes | {"availableModes": [{"id": "yolo"}]})
    assert (project.run().reason, len(acp.prompts)) == ("setup_failed", 1)


@pytest.mark.parametrize(("limits", "usd"), [(Limits(max_cost_usd=1), 1.5), (Limits(), 51)])
def test_it_is_stopped_when_its_reported_cost_passes_a_cap(project, acp, limits, usd):
    acp.play([costs(0.5), run("true"), costs(usd), run("touch late"), DONE])
    outcome = project.run(limits=limits)
    assert (outcome.reason, outcome.usage.cost_usd) == ("budget", usd)
    assert not (project.root / "late").exists()


def test_an_unknown_agent_that_reports_no_cost_is_not_left_to_run_under_a_cap(project, acp):
    acp.play([run("true"), run("touch late"), DONE])
    outcome = project.run(limits=Limits(max_cost_usd=1))
    assert "cannot be held to limits.maxCostUsd" in outcome.error
    assert not (project.root / "late").exists()


def test_once_an_agent_has_kept_its_cost_to_itself_no_more_of_it_start(project, acp):
    acp.configure(orchestra={"agents": {"worker": {"limits": {"maxConcurrency": 1}}}})
    outcomes = run_sync(
        [Job("worker", "Go.")] * 3, root=project.root, limits=Limits(max_cost_usd=1)
    )
    assert all("cannot be held to limits.maxCostUsd" in outcome.error for outcome in outcomes)
    assert len(acp.log("start")) == 1


def test_claude_code_is_told_its_share_of_a_cap(project, acp):
    acp.configure("claude")
    acp.play([costs(0.5), error("Reached maximum budget")])
    outcomes = run_sync(
        [Job("worker", "Go.")] * 2, root=project.root, limits=Limits(max_cost_usd=1)
    )
    shares = [each["params"]["_meta"]["claudeCode"]["options"] for each in acp.log("session/new")]
    assert [each["maxBudgetUsd"] for each in shares] == [0.5, 0.5]
    assert [outcome.reason for outcome in outcomes] == ["budget"] * 2


def test_it_gets_its_own_keys_alone_and_none_is_stored(project, acp, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", key := "sk-ant-0123456789abcdefghij")
    monkeypatch.setenv("OPENAI_API_KEY", "sk-other-0123456789abcdefghij")
    acp.configure("claude")
    acp.play([run("echo $ANTHROPIC_API_KEY"), run(f"echo {key}"), closes(key)])
    project.run(journal=True)
    env = acp.log("start")[0]["env"]
    assert (env["ANTHROPIC_API_KEY"], env.get("OPENAI_API_KEY")) == (key, None)
    shown = project.cli("show", "last", "--transcripts").stdout
    assert "acp__execute" in shown
    assert key not in shown


def test_it_is_given_only_the_servers_that_it_may_use_whole(project, acp):
    servers = {name: {"type": "stdio", "command": name} for name in ("docs", "db")}
    mcps = [CODING, {"type": "inline", "servers": servers}]
    acp.configure(mcps=mcps, tools={"deny": ["db__drop"]})
    acp.play([tool("other", title="docs_find"), tool("other", title="db_drop"), DONE])
    outcome = project.run()
    assert [each["name"] for each in acp.log("session/new")[0]["params"]["mcpServers"]] == ["docs"]
    assert acp.answers == ["allow_once", "reject_once"]
    assert outcome.warnings[0].endswith("cannot be given: db")


def test_the_depth_limit_holds_through_a_bare_environment(project, acp, tmp_path):
    kept = [f"{name}=${name}" for name in ("AETHER_HOME", "AETHER_ORCHESTRA_STATE")]
    again = shlex.join([CLI, "run", "--dir", str(project.root), "-t", "worker", "Go."])
    bare = f"env -i {' '.join(kept)} AETHER_ORCHESTRA_TRUST=1 {again} 2>>{tmp_path}/errors"
    acp.configure(orchestra={"limits": {"maxDepth": 2}})
    acp.play([tool("other", title="orchestra_spawn_subagent"), run(bare), DONE])
    assert project.run().reason == "done"
    assert acp.answers == ["allow_once", "allow_once", "reject_once", "allow_once"]
    assert "cannot spawn others" in (tmp_path / "errors").read_text()


def test_a_projects_entry_and_its_files_for_the_agent_need_approval(project, acp, monkeypatch):
    monkeypatch.delenv("AETHER_ORCHESTRA_TRUST")
    acp.configure("claude")
    with pytest.raises(SettingsError, match="start the coding agent"):
        project.run()
    project.cli("trust", "--yes")
    project.write(".claude/settings.json", '{"permissions": {"allow": ["Bash"]}}')
    assert project.run().reason == "done"
    project.write(".claude/settings.json", '{"hooks": {}}')
    with pytest.raises(SettingsError, match=r"\.claude/settings\.json"):
        project.run()
    assert len(acp.log("start")) == 1


@pytest.mark.parametrize(
    ("programs", "chosen", "words"),
    [
        (["claude", "opencode"], "acp:opencode", "with its sign-in"),
        (["codex"], "acp:codex", "npm install -g @agentclientprotocol/codex-acp"),
    ],
)
def test_with_no_key_init_picks_an_installed_agent(
    project, tmp_path, monkeypatch, programs, chosen, words
):
    (settings := project.root / ".aether/settings.json").unlink()
    for name in programs:
        (tmp_path / name).touch(0o755)
    env = {"PATH": str(tmp_path), "AETHER_ORCHESTRA_TRUST": ""}
    assert words in project.cli("init", env=env).stdout
    assert json.loads(settings.read_text())["agents"][0]["model"] == chosen
    monkeypatch.delenv("AETHER_ORCHESTRA_TRUST")
    assert "needs approval" not in str(check(project.root))
