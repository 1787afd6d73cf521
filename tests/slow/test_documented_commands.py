"""The manual's shell commands run, in projects on loopback."""

import os
import re
import shlex
import shutil
from pathlib import Path

import pytest
import trio

from aether_orchestra import Job, list_batches, open_orchestra
from support import tutorial
from support.manual import PAGES, ROOT, STARTER_AGENTS, blocks
from support.model_server import report, turns
from support.project import CLI
from support.repository import git

COMMANDS = {
    line.partition(" #")[0].strip(): page
    for page in PAGES
    for block in blocks("sh", pages=[page])
    for line in block.code.replace("\\\n", "").splitlines()
    # These need a Temporal server or an installed coding agent, and have tests of their own.
    if re.match(r"aether-orchestra (?!worker|.*acp:)", line)
}
# The pages write these for the start of an id.
BATCH, CHILD = "3f9c", "0c7a"


def test_the_commands_are_found():
    assert "aether-orchestra check" in COMMANDS


@pytest.mark.parametrize("line", COMMANDS)
async def test_a_command_succeeds(line, repo, model, monkeypatch):
    repo.configure(*STARTER_AGENTS)
    repo.orchestra_json(checks={"tests": "true"})
    for block in blocks("json", pages=[COMMANDS[line]]):
        if block.title == "tasks.json":
            repo.write(block.title, block.code)
    monkeypatch.chdir(repo.root)
    model.script = turns(report("done"))
    arguments = [each.replace("my-clone", ".") for each in shlex.split(line)[1:]]
    if arguments[0] == "trust" and "--revoke" not in arguments:
        arguments.append("--yes")  # in place of a person at the terminal
    if {BATCH, CHILD, "last"} & set(arguments):
        async with open_orchestra(journal=True) as orchestra:
            [child] = await orchestra.run([Job("builder", "Go.", isolation="worktree")])
        [batch] = await list_batches()
        ids = {BATCH: batch.id[:8], CHILD: child.child_id[:8]}
        arguments = [ids.get(each, each) for each in arguments]
    done = await trio.run_process([CLI, *arguments], check=False, capture_stderr=True)
    assert done.returncode == 0, done.stderr
    if "--detach" in arguments:
        await trio.run_process([CLI, "watch", "last"])


@pytest.mark.timeout(600)
def test_the_tutorial_works_from_its_install_step_to_its_last(model, tmp_path, monkeypatch):
    clone = tmp_path / "clone"
    shutil.copytree(ROOT, clone, ignore=shutil.ignore_patterns(".*", "site", "__pycache__"))
    shutil.copy(ROOT / "examples/tutorial/.gitignore", clone / "examples/tutorial")
    # The reader's home is a new one, but pip keeps this user's index.
    for config in (Path.home() / ".pip/pip.conf", Path.home() / ".config/pip/pip.conf"):
        if config.exists() and "PIP_CONFIG_FILE" not in os.environ:
            monkeypatch.setenv("PIP_CONFIG_FILE", str(config))
    shop = tutorial.follow(clone, tmp_path / "home", model, whole=True)
    assert (clone / ".venv/bin/aether-orchestra").exists()
    assert git(shop, "rev-list", "--count", "HEAD") == "4"
    prices = [(shop / name).read_text() for name in tutorial.PRODUCTS]
    assert prices == [f"PRICE = {n}99{'  # cents' * (n == 10)}\n" for n in range(10, 50)]
    assert git(shop, "status", "--short", "--untracked-files=no") == ""
