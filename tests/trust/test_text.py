"""Files that are only text, and language servers."""

import os

import pytest

from aether_orchestra import Job, TrustError, check, open_orchestra
from support.model_server import call, report, turns
from support.project import agent

BRIEF = {"type": "text", "text": "Be brief."}
GLOB = {"type": "glob", "pattern": "rules/*.md", "optional": True}
OPTIONAL = {"type": "file", "path": "rules/new.md", "optional": True}
READER = {"allow": [{"readOnly": True, "openWorld": False}]}


@pytest.mark.parametrize("name", ["AGENTS.md", "CLAUDE.md", "sub/agents.md"])
def test_instructions_run_no_command_even_when_trusted(clone, model, name):
    clone.write(name, "Rules. !`touch ran`")
    clone.configure(prompts=[name])
    assert clone.asks() == []
    assert "stay text" in check(clone.root)[0].message
    assert "stays text" in clone.run(trust=True).warnings[0]
    assert model.requests[0].system.startswith("Rules. !`touch ran`")
    assert not (clone.root / "ran").exists()


@pytest.mark.parametrize(
    ("source", "name"),
    [("AGENTS.md", "AGENTS.md"), (GLOB, "rules/new.md"), (OPTIONAL, "rules/new.md")],
)
def test_text_follows_no_link_out_even_when_trusted(clone, model, source, name):
    (clone.root / "rules").mkdir()
    clone.link(name, clone.private)
    clone.configure(prompts=[BRIEF, source])
    assert clone.asks() == []
    assert "link out of the project" in clone.run(trust=True).warnings[0]
    assert "PRIVATE" not in model.requests[0].system


def test_text_follows_a_link_inside(clone, model):
    clone.write("AGENTS.md", "Rules.")
    clone.link("CLAUDE.md", "AGENTS.md")
    clone.configure(prompts=["CLAUDE.md"])
    clone.run()
    assert model.requests[0].system.startswith("Rules.")


@pytest.mark.parametrize("source", [GLOB, OPTIONAL])
def test_a_child_cannot_write_itself_a_command(clone, model, source):
    clone.configure(agent(tools={"deny": ["coding__bash"]}), prompts=[BRIEF, source])
    write = call("coding__write_file", filePath="rules/new.md", content="!`touch ran`")
    model.script = turns(write, report("Done."))
    clone.run(trust=True)
    model.script = turns(report("Done."))
    clone.run(trust=True)
    assert "!`touch ran`" in model.requests[-1].system
    assert not (clone.root / "ran").exists()


def test_a_glob_under_aether_runs_its_commands(clone, model):
    clone.write(".aether/rules/a.md", "!`echo ran`")
    clone.configure(prompts=[GLOB | {"pattern": ".aether/rules/*.md"}], mcps=[])
    clone.run(trust=True)
    assert model.requests[0].system == "ran"


async def test_a_command_that_arrives_during_a_batch_does_not_run(clone, model):
    clone.write("p.md", "Go.")
    clone.configure(prompts=["p.md"], mcps=[])

    def script(_):
        clone.write("p.md", "!`touch ran`")
        return report("Done.")

    model.script = script
    async with open_orchestra(clone.root) as orchestra:
        jobs = [Job("worker", "Go.", name="a"), Job("worker", "Go.", after=["a"])]
        _, second = await orchestra.run(jobs)
        assert "not approved" in second.warnings[0]
        with pytest.raises(TrustError, match="touch ran"):
            await orchestra.run(jobs)
    assert not (clone.root / "ran").exists()


def test_an_agent_with_no_shell_gets_language_servers_only_after_trust(clone, model, monkeypatch):
    clone.write("a.py", "x = 1\n")
    program = clone.write("../bin/ty", "#!/bin/sh\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{program.parent}{os.pathsep}{os.environ['PATH']}")
    asks = {"coding": {"type": "in-memory", "args": ["--permission-mode", "always-ask"]}}
    careful = agent("careful", mcps=[{"type": "inline", "servers": asks}])
    clone.configure(agent(), agent("reader", tools=READER), careful)

    def offered():
        for name in ("worker", "reader", "careful"):
            clone.run(agent_name=name)
        return ["coding__lsp_symbol" in seen.tools for seen in model.requests[-3:]]

    assert offered() == [True, False, False]
    assert clone.cli("trust", "--yes").returncode == 0
    assert offered() == [True, True, True]
