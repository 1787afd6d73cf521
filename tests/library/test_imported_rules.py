"""Other products' rules about paths, commands, addresses and agents, as a child meets them."""

import json

import pytest

from aether_orchestra import Answer, Job, check, open_orchestra
from support.external import raw_server
from support.model_server import call, report, turns
from support.repository import commit_all

REFUSED = "You may not"


def bash(command):
    return call("coding__bash", command=command)


def read(path):
    return call("coding__read_file", filePath=path)


def write(path):
    return call("coding__write_file", filePath=path, content="new")


def spawn(name):
    return call("subagents__spawn_subagent", tasks=[{"agentName": name, "prompt": "Inner."}])


def page(head=""):
    return f"---\ndescription: Does it.\n{head}\n---\nBe brief.\n"


@pytest.fixture
def bare(project, model, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    (project.root / ".aether/settings.json").unlink()
    ours = {"defaultModel": "lab:m", "providers": {"lab": {"url": f"{model.url}/v1"}}}
    project.orchestra_json(
        **ours, **{"import": ["claude", "codex", "opencode", "gemini", "copilot"]}
    )
    for name in ("private.txt", "secrets/a.txt", "src/deep/b.pem"):
        project.write(name, "WORD CLOSED")
    project.write("open.txt", "WORD open")

    def play(*steps):
        """What agent `a` is told."""
        outer = turns(*steps, report("done"))
        model.script = lambda seen: report("inner") if "Inner." in seen.prompt else outer(seen)
        project.run(agent_name="a")
        return model.requests[-1].results

    project.play = play
    return project


def claude(bare, head="", **permissions):
    bare.write(".claude/agents/a.md", page(head))
    bare.write(".claude/settings.json", json.dumps({"permissions": permissions}))


def refused(results):
    return [REFUSED in each for each in results]


def test_a_denied_file_is_closed_to_every_tool(bare, model):
    claude(bare, deny=["Read(./private.txt)", "Read(secrets/**)", "Read(*.{pem,key})"])
    (bare.root / "link").symlink_to("private.txt")
    commit_all(bare.root)
    direct = [read(p) for p in ("private.txt", "link", "src/../secrets/a.txt", "src/deep/b.pem")]
    direct += [write("private.txt"), bash("cd src && cat ../priv*"), bash("wc < secrets/a.txt")]
    *closed, found, listed, shown = bare.play(
        *direct,
        call("coding__grep", pattern="WORD"),
        call("coding__find", pattern="**/*.txt"),
        call("coding__git", command="show HEAD"),
    )
    assert all(refused(closed))
    assert all("open.txt" in each for each in (found, listed, shown))
    assert "private.txt" not in found + listed
    assert "CLOSED" not in "".join(model.requests[-1].results)
    assert "Read(./private.txt) in .claude/settings.json" in closed[0]


def test_a_denied_command_is_found_wherever_the_text_shows_it(bare):
    claude(bare, "disallowedTools: Bash(rm:*)")
    ways = [
        "rm open.txt",
        "true && X=1 /bin/rm open.txt",
        "echo $(r''m open.txt)",
        "bash -c 'if true; then rm open.txt; fi'",
        "echo open.txt | xargs rm",
        "find . -name open.txt -exec rm {} +",
        "cat <<END\n`rm open.txt`\nEND",
    ]
    harmless = ["echo 'rm open.txt'", "cat <<'END'\n$(rm open.txt)\nEND", "rmdir x # ; rm y"]
    results = bare.play(*map(bash, ways + harmless))
    assert refused(results) == [True] * len(ways) + [False] * len(harmless)
    assert (bare.root / "open.txt").exists()


def test_a_shell_for_some_commands_runs_no_other_and_writes_no_file(bare, model):
    claude(bare, "tools: Bash(echo:*), Write(docs/**)")
    commands = ["echo a 2>/dev/null", "echo a; touch b", "echo $(touch b)", "echo a > b", "> b"]
    results = bare.play(*map(bash, commands), write("docs/c"), write("b"))
    assert refused(results) == [False, True, True, True, True, False, True]
    assert "What is allowed: echo *. " in results[1]
    assert "You may run only these commands: echo *\n" in model.requests[0].system
    assert not (bare.root / "b").exists()
    assert any("can get past them" in problem.message for problem in check(bare.root))


def test_a_denied_domain_is_not_fetched(bare):
    claude(bare, deny=["WebFetch(domain:localhost)"])
    assert refused(
        bare.play(call("coding__web_fetch", url=bare.url.replace("127.0.0.1", "LocalHost")))
    ) == [True]


def test_a_pattern_hides_a_servers_tools(bare, model):
    claude(bare, f"mcpServers:\n  - ext: {json.dumps(raw_server())}", deny=["mcp__*__*e*"])
    bare.play()
    tools = model.requests[0].tools
    assert {"ext__wait", "coding__read_file"} <= set(tools)
    assert "ext__echo" not in tools


@pytest.mark.parametrize(
    ("path", "head"),
    [
        (".claude/agents/a.md", "tools: Agent(helper)"),
        (".claude/agents/a.md", "tools: Agent\ndisallowedTools: Task(wide)"),
        (".opencode/agents/a.md", 'permission:\n  task:\n    "*": deny\n    "help*": allow'),
        (".github/agents/a.md", "tools: [agent]\nagents: [The Helper]"),
    ],
)
def test_an_agent_spawns_only_those_that_it_may(bare, model, path, head):
    bare.write(path, page(head))
    bare.write(".github/agents/helper.md", page("name: The Helper"))
    bare.write(".github/agents/wide.md", page())
    allowed, other = bare.play(spawn("helper"), spawn("wide"))
    assert "inner" in allowed
    assert REFUSED in other
    assert "helper" in model.requests[0].system
    assert "wide" not in model.requests[0].system


def test_opencodes_last_matching_rule_decides(bare):
    bare.write("opencode.json", json.dumps({"permission": {"edit": {"*.lock": "deny"}}}))
    rules = {"edit": {"*.pem": "deny", "tests/*": "allow"}, "bash": {"*": "deny", "ls *": "allow"}}
    bare.write(".opencode/agents/a.md", page(f"permission: {json.dumps(rules)}"))
    steps = [write(name) for name in ("n.txt", "src/k.pem", "tests/k.pem", "uv.lock")]
    results = bare.play(*steps, bash("ls"), bash("pwd"))
    assert refused(results) == [False, True, False, True, False, True]


@pytest.mark.parametrize(
    ("agent", "name", "content"),
    [
        (
            ".codex/agents/a.toml",
            ".codex/rules/default.rules",
            'prefix_rule(pattern=["ls"])\nprefix_rule([["rm", "mv"], "-f"], decision="forbidden")',
        ),
        (".gemini/agents/a.md", ".gemini/settings.json", '{"excludeTools": ["ShellTool(rm -f)"]}'),
        (
            ".gemini/agents/a.md",
            ".gemini/policies/p.toml",
            '[[rule]]\ncommandPrefix = "rm -f"\ndecision = "deny"',
        ),
        (".gemini/agents/a.md", ".geminiignore", "# kept\nopen.*"),
    ],
)
def test_other_products_rule_files_hold(bare, agent, name, content):
    bare.write(agent, page() if agent.endswith(".md") else 'developer_instructions = "Work."')
    bare.write(name, content)
    assert refused(bare.play(bash("rm -f open.txt"), bash("ls"))) == [True, False]


@pytest.mark.parametrize("decision", ["allow", "deny"])
async def test_a_rule_that_asks_is_put_to_a_person_and_a_denial_never_is(bare, model, decision):
    claude(bare, ask=["Bash(touch:*)"], deny=["Bash(rm:*)"])
    asked = []

    async def person(question):
        asked.append(question.message)
        return Answer("accept", {"decision": decision})

    model.script = turns(bash("touch a"), bash("rm open.txt"), bash("ls"), report("done"))
    async with open_orchestra(bare.root, on_question=person) as orchestra:
        await orchestra.run([Job("a", "Go.")])
    assert ["touch a" in each for each in asked] == [True]
    assert (bare.root / "a").exists() == (decision == "allow")
    assert (bare.root / "open.txt").exists()


def test_a_person_stands_in_for_a_hook_of_the_projects(bare):
    hooks = {"PreToolUse": [{"matcher": "Bash", "hooks": [{"command": "./guard"}]}]}
    bare.write(".claude/agents/a.md", page())
    bare.write(".claude/settings.local.json", json.dumps({"hooks": hooks}))
    guarded, _ = bare.play(bash("touch a"), write("b"))
    assert "approval" in guarded
    assert [(bare.root / name).exists() for name in "ab"] == [False, True]


def test_rules_follow_a_child_into_its_worktree(bare):
    claude(bare, "isolation: worktree", deny=["Read(/private.txt)", f"Edit(/{bare.root}/src/**)"])
    commit_all(bare.root)
    results = bare.play(read("private.txt"), write("src/new"), read("open.txt"))
    assert refused(results) == [True, True, False]
