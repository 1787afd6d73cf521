"""Claude Code, Codex, opencode and Gemini CLI as parents, set up by `init` and `install`.

Every assertion is on what the host's model received.
"""

import json
import os
import re
import signal
import subprocess
from contextlib import contextmanager

import pytest

from support.hosts import HOSTS, open_host
from support.model_server import ModelServer, call, hang, report, say
from support.project import CLI
from support.repository import commit_all
from support.waiting import block_until

SPAWN, WAIT = "spawn_subagent", "wait_subagents"
KEY = "dummy-openrouter-key"
TEXTS = {"en": "The handler checks its input. " * 50, "zh": "处理程序检查其输入。" * 150}
LIMIT = 12
# As a user may have them before `install`: a short limit on a call, and Gemini's approval.
ENTRIES = {
    "claude": (".mcp.json", {"mcpServers": {"orchestra": {"timeout": LIMIT * 1000}}}),
    "codex": (".codex/config.toml", f"[mcp_servers.orchestra]\ntool_timeout_sec = {LIMIT}\n"),
    "opencode": ("opencode.json", {"mcp": {"orchestra": {"timeout": LIMIT * 1000}}}),
    "gemini": (
        ".gemini/settings.json",
        {"mcpServers": {"orchestra": {"timeout": LIMIT * 1000, "trust": True}}},
    ),
}
APPROVE = ("-c", "mcp_servers.orchestra.default_tools_approval_mode=approve")
FLAGS = {
    "claude": ("--allowedTools", "mcp__orchestra"),
    "codex": (*APPROVE, "--sandbox", "workspace-write"),
}


def child(seen):
    assert seen.headers["authorization"] == f"Bearer {KEY}"
    match seen.prompt.partition("\n")[0].split():
        case ["say", number, language]:
            return report(f"{number} {TEXTS[language]}.")
        case ["slow"]:
            return report("Late.").after(LIMIT + 2)
        case ["write"] if not seen.turn:
            return call("coding__write_file", filePath="new.txt", content="From a child.\n")
        case ["stay"] if not seen.turn:
            return call("coding__bash", command="sleep 601")
        case ["hang"]:
            return hang()
    return report("Four words of summary")


def tasks(*prompts, agent="explorer", **fields):
    return [{"agentName": agent, "prompt": prompt, **fields} for prompt in prompts]


def parsed(text):
    """Hosts put words of their own around a result. One that they have cut does not parse."""
    assert "{" in text, text
    return json.JSONDecoder().raw_decode(text, text.index("{"))[0]


def collected(text):
    """Follow `next` to the end of a batch. Returns the ended items, and all that was read."""
    items, read = [], ""
    while True:
        page, read = parsed(text), read + text
        items += [item for item in page["results"] if item["status"] != "running"]
        found = re.search(r"batchId (\w+)(?:, offset (\d+))?", page.get("next", ""))
        if not found:
            return items, read
        text = yield call(WAIT, batchId=found[1], offset=int(found[2] or 0))


def converse(conversation):
    """A script from a generator that yields calls and is sent their results."""
    replies = [next(conversation)]

    def script(request):
        if not request.tools:
            return say("A title")
        if len(request.results) == len(replies):
            try:
                replies.append(conversation.send(request.results[-1]))
            except StopIteration:
                replies.append(say("Finished."))
        return replies[len(request.results)]

    return script


class Rig:
    def __init__(self, host, root):
        self.host, self.root = host, root

    def cli(self, *words):
        return subprocess.check_output([CLI, *words], cwd=self.root, env=self.host.env, text=True)

    def talk(self, conversation, *flags):
        self.host.model.script = converse(conversation)
        # Gemini CLI looks for a project's settings only in the folder that it is opened in.
        self.host.run(self.root / ("" if self.host.name == "gemini" else "src"), *flags)
        assert conversation.gi_frame is None, self.host.log.read_text()[-2000:]

    def running(self, words):
        return [line for line in self.host.network.processes().values() if words in line]

    def wait_until_nothing_is_left(self):
        block_until(lambda: not self.running("sleep 601") + self.running("aether-orchestra"))


@contextmanager
def installed(name, folder):
    with open_host(name, folder) as host, ModelServer(child, host.network.listen()) as children:
        rig = Rig(host, folder / "my project")
        file, entry = ENTRIES[name]
        providers = {"openrouter": {"url": f"{children.url}/v1"}}
        for path, content in {
            host.home / ".aether/settings.json": {"agents": [], "providers": providers},
            rig.root / "src/a.py": "",
            rig.root / file: entry,
        }.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(content if isinstance(content, str) else json.dumps(content))
        host.env["OPENROUTER_API_KEY"] = KEY
        rig.cli("init", "--model", "openrouter:scripted")
        rig.cli("install", name)
        commit_all(rig.root)
        if name == "codex":
            host.configure(projects={str(rig.root): {"trust_level": "trusted"}})
        yield rig


def a_days_work(rig):
    text = yield call(SPAWN, tasks=tasks("a", "b", "c"))
    first = rig.host.model.turns[0]
    assert first.tool(WAIT)
    assert "Finds and explains code" in json.dumps(first.tools[first.tool(SPAWN)])
    items, read = yield from collected(text)
    assert (len(items), read.count("Four words of summary"), "warnings" in read) == (3, 3, False)

    for language, words in TEXTS.items():
        text = yield call(SPAWN, tasks=tasks(*(f"say {n} {language}" for n in range(40))))
        items, read = yield from collected(text)
        summaries = sorted(item["report"]["summary"] for item in items)
        assert summaries == sorted(f"{n} {words}." for n in range(40))
        assert len("".join(summaries)) > 0.8 * len(read)

    items, _ = yield from collected((yield call(SPAWN, tasks=tasks("quick", "slow"))))
    assert [item["report"]["summary"] for item in items] == ["Four words of summary", "Late."]

    text = yield call(SPAWN, tasks=tasks("write", agent="builder", isolation="worktree"))
    [built], _ = yield from collected(text)
    assert not (rig.root / "new.txt").exists()
    assert "+From a child." in (yield call(WAIT, childId=built["childId"], diff=True))
    assert parsed((yield call("apply_subagent_changes", childId=built["childId"])))["applied"]
    assert (rig.root / "new.txt").read_text() == "From a child.\n"

    batch = parsed((yield call(SPAWN, tasks=tasks("hang"), waitSeconds=0)))["batchId"]
    [stopped] = parsed((yield call("cancel_subagents", batchId=batch)))["results"]
    assert stopped["status"] == "cancelled"

    yield call(SPAWN, tasks=tasks("stay", agent="builder"), waitSeconds=0)
    while not rig.running("sleep 601"):
        yield call(WAIT, batchId="last", waitSeconds=1)


def the_next_day():
    latest, *_ = parsed((yield call(WAIT)))["batches"]
    assert latest["reasons"] == {"interrupted": 1}
    [item], _ = yield from collected((yield call("retry_subagents", batchId=latest["batchId"])))
    assert item["status"] == "success"
    yield call(SPAWN, tasks=tasks("stay", agent="builder"))


@pytest.mark.timeout(400)
@pytest.mark.parametrize("name", HOSTS)
def test_a_host_delegates_and_loses_nothing(name, tmp_path):
    flags = FLAGS.get(name, ())
    with installed(name, tmp_path) as rig:
        rig.talk(a_days_work(rig), *flags)
        rig.wait_until_nothing_is_left()

        rig.host.model.script = converse(the_next_day())
        with rig.host.start(rig.root, *flags) as process:
            try:
                block_until(lambda: rig.running("sleep 601") or process.poll() is not None)
                assert process.poll() is None, rig.host.log.read_text()[-2000:]
                os.killpg(process.pid, signal.SIGINT)
                rig.wait_until_nothing_is_left()
            finally:
                process.kill()


def test_a_script_in_a_read_only_codex_gets_one_copy_and_changes_nothing(tmp_path):
    def conversation():
        arguments = json.dumps({"tasks": tasks("write", agent="builder")})
        text = yield call("exec", input=f"text(await tools.mcp__orchestra__{SPAWN}({arguments}))")
        assert (text.count("Four words of summary"), "read-only" in text) == (1, True), text

    with installed("codex", tmp_path) as rig:
        rig.talk(conversation(), *APPROVE, "--sandbox", "read-only", "--model", "gpt-6.3-astra")
        assert not (rig.root / "new.txt").exists()
