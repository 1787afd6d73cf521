"""Real bubblewrap. Each thing that it must stop is also shown to work without it."""

import json
import os
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from aether_orchestra import Job, open_orchestra
from support.model_server import call, calls, report, turns
from support.project import CLI, agent

BOTH = pytest.mark.parametrize("sandbox", [True, False])


def git(directory, *arguments):
    identity = ["-c", "user.name=A", "-c", "user.email=a@example.com"]
    subprocess.run(["git", *identity, *arguments], cwd=directory, check=True, capture_output=True)


def servers(**args):
    entries = {name: {"type": "in-memory", "args": own} for name, own in args.items()}
    return [{"type": "inline", "servers": entries}]


@pytest.fixture
def outside():
    """A folder that the sandbox shows read-only, unlike those in /tmp."""
    with tempfile.TemporaryDirectory(dir=Path.home()) as folder:
        yield Path(folder)


@pytest.fixture
def use(project, model):
    def use(*replies, sandbox=True, **options):
        project.orchestra_json(agents={"worker": {"sandbox": sandbox}}, **options)
        model.script = turns(*replies, report("done"))
        outcome = project.run(journal=True)
        assert outcome.reason == "done", outcome
        return model.requests[-1].results

    return use


@pytest.fixture
def works(use):
    """Which of these commands succeed, run one after another."""

    def works(*commands, **options):
        lines = (f"({command}) && echo WORKED" for command in commands)
        results = use(*(call("coding__bash", command=line) for line in lines), **options)
        assert not [result for result in results if "bwrap:" in result]
        return [c for c, result in zip(commands, results, strict=True) if "WORKED" in result]

    return works


@BOTH
def test_only_its_directory_is_writable(project, works, outside, tmp_path, sandbox):
    project.write("conf/prompt.md", "Work.")
    project.configure(prompts=["conf/prompt.md"])
    git(project.root, "init")
    allowed = ["mkdir sub && echo x > sub/file", "touch conf/other", "git status"]
    refused = [
        f"touch {outside}/file",
        f"touch {tmp_path}/file",
        "touch .git/hooks/pre-commit",
        "touch .aether/mcp.json",
        "echo more >> conf/prompt.md",
        "mv conf moved",
        "mv .git moved.git",
        'head -c1 "$AETHER_ORCHESTRA_STATE"/journals/*.db',
    ]
    assert works(*allowed, *refused, sandbox=sandbox) == allowed + ([] if sandbox else refused)
    assert (project.root / "sub/file").read_text() == "x\n"


def test_the_users_credentials_are_hidden_unless_allowed(project, works, outside, monkeypatch):
    monkeypatch.setenv("HOME", str(outside))
    names = (".ssh/id_ed25519", ".aws/credentials", ".netrc", ".codex/auth.json", "notes.txt")
    reads = [f"grep -q PRIVATE {project.write(outside / name, 'PRIVATE')}" for name in names]
    assert works(*reads) == reads[-1:]
    assert works(*reads, allowPaths=["~/.aws"]) == [reads[1], reads[-1]]


def test_package_managers_keep_their_settings_but_not_their_tokens(
    project, works, outside, monkeypatch
):
    monkeypatch.setenv("HOME", str(outside))
    files = {
        ".npmrc": "//host.test/:_authToken=PRIVATE\r\n_auth = PRIVATE\r\ncache=KEPT\r\n",
        ".yarnrc.yml": 'npmAuthToken: "PRIVATE"\ncacheFolder: KEPT',
        ".config/pip/pip.conf": "[global]\nindex-url = https://me:PRIVATE@host.test/KEPT",
        ".cargo/credentials.toml": "[registries.KEPT]\ntoken = 'PRIVATE'",
        ".m2/settings.xml": "<password>PRIVATE</password><!-- token: PRIVATE -->KEPT",
        ".condarc": "add_anaconda_token: true # KEPT\nchannels: [https://me:PRIVATE@host.test]",
        ".bundle/config": 'BUNDLE_GEMS__TEST: "me:PRIVATE"\nBUNDLE_PATH: "KEPT"',
        ".composer/auth.json": '{"github-oauth": {"host.test": "PRIVATE"}, "KEPT": {}}',
    }
    paths = [project.write(outside / name, text) for name, text in files.items()]
    reads = [f"grep -q {word} {path}" for word in ("KEPT", "PRIVATE") for path in paths]
    assert works(*reads) == reads[: len(paths)]
    assert works(*reads, allowPaths=["~/.npmrc"]) == reads[: len(paths) + 1]


def test_it_has_no_capabilities_and_cannot_see_the_orchestra(works):
    wanted = ["grep -q 'CapEff:\t0*$' /proc/self/status", f"! test -e /proc/{os.getpid()}"]
    assert works(*wanted) == wanted


def test_a_missing_git_folder_cannot_be_made_and_none_is_left(project, works):
    assert works("git init") == []
    assert [path.name for path in project.root.iterdir()] == [".aether"]


def test_tmp_is_its_own_and_lasts_as_long_as_the_child(works, tmp_path):
    name = f"/tmp/{tmp_path.name}-{os.getpid()}"
    wanted = [f"! test -e {name}", f"touch {name}", f"test -e {name}", "mktemp"]
    assert works(*wanted) == works(*wanted) == wanted
    assert not Path(name).exists()
    assert list((tmp_path / "state/output").iterdir()) == []


@pytest.mark.parametrize("inside", [True, False])
def test_the_journal_is_unreadable_wherever_it_is(project, model, outside, inside):
    journal = (project.root / "data" if inside else outside) / "my.db"
    project.orchestra_json(agents={"worker": {"sandbox": True}})
    command = f"mv data moved; cat moved/* '{journal}' '{journal}-wal' | wc -c | sed 's/^/read /'"
    model.script = turns(call("coding__bash", command=command), report("done"))
    assert project.run(journal=journal).reason == "done"
    assert "read 0" in model.requests[-1].results[0]


@BOTH
def test_no_listener_can_be_reached(project, works, outside, monkeypatch, sandbox):
    # Perl comes with git, and unlike this Python it is never in a hidden folder.
    unix = "perl -MSocket -e 'socket(S, AF_UNIX, SOCK_STREAM, 0); connect(S, sockaddr_un(\"{}\")) or exit 1'"  # noqa: E501
    (outside / "run").mkdir()
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(outside / "run"))
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as tmp,
        socket.create_server(("127.0.0.1", 0)) as tcp,
    ):
        names = [f"{tmp}/s", f"{outside}/run/s", f"{outside}/s", f"\0{tmp}"]
        listeners = [socket.create_server(name, family=socket.AF_UNIX) for name in names]
        tries = [unix.format(name.replace("\0", r"\0")) for name in names]
        tries.append(f": > /dev/tcp/127.0.0.1/{tcp.getsockname()[1]}")
        try:
            assert works(*tries, sandbox=sandbox) == ([] if sandbox else tries)
        finally:
            for listener in listeners:
                listener.close()


@pytest.mark.usefixtures("language_server_on_path")
@BOTH
def test_every_other_way_to_run_or_write_is_confined(project, model, outside, sandbox):
    def touch(name):
        return f"touch {outside}/{name}; touch '{project.root}/{name}'"

    project.write("prompt.md", f"!`{touch('prompt')}`")
    project.write(
        "skills/one/SKILL.md",
        f"---\ndescription: One\nagent-invocable: true\n---\n!`{touch('skill')}`",
    )
    project.write("docs/aether/plans/my-plan.md", "A plan.")
    reviewer = ["--", "sh", "-c", touch("reviewer")]
    mcps = servers(coding=[], skills=["--dir", "skills"], plan=reviewer)
    project.configure(prompts=["prompt.md"], mcps=mcps)
    project.orchestra_json(
        checks={"it": touch("check")},
        allowPaths=[str(outside)],
        agents={"worker": {"sandbox": sandbox, "check": "it"}},
    )
    model.script = turns(
        calls(
            ("skills__get_skills", {"requests": [{"name": "one"}]}),
            ("plan__submit_plan", {"planName": "my"}),
            ("coding__write_file", {"filePath": str(outside / "tool"), "content": "x"}),
            ("coding__bash", {"command": touch("background"), "runInBackground": True}),
        ),
        call("coding__bash", command="until test -e background; do sleep 0.05; done"),
        report("done"),
    )
    assert project.run().reason == "done"
    ways = {"prompt", "skill", "reviewer", "check", "background"}
    assert ways <= {path.name for path in project.root.iterdir()}, model.requests[-1].results
    assert {path.name for path in outside.iterdir()} == (set() if sandbox else {*ways, "tool"})
    assert ("coding__lsp_symbol" in model.requests[0].tools) is not sandbox


@BOTH
async def test_descendants_are_confined_in_follow_ups_too(project, model, outside, sandbox):
    def script(seen):
        if seen.prompt.startswith("Delegate"):
            tasks = [{"agentName": "inner", "prompt": "Work."}]
            return turns(call("subagents__spawn_subagent", tasks=tasks), report("done"))(seen)
        command = f"touch {outside}/{seen.turn} ran{seen.turn}"
        return report("done") if seen.turn % 2 else call("coding__bash", command=command)

    model.script = script
    project.configure(agent(mcps=servers(subagents=[])), agent("inner"))
    project.orchestra_json(agents={"worker": {"sandbox": sandbox}})
    async with open_orchestra(project.root) as orchestra:
        await (await orchestra.start([Job("worker", "Delegate.")])).wait()
        [inner] = json.loads(model.requests[-1].results[0])["results"]
        await (await orchestra.message(inner["childId"], "Again.")).wait()
    assert sorted(path.name for path in project.root.glob("ran*")) == ["ran0", "ran2"]
    assert sorted(path.name for path in outside.iterdir()) == ([] if sandbox else ["0", "2"])


def test_git_reads_in_a_worktree_under_the_state_directory(project, works, tmp_path):
    git(project.root, "init")
    git(project.root, "add", ".")
    git(project.root, "commit", "-m", "Begin")
    main, project.root = project.root, tmp_path / "state/trees/one"
    git(main, "worktree", "add", project.root)
    allowed = ["echo x > new", "git status --short | grep new", "git log", "git diff HEAD"]
    refused = ["git add new", "echo >> .git", f"touch '{main}/.git/x'", "test -e ../../journals"]
    assert works(*allowed, *refused) == allowed


def test_nothing_outlives_a_killed_orchestra(project, model):
    project.orchestra_json(agents={"worker": {"sandbox": True}})
    os.mkfifo(project.root / "pipe")
    command = "exec 3> pipe; setsid sleep 100 & echo up >&3; sleep 100"
    model.script = turns(call("coding__bash", command=command))
    argv = ["timeout", "60", "cat", project.root / "pipe"]
    with (
        subprocess.Popen(argv, stdout=subprocess.PIPE) as reader,
        subprocess.Popen([CLI, "run", "--dir", project.root, "-t", "worker", "Go."]) as orchestra,
    ):
        first = reader.stdout.readline()
        orchestra.kill()
        assert (first, reader.wait()) == (b"up\n", 0)  # the pipe ends with its last writer


@pytest.mark.parametrize("below_top", [False, True])
def test_an_isolated_child_is_confined_to_its_worktree(project, model, tmp_path, below_top):
    project.write("file", "old\n")
    options = {"sandbox": True, "isolation": "worktree", "check": "it"}
    project.orchestra_json(checks={"it": "git diff | grep +new"}, agents={"worker": options})
    if below_top:
        (tmp_path / "top").mkdir()
        project.root = project.root.rename(tmp_path / "top/my project")
    git(project.root.parent if below_top else project.root, "init")
    git(project.root, "add", ".")
    git(project.root, "commit", "-m", "Begin")
    command = f"echo new | tee file '{project.root}/file' .aether/x; git commit -am Mine"
    model.script = turns(call("coding__bash", command=command), report("done"))
    outcome = project.run()
    assert (outcome.reason, outcome.changes.files) == ("done", ("file",)), outcome
    assert (project.root / "file").read_text() == "old\n"
    assert "Your commands run in a sandbox" in model.requests[0].prompt


@pytest.mark.parametrize(("setup", "said"), [(None, '"done"'), ("true", "Nothing was started")])
def test_it_spawns_into_a_worktree_only_without_a_setup(project, model, setup, said):
    def script(seen):
        tasks = [{"agentName": "inner", "prompt": "Work.", "isolation": "worktree"}]
        first = call("subagents__spawn_subagent", tasks=tasks)
        return first if seen.prompt.startswith("Delegate") and not seen.turn else report("ok")

    model.script = script
    project.configure(agent(mcps=servers(subagents=[])), agent("inner"))
    project.orchestra_json(agents={"worker": {"sandbox": True}, "inner": {"setup": setup}})
    git(project.root, "init")
    assert project.run("Delegate.").reason == "done"
    assert said in model.requests[-1].results[0]
