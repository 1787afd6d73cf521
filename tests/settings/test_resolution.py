import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from aether_orchestra import Limits, SettingsError
from aether_orchestra._core.errors import SetupError
from aether_orchestra._settings import prompt_texts
from aether_orchestra._settings.definitions import (
    BuiltinServer,
    HttpServer,
    ModelSettings,
    OAuth,
    ProviderSettings,
    StdioServer,
    ToolFilter,
    UnusableServer,
)
from support.project import agent


def system_prompt(agent):
    return "\n\n".join(text for _, text in prompt_texts(agent) if text)


def inline(**servers):
    return {"type": "inline", "servers": servers}


def text(words):
    return {"type": "text", "text": words}


def names(definition):
    return [server.name for server in definition.servers]


def test_every_agent_key_is_read(files):
    entry = agent(
        " Two Words ",
        model="zai:glm-5 , ollama:llama3.2:1b",
        userInvocable=True,
        reasoningEffort="xhigh",
        contextWindow=4096,
        modelSettings={"temperature": 0, "topP": 0.5, "maxTokens": 99},
        tools={"allow": ["coding__*", {"readOnly": True}], "deny": ["coding__bash"]},
    )
    files.settings(entry, agent="Two Words", telemetry={"enabled": True}, credentialsStore={})
    loaded = files.load()
    found = loaded.agents["Two Words"]
    assert loaded.problems == ()
    assert found.model == "zai:glm-5,ollama:llama3.2:1b"
    assert found.source == ".aether/settings.json"
    assert (found.reasoning_effort, found.context_window) == ("xhigh", 4096)
    assert found.model_settings == ModelSettings(temperature=0, top_p=0.5, max_tokens=99)
    assert found.tools == ToolFilter(("coding__*", {"readOnly": True}), ("coding__bash",))


def test_a_user_only_agent_is_not_invocable(files):
    found = files.worker(agentInvocable=False, userInvocable=True)
    assert (found.invocable, found.error) == (False, None)


def test_own_sources_replace_the_defaults_and_empty_ones_inherit(files):
    own = files.worker(prompts=[text("Mine.")], mcps=[inline(db={"command": "db"})])
    assert (system_prompt(own), names(own)) == ("Mine.", ["db"])
    empty = files.worker(prompts=[], mcps=[])
    assert (system_prompt(empty), names(empty)) == ("Be brief.", ["coding"])


def test_skipped_optional_sources_do_not_bring_the_defaults_back(files):
    skipped = [{"type": "file", "path": path, "optional": True} for path in ("no", "$UNSET/x")]
    found = files.worker(mcps=skipped, prompts=[*skipped, text("Mine.")])
    assert (found.error, found.servers, found.prompts) == (None, (), ("Mine.",))


def test_prompts_join_in_order_however_they_were_saved(files):
    files.write("a.md", b"\xef\xbb\xbfOne\r\ntwo $HOME\r\n")
    files.write("rules/2.md", "Four\n")
    files.write("rules/1.md", "Three")
    files.write("rules/3.md", " \n")
    files.write("rules/folder.md/deep.txt", "Five")
    sources = [
        "a.md",
        {"type": "glob", "pattern": "${WORKSPACE}/rules/*.md"},
        {"type": "glob", "pattern": "none/*", "optional": True},
        "rules/**/*.txt",
        text("$$6"),
    ]
    expected = "One\ntwo $HOME\n\nThree\n\nFour\n\nFive\n\n$$6"
    assert system_prompt(files.worker(prompts=sources)) == expected


def test_a_prompt_is_read_for_each_child(files):
    path = files.write("[a].md", "Old")
    found = files.worker(prompts=["[a].md"])
    path.write_text("New")
    assert system_prompt(found) == "New"
    for data, cause in [(b"\xff\xfe", "UTF-8"), (b"x" * (4 * 2**20 + 1), "limit of 4 MiB")]:
        path.write_bytes(data)
        with pytest.raises(SetupError, match=cause):
            system_prompt(found)
    path.unlink()
    with pytest.raises(SetupError, match=r"\[a\]\.md: No such file"):
        system_prompt(found)


def test_servers_merge_in_order_and_expand_variables_once(files):
    first = {"db": {"command": "old", "args": ["gone"]}, "coding": {"type": "in-memory"}}
    files.write("mcp.json", {"servers": first, "inputs": []})
    db = {"command": "$WORKSPACE/db", "args": ["$$5", "${A}x", "5$"], "env": {"H": "$AETHER_HOME"}}
    web = {"type": "http", "url": "http://127.0.0.1/$A", "headers": {"X-Key": "$A"}, "oauth": {}}
    files.settings(mcps=["mcp.json", inline(db=db, web=web)])
    loaded = files.load(A="$B", B="twice", WORKSPACE="/elsewhere")
    assert loaded.problems == ()
    assert loaded.agents["worker"].servers == (
        StdioServer(
            name="db",
            command=f"{files.root}/db",
            args=("$5", "$Bx", "5$"),
            env=(("H", str(files.home)),),
        ),
        BuiltinServer(name="coding"),
        HttpServer(name="web", url="http://127.0.0.1/$B", headers=(("X-Key", "$B"),), auth=OAuth()),
    )


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"env": {"KEY": "$TOKEN"}}, "env.KEY: the variable TOKEN is not set"),
        ({"args": ["${TOKEN:?x}"]}, "write a variable as"),
        ({"arg": ["--read-only"]}, 'did you mean "args"?'),
    ],
)
def test_a_server_that_cannot_start_as_written_costs_only_itself(files, fields, cause):
    files.settings(mcps=[inline(db={"command": "db"} | fields, coding={"type": "in-memory"})])
    loaded = files.load()
    db, coding = loaded.agents["worker"].servers
    [problem] = loaded.problems
    assert isinstance(db, UnusableServer)
    assert coding == BuiltinServer(name="coding")
    assert problem.severity == "warning"
    assert cause in problem.message
    assert cause in db.why


@pytest.mark.parametrize("sources", ["old.json", ["old.json"], [{"path": "old.json"}]])
def test_older_spellings_load_without_complaint(files, sources):
    servers = {
        "coding": {"type": "in-memory", "input": None},
        "web": {"type": "sse", "url": "http://127.0.0.1/", "proxy": True},
        "proxy": {"type": "in-memory", "input": {"servers": {"db": {"command": "db"}}}},
    }
    files.write("old.json", {"mcpServers": servers})
    found = files.worker(mcpServers=sources)
    assert files.load().problems == ()
    assert [(type(server), bool(server.deferred)) for server in found.servers] == [
        (BuiltinServer, False),
        (HttpServer, True),
        (StdioServer, True),
    ]


def test_deferral_is_read_from_sources_and_entries(files):
    files.write("a.json", {"servers": {"a": {"command": "a"}}})
    some = {"command": "b", "deferTools": {"include": ["get_*"], "exclude": ["get_one"]}}
    sources = [{"type": "file", "path": "a.json", "deferTools": True}, inline(b=some)]
    deferred = [server.deferred for server in files.worker(mcps=sources).servers]
    assert deferred == [ToolFilter(), ToolFilter(("get_*",), ("get_one",))]


def test_the_project_is_laid_over_the_user(files):
    mine, theirs = files.write(files.home / "p.md", "x"), files.write("p.md", "x")
    user = {
        "mcps": [inline(wide={"command": "wide"})],
        "providers": {"lab": {"url": "http://127.0.0.1:1", "auth": "none"}},
        "agents": [
            agent("both", contextWindow=5, tools="broken, but replaced"),
            agent("user", prompts=["p.md", "${NAME}.md"], providers={"lab": {"requestModel": "m"}}),
        ],
    }
    files.write(files.home / "settings.json", user)
    files.settings(agent("new"), agent("both "), providers={"lab": {"url": "http://127.0.0.1:2"}})
    loaded = files.load(NAME="p")
    found = loaded.agents["user"]
    assert (list(loaded.agents), loaded.problems) == (["both", "user", "new"], ())
    assert loaded.agents["both"].context_window is None
    assert (found.prompts, names(found)) == ((mine, theirs), ["coding"])
    assert found.source == str(files.home / "settings.json")
    merged = ProviderSettings(url="http://127.0.0.1:2", auth="none", request_model="m")
    assert found.providers == {"lab": merged}
    assert list(files.load(AETHER_HOME="~/other").agents) == ["new", "both"]
    assert "user" in files.load(AETHER_HOME=str(files.home), HOME="/nowhere").agents


def test_limits_merge_by_field(files):
    files.settings(agent(), agent("other"))
    user = {"limits": {"maxTurns": 5, "timeoutSeconds": 1.5}}
    user["agents"] = {"worker": {"limits": {"maxTurns": 2, "timeoutSeconds": 9}}}
    files.write(files.home / "orchestra.json", user)
    project = {"$schema": "x", "limits": {"maxTurns": 7, "maxConcurrency": None}}
    project["agents"] = {"worker": {"limits": {"maxTurns": 3}}}
    files.write(".aether/orchestra.json", project)
    loaded = files.load()
    limits = loaded.limits
    assert loaded.problems == ()
    assert (limits.max_turns, limits.timeout_seconds, limits.max_concurrency) == (7, 1.5, 64)
    assert loaded.agents["worker"].limits == Limits(max_turns=3, timeout_seconds=9)
    assert loaded.agents["other"].limits == Limits()


def places(value):
    keys = value if isinstance(value, dict) else range(len(value))
    for key in keys:
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


words = st.sampled_from(["", "a\0", "\ud800", "$", "${", "a**", "/", ".", "x" * 5000, "\x1b[2J"])
junk = st.recursive(
    st.none() | st.booleans() | st.sampled_from([0, -1, 0.5, 10**400]) | words,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(words, inner, max_size=2),
    max_leaves=3,
)


@settings(max_examples=400, suppress_health_check=list(HealthCheck))
@given(st.randoms(use_true_random=False), junk)
def test_any_value_anywhere_gives_a_message_not_a_crash(files, random, value):
    files.write("p.md", "x")
    files.write("m.json", {"servers": {}})
    servers = inline(
        a={"command": "a", "args": ["b"], "env": {"K": "v"}, "deferTools": {"include": ["x"]}},
        b={"type": "http", "url": "u", "headers": {"K": "v"}},
        proxy={"type": "in-memory", "input": {"servers": {}}},
    )
    entry = agent(
        prompts=["p.md", {"type": "glob", "pattern": "*.md"}, text("t")],
        mcps=["m.json", {"type": "file", "path": "m.json", "optional": True}, servers],
        tools={"allow": [{"readOnly": True}], "deny": ["a__b"]},
        modelSettings={"topP": 1},
    )
    documents = [
        {"agent": "worker", "agents": [entry], "providers": {"p": {"url": "u"}}},
        {"limits": {"timeoutSeconds": 1}, "agents": {"worker": {"limits": {"maxTurns": 1}}}},
    ]
    owner, key = random.choice([place for document in documents for place in places(document)])
    owner[key] = value
    for name, document in zip(("settings", "orchestra"), documents, strict=True):
        files.write(f".aether/{name}.json", json.dumps(document))
    try:
        messages = [problem.message for problem in files.load().problems]
    except SettingsError as error:
        messages = [str(error)]
    assert all(
        ": " in message and message.encode() and "\x1b" not in message for message in messages
    )
