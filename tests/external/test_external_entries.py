"""MCP files as other hosts write them, and what a server offers beside a fixed list of tools."""

import json
import sys

import pytest

from aether_orchestra import Job, check, list_agents, open_orchestra
from support.external import SDK, attach, job, raw_server, results, run
from support.repository import commit_all

LINK = ("reply", {"content": [{"type": "resource_link", "uri": "memo://rota", "name": "Rota"}]})


def servers(project, content):
    project.write("plugin/.mcp.json", json.dumps(content))
    project.configure(mcps=["plugin/.mcp.json"])
    assert [problem.message for problem in check(project.root)] == []
    return {server.name: server for server in list_agents(project.root)[0].servers}


@pytest.mark.parametrize(
    "content",
    [
        {"db": {"command": "db", "args": ["-r"], "env": {"A": "b"}}, "$schema": "x"},
        {"mcpServers": {"db": {"command": "db", "args": ["${UNSET:--r}"], "env": {"A": "$B"}}}},
        {"db": {"command": "${EMPTY:-db}", "args": ["-r"], "env": {"A": "${UNSET:-${env:B}}"}}},
        {"db": {"type": "local", "command": ["db", "-r"], "environment": {"A": "${B:-c}"}}},
        {
            "db": {"command": "db", "args": ["-r"], "env": {"A": "b"}, "tools": ["*"]},
            "off": {"command": "$UNSET", "enabled": False},
            "devtools": {"url": "$UNSET", "disabled": True},
        },
    ],
)
def test_other_hosts_spellings_mean_the_same(project, monkeypatch, content):
    monkeypatch.setenv("B", "b")
    monkeypatch.setenv("EMPTY", "")
    [db] = servers(project, content).values()
    assert (db.name, db.command, db.args, db.env) == ("db", "db", ("-r",), (("A", "b"),))


def test_a_plugins_folder_and_an_optional_key(project):
    web = {"type": "remote", "url": "http://127.0.0.1/", "headers": {"Authorization": "${K:-}"}}
    found = servers(project, {"db": {"command": "${CLAUDE_PLUGIN_ROOT}/db"}, "web": web})
    assert found["db"].command == str(project.root / "plugin/db")
    assert found["web"].headers == ()


def test_a_server_that_is_switched_off_replaces_an_earlier_one(project):
    on, off = ({"type": "inline", "servers": {"a": e}} for e in ({"url": "u"}, {"enabled": False}))
    project.configure(mcps=[on, off])
    assert list_agents(project.root)[0].servers == ()


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"enabld": False}, 'did you mean "enabled"'),
        ({"enabled": "no"}, "true or false"),
        ({"tools": "echo"}, "a list"),
        ({"excludeTools": ["*_all"]}, "only at the end"),
    ],
)
def test_a_restriction_that_cannot_be_read_is_refused(project, model, fields, cause):
    attach(project, model, raw_server(**fields))
    assert any(cause in each.message for each in check(project.root) if each.severity == "error")
    assert list_agents(project.root) == []


def test_an_entry_chooses_its_tools(project, model):
    attach(project, model, raw_server(tools=["echo", "re*"], disabledTools=["respond", "drop"]))
    [warning] = project.run("[]").warnings
    assert model.requests[0].tools == ["ext__echo", "ext__reply"]
    assert '"ext__drop" matches no tool' in warning


@pytest.mark.parametrize("denial", ["Respond", "respnd", "ext__respond", "Resp*"])
def test_a_misspelt_denial_of_a_tool_that_is_there_stops_the_child(project, model, denial):
    attach(project, model, raw_server(disabledTools=[denial]))
    outcome = project.run("[]")
    assert (outcome.reason, model.requests) == ("setup_failed", [])
    assert 'did you mean its tool "respond"?' in outcome.error


def test_one_in_a_filter_does_too_unless_the_tool_is_denied_anyway(project, model):
    attach(project, model, raw_server())
    project.orchestra_json(tools={"deny": ["ext__daemom"]})
    assert project.run("[]").reason == "setup_failed"
    project.orchestra_json(tools={"deny": ["ext__daemom", "ext__daemon"]})
    assert project.run("[]").reason == "done"


@pytest.mark.parametrize("cwd", ["sub", "${WORKSPACE}/sub"])
async def test_cwd_starts_at_the_childs_directory(project, model, cwd):
    attach(project, model, raw_server(cwd=cwd))
    project.write("sub/kept", "")
    commit_all(project.root)
    plain = job(("where", {"names": []}))
    async with open_orchestra(project.root) as orchestra:
        both = await orchestra.run([plain, Job("worker", plain.prompt, isolation="worktree")])
    [here], [there] = (json.loads(results(each)[0]) for each in both)
    assert here == str(project.root / "sub")
    assert there != here
    assert there.endswith("/sub")


def test_a_missing_cwd_is_named(project, model):
    attach(project, model, raw_server(cwd="nowhere"))
    assert "nowhere, that is not a folder" in project.run("[]").warnings[0]


@pytest.mark.parametrize("quirk", ["endless", "circular", "failing"])
def test_a_list_that_never_ends_keeps_its_tools(project, model, quirk):
    attach(project, model, raw_server(quirk))
    outcome = project.run(job(("echo", {"say": "hi"})).prompt)
    assert results(outcome) == ["hi"]
    assert "never ended its list" in outcome.warnings[0]


def test_resources_are_listed_and_read(project, model):
    attach(project, model, raw_server("resources"))
    reads = [("read_resource", {"uri": uri}) for uri in ("memo://rota", "memo://none", 7)]
    link, listed, read, absent, bad = run(project, LINK, "list_resources", *reads)
    assert link == "[link to Rota: memo://rota]"
    assert listed == "memo://rota - Rota"
    assert read == "[resource memo://rota]\nAnn, then Bo"
    assert "No such resource" in absent
    assert '"uri"' in bad


def test_a_link_to_an_unlisted_resource_brings_its_text(project, model):
    attach(project, model, raw_server("unlisted"))
    assert run(project, LINK)[0].endswith("Ann, then Bo")
    assert "ext__read_resource" not in model.requests[0].tools


async def test_a_modern_servers_changes_reach_later_children(project, model):
    attach(project, model, {"command": sys.executable, "args": [SDK]})
    async with open_orchestra(project.root) as orchestra:
        await orchestra.run([job("grow")])
        read = ("read_resource", {"uri": "memo://Monday"})
        [later] = await orchestra.run([job("grown", "list_resources", read)])
    assert "ext__read_resource" not in model.requests[0].tools
    grown, listed, memo = results(later)
    assert grown == "here"
    assert "memo://{day}" in listed
    assert memo.endswith("Nothing on Monday")
