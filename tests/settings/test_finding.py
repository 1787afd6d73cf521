"""Finding the project from a folder inside it."""

import json
import subprocess

import pytest

from aether_orchestra import Job, find_project, list_agents, run_sync
from support.project import CLI


@pytest.mark.parametrize(
    ("files", "start", "found"),
    [
        (["p/.aether/settings.json"], "p/a/b", "p"),
        (["p/.aether/settings.json", "p/a/.aether/orchestra.json"], "p/a/b", "p/a"),
        (["p/.claude/agents/a.md", "p/.git/HEAD"], "p/a", "p"),
        (["p/.aether/settings.json", "p/other/.git"], "p/other/a", "p/other/a"),
        (["me/.aether/settings.json", "me/.claude/agents/a.md"], "me/a", "me/a"),
        ([], "p/a", "p/a"),
    ],
)
def test_the_nearest_project_is_found(tmp_path, monkeypatch, files, start, found):
    monkeypatch.setenv("HOME", str(tmp_path / "me"))
    (tmp_path / start).mkdir(parents=True)
    for path in (tmp_path / name for name in files):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    assert find_project(tmp_path / start) == tmp_path.resolve() / found


def test_the_library_and_the_commands_search_unless_a_root_is_named(project, monkeypatch):
    monkeypatch.chdir(folder := project.write("a/b/c.txt", "").parent)
    [outcome] = run_sync([Job("worker", "Go.")], journal=True)
    assert outcome.reason == "done"
    assert (len(list_agents()), list_agents(folder)) == (1, [])
    assert len(json.loads(subprocess.check_output([CLI, "list", "--json"]))) == 1
    assert json.loads(subprocess.check_output([CLI, "agents", "--json", "--dir", "."])) == []
