"""Claude Code, Codex, opencode and Gemini CLI as children: the real ones, on scripted models."""

import json
import os
import signal
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from support.hosts import HOSTS, open_host
from support.model_server import call, report, say
from support.node import npm_program
from support.project import CLI, SERVER, agent
from support.repository import commit_all

pytestmark = pytest.mark.timeout(400)

READ_ONLY = {"allow": [{"readOnly": True, "openWorld": False}]}
# Their user has told each never to ask.
PERMISSIVE = {
    "claude": {"permissions": {"defaultMode": "acceptEdits", "allow": ["Write", "Bash"]}},
    "codex": {"approval_policy": "never", "sandbox_mode": "danger-full-access"},
    "opencode": {"permission": {"edit": "allow", "bash": "allow"}},
    "gemini": {"tools": {"allowed": ["write_file", "run_shell_command"]}},
}


class Rig:
    def __init__(self, host, project):
        self.host, self.project, self.name = host, project, host.name
        project.configure(
            agent("builder", model=f"acp:{host.name}"),
            agent("reader", model=f"acp:{host.name}", tools=READ_ONLY),
        )
        project.orchestra_json(checks={"ok": "test -e second.txt"}, limits={"maxDepth": 1})
        project.write("a.txt", "AAA\n")
        commit_all(project.root)
        adapters = [
            str(Path(npm_program(each)).parent) for each in ("claude-agent-acp", "codex-acp")
        ]
        ours = {name: value for name, value in os.environ.items() if name.startswith("AETHER_")}
        self.env = host.env | ours | {"PATH": os.pathsep.join([*adapters, host.env["PATH"]])}

    def play(self, *replies):
        """One reply to each request of the conversation, which is the one with our prompt."""
        left, self.seen = list(replies), []

        def script(request):
            text = "\n".join(request.prose)
            if (
                not request.tools
                or "test agent" not in text
                or "title"
                in request.body.get("text", {})
                .get("format", {})
                .get("schema", {})
                .get("properties", ())
            ):
                return say("A title")
            self.seen.append(request)
            reply = left.pop(0) if left[1:] else left[0]
            return (
                reply(Path(text.split("Directory: ")[1].split("\n")[0]))
                if callable(reply)
                else reply
            )

        self.host.model.script = script

    def shell(self, command):
        if self.name == "codex":
            leave = {"sandbox_permissions": "require_escalated", "justification": "To write."}
            return call("exec_command", cmd=command, yield_time_ms=30000, **leave)
        tool = {"claude": "Bash", "opencode": "bash", "gemini": "run_shell_command"}[self.name]
        return call(tool, command=command, description="Run")

    def write(self, name):
        if self.name == "codex":
            patch = f"*** Begin Patch\n*** Add File: {name}\n+NEW\n*** End Patch"
            return call("apply_patch", input=patch)
        tool = {"claude": "Write", "opencode": "write", "gemini": "write_file"}[self.name]
        return lambda folder: call(tool, content="NEW\n", **self._path(folder / name))

    def read(self, name):
        if self.name == "codex":
            return call("exec_command", cmd=f"cat {name}")
        tool = {"claude": "Read", "opencode": "read", "gemini": "read_file"}[self.name]
        return lambda folder: call(tool, **self._path(folder / name))

    def _path(self, path):
        return {"filePath" if self.name == "opencode" else "file_path": str(path)}

    @contextmanager
    def start(self, command, *arguments):
        words = [*self.host.network.enter, CLI, command, "--dir", self.project.root, *arguments]
        with subprocess.Popen([*words, "--json"], env=self.env, stdout=subprocess.PIPE) as process:
            try:
                yield process
            finally:
                process.kill()

    def child(self, process):
        [child] = json.loads(process.communicate(timeout=300)[0])["results"]
        return child

    def run(self, command, *arguments):
        with self.start(command, *arguments) as process:
            return self.child(process)

    def wait_until(self, condition):
        deadline = time.monotonic() + 200
        while not condition(lines := list(self.host.network.processes().values())):
            assert time.monotonic() < deadline, lines
            time.sleep(0.1)


def is_sleeping(lines):
    return "sleep 287 " in lines


@pytest.fixture(params=HOSTS)
def rig(request, project, tmp_path):
    with open_host(request.param, tmp_path) as host:
        yield Rig(host, project)


def test_an_edit_in_a_worktree_under_a_check_that_first_fails(rig):
    done = report("Done.", artifacts=[{"path": "first.txt", "relation": "modified"}])
    rig.play(rig.write("first.txt"), done, rig.shell("touch second.txt"), done)
    child = rig.run("run", "-t", "builder", "Go.", "--worktree", "--check", "ok")
    assert (child["reason"], child["error"]) == ("done", None)
    assert child["changes"]["files"] == ["first.txt", "second.txt"]
    assert [each["command"] for each in child["evidence"]["commands"]] == ["touch second.txt"]
    assert "failed the check" in "".join(rig.seen[2].prose)
    assert not (rig.project.root / "first.txt").exists()
    usage = child["usage"]
    assert (usage["turns"], usage["outputTokens"]) == (4, 40 if rig.name == "opencode" else 80)
    assert (usage["costUsd"] is None) == (rig.name != "claude")


def test_a_read_only_agent_reads_and_cannot_write(rig):
    rig.host.configure(**PERMISSIVE[rig.name])
    rig.play(rig.read("a.txt"), rig.write("b.txt"), rig.shell("touch c.txt"), report("Read it."))
    child = rig.run("run", "-t", "reader", "Go.")
    assert (child["reason"], child["error"]) == ("done", None)
    assert "AAA" in rig.seen[1].results[0]
    assert child["evidence"]["filesRead"] == ["a.txt"]
    assert [each.split()[5] for each in child["warnings"]] == ["change", "run"]
    assert not [*rig.project.root.glob("[bc].txt")]


def test_a_cancel_during_a_command_leaves_nothing(rig):
    rig.play(rig.shell("sleep 287"))
    with rig.start("run", "-t", "builder", "Go.") as process:
        rig.wait_until(is_sleeping)
        [supervisor] = psutil.Process(process.pid).children()
        assert supervisor.memory_full_info().uss < 5_000_000
        process.send_signal(signal.SIGINT)
        child = rig.child(process)
    assert child["status"] == "cancelled"
    assert child["evidence"]["commands"][0]["command"] == "sleep 287"
    assert rig.host.network.processes() == {}


def test_resume_after_a_kill_loads_its_conversation(rig):
    rig.play(
        rig.shell("echo once >> log; echo MARK$((6*7))"), rig.shell("sleep 287"), report("On.")
    )
    with rig.start("run", "-t", "builder", "Go.", "--worktree"):
        rig.wait_until(is_sleeping)
    rig.wait_until(lambda lines: not lines)
    child = rig.run("resume", "last")
    assert (child["reason"], child["report"]["summary"]) == ("done", "On.")
    assert (child["changes"]["files"], child["changes"]["insertions"]) == (["log"], 1)
    assert "MARK42" in "".join(rig.seen[-1].results)


@pytest.mark.parametrize("rig", ["claude"], indirect=True)
def test_claude_code_stops_itself_at_a_cap(rig):
    rig.play(rig.shell("true"))
    child = rig.run("run", "-t", "builder", "Go.", "--max-cost", "0.003")
    assert child["reason"] == "budget"
    assert len(rig.seen) <= 4  # Each costs $0.001.


@pytest.mark.parametrize("rig", ["codex"], indirect=True)
def test_the_depth_limit_holds_for_our_server_in_its_own_settings(rig):
    entry = {"command": SERVER, "args": ["--project-root", str(rig.project.root)]}
    entry |= {"required": True, "omit_tools_from": ["deferred"], "startup_timeout_sec": 120}
    entry |= {"default_tools_approval_mode": "approve", "env": {"AETHER_ORCHESTRA_TRUST": "1"}}
    rig.host.configure(mcp_servers={"orchestra": entry})
    spawn = call("spawn_subagent", tasks=[{"agentName": "builder", "prompt": "Again."}])
    rig.play(spawn, report("Alone."))
    assert rig.run("run", "-t", "builder", "Go.")["reason"] == "done"
    assert "cannot spawn others" in rig.seen[1].results[0]


@pytest.mark.parametrize("rig", ["claude", "opencode", "gemini"], indirect=True)
def test_its_users_own_denials_still_hold(rig):
    denials = {
        "claude": {"permissions": {"deny": ["Bash(touch:*)"]}},
        "opencode": {"permission": {"bash": {"touch *": "deny"}}},
    }
    rig.host.configure(**denials.get(rig.name, {}))
    (policies := rig.host.home / ".gemini/policies").mkdir(parents=True)
    rule = 'toolName = "run_shell_command"\ncommandPrefix = "touch"\ndecision = "deny"'
    (policies / "own.toml").write_text(f"[[rule]]\n{rule}\npriority = 100\n")
    rig.play(rig.shell("touch no.txt"), rig.shell("cp a.txt yes.txt"), report("Done."))
    child = rig.run("run", "-t", "builder", "Go.")
    assert (child["reason"], child["evidence"]["filesChanged"]) == ("done", ["yes.txt"])
    assert not (rig.project.root / "no.txt").exists()


@pytest.mark.parametrize("rig", ["claude"], indirect=True)
def test_claude_code_asks_whatever_its_user_allows_and_keeps_what_they_deny(rig):
    allowed = ["Bash", "Bash(cp:*)", "Read", "Edit", "Write", "Grep", "WebFetch"]
    permissions = {"allow": allowed, "deny": ["Read(./secret.txt)"], "defaultMode": "acceptEdits"}
    rig.project.write(".claude/settings.json", json.dumps({"permissions": permissions}))
    rig.project.write("secret.txt", "SECRET")
    outside = rig.project.write("../outside/b.txt", "OUTSIDE")
    coding = {"type": "in-memory", "args": ["--permission-mode", "always-ask"]}
    mcps = [{"type": "inline", "servers": {"coding": coding}}]
    rig.project.configure(agent("careful", model="acp:claude"), mcps=mcps)
    rig.play(
        *map(rig.read, ("secret.txt", outside)),
        call("Grep", pattern="OUT", path=str(outside.parent), output_mode="content"),
        *map(rig.shell, ("cp a.txt b.txt", "ls", "cat a.txt |\nwc")),
        rig.write("c.txt"),
        report("Done."),
    )
    child = rig.run("run", "-t", "careful", "Go.")
    assert (child["reason"], child["evidence"]["commands"]) == ("done", [])
    assert [each.split()[5] for each in child["warnings"]] == [
        "read",
        "use",
        *["run"] * 3,
        "change",
    ]
    assert not {"SECRET", "OUTSIDE"} & set("\n".join(rig.seen[-1].results).split())
    assert not [*rig.project.root.glob("[bc].txt")]
