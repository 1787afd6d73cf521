"""Imported agents at work: when they load, what they may run, and what `check` says."""

import json
from contextlib import suppress

import pytest
import trio

from aether_orchestra import Job, SettingsError, check, list_agents, open_orchestra
from support.external import raw_server
from support.model_server import call, report, turns
from support.processes import is_alive, pids_in
from support.project import agent


def page(head="", body="Be brief."):
    return f"---\ndescription: Does it.\n{head}\n---\n{body}\n"


@pytest.fixture
def bare(project, model, tmp_path, monkeypatch):
    """No settings.json; the scripted model is the default."""
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    (project.root / ".aether/settings.json").unlink()
    ours = {"defaultModel": "lab:m", "providers": {"lab": {"url": f"{model.url}/v1"}}}
    project.options = lambda **more: project.orchestra_json(**ours | more)
    project.options()
    return project


def sources(project):
    return {each.name: each.source for each in list_agents(project.root)}


def test_an_imported_agent_runs_with_its_tools_and_none_of_its_commands(bare, model):
    bare.options(**{"import": ["claude"]})
    hooks = "hooks:\n  Stop:\n    - hooks:\n        - {type: command, command: touch ran}"
    bare.write(".claude/agents/a.md", page(f"tools: Read, Grep\n{hooks}", "See !`touch ran`."))
    model.script = turns(call("coding__bash", command="touch ran"), report("done"))
    assert bare.run(agent_name="a").reason == "done"
    assert sorted(model.requests[0].tools) == ["coding__grep", "coding__read_file"]
    assert model.requests[0].system.startswith("See !`touch ran`.")
    assert not (bare.root / "ran").exists()


def test_inline_servers_start_only_when_import_is_asked_for(bare):
    server = "mcpServers:\n  - own:\n      command: touch\n      args: [started]"
    bare.write(".claude/agents/a.md", page(server))
    outcome = bare.run(agent_name="a")
    assert outcome.reason == "done"
    assert 'only if "import" is set' in outcome.warnings[0]
    assert not (bare.root / "started").exists()
    bare.options(**{"import": ["claude"]})
    check(bare.root)
    assert not (bare.root / "started").exists()
    bare.run(agent_name="a")
    assert (bare.root / "started").exists()


def test_each_child_has_its_own_copy_of_a_server_that_the_agent_defines(bare, model):
    bare.options(**{"import": ["claude"]})
    bare.write(".claude/agents/a.md", page(f"mcpServers:\n  - ext: {json.dumps(raw_server())}"))
    model.script = turns(call("ext__echo"), report("done"))

    async def run_two():
        async with open_orchestra(bare.root) as orchestra:
            await orchestra.run([Job("a", "Go.")] * 2)
            return [pid for pid in pids_in(bare.root / "starts") if is_alive(pid)]

    assert trio.run(run_two) == []
    assert len(set(pids_in(bare.root / "calls"))) == 2


@pytest.mark.parametrize(
    ("path", "given"),
    [
        (".claude/agents/a.md", {"CLAUDE.md", "docs/style.md"}),
        (".opencode/agents/a.md", {"AGENTS.md"}),
        (".gemini/agents/a.md", {"AGENTS.md"}),
        (".github/agents/a.md", {"AGENTS.md", ".github/copilot-instructions.md"}),
    ],
)
def test_an_agent_gets_the_instructions_that_its_product_would_give(bare, model, path, given):
    names = {"CLAUDE.md", "AGENTS.md", "docs/style.md", ".github/copilot-instructions.md"}
    for name in names:
        bare.write(
            name, f"\ufeffText of {name}.\r\nSee @docs/style.md, @CLAUDE.md and `@AGENTS.md`."
        )
    bare.write(path, page())
    bare.run(agent_name="a")
    assert {name for name in names if f"Text of {name}" in model.requests[0].system} == given


def test_instructions_run_nothing_and_reach_nothing_that_is_closed(bare, model):
    bare.write(".claude/agents/a.md", page("disallowedTools: Read(*.key)"))
    (bare.root / "CLAUDE.local.md").symlink_to(bare.write("../outside.md", "PRIVATE"))
    bare.write("a.key", "PRIVATE")
    bare.write("CLAUDE.md", "!`touch ran` @a.key @../outside.md")
    outcome = bare.run(agent_name="a")
    assert "!`touch ran`" in model.requests[0].system
    assert "PRIVATE" not in model.requests[0].system
    assert not (bare.root / "ran").exists()
    assert "leads out of the project" in outcome.warnings[0]


def test_what_is_imported_and_who_wins_a_name(bare):
    for name in ("a", "worker"):
        bare.write(f".claude/agents/{name}.md", page())
    bare.write(".gemini/agents/a.md", page())
    for name in ("a", "mine"):
        bare.write(f"../user/.claude/agents/{name}.md", page())
    assert sources(bare) == {"a": ".claude/agents/a.md", "worker": ".claude/agents/worker.md"}
    bare.options(**{"import": []})
    assert sources(bare) == {}
    bare.options()
    bare.configure()
    assert list(sources(bare)) == ["worker"]

    bare.options(**{"import": ["claude"]})
    assert sources(bare)["a"] == ".claude/agents/a.md"
    bare.options(**{"import": ["gemini", "claude"]})
    found = sources(bare)
    assert list(found) == ["worker", "a", "mine"]
    assert (found["worker"], found["a"]) == (".aether/settings.json", ".gemini/agents/a.md")
    clashes = [p.message for p in check(bare.root) if p.severity == "warning"]
    assert len(clashes) == 3
    assert clashes[1].startswith(".claude/agents/worker.md: not imported, as settings.json has")


def test_our_options_and_the_settings_set_up_apply_to_imported_agents(bare):
    coding = {"type": "in-memory", "args": ["--permission-mode", "always-ask"]}
    servers = {"coding": coding, "db": {"command": "db"}, "other": {"command": "other"}}
    bare.configure(agent(), mcps=[{"type": "inline", "servers": servers}])
    bare.write(".claude/agents/a.md", page("maxTurns: 5\nmodel: sonnet\ntools: Bash, mcp__db"))
    options = {"limits": {"maxTurns": 200}, "fallbackModels": ["lab:x"], "check": "t"}
    bare.options(**{"import": ["claude"]}, checks={"t": "true"}, agents={"a": options})
    a = list_agents(bare.root)[1]
    assert (a.limits.max_turns, a.fallback_models, a.check) == (200, ("lab:x",), "t")
    assert [(s.name, s.args) for s in a.servers] == [("coding", (*coding["args"],)), ("db", ())]
    assert (a.model, a.providers["anthropic"].url) == ("anthropic:claude-sonnet-5-6", bare.url)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"import": ["claud"]}, 'did you mean "claude"?'),
        ({"import": "claude"}, "put it in [...]"),
        ({"defaultModel": "big"}, '$.defaultModel: expected "provider:model"'),
        ({"defaultModel": 3}, "$.defaultModel: expected"),
    ],
)
def test_a_mistake_in_our_keys_is_named(bare, keys, cause):
    bare.write(".claude/agents/a.md", page())
    bare.options(**keys)
    [error] = [p.message for p in check(bare.root) if p.severity == "error"]
    assert cause in error
    with suppress(SettingsError):  # It is raised if no agent is left to bear the error.
        assert sources(bare) == {}


def test_file_tools_cannot_define_or_change_an_agent(bare, model):
    bare.write(".claude/agents/a.md", page("tools: Write"))
    paths = [".claude/agents/a.md", ".claude/agents/new/b.md", ".codex/config.toml", "notes.md"]
    writes = (call("coding__write_file", filePath=path, content=page()) for path in paths)
    model.script = turns(*writes, report("done"))
    bare.run(agent_name="a")
    assert ["is protected" in r for r in model.requests[-1].results] == [True, True, True, False]


async def test_edits_and_new_files_apply_to_the_next_batch(bare, model):
    bare.write(".claude/agents/team/a.md", page())
    async with open_orchestra(bare.root) as orchestra:
        for path in (".claude/agents/team/a.md", ".claude/agents/team/b.md", ".gemini/agents/c.md"):
            bare.write(path, page(body=path))
            batch = await orchestra.start([Job(path[-4], "Go.")])
            assert [outcome.reason for outcome in await batch.wait()] == ["done"]
            assert model.requests[-1].system.startswith(path)


def test_check_tells_what_was_mapped_and_dropped(bare):
    head = "tools: Read, Skill, WebSearch(ls)\nmodel: sonnet\ncolor: red\nhooks:\n  Stop: []"
    bare.write(".claude/agents/a.md", page(head))
    ended = bare.cli("check")
    assert ended.returncode == 0
    for told in (
        "note: .claude/agents/a.md: agent 'a': tools: coding__read_file\n",
        "model: lab:m (defaultModel)",
        "no effect here: color",
        'dropped the model "sonnet"',
        "dropped tools with no equal here: Skill, WebSearch(ls)",
        "dropped hooks",
        "Errors: 0. Warnings: 3.",
    ):
        assert told in ended.stdout
    listed = bare.cli("agents", "--json")
    assert listed.stderr == ""
    assert json.loads(listed.stdout) == [
        {"name": "a", "description": "Does it.", "model": "lab:m", "source": ".claude/agents/a.md"}
    ]
