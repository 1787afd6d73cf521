"""A project whose agent is the scripted ACP agent, and the steps of its script.

acp.play([run("make"), closes("Built it.")])
project.run()
acp.prompts
"""

import json
import shlex
import sys
from pathlib import Path

from support.project import agent

HANG = {"hang": "until cancelled"}
DEAF = {"hang": "for good"}


def says(text, **fields):
    content = {"type": "text", "text": text}
    return {"update": "agent_message_chunk", "fields": {"content": content} | fields}


def closes(summary, *modified, **fields):
    artifacts = [{"path": path, "relation": "modified"} for path in modified]
    return says(json.dumps({"summary": summary, "artifacts": artifacts} | fields), messageId="m")


def costs(usd):
    return {"update": "usage_update", "fields": {"cost": {"amount": usd, "currency": "USD"}}}


def tool(kind, shell="true", *, asks=True, hangs=False, **call):
    call = {"kind": kind, "title": kind} | call
    return {"call": call, "shell": shell, "asks": asks, "hangs": hangs}


def run(command, **options):
    return tool("execute", command, rawInput={"command": command}, **options)


def write(path, text="new", **options):
    diff = {"type": "diff", "path": str(path), "oldText": None, "newText": text}
    return tool("edit", f"echo {text} > {shlex.quote(str(path))}", content=[diff], **options)


def read(path, **options):
    return tool("read", shlex.join(["cat", str(path)]), locations=[{"path": str(path)}], **options)


def error(message, code=-32603):
    return {"error": {"code": code, "message": message}}


class ScriptedAgent:
    """The project's `worker` runs on it. Under a known agent's `name`, it is taken for that."""

    def __init__(self, project, folder):
        self.project, self.folder = project, folder
        folder.mkdir()
        program = Path(__file__).with_name("acp_agent.py")
        self.entry = {"command": sys.executable, "args": ["-IS", str(program), str(folder)]}
        self.configure()
        self.play([closes("Done.")])

    def configure(self, name="scripted", *, orchestra=None, **fields):
        self.project.configure(agent(**{"model": f"acp:{name}"} | fields))
        self.project.orchestra_json(**{"acp": {name: self.entry}} | (orchestra or {}))

    def play(self, *prompts, modes=None, answers=None):
        script = {"prompts": prompts, "modes": modes, "answers": answers or {}}
        (self.folder / "script.json").write_text(json.dumps(script))

    def log(self, method=None):
        path = self.folder / "log"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [e for e in map(json.loads, lines) if method in (None, e.get("method"))]

    @property
    def prompts(self):
        return [each["params"]["prompt"][0]["text"] for each in self.log("session/prompt")]

    @property
    def answers(self):
        outcomes = (each["result"]["outcome"] for each in self.log() if each.get("id") == "ask")
        return [each.get("optionId", "cancelled") for each in outcomes]
