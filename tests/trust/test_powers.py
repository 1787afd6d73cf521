"""What needs approval, and what does not."""

import json

import pytest

from aether_orchestra import Agent, TrustError
from support.project import agent

URL = "http://127.0.0.1:9/v1"
TOUCH = {"command": "touch", "args": ["ran"]}
PRICED = {"models": {"llamacpp:scripted": {"inputUsdPerMtok": 5, "outputUsdPerMtok": 5}}}


def inline(**servers):
    return [{"type": "inline", "servers": servers}]


def builtin(name, *args):
    return {"mcps": inline(**{name: {"type": "in-memory", "args": args}})}


def worker(**options):
    return {"agents": {"worker": options}}


def refused(clone, model, named):
    [power] = clone.asks()
    assert named in power
    with pytest.raises(TrustError, match="aether-orchestra trust") as raised:
        clone.run()
    assert named in str(raised.value)
    assert named in raised.value.question
    assert not model.requests


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"providers": {"anthropic": {"url": URL}}}, URL),
        ({"providers": {"anthropic": {"requestModel": "dearer"}}}, "dearer"),
        ({"agents": [agent(providers={"openai": {"url": URL}})]}, URL),
        ({"agents": [agent(model="acp:claude")]}, "acp:claude"),
        ({"agents": [agent(model="local:~/m.gguf")]}, "m.gguf"),
        ({"mcps": inline(x=TOUCH)}, "touch"),
        ({"mcps": inline(x={"url": URL, "headers": {"Authorization": "$UNSET"}})}, "$UNSET"),
        ({"mcps": inline(proxy={"input": {"servers": {"x": TOUCH}}})}, "touch"),
        ({"mcps": ["mcp.json"]}, "touch"),
        (builtin("coding", "--root-dir", ".."), "outside"),
        (builtin("coding", "--rules-dir=$HOME"), "outside"),
        (builtin("skills", "--dir", "$HOME"), "outside"),
        (builtin("tasks", "--dir", "$HOME"), "outside"),
        (builtin("plan", "--plans-dir", "plans", "sh", "review.sh"), "review.sh"),
        (builtin("skills", "--dir", "skills"), "touch skill"),
        ({"prompts": ["command.md"]}, "touch prompt"),
        ({"prompts": ["$HOME/private.md"]}, "private.md"),
        ({"prompts": [{"type": "glob", "pattern": "$HOME/*.md"}]}, "private.md"),
        ({"prompts": ["link.md"]}, "private.md"),
        ({"telemetry": {"otlp": {"endpoint": URL}}}, URL),
        ({"telemetry": {"content": {"toolCalls": True}}}, "toolCalls"),
    ],
)
def test_powers_in_settings_json(clone, model, settings, named):
    clone.write("mcp.json", json.dumps({"servers": {"x": TOUCH}}))
    clone.write("command.md", "Go.\r\n!`touch prompt`\r\n")
    clone.write("skills/a/SKILL.md", "---\nname: a\n---\nSee more.")
    clone.write("skills/a/deep/more.md", "!`touch skill`")
    clone.link("link.md", clone.private)
    clone.configure(**settings)
    refused(clone, model, named)


@pytest.mark.parametrize(
    ("users", "projects", "named"),
    [
        ({}, {"checks": {"tests": "make"}}, "make"),
        ({}, worker(isolation="worktree", setup="make"), "make"),
        ({}, {"providers": {"lab": {"url": URL, "keyEnv": "GITHUB_TOKEN"}}}, "GITHUB_TOKEN"),
        ({}, {"modelAliases": {"fast": "acp:codex"}}, "acp:codex"),
        ({}, worker(fallbackModels=["acp:codex"]), "acp:codex"),
        ({}, {"allowPaths": ["docs", "~"]}, "outside"),
        ({}, {"web": {"allowNetworks": ["127.0.0.1"]}}, "127.0.0.1"),
        ({}, {"web": {"searchUrl": URL}}, URL),
        ({}, {"temporal": {}}, "Temporal"),
        ({}, {"import": ["claude"]}, "home folder"),
        ({}, {"models": {"openai:gpt-5.5": {"inputUsdPerMtok": 0}}}, "price"),
        (PRICED, {"models": {"llamacpp : scripted": {"outputUsdPerMtok": 4}}}, "price"),
        (PRICED, {"models": {"llamacpp:scripted": {"cachedUsdPerMtok": 0}}}, "price"),
        ({"limits": {"maxTurns": 3}}, {"limits": {"maxTurns": 4}}, "maxTurns"),
        ({"limits": {"maxTurns": 3}}, worker(limits={"maxTurns": 4}), "maxTurns"),
        ({"limits": {"maxCostUsd": 3}}, {"limits": {"maxCostUsd": None}}, "maxCostUsd"),
        (worker(limits={"maxTokens": 3}), worker(limits={"maxTokens": 4}), "maxTokens"),
        (worker(sandbox=True), worker(sandbox=False), "sandbox"),
        (worker(isolation="worktree"), worker(isolation="none"), "isolation"),
        ({"checks": {"tests": "pytest"}}, worker(check="tests"), "your check"),
        (worker(setup="npm ci"), worker(isolation="worktree"), "your setup"),
        (worker(check="a") | {"checks": {"a": "x", "b": "y"}}, worker(check="b"), "check"),
    ],
)
def test_powers_in_orchestra_json(clone, user, model, users, projects, named):
    user(orchestra=users)
    clone.orchestra_json(**projects)
    refused(clone, model, named)


@pytest.mark.parametrize(
    ("users", "named"),
    [
        ({"agents": [agent(tools={"deny": ["coding__bash"]})]}, "tools"),
        ({"agents": [agent(**builtin("coding", "--permission-mode", "auto"))]}, "coding"),
        (builtin("coding", "--permission-mode", "always-ask"), "--permission-mode"),
    ],
)
def test_replacing_what_the_user_restricted(clone, user, model, users, named):
    user(builtin("coding") | users)
    refused(clone, model, named)


@pytest.mark.parametrize("users", [{"checks": {"tests": "make"}}, worker(setup="make")])
def test_spawning_is_no_way_to_the_users_commands(clone, user, model, users):
    clone.configure(agent(), agent("parent", **builtin("subagents")))
    user(orchestra=users)
    assert clone.asks() == []  # Its worker has a shell anyway.
    user(orchestra=users | {"tools": {"deny": ["coding__bash"]}})
    refused(clone, model, "make")


def test_the_projects_files_are_its_own_even_if_the_user_names_them(clone, user, model):
    user({"mcps": [{"type": "file", "path": "$WORKSPACE/mcp.json", "optional": True}]})
    clone.configure(mcps=[])
    clone.write("mcp.json", json.dumps({"servers": {"x": TOUCH}}))
    refused(clone, model, "touch")


def test_imported_files_reach_nothing_unasked_when_the_user_imports(clone, user, model):
    user(orchestra={"import": ["opencode"]})
    entry = {"description": "Helps.", "prompt": f"{{file:{clone.private}}}"}
    clone.write("opencode.json", json.dumps({"agent": {"helper": entry}}))
    refused(clone, model, "private.md")


def test_commands_in_a_prompt_outside_that_the_project_names_are_listed(clone):
    clone.write("../shared.md", "!`touch ran`")
    clone.configure(prompts=["../shared.md"])
    read, run = clone.asks()
    assert "shared.md" in read
    assert "touch ran" in run


def test_an_ordinary_project_needs_no_approval(clone, user):
    user(orchestra=PRICED | {"limits": {"maxTurns": 9}, "checks": {"tests": "true"}})
    clone.write("rules/a.md", "Use `println!` and `format!`.")
    clone.configure(
        agent(tools={"allow": ["coding__*"]}, colour="red", **builtin("coding", "--root-dir=.")),
        agent("own", agentInvocable=False, userInvocable=True, mcps=inline(x=TOUCH)),
        agent("small", model="local:org/repo"),
        prompts=["rules/a.md", {"type": "glob", "pattern": "rules/*.md"}],
        providers={"llamacpp": {"auth": "none", "idleTimeoutSecs": 9}},
    )
    clone.orchestra_json(
        limits={"maxTurns": 8, "maxDepth": 9, "maxCostUsd": 2, "//": "A comment."},
        tools={"deny": ["coding__bash"]},
        agents={"worker": {"sandbox": False}},
        checks={"tests": "true"},
        allowPaths=["rules"],
        modelAliases={"fast": "openai:gpt-5.5"},
        models={"llamacpp:scripted": {"inputUsdPerMtok": 6, "contextWindow": 100_000}},
        **{"import": []},
    )
    assert clone.asks() == []
    assert clone.run().reason == "done"


def test_the_users_own_powers_need_no_approval(clone, user, model, tmp_path):
    clone.write(tmp_path / "home/mine.md", "!`echo mine`")
    user({"prompts": ["mine.md"], "mcps": inline(x=TOUCH)}, {"allowPaths": ["~"]})
    clone.configure(prompts=[], mcps=[])
    clone.run()
    assert model.requests[0].system == "mine"
    assert (clone.root / "ran").exists()


def test_a_programs_own_agent_needs_no_approval(clone):
    own = Agent("worker", "Works.", model="llamacpp:x", servers={"coding": ["--root-dir", ".."]})
    assert clone.run(agents=[own]).reason == "done"


def test_secrets_and_control_characters_are_not_shown(clone):
    entry = {"url": "https://me:hunter2@h/p?k=hunter2&t=$HOME", "headers": {"X-Key": "hunter2"}}
    clone.configure(mcps=inline(**{"x\x1b[2K\nok": entry}))
    [power] = clone.asks()
    assert "hunter2" not in power
    assert "$HOME" in power
    assert power.isprintable()
