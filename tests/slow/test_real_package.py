"""Forty builders on a published package, from `init` to one `apply`."""

import json
import os
import subprocess
import sys
from pathlib import Path

from uv import find_uv_bin

from support.model_server import call, report
from support.project import CLI, Project
from support.repository import commit_all, git, leftovers, run_the_prompt

INSTALL = "python -m pip install -q --no-index --no-build-isolation --no-deps -e ."
BUILD = (
    "echo VALUE = {item} > src/iniconfig/m{item}.py; "
    "printf 'from iniconfig.m{item} import VALUE\\ndef test(): assert VALUE == {item}\\n' "
    "> testing/test_m{item}.py; "
    "case {item} in 1|2|3) echo Module {item}. >> CHANGELOG;; "
    f"4) {INSTALL} && uv run --no-sync pytest -q || rm src/iniconfig/m4.py;; esac"
)


def run(*command, cwd):
    ours = "VIRTUAL_ENV", "UV_PYTHON", "UV_PROJECT_ENVIRONMENT"  # nox points them at its own
    env = {name: value for name, value in os.environ.items() if name not in ours}
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def published(folder):
    """iniconfig as its developer has it: in git, and installed editable in its `.venv`."""
    uv = find_uv_bin(), "--no-python-downloads", "-q"
    root = folder / "iniconfig-2.3.0"
    run(*uv, "venv", "--seed", "--python", sys.executable, root / ".venv", cwd=folder)
    run(*uv, "pip", "install", "pytest", "setuptools", "setuptools-scm", cwd=root)
    source = "--no-deps", "--no-binary", ":all:", "--no-build-isolation", "iniconfig==2.3.0"
    run(root / ".venv/bin/pip", "download", "-q", *source, cwd=folder)
    run("tar", "xof", "iniconfig-2.3.0.tar.gz", cwd=folder)
    commit_all(root)
    git(root, "tag", "v2.3.0")
    run(*uv, "pip", "install", "-e", ".", cwd=root)
    return root


def script(seen):
    if seen.history[-1]["role"] == "user" and "conflict" in seen.last_user:
        return call("coding__bash", command="perl -ni -e 'print unless /^[<=>]{7}( |$)/' CHANGELOG")
    return report("Done.") if seen.turn else run_the_prompt(seen)


def test_from_init_to_one_apply(model, tmp_path, monkeypatch):
    root = published(tmp_path)
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{Path(find_uv_bin()).parent}")
    project, model.script = Project(root, model.url), script
    providers = json.loads((root / ".aether/settings.json").read_text())["providers"]
    (root / ".aether/settings.json").unlink()
    assert "python -m pytest" in project.cli("init", "--model", "llamacpp:scripted").stdout
    settings = json.loads((root / ".aether/settings.json").read_text())
    project.write(".aether/settings.json", json.dumps(settings | {"providers": providers}))
    project.write(
        "tasks.json", json.dumps({"tasks": [{"agentName": "builder", "prompt": BUILD, "each": 40}]})
    )

    result = json.loads(run(CLI, "run", "--json", "--tasks", "tasks.json", cwd=root))
    items = result["results"][0]["items"]
    assert [(item["check"]["exitCode"], item["usage"]["turns"]) for item in items] == [(0, 2)] * 40
    assert run(CLI, "diff", "last", cwd=root).count("\n+VALUE = ") == 40

    command = CLI, "apply", "last", "--check", "tests", "--resolve", "--json"
    applied = json.loads(run(*command, cwd=root))
    assert (len(applied["files"]), applied["check"]["exitCode"]) == (81, 0)
    assert (root / "CHANGELOG").read_text().endswith("Module 1.\nModule 2.\nModule 3.\n")
    where = run(
        root / ".venv/bin/python", "-c", "import iniconfig.m40 as m; print(m)", cwd=tmp_path
    )
    assert str(root / "src") in where
    passed = applied["check"]["output"].splitlines()[-1].partition(" in ")[0]
    assert passed in run(root / ".venv/bin/pytest", "-q", cwd=root)
    assert leftovers(root) == []
