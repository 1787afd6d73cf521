"""An MCP server of the `initialize` era that misbehaves on request. It starts fast: no SDK.

Run it for stdio, with quirks as arguments. `Server.answer` also backs the HTTP fixture.
It notes its starts, calls and cancellations in files of those names, in its directory.
"""

import json
import os
import queue
import subprocess
import sys
import threading
import time
import uuid
from pathlib import Path

PLAIN = ["echo", "reply", "respond", "where", "wait", "die", "noisy", "big", "daemon", "grow"]
TOOLS = [
    *({"name": name} for name in PLAIN),
    {"name": "surrogate"},
    {"name": "ask", "description": "Question a person."},
    {"name": "look", "annotations": {"readOnlyHint": True}},
    {"name": "typed", "outputSchema": {"type": "object", "required": ["absent"]}},
    {"name": "task_only", "execution": {"taskSupport": "required"}},
]
PAGE = 4


def text(content):
    return {"result": {"content": [{"type": "text", "text": content}]}}


class Server:
    def __init__(self, directory, quirks=()):
        self.directory = directory
        self.quirks = quirks
        self.tools = list(TOOLS)
        self.lock = threading.Lock()
        self.token = None
        self.questions = {}

    def note(self, name, number):
        with (self.directory / name).open("a") as file:
            file.write(f"{number}\n")

    def write(self, line):
        with self.lock:
            sys.stdout.buffer.write(line.encode())
            sys.stdout.buffer.flush()

    def send(self, **message):
        self.write(json.dumps({"jsonrpc": "2.0", **message}) + "\n")

    def answer(self, message):
        """The response to a request, or None to a notification or a response."""
        if "method" not in message:
            self.questions.pop(message["id"]).put(message)
            self.note("answers", os.getpid())
            return None
        if message["method"] == "notifications/cancelled":
            self.note("cancellations", os.getpid())
        if "id" in message:
            body = self.body(message["method"], message.get("params", {}))
            return {"jsonrpc": "2.0", "id": message["id"], **body}
        return None

    def body(self, method, params):
        toolless = "toolless" in self.quirks
        if method == "initialize":
            result = {
                "protocolVersion": "2025-11-25",
                "capabilities": ({} if toolless else {"tools": {"listChanged": True}})
                | ({"resources": {}} if {"resources", "unlisted"} & {*self.quirks} else {}),
                "serverInfo": {"name": "raw", "version": "1"},
                "instructions": "Echo before you leap.",
            }
            return {"result": result}
        if method == "tools/list" and not toolless:
            start = int(params.get("cursor") or 0)
            if start and "failing" in self.quirks:
                return {"error": {"code": -32603, "message": "No more"}}
            start *= "circular" not in self.quirks
            page = [{"inputSchema": {"type": "object"}} | t for t in self.tools[start:][:PAGE]]
            more = start + PAGE < len(self.tools) or "endless" in self.quirks
            return {"result": {"tools": page} | ({"nextCursor": str(start + PAGE)} if more else {})}
        if method == "resources/list" and "resources" in self.quirks:
            return {"result": {"resources": [{"uri": "memo://rota", "name": "Rota"}]}}
        if method == "resources/read":
            if params["uri"] != "memo://rota":
                return {"error": {"code": -32002, "message": "No such resource"}}
            return {"result": {"contents": [{"uri": "memo://rota", "text": "Ann, then Bo"}]}}
        if method == "tools/call":
            self.note("calls", os.getpid())
            self.token = params.get("_meta", {}).get("progressToken")
            return getattr(self, params["name"])(**params.get("arguments", {}))
        if "strict" in self.quirks:
            os._exit(1)
        return {"error": {"code": -32601, "message": "Method not found"}}

    def echo(self, say=""):
        return text(say)

    def question(self, send, message):
        number, answers = uuid.uuid4().hex, queue.Queue()
        self.questions[number] = answers
        schema = {"type": "object", "properties": {"name": {"type": "string"}}}
        params = {"message": message, "requestedSchema": schema}
        send(id=number, method="elicitation/create", params=params)
        return text(json.dumps(answers.get(timeout=60)["result"]))

    def ask(self, message="Who?", after=None, times=1):
        if after:
            self.wait(after)
        return [self.question(self.send, message) for _ in range(times)][-1]

    def reply(self, **result):
        return {"result": result}

    def respond(self, **body):
        return body

    def surrogate(self):
        return text("c\ud83dd")

    def typed(self):
        return {"result": {"content": [], "structuredContent": {"present": 1}}}

    def where(self, names):
        return text(json.dumps([str(Path.cwd()), *map(os.environ.get, names)]))

    def wait(self, until="never", progress_at=None):
        token = self.token
        while not (self.directory / until).exists():
            if progress_at and (self.directory / progress_at).exists():
                progress = {"progressToken": token, "progress": 1, "message": "halfway"}
                self.send(method="notifications/progress", params=progress)
                progress_at = None
            time.sleep(0.01)
        return text("waited")

    def die(self):
        os.write(2, b"out of cheese\n")
        os._exit(3)

    def noisy(self):
        sys.stderr.write("e" * 256 * 1024)
        sys.stderr.flush()
        self.write('Starting v3…\n\n{"level": "info"}\n[1]\n{"jsonrpc": "2.0"}\n')
        self.send(method="notifications/progress", params={"bad": True})
        self.write('working {1/2}... {"level": "info"}')
        return text("heard")

    def big(self, size):
        return text("HEAD" + "x" * size + "TAIL")

    def daemon(self):
        self.note("daemons", subprocess.Popen(["sleep", "600"], start_new_session=True).pid)
        return text("started")

    def grow(self):
        self.tools.append({"name": "grown"})
        self.send(method="notifications/tools/list_changed")
        return text("grew")


def main():
    server = Server(Path.cwd(), sys.argv[1:])
    server.note("starts", os.getpid())
    if "broken" in server.quirks or Path("broken").exists():
        server.die()
    if "slow" in server.quirks:
        print("still downloading", file=sys.stderr, flush=True)
        server.note("loading", os.getpid())
        server.wait("loaded")

    def handle(line):
        if response := server.answer(json.loads(line)):
            server.send(**response)

    for line in sys.stdin.buffer:
        threading.Thread(target=handle, args=(line,), daemon=True).start()


if __name__ == "__main__":
    main()
