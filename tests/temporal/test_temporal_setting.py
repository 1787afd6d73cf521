"""The `temporal` key, as far as it needs neither the extra nor a server."""

import subprocess
import sys

import pytest

from aether_orchestra import Agent, Job, SettingsError, UsageError, check, run_sync

UNUSED = {"address": "127.0.0.1:1"}  # Every test here is refused before it would connect.


def python(program, *arguments):
    return subprocess.run(
        [sys.executable, "-c", program, *arguments], capture_output=True, text=True
    )


def test_without_the_key_nothing_is_imported(project):
    ended = python(
        "import sys, aether_orchestra as ao, aether_orchestra._cli;"
        "[outcome] = ao.run_sync([ao.Job('worker', 'x')], root=sys.argv[1]);"
        "print(outcome.reason, [name for name in sys.modules"
        " if name.startswith(('temporalio', 'aether_orchestra._runners.temporal'))])",
        project.root,
    )
    assert ended.stdout == "done []\n"


@pytest.mark.parametrize(
    ("command", "code"), [(["run", "-t", "worker", "x"], 1), (["worker"], 2), (["check"], 0)]
)
def test_a_missing_extra_names_its_install_command(repo, command, code):
    repo.orchestra_json(temporal=UNUSED)
    program = "import sys; sys.modules['temporalio'] = None; from aether_orchestra._cli import main"
    ended = python(f"{program}; main()", *command, "--dir", repo.root)
    assert ended.returncode == code
    assert "pip install 'aether-orchestra[temporal]'" in ended.stdout + ended.stderr


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"temporal": {"address": "localhost"}}, "must be HOST:PORT"),
        ({"temporal": {"address": "https://localhost:1"}}, "must be HOST:PORT"),
        ({"temporal": {"taskQueue": 3}}, "temporal.taskQueue"),
        ({"temporal": {"tlss": True}}, 'did you mean "tls"'),
        ({"temporal": {"apiKey": "abc"}}, "temporal.apiKey"),
        ({"temporal": {"apiKeyEnv": "tmprl-secret.value"}}, "not the key itself"),
        ({"temporal": "127.0.0.1:1"}, "temporal"),
        ({"temporl": UNUSED}, 'did you mean "temporal"'),
    ],
)
def test_a_mistake_never_runs_children_here(project, model, keys, said):
    project.orchestra_json(**keys)
    with pytest.raises(SettingsError) as raised:
        project.run()
    assert not model.requests
    assert said in str(raised.value)
    assert "secret.value" not in str(raised.value)
    assert check(project.root)[0].severity == "error"


def test_a_worker_needs_the_key(project):
    ended = project.cli("worker")
    assert ended.returncode == 2
    assert '"temporal"' in ended.stderr


def test_what_exists_only_in_this_process_is_refused(project, model):
    def find_ticket(number: int) -> str:
        """Find a ticket."""

    async def runner(job, context):
        return "done"

    project.orchestra_json(temporal=UNUSED)
    assert "Function tools (find_ticket) cannot reach" in project.run(tools=[find_ticket]).error
    own = Agent("own", "In code.", model="llamacpp:scripted")
    [outcome] = run_sync([Job("own", "x")], root=project.root, agents=[own])
    assert "Agent('own') is defined in Python, and cannot reach" in outcome.error
    with pytest.raises(UsageError, match="cannot reach a Temporal worker"):
        project.run(runner=runner)
    assert "git init" in project.run().error
    assert not model.requests
