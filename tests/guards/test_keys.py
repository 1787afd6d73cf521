"""Providers' keys reach their providers, and nothing else."""

import json
import logging
import re
from pathlib import Path

import pytest

from aether_orchestra import Job, batch_result, open_orchestra
from support.external import attach, raw_server, run
from support.model_server import call, calls, report, turns

KEY, LAB, HEADER = "sk-ant-Zq7Zq7-built-in", "lab-Zq7Zq7-custom", "hdr-Zq7Zq7-header"
TRACE = "Zq7"


@pytest.fixture(autouse=True)
def keys(project, monkeypatch):
    values = {"ANTHROPIC_API_KEY": KEY, "COPY": KEY, "LAB_KEY": LAB, "GATEWAY": HEADER}
    for name, value in values.items():
        monkeypatch.setenv(name, value)
    headers = {"Authorization": "Bearer $GATEWAY"}
    lab = {"api": "chat", "url": project.url, "keyEnv": "LAB_KEY", "headers": headers}
    project.orchestra_json(providers={"lab": lab})
    project.write(".env", f"A={KEY}\nB={LAB}\nC={HEADER}\nPORT=80\n")


def test_a_command_inherits_no_key(project, model):
    model.script = turns(call("coding__bash", command="env > seen"), report("ok"))
    project.run()
    seen = (project.root / "seen").read_text()
    assert "PATH=" in seen
    assert TRACE not in seen


async def test_a_key_in_a_file_reaches_no_model_event_result_or_saved_output(project, model):
    # The second command prints a key across the cut at 4,000 bytes, and across two reads.
    long = "printf '%3985s'; head -c 15 .env; sleep 0.1; tail -c +16 .env; seq 9000"
    reads = calls(
        ("coding__read_file", {"filePath": ".env"}),
        ("coding__grep", {"pattern": "=", "path": ".env", "outputMode": "content"}),
        ("coding__bash", {"command": "cat .env"}),
        ("coding__bash", {"command": long}),
    )
    saved = []

    def script(seen):
        if not seen.turn:
            return reads
        saved.append(Path(re.search(r"output is in (.*) …", "".join(seen.results))[1]).read_text())
        return report(f"It is {KEY}.", decisions=[LAB])

    model.script = script
    async with open_orchestra(project.root) as orchestra:
        batch = await orchestra.start([Job("worker", "Go.")])
        async with batch.watch() as events:
            seen = [repr(e) async for e in events if type(e).__name__ != "TextDelta"]
        results = model.requests[-1].results
    assert sum("PORT=80" in result for result in results) == 3
    assert "A=[hidden key]\nB=[hidden key]\nC=[hidden key]\nPORT=80" in saved[0]
    assert TRACE not in json.dumps([results, seen, batch_result(batch)])


@pytest.mark.parametrize("header", ["X-Api-Key", "X-Password", "X-JWT"])
def test_a_key_written_into_a_header_is_hidden(project, model, header):
    lab = {"api": "chat", "url": project.url, "headers": {header: "literal-Zq7Zq7"}}
    project.orchestra_json(providers={"lab": lab})
    model.script = turns(call("coding__read_file", filePath=".aether/orchestra.json"), report("ok"))
    project.run()
    assert f'"{header}": "[hidden key]"' in model.requests[-1].results[0]


def test_a_file_is_not_rewritten_with_its_key_hidden(project, model):
    model.script = turns(
        call("coding__read_file", filePath=".env"),
        call("coding__write_file", filePath=".env", content="A=[hidden key]\nPORT=81\n"),
        call("coding__edit_file", filePath=".env", oldString="PORT=80", newString="PORT=81"),
        report("ok"),
    )
    project.run()
    assert "would destroy" in model.requests[-1].results[1]
    assert (project.root / ".env").read_text() == f"A={KEY}\nB={LAB}\nC={HEADER}\nPORT=81\n"


def test_a_server_gets_the_key_that_it_names_but_cannot_pass_it_on(project, model, caplog):
    caplog.set_level(logging.DEBUG, "aether_orchestra")
    script = 'echo "$MINE" > got; echo "bad key $MINE"; echo "bad key $MINE" >&2; exit 1'
    attach(
        project,
        model,
        {"command": "sh", "args": ["-c", script.replace("$", "$$")], "env": {"MINE": "$LAB_KEY"}},
    )
    [warning] = project.run("[]").warnings
    assert (project.root / "got").read_text() == f"{LAB}\n"
    assert "bad key [hidden key]" in warning
    assert "bad key [hidden key]" in caplog.text
    assert TRACE not in warning + caplog.text

    attach(project, model, raw_server(env={"MINE": "$LAB_KEY"}))
    run(project, ("where", {"names": ["MINE", "LAB_KEY"]}))
    assert json.loads(model.requests[-1].results[0])[1:] == ["[hidden key]", None]


async def test_a_later_orchestra_hides_the_secrets_of_env_files_in_a_diff(repo):
    repo.write(".gitignore", ".env.local\n")
    repo.write(".worktreeinclude", ".env.local\n")
    repo.write(".env.local", "DB_PASSWORD=own-Zq7Zq7-password\n")
    async with open_orchestra(repo.root, journal=True) as orchestra:
        batch = await orchestra.start([Job("worker", "cp .env.local copy", isolation="worktree")])
        await batch.wait()
    async with open_orchestra(repo.root, journal=True) as orchestra:
        waiting = await orchestra.start_call("wait_subagents", {"batchId": batch.id, "diff": True})
        [item] = (await waiting.result())["results"]
    assert "+DB_PASSWORD=[hidden key]" in item["diff"]
