"""Other products' agent files: what each becomes, and that none gains a tool on the way."""

import pytest

from aether_orchestra._settings.definitions import HttpServer, StdioServer
from aether_orchestra._settings.filter_review import CODING_TOOLS

ALL = {name.removeprefix("coding__") for name in CODING_TOOLS}
LOOK = {"read_file", "grep", "find", "list_files"}
GIT = {"git"}
WEB = {"web_fetch", "web_search"}
LSP = {"lsp_symbol", "lsp_check_errors"}
SHELL = {"bash", "read_background_bash"}
CHANGE = {"write_file", "edit_file", "lsp_rename"}
PATHS = {
    "claude": ".claude/agents/a.md",
    "codex": ".codex/agents/a.toml",
    "opencode": ".opencode/agent/a.md",
    "gemini": ".gemini/agents/a.md",
    "copilot": ".github/agents/a.agent.md",
}
INVALID = "description: Use it when: asked. Examples: <example>x</example>"
ALIASES = "k0: &k0 word\n" + "".join(
    f"k{n + 1}: &k{n + 1} [*k{n}, *k{n}, *k{n}]\n" for n in range(30)
)
DIALOGUE = """description: Use this for tidying. Examples:

<example>
Context: A feature has just been added.
user: "Tidy it"
assistant: "I will: at once."
Outcome: tidy code
</example>
user: "Thanks"
model: haiku
tools: Read"""


@pytest.fixture(autouse=True)
def _no_bwrap(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))


def text(product, head, description="description: Does it."):
    if product == "codex":
        return f'description = "Does it."\ndeveloper_instructions = "Be brief."\n{head}\n'
    return f"---\n{description}\n{head}\n---\n\nBe brief.\n"


def load(files, product, head, **environ):
    files.write(PATHS[product], text(product, head))
    return files.load(**environ).agents["a"]


def tools(agent):
    assert agent.error is None
    names = {n for n, hints in CODING_TOOLS.items() if agent.tools.passes(n, hints)}
    spawns = {"spawn" for server in agent.servers if server.name == "subagents"}
    spawns = spawns if agent.tools.passes("subagents__spawn_subagent", {}) else set()
    return {name.removeprefix("coding__") for name in names} | spawns


def hook(matcher, extra=""):
    return (
        f"hooks:\n  PreToolUse:\n    - matcher: {matcher}\n      hooks:\n"
        f"        - type: command\n          command: ./guard\n{extra}"
    )


RESTRICTIONS = [
    *((product, "", ALL) for product in PATHS),
    ("claude", "tools: Read, Grep, TodoWrite", {"read_file", "grep"}),
    ("claude", 'tools: ["Write", "Agent"]', {"write_file", "spawn"}),
    ("claude", "tools: Read Glob", {"read_file", "find"}),
    ("claude", "tools:Read", {"read_file"}),
    ("claude", "tools: *", ALL),
    ("claude", "tools:", set()),
    ("claude", "tools: []", set()),
    ("claude", "tools: Teleport", set()),
    ("claude", "tools: Read, Bash(git diff:*), WebSearch(a)", SHELL | {"read_file"}),
    ("claude", "tools: Agent(a, b), Edit(docs/**)", {"spawn", "edit_file"}),
    ("claude", "tools: mcp__coding__bash, mcp__subagents", set()),
    ("claude", "allowedTools:\n  - Read\n  - Skill", {"read_file"}),
    ("claude", "allowed-tools: Read, Bash\ntools: Read, Write", {"read_file"}),
    ("claude", "disallowedTools: Write, Edit", ALL - CHANGE),
    (
        "claude",
        "disallowedTools: Bash(rm *) Wrte NotebookEdit",
        ALL - CHANGE | {"edit_file"},
    ),
    ("claude", "disallowedTools: Read(.env)", ALL),
    ("claude", "disallowedTools: Read", ALL - GIT - {"read_file"}),
    ("claude", "disallowedTools: Bash(git:*)", ALL - GIT),
    ("claude", "disallowedTools: Write|Edit; Shell", ALL - CHANGE - SHELL),
    ("claude", 'disallowedTools: ["Web*", coding__bash, TaskStop]', ALL - WEB - SHELL),
    ("claude", "tools: Agent\ndisallowedTools: Agent(model:opus)", set()),
    ("claude", "toolchain: rust\nrelated_tools: [a__b]\naccessibility: high", ALL),
    ("claude", "disable-model-invocation: false\nblockchain: x\nreadonly: false", ALL),
    ("claude", "dependencies:\n  tools: [git]\ncategory: read-only\ntool_count: 3", ALL),
    ("claude", "permissions_doc: see the wiki\nisolation_note: none needed", ALL),
    ("claude", "permissionMode: dontAsk", LOOK),
    ("claude", "tools: Bash\ndisallowedTools: Bash", set()),
    ("claude", "permissionMode: plan", LOOK | GIT | WEB),
    ("claude", "permissionMode: cautious\ntools: Read, Bash", {"read_file"}),
    ("claude", "permissionMode: acceptEdits", ALL),
    ("claude", hook("Bash"), ALL - SHELL - {"lsp_rename"}),
    ("claude", hook('".*"'), ALL - SHELL - CHANGE),
    ("claude", hook('".*"', "          async: true"), ALL),
    ("codex", 'sandbox_mode = "read-only"', LOOK | GIT),
    ("codex", 'sandbox_mode = "readonly"\nweb_search = "live"', LOOK | GIT | {"web_search"}),
    ("codex", 'sandbox_mode = "danger-full-access"', ALL),
    ("codex", 'approval_policy = "untrusted"', ALL - SHELL - CHANGE),
    ("codex", "[features]\nshell_tool = false", ALL - SHELL),
    ("opencode", "tools:\n  write: false\n  edit: true", ALL - CHANGE),
    ("opencode", 'tools:\n  "*": false\n  read: true', {"read_file"}),
    ("opencode", "tools:\n  bash: true\n  *: false\n  grep: true", {"grep"}),
    ("opencode", "tools:\n  bsh: false\n  other_*: false", ALL - SHELL),
    ("opencode", "tools: read, grep", {"read_file", "grep"}),
    ("opencode", "tools:\n  task: true", ALL | {"spawn"}),
    ("opencode", "permission: deny", set()),
    ("opencode", "permission:\n  bash: ask\n  edit: perhaps", ALL - CHANGE),
    ("opencode", 'permission:\n  bash:\n    "*": allow\n    "rm *": deny', ALL),
    ("opencode", 'permission:\n  bash:\n    "*": deny\n    "ls": allow', ALL),
    ("opencode", 'permission:\n  bash:\n    "rm *": deny\n    "*": allow', ALL),
    ("opencode", 'permission:\n  read:\n    "*.env": deny', ALL),
    ("opencode", 'permission:\n  grep:\n    "key*": deny', ALL - {"grep"}),
    ("opencode", 'tools:\n  task: true\npermissions:\n  task:\n    b: allow\n    "*": deny', ALL),
    ("opencode", "tools:\n  bash: false\npermission:\n  bash: allow", ALL - SHELL),
    ("opencode", 'permissions:\n  - {action: shell, resource: "*", effect: deny}', ALL - SHELL),
    ("gemini", "tools: [read_many_files, replace, save_memory]", {"read_file", "edit_file"}),
    ("gemini", "tools:\n  - run_shell_command(ls)\n  - mcp_*\n  - mcp_coding_bash", SHELL),
    ("gemini", 'tools: ["*"]', ALL),
    ("copilot", "tools: [Read, search]", LOOK | GIT),
    ("copilot", "tools: [codebase, editFiles]", LOOK | {"write_file", "edit_file"}),
    ("copilot", "tools: [search/textSearch, changes, runTests]", GIT | {"grep"}),
    ("copilot", "tools: [runCommands/runInTerminal]", SHELL),
    ("copilot", "tools: [run_in_terminal, read_file]", SHELL | {"read_file"}),
    ("copilot", "tools: [vscode/runCommand, runCommands/terminalLastCommand]", set()),
    ("copilot", "tools: []", set()),
    ("copilot", "tools: [execute/getTerminalOutput, read/problems, a.b/c, coding/*]", set()),
    (
        "copilot",
        "tools: [execute/runInTerminal, edit/editFiles]",
        SHELL | {"read_file", "edit_file"},
    ),
    ("copilot", "tools: [agent]", {"spawn"}),
    ("copilot", "tools: [agent]\nagents: [b]", {"spawn"}),
    ("copilot", "tools: [agent]\nagents: []", set()),
]


@pytest.mark.parametrize(("product", "head", "expected"), RESTRICTIONS)
def test_restrictions_translate_however_the_file_is_saved(files, product, head, expected):
    clean = text(product, head)
    windows = "\ufeff" + clean.replace("\n", "\r\n")
    for content in (clean, windows, text(product, head, INVALID)):
        files.write(PATHS[product], content)
        agent = files.load().agents["a"]
        assert tools(agent) == expected
        assert agent.prompts == ("Be brief.",)


@pytest.mark.parametrize(
    ("product", "content", "cause"),
    [
        ("claude", text("claude", "tool: Read"), '"tool" looks like a restriction'),
        ("claude", text("claude", "disalowedTools: Bash"), 'did you mean "disallowedTools"'),
        ("claude", text("claude", "blocked_tools: Bash"), 'did you mean "disallowedTools"'),
        ("claude", text("claude", "mode: read-only"), "looks like a restriction"),
        ("claude", text("claude", "disallowedTools: Bash(rm *"), 'did you mean "Bash"'),
        ("claude", text("claude", "disallowedTools: anything that writes"), "cannot be read"),
        ("claude", text("claude", "disallowedTools:\n  Bash: true"), "must be a list"),
        ("claude", text("claude", "readonly: true"), '"readonly" looks like a restriction'),
        ("claude", text("claude", "tools: Read\ntools: Bash"), "written twice"),
        ("claude", text("claude", "tools:\n  read: true"), "must be a list"),
        ("claude", text("claude", "  tools: Read", INVALID), "part of the text above"),
        ("claude", text("claude", "tools = Read"), "part of the text above"),
        ("claude", text("claude", "maxTurns: lots"), "must be a number"),
        ("claude", "---\ntools: Read\n", "no closing"),
        ("claude", text("claude", "").encode("utf-16"), "not UTF-8"),
        ("gemini", text("gemini", "excludeTools: [replace]"), "looks like a restriction"),
        ("opencode", text("opencode", "permission: [bash]"), "must map tools"),
        ("codex", "", "has no prompt"),
        ("claude", text("claude", ALIASES), "aliases expand"),
        ("claude", text("claude", "\u200btools: Read", INVALID), "part of the text above"),
        ("claude", text("claude", 'tools: Read\n"Tools": Bash'), "written twice"),
        ("codex", 'sandbox_mode = "read-only', "not valid TOML"),
        ("codex", text("codex", 'sandbox = "read-only"'), "looks like a restriction"),
    ],
)
def test_a_restriction_that_cannot_be_read_disables_only_that_agent(files, product, content, cause):
    files.write(PATHS[product], content)
    files.write(".github/agents/a.md", text("copilot", ""))  # It must not stand in.
    files.write(".github/agents/b.md", text("copilot", ""))
    agents = files.load().agents
    assert agents["a"].error.startswith(PATHS[product])
    assert cause in agents["a"].error
    assert agents["a"].tools.deny == ("*",)
    assert agents["b"].error is None


def test_a_dialogue_stays_in_its_description_and_later_keys_survive(files):
    files.write(PATHS["claude"], f"---\n{DIALOGUE}\n---\nBe brief.")
    agent = files.load().agents["a"]
    assert agent.description.startswith("Use this for tidying.")
    assert agent.description.endswith('at once." Outcome: tidy code </example> user: "Thanks"')
    assert (agent.model, tools(agent)) == ("anthropic:claude-haiku-5-5", {"read_file"})


@pytest.mark.parametrize("key", ["allowed tools", "\u200btools", "tools\xa0", '"Tools"'])
def test_an_oddly_typed_key_still_restricts(files, key):
    assert tools(load(files, "claude", f"{key}: Read")) == {"read_file"}


def test_an_unclosed_example_does_not_swallow_a_restriction(files):
    files.write(
        PATHS["claude"], text("claude", "tools: Read", "description: a: <example>\nuser: b")
    )
    assert tools(files.load().agents["a"]) == {"read_file"}


@pytest.mark.parametrize(
    ("mode", "changes", "sandbox"),
    [("workspace-write", {"write_file", "edit_file"}, True), ("read-only", set(), "read-only")],
)
def test_a_codex_agent_has_a_shell_only_in_a_sandbox(files, tmp_path, mode, changes, sandbox):
    head, without = f'sandbox_mode = "{mode}"', LOOK | GIT | changes
    agent = load(files, "codex", head)
    assert (tools(agent), agent.sandbox) == (without, False)
    assert "apt install bubblewrap" in agent.warnings[0]
    (tmp_path / "bwrap").touch(0o755)
    files.write(".aether/orchestra.json", {"agents": {"a": {"sandbox": True}}})
    agent = load(files, "codex", head)
    assert (tools(agent), agent.sandbox, agent.warnings) == (without | SHELL, sandbox, ())


@pytest.mark.parametrize(
    ("product", "name", "content", "lost"),
    [
        ("claude", ".claude/settings.json", {"permissions": {"deny": ["Bash"]}}, SHELL),
        ("claude", ".claude/settings.json", {"sandbox": {"enabled": True}}, SHELL),
        ("codex", ".codex/config.toml", "[features]\nshell_tool = false", SHELL),
        ("gemini", ".gemini/settings.json", {"tools": {"exclude": ["ShellTool"]}}, SHELL),
        ("gemini", ".gemini/settings.json", {"coreTools": ["glob"]}, ALL - {"find"}),
        ("gemini", ".gemini/policies/p.toml", "[[rule]]\ntoolName='*'\ndecision='deny'", ALL),
    ],
)
@pytest.mark.parametrize("folder", [".", "../user"])
def test_a_products_settings_restrict_its_agents(files, folder, product, name, content, lost):
    files.write(f"{folder}/{name}", content)
    assert tools(load(files, product, "")) == ALL - lost


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"permissions": {"deny": ["Bash(rm"]}}', "Bash(rm in .claude/settings.json cannot be"),
        ('{"permissions": {"deny": [{"tool": "Bash"}]}}', "must be a list"),
        ('{"permissions": {"denny": ["Bash"]}}', 'did you mean "deny"'),
        ('{"permission": {"deny": ["Bash"]}}', 'did you mean "permissions"'),
        ('{"deny": ["Bash"]}', 'did you mean "permissions.deny"'),
        ('{"permissions": {"deny": ["Bash"], "deny": []}}', "written twice"),
        ('{"permissions": ', "not valid JSON"),
    ],
)
def test_claudes_settings_that_cannot_be_read_disable_its_agents(files, content, cause):
    files.write(".claude/settings.json", content)
    error = load(files, "claude", "").error
    assert cause in error
    assert ".claude/settings.json" in error


@pytest.mark.parametrize(
    ("head", "warning"),
    [
        ("tools: Edit, Grep", "cannot edit a file"),
        ("tools: Skill", "left with no tools"),
        ("tools: Bash\ndisallowedTools: Bash", "left with no tools"),
        ("tools: Agent(a, nobody)", 'spawn "nobody"'),
    ],
)
def test_an_agent_that_cannot_do_its_job_is_warned_of(files, head, warning):
    load(files, "claude", head)
    assert [p.severity for p in files.load().imported["a"] if warning in p.message] == ["warning"]


def test_options_carry_over_but_cannot_raise_the_projects_limits(files):
    agent = load(files, "claude", "maxTurns: 5000\neffort: high\nisolation: worktree")
    assert (agent.limits.max_turns, agent.reasoning_effort) == (100, "high")
    assert agent.isolation == "worktree"
    assert load(files, "claude", "isolation: none").isolation is None
    (files.root / PATHS["claude"]).unlink()
    agent = load(files, "gemini", "max_turns: 7\ntimeout_mins: 2\ntemperature: 0.2")
    assert (agent.limits.max_turns, agent.limits.timeout_seconds) == (7, 120)
    assert agent.model_settings.temperature == 0.2


def test_names_and_which_files_are_offered(files):
    files.write(".claude/agents/team/x.md", text("claude", "name: named"))
    files.write(".claude/agents/README.md", "# Our agents")
    files.write(".opencode/agents/team/helper.md", text("opencode", "name: Label"))
    files.write(".opencode/agents/lead.md", text("opencode", "mode: primary"))
    files.write(".opencode/agents/off.md", text("opencode", "disabled: true"))
    files.write(".gemini/agents/_draft.md", text("gemini", ""))
    files.write(".gemini/agents/far.md", text("gemini", "kind: remote"))
    files.write(".github/agents/lead.agent.md", text("copilot", "name: The Lead"))
    files.write(".github/agents/manual.md", text("copilot", "infer: false"))
    settings = files.load()
    offered = {name: agent.source for name, agent in settings.agents.items() if agent.invocable}
    assert set(offered) == {"named", "team/helper", "lead"}
    assert offered["lead"] == ".github/agents/lead.agent.md"
    assert not settings.problems


def test_codex_roles_and_defaults_come_from_its_config(files):
    role = '[agents]\nmax_threads = 4\n[agents.judge]\ndescription = "Judges."\n'
    files.write(
        ".codex/config.toml", f'sandbox_mode = "read-only"\n{role}config_file = "agents/j.toml"'
    )
    files.write(".codex/agents/j.toml", 'developer_instructions = "Judge."')
    [agent] = files.load().agents.values()
    assert (agent.name, agent.description, agent.prompts) == ("judge", "Judges.", ("Judge.",))
    assert tools(agent) == LOOK | GIT


def test_opencode_json_defines_agents_and_restricts_those_in_files(files):
    files.write("p.txt", "From a file.")
    files.write(
        "opencode.jsonc",
        """{"$schema": "http://x/y", // a comment
        "permission": {"bash": "deny"},
        "agent": {"plan": {}, "a": {"tools": {"write": false}},
                  "j": {"description": "J, }", "prompt": "{file:./p.txt}", "steps": 3,},}}""",
    )
    assert tools(load(files, "opencode", "")) == ALL - SHELL - CHANGE
    agents = files.load().agents
    assert list(agents) == ["a", "j"]
    assert (agents["j"].description, agents["j"].prompts) == ("J, }", ("From a file.",))
    assert (agents["j"].limits.max_turns, tools(agents["j"])) == (3, ALL - SHELL)


@pytest.mark.parametrize(
    ("product", "config"), [("codex", ".codex/config.toml"), ("opencode", "opencode.json")]
)
def test_a_broken_shared_file_may_have_restricted_every_agent(files, product, config):
    files.write(config, "{[")
    assert config in load(files, product, "").error


def test_unasked_import_reads_nothing_outside_the_project(files):
    outside = files.write("../outside.md", text("claude", ""))
    (files.root / ".claude/agents").mkdir(parents=True)
    (files.root / PATHS["claude"]).symlink_to(outside)
    (files.root / ".claude/agents/loop").symlink_to(".")
    files.write("opencode.json", {"agent": {"j": {"prompt": "{file:../outside.md}"}}})
    assert ["leads out" in agent.error for agent in files.load().agents.values()] == [True, True]
    files.write(".aether/orchestra.json", {"import": ["claude", "opencode"]})
    assert [agent.error for agent in files.load().agents.values()] == [None, None]


def test_inline_servers_keep_their_variables_and_tool_lists(files):
    files.write(".aether/orchestra.json", {"import": list(PATHS)})
    agent = load(
        files,
        "copilot",
        "mcp-servers:\n  db:\n    type: local\n    command: db\n    tools: [query]\n"
        '    args: ["${MODE:-safe}"]\n    env:\n      KEY: ${{ secrets.DB }}',
        DB="s3",
    )
    assert agent.servers[1] == StdioServer(
        name="db", command="db", args=("safe",), env=(("KEY", "s3"),)
    )
    assert [agent.servers[1].tools.passes(n, {}) for n in ("query", "drop")] == [True, False]
    assert tools(agent) == ALL

    head = '[mcp_servers.d]\nurl = "http://127.0.0.1:1/$x"\nbearer_token_env_var = "T"\n'
    agent = load(files, "codex", head + 'disabled_tools = ["drop"]', T="t")
    assert agent.servers[1] == HttpServer(
        name="d", url="http://127.0.0.1:1/$x", headers=(("Authorization", "Bearer t"),)
    )
    assert [agent.servers[1].tools.passes(n, {}) for n in ("query", "drop")] == [True, False]

    files.write(".mcp.json", {"mcpServers": {"gh": {"command": "gh"}, "no": {"command": "no"}}})
    agent = load(files, "claude", "tools: mcp__gh__issue, mcp__absent")
    assert [server.name for server in agent.servers] == ["coding", "gh"]
    assert not agent.servers[1].per_child
    assert agent.tools.allow == ("gh__issue",)


ANTHROPIC, OPENAI = {"ANTHROPIC_API_KEY": "k"}, {"OPENAI_API_KEY": "k"}
DEFAULT = {"defaultModel": "small", "modelAliases": {"small": "ollama:q"}}


@pytest.mark.parametrize(
    ("product", "model", "ours", "keys", "expected"),
    [
        ("claude", "inherit", DEFAULT, ANTHROPIC, "ollama:q"),
        ("claude", "", {}, OPENAI, "openai:gpt-6.2-sol"),
        ("claude", "", {}, {"ANTHROPIC_API_KEY": " "} | OPENAI, "openai:gpt-6.2-sol"),
        ("claude", "opus", DEFAULT, ANTHROPIC, "anthropic:claude-opus-5-6"),
        ("claude", "opus", DEFAULT, {}, "ollama:q"),
        ("claude", "opus", {}, OPENAI, "openai:gpt-6.2-sol"),
        ("claude", "opus", {}, {}, "anthropic:claude-opus-5-6"),
        ("claude", "opus", {"modelAliases": {"opus": "ollama:big"}}, ANTHROPIC, "ollama:big"),
        ("claude", "zai:glm", DEFAULT, {}, "zai:glm"),
        ("claude", "mystery", DEFAULT, {}, "ollama:q"),
        ("gemini", "flash", {}, {"GEMINI_API_KEY": "k"}, "gemini:gemini-3.8-flash"),
        ("opencode", "google/g-3#high", {}, {"GEMINI_API_KEY": "k"}, "gemini:g-3"),
        ("opencode", "ollama/qwen3:8b", DEFAULT, OPENAI, "ollama:qwen3:8b"),
        ("opencode", "private/m", {}, OPENAI, "private:m"),
        (
            "copilot",
            '["GPT-5.3-Codex", "Claude Sonnet 4.6 (copilot)"]',
            {},
            ANTHROPIC,
            "anthropic:claude-sonnet-4-6",
        ),
    ],
)
def test_models_resolve(files, product, model, ours, keys, expected):
    files.write(".aether/orchestra.json", ours)
    assert load(files, product, f"model: {model}", **keys).model == expected
